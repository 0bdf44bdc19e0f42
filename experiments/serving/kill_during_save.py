"""Send SIGKILL to a process that saves one model over another, and check what remains.

Usage: python -m experiments.serving.kill_during_save
"""

import os
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import graphcf
from graphcf.artifacts.model_store import SavedModel
from graphcf.data.split import Split
from graphcf.data.synthetic import synthetic_split
from graphcf.scorers import Factors

KILL_COUNT = 60
EMBEDDING_DIM = 64


def build_version(number: int, split: Split) -> graphcf.Recommender:
    """Return a model whose name, vectors and metrics all depend on `number`."""
    random = np.random.default_rng(number)
    users = random.standard_normal((split.user_count, EMBEDDING_DIM), np.float32)
    items = random.standard_normal((split.item_count, EMBEDDING_DIM), np.float32)
    scorer = Factors(users, items, np.zeros(split.item_count, np.float32), items)
    return graphcf.Recommender(SavedModel(str(number), scorer, split, False), {"version": number})


def classify_directory(directory: Path, versions: list[graphcf.Recommender]) -> str:
    """Return "whole" if `directory` loads as exactly one of `versions`; else the fault."""
    try:
        actual = graphcf.load(directory)
    except graphcf.UserError:
        return "unloadable"
    expected = versions[int(actual.name)]
    has_same_vectors = np.array_equal(actual.vectors()["vector"], expected.vectors()["vector"])
    return "whole" if has_same_vectors and actual.metrics == expected.metrics else "mixed"


def count_outcomes(directory: Path) -> Counter:
    """Kill a process that saves in a loop, and count (outcome, whether a write was pending)."""
    split = synthetic_split(2000, 1000, 100_000)
    versions = [build_version(number, split) for number in range(2)]
    versions[0].save(directory)
    outcomes: Counter = Counter()
    for delay in np.random.default_rng(0).uniform(0.02, 0.2, KILL_COUNT):
        process_id = os.fork()
        if not process_id:
            try:
                while True:
                    for version in versions:
                        version.save(directory)
            finally:
                os._exit(1)
        time.sleep(delay)
        os.kill(process_id, signal.SIGKILL)
        if not os.WIFSIGNALED(os.waitpid(process_id, 0)[1]):
            raise RuntimeError("save failed before the kill")
        pending = sorted(path.suffix or path.name for path in directory.glob("*/"))
        outcomes[classify_directory(directory, versions), *pending] += 1
    return outcomes


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        counts = count_outcomes(Path(temporary_directory))
    for (outcome, *leftovers), count in counts.items():
        print(f"{count} kills: {outcome}; unfinished directories: {leftovers or 'none'}")
    sys.exit(any(outcome != "whole" for outcome, *_ in counts))
