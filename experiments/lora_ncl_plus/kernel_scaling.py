"""The time of building the item kernel, on Gowalla's items and on ten rotated copies of them.

python -m experiments.lora_ncl_plus.kernel_scaling [--again]
"""

from functools import partial
from pathlib import Path

import typer

from experiments.common import Record, ResultStore, measure_cpu_seconds, print_table
from experiments.large_catalog.benchmark import load_gowalla
from experiments.large_catalog.tiled import tile_model
from graphcf.config import compose_config
from graphcf.runtime.threads import use_threads
from lora_ncl.layers.item_kernel import build_item_kernel

COPY_COUNTS = (1, 10)


def measure_kernel(copy_count: int) -> Record:
    """Return the number of items, and the CPU seconds of `build_item_kernel` on one thread."""
    model = load_gowalla(is_two_stage=False)
    if copy_count > 1:
        model = tile_model(model, copy_count)
    settings = compose_config(["model=lora_ncl_plus"]).model.kernel
    with use_threads(1):
        seconds, _ = measure_cpu_seconds(
            partial(build_item_kernel, model.scorer, settings, model.split)
        )
    return {"items": model.scorer.item_count, "cpu_seconds": seconds}


def print_results(again: bool = False) -> None:
    """Print the table. With `again`, measure instead of reading the recorded results."""
    store = ResultStore(Path(__file__).parent / "results" / "kernel_scaling.jsonl", again)
    records = (store.get_or_measure(str(x), partial(measure_kernel, x)) for x in COPY_COUNTS)
    rows = ([f"{record['items']:,}", f"{record['cpu_seconds']:.1f}"] for record in records)
    print_table("The item kernel at d = 64", ["items", "CPU seconds"], rows)


if __name__ == "__main__":
    typer.run(print_results)
