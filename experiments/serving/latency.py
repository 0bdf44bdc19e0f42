"""Measure the CPU time of loading a model and of single requests from Python.

Usage: python -m experiments.serving.latency RUN...
It uses only the documented interface, so it also runs on an earlier release.
"""

import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path

import graphcf

ROUND_COUNT = 15
QUERY_COUNT = 100
HISTORY_LENGTH = 20


def measure_milliseconds(call: Callable, arguments: list) -> float:
    """Return the mean CPU time of `call(argument)` in the fastest round."""
    round_means = []
    for _ in range(ROUND_COUNT):
        start_time = time.process_time()
        for argument in arguments:
            call(argument)
        round_means.append((time.process_time() - start_time) / len(arguments))
    return 1000 * min(round_means)


def measure_run(run_directory: Path) -> dict[str, float]:
    """Return the milliseconds of each operation on the model in `run_directory`."""
    model = graphcf.load(run_directory)
    items_by_user = dict(list(model.recommend(k=HISTORY_LENGTH).to_dict().items())[:QUERY_COUNT])
    users = list(items_by_user)
    histories = list(items_by_user.values())
    results = {
        "load and first list": measure_milliseconds(
            lambda user: graphcf.load(run_directory).recommend(user), users[:1]
        ),
        "known user": measure_milliseconds(model.recommend, users),
        "new user": measure_milliseconds(model.recommend_for, histories),
        "all users": measure_milliseconds(model.recommend, [None]),
    }
    if model.metrics["model"]["vector_size"]:
        results["similar"] = measure_milliseconds(model.similar, [x[0] for x in histories])
    return results


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for path in map(Path, sys.argv[1:]):
        print(path.name, *(f"{name}: {ms:.3f} ms;" for name, ms in measure_run(path).items()))
