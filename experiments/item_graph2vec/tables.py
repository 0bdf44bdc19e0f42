"""Held-out accuracy of each model, and of the paper's three (p, q) settings.

python -m experiments.item_graph2vec.tables [--again]
"""

from functools import partial

import numpy as np
import typer

from experiments.common import Record, ResultStore, get_dataset_overrides, print_table
from experiments.item_graph2vec.common import (
    BIAS_OVERRIDES,
    DATASETS,
    MODELS,
    fit_model,
    open_result_store,
)
from graphcf.evaluation.ranking_metrics import evaluate_scorer

# Each column's heading, and its section and key in a record.
COLUMNS = {
    "genre precision@10": ("genre", "precision@10"),
    "odd items only": ("genre", "odd_items@10"),
    "random baseline": ("genre", "chance"),
    "Recall@20": ("test", "recall@20"),
    "NDCG@20": ("test", "ndcg@20"),
}


def measure_accuracy(dataset: str, model: str, *overrides: str) -> Record:
    """Return the fit's measurements, with its `genre` and `test` metrics."""
    result = fit_model([f"model={model}", *get_dataset_overrides(dataset), "threads=1", *overrides])
    # Only the genres of even-indexed items selected the settings: see ablation.py.
    odd_metrics = result.compute_genre_metrics(np.arange(1, result.split.item_count, 2))
    return result.measurements | {
        "genre": result.compute_genre_metrics() | {"odd_items@10": odd_metrics["precision@10"]},
        "test": evaluate_scorer(result.scorer, result.split, "test", [20]),
    }


def format_cells(store: ResultStore, dataset: str, model: str, *overrides: str) -> list[str]:
    """Return one run's value in each of `COLUMNS`."""
    record = store.get_or_measure(
        " ".join([dataset, model, *overrides]),
        partial(measure_accuracy, dataset, model, *overrides),
    )
    return [f"{record[section][key]:.3f}" for section, key in COLUMNS.values()]


def print_tables(again: bool = False) -> None:
    """Print the tables. Missing records are measured first; with --again, all are."""
    store = open_result_store("quality", again)
    model_rows = (
        [dataset, model, *format_cells(store, dataset, model)]
        for dataset in DATASETS
        for model in MODELS
    )
    print_table("Trained on 80%, tested on 10%", ["data set", "model", *COLUMNS], model_rows)
    bias_rows = (
        [dataset, label, *format_cells(store, dataset, "item_graph2vec", *overrides)]
        for dataset in DATASETS
        for label, overrides in BIAS_OVERRIDES.items()
    )
    print_table("item_graph2vec by (p, q)", ["data set", "p, q", *COLUMNS], bias_rows)


if __name__ == "__main__":
    typer.run(print_tables)
