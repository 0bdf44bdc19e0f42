"""Write a complete and an interrupted run with the graphcf release that is on the import path.

In this directory: PYTHONPATH=RELEASE_CHECKOUT python generate.py VERSION
"""

import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import graphcf
from lora_ncl.models.ncl import NCL

SETTINGS = {
    "dataset.items_path": "items.csv",
    "embedding.size": 4,
    "model.prototypes": 3,
    "model.warmup_epochs": 1,
    "trainer.max_epochs": 3,
    "trainer.batch_size": 100,
    "trainer.precision": "float32",
}
original_before_epoch = NCL.before_epoch


def interrupt_last_epoch(model, epoch, rng):
    if epoch == 3:
        raise KeyboardInterrupt
    return original_before_epoch(model, epoch, rng)


events = [f"u{user},i{(user + step**2) % 29}\n" for user in range(24) for step in range(12)]
items = [f"i{item},Title {item},genre{item % 3}\n" for item in range(29)]
Path("events.csv").write_text("user,item\n" + "".join(events))
Path("items.csv").write_text("item,title,genres\n" + "".join(items))
output_directory = Path(sys.argv[1])
graphcf.train(data="events.csv", folder=output_directory / "complete", settings=SETTINGS)
with patch.object(NCL, "before_epoch", interrupt_last_epoch), suppress(KeyboardInterrupt):
    graphcf.train(data="events.csv", folder=output_directory / "interrupted", settings=SETTINGS)
for run_directory in output_directory.iterdir():
    shutil.rmtree(run_directory / "tensorboard")  # its file names hold the host's name
    (run_directory / ".lock").unlink(missing_ok=True)
