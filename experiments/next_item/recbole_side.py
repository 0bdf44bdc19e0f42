"""Times RecBole's SASRec with its default settings. It runs in the peers' environment.

python recbole_side.py SEQUENCES_PATH STEP_COUNT

It writes its inputs, and result.json, to the working directory.
"""

import json
import statistics
import sys
import time
import warnings
from pathlib import Path

from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model, get_trainer

SETTINGS = {
    "data_path": ".",
    "use_gpu": False,
    "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
    "train_neg_sample_args": None,
    "eval_args": {"split": {"LS": "valid_and_test"}, "order": "TO", "mode": "full"},
}


def write_atomic_file(sequences_path: Path) -> None:
    """Convert lines of `user item item …` to RecBole's format, with positions as timestamps."""
    rows = ["user_id:token\titem_id:token\ttimestamp:float"]
    for line in sequences_path.read_text().splitlines():
        user, *items = line.split()
        rows += [f"{user}\t{item}\t{position}" for position, item in enumerate(items)]
    Path("data").mkdir()
    Path("data/data.inter").write_text("\n".join(rows) + "\n")


def time_training_steps() -> None:
    """Write the median CPU seconds of the steps after the first, and the steps in an epoch."""
    warnings.simplefilter("ignore")
    sequences_path, step_count = sys.argv[1:]
    del sys.argv[1:]  # RecBole parses the command line too
    write_atomic_file(Path(sequences_path))
    config = Config("SASRec", "data", config_dict=SETTINGS)
    train_loader = data_preparation(config, create_dataset(config))[0]
    model = get_model("SASRec")(config, train_loader.dataset).train()
    optimizer = get_trainer(config["MODEL_TYPE"], "SASRec")(config, model).optimizer
    batches = iter(train_loader)
    step_seconds = []
    for _ in range(1 + int(step_count)):
        start_time = time.process_time()
        optimizer.zero_grad()
        model.calculate_loss(next(batches)).backward()
        optimizer.step()
        step_seconds.append(time.process_time() - start_time)
    result = {
        "step_cpu_seconds": statistics.median(step_seconds[1:]),
        "steps_per_epoch": len(train_loader),
        "patience": config["stopping_step"],
    }
    Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    time_training_steps()
