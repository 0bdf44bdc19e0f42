"""Write saved models, and their recommendations, with whichever graphcf is imported.

Usage: PYTHONPATH=CHECKOUT python write_fixtures.py OUTPUT_DIRECTORY MODEL...
format1 comes from release 0.1.0 (272e766), and format2 from 0.2.0 (4cc6ade).
"""

import json
import sys
from pathlib import Path

import graphcf

DATASET = {"dataset.synthetic": {"users": 60, "items": 40, "interactions": 700}}
MODEL_SETTINGS = {
    "itemknn": {},
    "lora_ncl_plus": {"trainer.max_epochs": 2},
}
REQUESTS = [
    ("recommend", {"k": 3}),
    ("recommend", {"k": 3, "exclude": "none"}),
    ("recommend", {"k": 3, "exclude": "train+valid"}),
]

for model_name in sys.argv[2:]:
    settings = DATASET | MODEL_SETTINGS[model_name]
    model = graphcf.train(model_name, dataset="demo", embedding=4, settings=settings)
    requests = [
        *REQUESTS,
        ("recommend", {"users": model.user_ids[0], "k": 40, "block": model.item_ids[:5]}),
        ("recommend_for", {"history": {"a": model.item_ids[:3], "b": model.item_ids[5:6]}}),
    ]
    if model_name != "itemknn":
        requests.append(("similar", {"k": 2}))
    cases = []
    for method, arguments in requests:
        result = getattr(model, method)(**arguments)
        cases.append({"method": method, "arguments": arguments, "expected": result.to_dict()})
    directory = Path(sys.argv[1], model_name)
    model.save(directory)
    directory.with_suffix(".json").write_text(json.dumps(cases) + "\n", encoding="utf-8")
