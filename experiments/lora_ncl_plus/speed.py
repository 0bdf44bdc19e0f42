"""How soon lora_ncl_plus reaches NCL's published accuracy. It needs an idle machine.

python -m experiments.lora_ncl_plus.speed [--again]
"""

import json
from functools import partial
from pathlib import Path

import typer

from experiments.common import REPOSITORY_ROOT, Record, ResultStore, print_table, run_training
from experiments.lora_ncl_plus.accuracy import MODEL
from experiments.papers.cells import NOT_RUN, load_paper_record
from experiments.papers.published import LORA_NCL, METRIC_NAMES

DATASETS = ("ml-1m", "gowalla")


def measure_training(dataset: str, *overrides: str) -> Record:
    """Return the wall-clock time, the peak memory and the test metrics of one run of train.py."""
    metrics = run_training([f"model={MODEL}", f"dataset={dataset}", *overrides])
    return {key: metrics[key] for key in ("command_seconds", "peak_gb", "test")}


def read_recbole_epoch_seconds(dataset: str) -> float:
    """Return the recorded epoch time of RecBole's NCL."""
    path = REPOSITORY_ROOT / "experiments" / "lora_ncl" / "results" / "beside_recbole.json"
    return json.loads(path.read_text(encoding="utf-8"))[f"ncl-{dataset}"]["recbole"]


def format_row(store: ResultStore, dataset: str) -> list[str]:
    """Return the time of the shortest run that reaches the published NDCG@10, and RecBole's."""
    published_ndcg = LORA_NCL[dataset]["ncl"][METRIC_NAMES.index("ndcg@10")]
    for epoch_count in range(1, 11):
        override = f"trainer.max_epochs={epoch_count}"
        measure = partial(measure_training, dataset, override)
        shortest_run = store.get_or_measure(f"{dataset} {override}", measure)
        if shortest_run["test"]["ndcg@10"] >= published_ndcg:
            break
    else:
        raise SystemExit(f"{dataset}: NDCG@10={published_ndcg} was not reached in 10 epochs.")
    default_run = store.get_or_measure(dataset, partial(measure_training, dataset))
    recbole_cells = [NOT_RUN, NOT_RUN]
    if ncl := load_paper_record("ncl", dataset):
        seconds = read_recbole_epoch_seconds(dataset) * ncl["best_epoch"]
        recbole_cells = [
            f"{seconds:,.0f} s ({ncl['best_epoch']} epochs, {ncl['test']['ndcg@10']:.4f})",
            f"{seconds / shortest_run['command_seconds']:.0f}×",
        ]
    return [
        dataset,
        f"{published_ndcg}",
        f"{shortest_run['command_seconds']:.1f} s ({shortest_run['test']['ndcg@10']:.4f})",
        *recbole_cells,
        f"{default_run['command_seconds']:.0f} s, {default_run['peak_gb']:.1f} GB",
    ]


def print_results(again: bool = False) -> None:
    """Print the table. With `again`, measure instead of reading the recorded results."""
    store = ResultStore(Path(__file__).parent / "results" / "speed.jsonl", again)
    header = ["data set", "NCL, published", "ours", "RecBole's NCL", "speedup", "our default run"]
    rows = (format_row(store, dataset) for dataset in DATASETS)
    print_table("From the raw file to NCL's test NDCG@10", header, rows)


if __name__ == "__main__":
    typer.run(print_results)
