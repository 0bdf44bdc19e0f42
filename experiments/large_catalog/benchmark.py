"""Compare ranking through the index with exact ranking: recall and CPU time on one thread.

Usage: python -m experiments.large_catalog.benchmark [--again] [CASE...]
Requests go through `Recommender`, on a saved and reloaded model. Their users and items are drawn
independently of those that calibrate the index.
"""

import argparse
import logging
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from experiments.common import (
    Job,
    Record,
    ResultStore,
    measure_cpu_seconds,
    print_table,
    run_training,
)
from experiments.large_catalog.synthetic import generate_model
from experiments.large_catalog.tiled import FILLER_USER_ID, tile_model
from graphcf import Recommender
from graphcf.artifacts.model_store import MODEL_DIRECTORY, SavedModel, load_model, save_model
from graphcf.runtime.threads import use_threads
from graphcf.serving.indexing import add_indexes
from graphcf.serving.recommendations import Recommendations

RESULTS_PATH = Path(__file__).with_name("results.jsonl")
BATCH_SIZE = 4096
SMALL_BATCH_SIZE = 200  # for the recall of a request that is timed only singly
SINGLE_COUNT = 100
ROUND_SIZE = 25
GOWALLA_OVERRIDES = ("embedding=d64", "trainer.max_epochs=3", "trainer.validation_users=1000")
Request = Callable[[Recommender, str | list[str]], Recommendations]


def load_gowalla(is_two_stage: bool) -> SavedModel:
    """Return the trained model without its cached lists, which would bypass the index."""
    stage_overrides = () if is_two_stage else ("model.shortlist=0",)
    job = Job("lora_ncl_plus", "gowalla", (*GOWALLA_OVERRIDES, *stage_overrides))
    if not (job.run_directory / MODEL_DIRECTORY).exists():
        run_training(job.arguments, job.run_directory)
    model = load_model(job.run_directory)
    return replace(model, scorer=replace(model.scorer, cache=None)) if is_two_stage else model


# Each case's model, and whether every kind of request is measured.
CASES = {
    "25000": (partial(generate_model, 25_000, 64), False),
    "50000": (partial(generate_model, 50_000, 64), False),
    "100000": (partial(generate_model, 100_000, 64), False),
    "250000": (partial(generate_model, 250_000, 64), False),
    "1000000": (partial(generate_model, 1_000_000, 64), True),
    "100000-d256": (partial(generate_model, 100_000, 256), False),
    "250000-isotropic": (partial(generate_model, 250_000, 64, is_isotropic=True), False),
    "gowalla-tiled": (lambda: tile_model(load_gowalla(is_two_stage=False), 25), True),
    "gowalla": (partial(load_gowalla, is_two_stage=False), True),
    "gowalla-two-stage": (partial(load_gowalla, is_two_stage=True), False),
}


def compare_request(
    request: Request, ids: list[str], exact: Recommender, indexed: Recommender
) -> Record:
    """Return the recall for `ids`, and each side's milliseconds a list, singly and in a batch."""
    record: Record = {"queries": len(ids)}
    models = {"exact": exact, "index": indexed}
    seconds: dict[str, list[float]] = {name: [] for name in models}
    for round_ids in batched(ids[:SINGLE_COUNT], ROUND_SIZE, strict=False):  # the speed drifts
        for name, model in models.items():
            request(model, ids[-1])  # loads the kernels
            seconds[name] += [measure_cpu_seconds(partial(request, model, x))[0] for x in round_ids]
    pairs = []
    for name, model in models.items():
        record[f"{name}_single_ms"] = 1000 * statistics.median(seconds[name])
        batch_seconds, lists = measure_cpu_seconds(partial(request, model, ids))
        record[f"{name}_batch_ms"] = 1000 * batch_seconds / len(ids)
        pairs.append({row[:2] for row in lists})
    return record | {"recall": len(pairs[0] & pairs[1]) / len(pairs[0])}


def measure_case(name: str) -> Record:
    """Return the build's time and checks, and `compare_request` for each kind of request."""
    create_model, has_all_requests = CASES[name]
    build_seconds, model = measure_cpu_seconds(partial(add_indexes, create_model(), True))
    with TemporaryDirectory() as directory:
        save_model(model, Path(directory))
        model = load_model(Path(directory))
    exact, indexed = Recommender(model.drop_indexes(), {}), Recommender(model, {})
    rng = np.random.default_rng(1)
    users = rng.permutation([x for x in exact.servable_user_ids if x != FILLER_USER_ID])[
        :BATCH_SIZE
    ].tolist()
    requests: dict[str, tuple[Request, list[str]]] = {"top 10": (Recommender.recommend, users)}
    if has_all_requests:
        split = model.split
        trained_items = np.array(split.item_ids, object)[split.trained_items]
        items = rng.choice(trained_items, BATCH_SIZE // 2, replace=False).tolist()
        users = users[:SMALL_BATCH_SIZE]
        rows = split.train[exact.users.find_indices(users)]
        histories = dict(zip(users, (exact.items.ids[row.indices] for row in rows), strict=True))

        def recommend_for_histories(model: Recommender, ids: str | list[str]) -> Recommendations:
            if isinstance(ids, str):
                return model.recommend_for(histories[ids].tolist())
            return model.recommend_for({user: histories[user] for user in ids})

        requests |= {
            "similar": (Recommender.similar, items),
            "new user": (recommend_for_histories, users),
            "top 100": (partial(Recommender.recommend, k=100), users),
            "allow 1,000 items": (partial(Recommender.recommend, allow=items[:1000]), users),
        }
        if split.genres:
            category_request = partial(Recommender.recommend, categories="genre0")
            requests["one category of ten"] = category_request, users
    return {
        "items": model.scorer.item_count,
        "build_seconds": build_seconds,
        "checks": model.indexes.checks,
        "requests": {key: compare_request(*x, exact, indexed) for key, x in requests.items()},
    }


def format_row(case: str, request_name: str, record: Record) -> list[str]:
    """Return a row of the table of requests."""
    row = [case, request_name, f"{record['recall']:.3f}"]
    for mode in ("single", "batch"):
        exact, index = record[f"exact_{mode}_ms"], record[f"index_{mode}_ms"]
        row += [f"{exact:.2f}", f"{index:.2f}", f"{exact / index:.1f}×"]
    return [*row, f"{record['queries']:,}"]


def main() -> None:
    """Measure the missing cases, and print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--again", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("graphcf.serving.queries").setLevel(logging.ERROR)
    store = ResultStore(RESULTS_PATH, arguments.again)
    with use_threads(1):
        add_indexes(generate_model(2000, 64), True)  # loads faiss and the kernels
        records = {
            name: store.get_or_measure(name, partial(measure_case, name))
            for name in arguments.cases or CASES
        }
    timing_header = ["exact", "index", "speed-up"]
    print_table(
        "Milliseconds a list: singly, then in a batch",
        ["case", "request", "recall", *timing_header, *timing_header, "batch size"],
        (
            format_row(name, request_name, request)
            for name, record in records.items()
            for request_name, request in record["requests"].items()
        ),
    )
    print_table(
        "Building and checking both indexes",
        ["case", "seconds", "index", "used", "margin", "recall", "lists probed"],
        (
            [name, f"{record['build_seconds']:.1f}", index_name, check["used"], check["margin"],
             check["recall"], f"{check['probed_fraction']:.1%}"]
            for name, record in records.items()
            for index_name, check in record["checks"].items()
        ),
    )  # fmt: skip


if __name__ == "__main__":
    main()
