"""The accuracy of fold-in for users who were excluded from training.

python -m experiments.lora_ncl.fold_in [--model lora_ncl] [--again]

A fifth of ml-1m's users are removed before training, then folded in from their training items.
Their test NDCG@10 is compared with that of the same users in a run that trained on all users.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import typer

from experiments.common import RUNS_DIRECTORY, Job, Record, ResultStore, print_table, run_training
from graphcf.artifacts.model_store import load_model
from graphcf.config import compose_config
from graphcf.data.matrices import compute_row_degrees
from graphcf.data.split import Split
from graphcf.evaluation.ranking_metrics import compute_user_metrics
from graphcf.ranking.top_k import rank_items
from graphcf.runtime.console import enable_logging
from graphcf.runtime.run import Run
from graphcf.runtime.threads import use_threads
from graphcf.scorers import Queries, Scorer

NEW_USER_FRACTION = 0.2
COLUMN_LABELS = {
    "folded_in": "folded in",
    "when_trained": "the same users when trained on",
    "other_users": "the other users",
}


def compute_test_ndcg(scorer: Scorer, split: Split, user_mask: np.ndarray, fold_in: bool) -> float:
    """Return the mean test NDCG@10 of the users in `user_mask`, as new users if `fold_in`."""
    users = np.flatnonzero(user_mask & (compute_row_degrees(split.test) > 0))
    queries = Queries(split.train_histories.select_rows(users), None if fold_in else users)
    exclude = (split.train + split.valid)[users]
    top_items, _ = rank_items(scorer, queries, exclude, 10, split.trained_items)
    return float(compute_user_metrics(top_items, split.test[users], [10])["ndcg@10"].mean())


def measure_fold_in(job: Job) -> Record:
    """Train `job` with and without the new users, and return the values of `COLUMN_LABELS`."""
    run_training(job.arguments, job.run_directory)
    full_model = load_model(job.run_directory)
    split = full_model.split
    is_new_user = np.random.default_rng(0).random(split.user_count) < NEW_USER_FRACTION
    keep_mask = ~is_new_user[split.events.users]
    reduced_split = replace(
        split, events=split.events.select_rows(keep_mask), partitions=split.partitions[keep_mask]
    )
    config = compose_config(job.arguments)
    with use_threads(None):
        run = Run(config.run, RUNS_DIRECTORY / f"fold-in-{job.run_directory.name}.pt")
        reduced_scorer = config.fit(reduced_split.drop_test(), config.model, run)
    run.checkpoint.unlink(missing_ok=True)  # or --again would resume the finished fit
    return {
        "users": int(is_new_user.sum()),
        "folded_in": compute_test_ndcg(reduced_scorer, split, is_new_user, fold_in=True),
        "when_trained": compute_test_ndcg(full_model.scorer, split, is_new_user, fold_in=False),
        "other_users": compute_test_ndcg(reduced_scorer, split, ~is_new_user, fold_in=False),
    }


def run_experiment(model: str = "lora_ncl", again: bool = False) -> None:
    """Print the table. A missing record is measured first; with --again, any is."""
    enable_logging()
    store = ResultStore(Path(__file__).parent / "results" / "fold_in.jsonl", again)
    record = store.get_or_measure(model, partial(measure_fold_in, Job(model, "ml-1m")))
    print_table(
        f"Test NDCG@10 of {record['users']:,} new users",
        ["model", *COLUMN_LABELS.values()],
        [[model, *(record[key] for key in COLUMN_LABELS)]],
    )


if __name__ == "__main__":
    typer.run(run_experiment)
