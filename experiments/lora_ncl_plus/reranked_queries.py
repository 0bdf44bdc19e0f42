"""What the stored re-ranker adds for new users, filtered lists and long lists, on ml-1m.

python -m experiments.lora_ncl_plus.reranked_queries [--again]

A fifth of the users are removed before training, and are then served as new users from their
training items. "Stored lists only" re-ranks just the unfiltered top 100 of the known users.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer
from scipy.sparse import csr_array

from experiments.common import RUNS_DIRECTORY, Record, ResultStore, print_table
from graphcf.artifacts.model_store import SavedModel, load_model, save_model
from graphcf.config import compose_config
from graphcf.data.histories import Histories
from graphcf.data.load import load_split
from graphcf.data.matrices import build_indptr, compute_row_degrees
from graphcf.evaluation.ranking_metrics import compute_user_metrics
from graphcf.ranking.top_k import rank_items
from graphcf.runtime.console import enable_logging
from graphcf.runtime.run import Run
from graphcf.runtime.threads import use_threads
from graphcf.scorers import Queries
from graphcf.scorers.stored_candidates import StoredCandidates
from graphcf.scorers.two_stage import TwoStage
from graphcf.serving.recommender import Recommender

MODEL_DIRECTORY = RUNS_DIRECTORY / "lora_ncl_plus-without-new-users"
NEW_USER_FRACTION = 0.2
KNOWN_USER_COUNT = 2000
RANDOM_FILTER_COUNT = 10
LATENCY_QUERY_COUNT = 300


def select_new_users(user_count: int) -> np.ndarray:
    """Return the mask of the users who are left out of training."""
    return np.random.default_rng(0).random(user_count) < NEW_USER_FRACTION


def load_or_train_model() -> SavedModel:
    """Return the model trained without the new users. Its split still has their events."""
    if not MODEL_DIRECTORY.exists():
        config = compose_config(["model=lora_ncl_plus", "dataset=ml-1m"])
        split = load_split(config.dataset)
        keep_mask = ~select_new_users(split.user_count)[split.events.users]
        events = split.events.select_rows(keep_mask)
        training_split = replace(split, events=events, partitions=split.partitions[keep_mask])
        scorer = config.fit(training_split.drop_test(), config.model, Run(config.run))
        save_model(SavedModel("lora_ncl_plus", scorer, split, False), MODEL_DIRECTORY)
    return load_model(MODEL_DIRECTORY)


def build_stored_lists_scorer(scorer: TwoStage) -> StoredCandidates:
    """Return the first stage with the cached scores, and without the re-ranker."""
    is_listed = scorer.cache.items >= 0
    indptr = build_indptr(is_listed.sum(axis=1))
    layout = scorer.cache.scores[is_listed], scorer.cache.items[is_listed], indptr
    return StoredCandidates(
        scorer.retriever, csr_array(layout, (len(is_listed), scorer.item_count))
    )


def measure_accuracy(model: SavedModel) -> Record:
    """Return each case's test metric for the three scorers, and the gain's standard error."""
    split = model.split
    is_new = select_new_users(split.user_count)
    new_users = np.flatnonzero(is_new)
    rng = np.random.default_rng(1)
    known_users = np.sort(rng.permutation(np.flatnonzero(~is_new))[:KNOWN_USER_COUNT])
    all_items = model.scorer.find_learned_items(split.trained_items)
    random_filters = rng.random((RANDOM_FILTER_COUNT, split.item_count)) < 0.1
    genres = sorted({genre for item_genres in split.genres for genre in item_genres})
    genre_filters = [np.array([genre in row for row in split.genres]) for genre in genres]
    cases = {
        "known users": (known_users, [all_items], "ndcg@10"),
        "new users": (new_users, [all_items], "ndcg@10"),
        "known users, a random tenth of the items": (known_users, random_filters, "ndcg@10"),
        "known users, one genre": (known_users, genre_filters, "ndcg@10"),
        "known users, 150 items": (known_users, [all_items], "recall@150"),
    }
    scorers = model.scorer.retriever, build_stored_lists_scorer(model.scorer), model.scorer

    def evaluate_lists(users: np.ndarray, allowed: np.ndarray, metric: str) -> np.ndarray:
        """Return each scorer's metric for each of `users` with an allowed test item."""
        targets = csr_array(split.test.multiply(allowed))
        targets.eliminate_zeros()
        users = users[compute_row_degrees(targets)[users] > 0]
        queries = Queries(
            Histories.from_matrix(split.train[users]), np.where(is_new[users], -1, users)
        )
        exclude = (split.train + split.valid)[users]
        k = int(metric.partition("@")[2])
        results = [
            rank_items(scorer, queries, exclude, k, allowed & all_items) for scorer in scorers
        ]
        return np.array(
            [compute_user_metrics(items, targets[users], [k])[metric] for items, _ in results]
        )

    record = {}
    for name, (users, filters, metric) in cases.items():
        values = np.hstack([evaluate_lists(users, allowed, metric) for allowed in filters])
        standard_error = (values[2] - values[1]).std(ddof=1) / np.sqrt(values.shape[1])
        record[name] = {
            "metric": metric,
            "lists": values.shape[1],
            "values": [*values.mean(axis=1), standard_error],
        }
    return {"cases": record}


def measure_latency(model: SavedModel) -> Record:
    """Return the median CPU milliseconds of one top-10 list through `Recommender`."""
    recommender = Recommender(model, {})
    split = model.split
    item_ids = np.array(split.item_ids, object)
    users = np.flatnonzero(~select_new_users(split.user_count))[:LATENCY_QUERY_COUNT]
    histories = [item_ids[split.train[[user]].indices].tolist() for user in users]
    user_ids = [split.user_ids[user] for user in users]
    blocked = recommender.recommend(user_ids, 1).to_dict()
    requests = {
        "a known user (cached)": lambda row: recommender.recommend(user_ids[row]),
        "a known user, one candidate blocked": lambda row: recommender.recommend(
            user_ids[row], block=blocked[user_ids[row]]
        ),
        "a new user": lambda row: recommender.recommend_for(histories[row]),
    }
    record = {}
    for name, send_request in requests.items():
        seconds = []
        for row in range(len(users)):
            start_time = time.process_time()
            send_request(row)
            seconds.append(time.process_time() - start_time)
        record[name] = 1000 * float(np.median(seconds))
    return {"milliseconds": record}


def print_results(again: bool = False) -> None:
    """Print both tables. With `again`, measure instead of reading the recorded results."""
    enable_logging()
    store = ResultStore(Path(__file__).parent / "results" / "reranked_queries.jsonl", again)
    with use_threads(1):
        accuracy = store.get_or_measure("accuracy", lambda: measure_accuracy(load_or_train_model()))
        latency = store.get_or_measure("latency", lambda: measure_latency(load_or_train_model()))
    header = ["queries", "metric", "lists", "first stage", "stored lists only", "stored re-ranker"]
    rows = (
        [name, case["metric"], case["lists"], *map("{:.4f}".format, case["values"])]
        for name, case in accuracy["cases"].items()
    )
    print_table("Test accuracy", [*header, "standard error of the last gain"], rows)
    rows = ([name, f"{value:.2f} ms"] for name, value in latency["milliseconds"].items())
    print_table("One list of 10, on one thread", ["query", "median CPU time"], rows)


if __name__ == "__main__":
    typer.run(print_results)
