"""Replay a test window in time order: `python -m experiments.server.replay [DATASET...]`.

A list is requested before a sample of the events whose item is new to its user. The live model
has received every earlier event, and the frozen model none.
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np

from experiments.common import Record, print_table
from experiments.server.common import RESULTS, get_or_train_run
from graphcf import Recommender
from graphcf.artifacts.model_store import load_model
from graphcf.data.events import index_pairs
from graphcf.data.split import TEST

K = 10
VARIANTS = ("frozen", "frozen_filtered", "live")


def replay_test_window(dataset: str, request_count: int) -> Record:
    """Return each variant's NDCG@10, over all requests and over those that start a timestamp."""
    saved = load_model(get_or_train_run(dataset))
    split = saved.split
    events = split.events
    assert events.timestamps is not None
    before_test = replace(saved, split=split.drop_test(), refitted=True)
    frozen = Recommender(before_test, {})
    live = Recommender(before_test, {})

    test_rows = np.flatnonzero(split.partitions == TEST)
    test_rows = test_rows[np.argsort(events.timestamps[test_rows], kind="stable")]
    eligible_indices = np.flatnonzero(np.isin(test_rows, index_pairs(events)[0]))
    # The lines of one invoice share a timestamp. An event is "later" if it is the first of them.
    is_later = (np.diff(events.timestamps, prepend=np.nan) != 0) | (
        np.diff(events.users, prepend=-1) != 0
    )
    shuffled = np.random.default_rng(0).permutation(eligible_indices)
    samples = {
        "all": shuffled[:request_count],
        "later": shuffled[is_later[test_rows[shuffled]]][: request_count // 2],
    }
    request_indices = np.union1d(*samples.values())
    columns = [
        np.array(events.user_ids, object)[events.users],
        np.array(events.item_ids, object)[events.items],
        events.timestamps,
        np.array(events.type_names, object)[events.types] if events.type_names else None,
        events.values,
    ]
    cells = [[None] * len(test_rows) if x is None else x[test_rows].tolist() for x in columns]
    rows = list(zip(*cells, strict=True))

    gains = defaultdict(list)
    seen_items = defaultdict(list)
    start = 0
    for index in request_indices:
        live.add_events(rows[start:index])
        for user, item, *_ in rows[start:index]:
            seen_items[user] += [item] if item in frozen.items else []
        start = index
        user, item, *_ = rows[index]
        lists = (
            frozen.recommend(user, K, fallback=True),
            frozen.recommend(user, K, fallback=True, block=seen_items[user]),
            live.recommend(user, K, fallback=True),
        )
        for variant, recommendations in zip(VARIANTS, lists, strict=True):
            gains[variant].append(
                sum(1 / np.log2(x.rank + 1) for x in recommendations if x.item == item)
            )

    record: Record = {"events": len(rows), "eligible": len(eligible_indices)}
    for name, sample in samples.items():
        mask = np.isin(request_indices, sample)
        differences = np.subtract(gains["live"], gains["frozen"])[mask]
        record[name] = {variant: np.array(gains[variant])[mask].mean() for variant in VARIANTS}
        record[name]["requests"] = int(mask.sum())
        record[name]["margin"] = 1.96 * differences.std(ddof=1) / np.sqrt(len(differences))
    return record


def replay_datasets() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=["online-retail", "retailrocket-sample"])
    parser.add_argument("--requests", type=int, default=2000)
    arguments = parser.parse_args()
    rows = []
    for dataset in arguments.datasets:
        record = replay_test_window(dataset, arguments.requests)
        RESULTS.write_record(f"replay {dataset}", record)
        for name in ("all", "later"):
            values = record[name]
            gain = f"{values['live'] / values['frozen'] - 1:+.0%}"
            margin = f"± {values['margin'] / values['frozen']:.0%}"
            scores = [f"{values[variant]:.4f}" for variant in VARIANTS]
            rows.append([dataset, name, values["requests"], *scores, f"{gain} {margin}"])
    print_table("NDCG@10", ["data", "requests", "count", *VARIANTS, "gain (95%)"], rows)


if __name__ == "__main__":
    replay_datasets()
