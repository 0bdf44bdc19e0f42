"""Shared by the item-vector experiments: the models, the data sets and a timed fit."""

import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from experiments.common import Record, ResultStore
from graphcf.config import compose_config
from graphcf.data.load import load_split
from graphcf.data.split import Split
from graphcf.evaluation.genres import compute_genre_precision
from graphcf.runtime.run import Run
from graphcf.runtime.threads import use_threads
from graphcf.scorers import Scorer

EXPERIMENT_DIRECTORY = Path(__file__).resolve().parent
MODELS = ("item2vec", "item_graph2vec", "item_graph2vec_plus", "item_spectral")
DATASETS = ("ml-1m", "anime-5k", "ml-latest-small")
NO_HOLDOUT = ("dataset.valid_share=0", "dataset.test_share=0")
# The paper's three (p, q) settings as overrides. The first is the default.
BIAS_OVERRIDES = {
    "1, 0.001": (),
    "1, 1": ("model.q=1",),
    "0.001, 1": ("model.p=0.001", "model.q=1"),
}


class FitResult(NamedTuple):
    """A fitted model. `measurements` holds `seconds`, `cpu_seconds`, `stages` and its metadata."""

    split: Split
    scorer: Scorer
    measurements: Record

    def compute_genre_metrics(self, items: np.ndarray | None = None) -> Record:
        """Return the genre precision of the neighbors of `items`; by default of all items."""
        return compute_genre_precision(self.scorer.get_item_vectors(), self.split.genres, items)


def fit_model(overrides: Sequence[str], data: Any = None) -> FitResult:
    """Fit a model in this process. The times exclude imports, compilation and loading.

    Args:
        data: An in-memory data set, for `dataset=file`.
    """
    config = compose_config(overrides)
    split = load_split(config.dataset, data)
    training_split = split.drop_test()
    compile_kernels()
    with use_threads(config.run.threads):
        run = Run(config.run)
        start_cpu_time = time.process_time()
        scorer = config.fit(training_split, config.model, run)
        measurements = {
            "seconds": run.timer.elapsed_seconds,
            "cpu_seconds": time.process_time() - start_cpu_time,
            "stages": run.timer.stage_seconds,
        }
    return FitResult(split, scorer, measurements | run.model_metadata)


@cache
def compile_kernels() -> None:
    """Fit each model on a small data set, which compiles its kernels or loads them."""
    # With fewer than 256 items, the neighbor search would use other kernels than on real data.
    small_dataset = "dataset.synthetic={users:300,items:400,interactions:6000}"
    for model in MODELS:
        config = compose_config([f"model={model}", small_dataset])
        config.fit(load_split(config.dataset), config.model, Run(config.run))


def generate_uniform_matrix(user_count: int, item_count: int, density: float) -> csr_array:
    """Return the paper's synthetic data: each pair is present with probability `density`."""
    cell_count = user_count * item_count
    gaps = np.random.default_rng(0).geometric(density, int(1.1 * cell_count * density) + 100)
    cells = np.cumsum(gaps) - 1
    cells = cells[cells < cell_count]
    ones = np.ones(len(cells), np.float32)
    return csr_array((ones, np.divmod(cells, item_count)), (user_count, item_count))


def open_result_store(name: str, remeasure: bool = False) -> ResultStore:
    """Return the store of the file `results/<name>.jsonl`."""
    return ResultStore(EXPERIMENT_DIRECTORY / "results" / f"{name}.jsonl", remeasure)
