"""What each component of lora_ncl_plus contributes, on the validation sets.

python -m experiments.lora_ncl_plus.ablation
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from experiments.common import (
    RUNS_DIRECTORY,
    Job,
    Record,
    ResultStore,
    print_table,
    run_training,
    summarize_run,
)
from experiments.lora_ncl_plus.accuracy import MODEL
from graphcf.config import compose_config
from graphcf.data.load import load_split
from graphcf.data.split import Split
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from graphcf.runtime.run import Run
from graphcf.runtime.threads import use_threads
from lora_ncl.reranking import score_weights

RECORDS = ResultStore(Path(__file__).parent / "results" / "ablation.jsonl")
NO_KERNEL = "model.kernel.neighbors=0"
NO_RERANKER = "model.shortlist=0"


def patch_item_term(name: str, compute_zeros: Callable) -> Callable[[], AbstractContextManager]:
    """Return a context in which the function `name` of Eq. 11 gives zeros. It has no setting."""
    return partial(patch.object, score_weights, name, compute_zeros)


SCORING_DATASETS = ("ml-1m", "gowalla-lightgcn", "yelp2018-lightgcn")
SCORING_CHANGES: dict[str, tuple[list[str], Callable[[], AbstractContextManager]]] = {
    "both stages": ([], nullcontext),
    "both stages, no kernel": ([NO_KERNEL], nullcontext),
    "the first stage": ([NO_RERANKER], nullcontext),
    "the first stage, no kernel": ([NO_RERANKER, NO_KERNEL], nullcontext),
    "the first stage, δ = 0": (
        [NO_RERANKER],
        patch_item_term("compute_user_activity", lambda split: np.zeros(split.item_count)),
    ),
    "the first stage, η = 0": (
        [NO_RERANKER],
        patch_item_term("compute_neighbor_popularity", lambda _, degrees: (0 * degrees, None)),
    ),
}

WITH_NCL = "model._target_=experiments.lora_ncl_plus.with_ncl_losses.fit"
TRAINING_OVERRIDES = ("model.negatives=2048", NO_KERNEL, NO_RERANKER)
TRAINING_DATASETS = ("ml-1m", "gowalla")
TRAINING_CHANGES = {
    "none": [],
    "no item-item weights": ["model.links=0"],
    "random initialization": ["model.svd_weight=0"],
    "no propagation": ["model.layers=0"],
    "three layers": ["model.layers=3"],
    "5% of the edges masked": ["model.hidden_share=0.05"],
    "no popularity term": ["model.popularity_weight=0"],
    "no temperature decay": ["model.cooling=1"],
    "no local negatives": ["model.local_share=0"],
    "no moving average": ["model.average_decay=0"],
    "uniform edge weights": ["model.user_power=0"],
    "LightGCN's normalization": ["model.degree_power=0.5"],
    "with NCL's structure loss": [WITH_NCL, "+model.structure_weight=0.02"],
    "with NCL's prototype loss": [WITH_NCL, "+model.prototype_weight=0.02"],
}
GRAPH_CHANGES = ("none", "random initialization", "no propagation")
GRAPH_CASES = {
    "ml-1m": ["ml-1m"],
    "gowalla": ["gowalla"],
    "yelp2018-lightgcn": ["yelp2018-lightgcn"],
    "ml-1m, d = 64": ["ml-1m", "embedding=d64"],
    "gowalla, d = 64": ["gowalla", "embedding=d64"],
}


@cache
def load_training_split(dataset: str) -> Split:
    """Return the data set without its test partition."""
    return load_split(compose_config([f"model={MODEL}", f"dataset={dataset}"]).dataset).drop_test()


def measure_scoring(dataset: str, change: str) -> Record:
    """Return the validation metrics at d = 64. All changes resume one finished checkpoint."""
    overrides, context = SCORING_CHANGES[change]
    config = compose_config([f"model={MODEL}", f"dataset={dataset}", "embedding=d64", *overrides])
    split = load_training_split(dataset)
    directory = RUNS_DIRECTORY / f"{MODEL}-ablation-{dataset}"
    directory.mkdir(parents=True, exist_ok=True)
    run = Run(config.run, directory / "checkpoint.pt")
    with use_threads(config.run.threads), context():
        metrics = evaluate_scorer(config.fit(split, config.model, run), split, "valid", [20])
    return {"valid": metrics, "model": run.selection.hyperparameters}


def format_scoring(dataset: str, change: str) -> str:
    """Return the validation Recall@20 and NDCG@20."""
    measure = partial(measure_scoring, dataset, change)
    metrics = RECORDS.get_or_measure(f"{dataset}: {change}", measure)["valid"]
    return f"{metrics['recall@20']:.4f} / {metrics['ndcg@20']:.4f}"


def load_curve(change: str, dataset: str, *overrides: str) -> list[float]:
    """Return the validation NDCG@10 of each epoch. A run without a record is trained."""
    job = Job(MODEL, dataset, (*TRAINING_OVERRIDES, *overrides, *TRAINING_CHANGES[change]))

    def measure_curve() -> Record:
        run_training(job.arguments, job.run_directory)
        return {"curve": summarize_run(job.run_directory)["curve"]}

    return RECORDS.get_or_measure(job.key, measure_curve)["curve"]


def format_best_epoch(curve: list[float]) -> str:
    """Return the highest value and its epoch."""
    return f"{max(curve):.4f} ({np.argmax(curve) + 1})"


def format_progress(curve: list[float]) -> str:
    """Return the first and the highest value."""
    return f"{curve[0]:.4f} → {max(curve):.4f}"


def print_results() -> None:
    """Print the three tables."""
    rows = ([x, *(format_scoring(name, x) for name in SCORING_DATASETS)] for x in SCORING_CHANGES)
    print_table("Scoring: validation Recall@20 / NDCG@20", ["model", *SCORING_DATASETS], rows)
    rows = (
        [change, *(format_best_epoch(load_curve(change, name)) for name in TRAINING_DATASETS)]
        for change in TRAINING_CHANGES
    )
    print_table("Training: validation NDCG@10 (best epoch)", ["change", *TRAINING_DATASETS], rows)
    rows = (
        [name, *(format_progress(load_curve(change, *case)) for change in GRAPH_CHANGES)]
        for name, case in GRAPH_CASES.items()
    )
    print_table("Training: the first and the best epoch", ["change", *GRAPH_CHANGES], rows)


if __name__ == "__main__":
    print_results()
