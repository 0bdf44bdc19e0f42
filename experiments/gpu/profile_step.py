"""Print the GPU time of each kernel in an NCL or LoRA-NCL epoch, for each step.

python -m experiments.gpu.profile_step dataset=ml-1m [OVERRIDE ...]
"""

import os
import sys

import numpy as np
import torch

from experiments.common import print_table
from graphcf.config import compose_config
from graphcf.data.load import load_split
from graphcf.ops.precision import use_precision
from graphcf.runtime.devices import use_training_device
from graphcf.runtime.run import Run
from lora_ncl.models.ncl import NCL
from lora_ncl.trainer import Trainer

WARMUP_EPOCHS = 3
KERNEL_ROW_COUNT = 22


def profile_epoch() -> None:
    """Profile the run that the command line's overrides describe."""
    os.environ.setdefault("GRAPHCF_TRITON", "1")
    defaults = ["model=lora_ncl", "model.warmup_epochs=0", "device=cuda"]
    config = compose_config([*defaults, *sys.argv[1:]])
    split = load_split(config.dataset).drop_test()
    run = Run(config.run)
    model = NCL(split, config.model, run)
    with use_training_device(model.device), use_precision(config.run.trainer.precision):
        trainer = Trainer(model, split, run)
        for epoch in range(1, WARMUP_EPOCHS + 1):
            seconds = trainer.train_epoch(epoch, lambda _: None)["seconds/epoch"]
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
            trainer.train_epoch(WARMUP_EPOCHS + 1, lambda _: None)
        step_count = len(model.batches(np.random.default_rng(0)))

    kernels = [event for event in profiler.key_averages() if event.device_time_total]
    kernels.sort(key=lambda event: -event.device_time_total)
    launch_count = sum(event.count for event in kernels) / step_count
    kernel_microseconds = sum(event.device_time_total for event in kernels) / step_count
    title = (
        f"{seconds:.4f} s for {step_count} steps. A step: {1e6 * seconds / step_count:.0f} µs, "
        f"of which {kernel_microseconds:.0f} µs in {launch_count:.0f} kernels."
    )
    rows = [
        (
            event.key.replace("void ", "").replace("at::native::", "")[:70],
            f"{event.count / step_count:.1f}",
            f"{event.device_time_total / step_count:.1f}",
        )
        for event in kernels[:KERNEL_ROW_COUNT]
    ]
    print_table(title, ["kernel", "launches", "µs"], rows)


if __name__ == "__main__":
    profile_epoch()
