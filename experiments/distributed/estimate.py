"""An estimate for lora_ncl_plus at a billion interactions, from the records of `benchmark`.

python -m experiments.distributed.estimate

It scales gowalla's steps at d = 64. One process's time follows the interactions of a shard. What
two processes take beyond half of it (the replicated item side, the CPU time of the all-reduce, and
waiting) follows the items. The network's time is that of a ring all-reduce, without overlap.
"""

from statistics import mean

from experiments.common import RUN_RECORDS, ResultStore, print_table
from experiments.distributed.jobs import RESULTS_DIRECTORY, TWO_NAMESPACES

TARGET_INTERACTIONS = 10**9
TARGET_ITEMS = 10**6
HOST_COUNTS = (1, 8, 64)
CORES_PER_HOST = 16  # assumed to scale linearly, except for the time that follows the items
NETWORK_BYTES_PER_SECOND = 25e9 / 8
STEPS_PER_EPOCH = 20
_WORKLOAD = "gowalla, d = 64"


def print_estimate() -> None:
    """Print the time of a step and of an epoch for each of `HOST_COUNTS`."""
    records = ResultStore(RESULTS_DIRECTORY / "jobs.jsonl").read_records()
    steps = records[f"{_WORKLOAD}: steps"]
    measured_bytes = records[f"{_WORKLOAD}: {TWO_NAMESPACES}"]["processes"][0]["step_bytes"]
    run = RUN_RECORDS.read_records()["model=lora_ncl_plus dataset=gowalla"]
    _, item_count, interaction_count = run["sizes"]
    core_seconds = mean(steps["one"]) / interaction_count * TARGET_INTERACTIONS
    item_seconds = (mean(steps["two"]) - mean(steps["one"]) / 2) / item_count * TARGET_ITEMS
    step_bytes = measured_bytes / item_count * TARGET_ITEMS

    def estimate_row(host_count: int) -> list[object]:
        shard_seconds = core_seconds / (host_count * CORES_PER_HOST)
        overhead_seconds = item_seconds if host_count > 1 else 0
        sent_bytes = 2 * step_bytes * (host_count - 1) / host_count
        network_seconds = sent_bytes / NETWORK_BYTES_PER_SECOND
        step_seconds = shard_seconds + overhead_seconds + network_seconds
        return [
            host_count,
            f"{shard_seconds:.1f} s",
            f"{overhead_seconds:.1f} s",
            f"{sent_bytes / 1e9:.1f} GB, {network_seconds:.1f} s",
            f"{STEPS_PER_EPOCH * step_seconds / 60:.1f} min",
            f"{core_seconds / CORES_PER_HOST / step_seconds:.1f}×",
        ]

    print_table(
        f"Estimate, not measured: {TARGET_INTERACTIONS:,} interactions, {TARGET_ITEMS:,} items",
        ["hosts", "a step: shard", "item side", "sent by each host", "epoch", "speedup"],
        map(estimate_row, HOST_COUNTS),
    )


if __name__ == "__main__":
    print_estimate()
