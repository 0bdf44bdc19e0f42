"""The baselines of the backtests. Each one's lists are scored as `graphcf evaluate` scores them."""

import json
import subprocess
from collections.abc import Callable
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.sparse import csr_array, save_npz

from experiments.common import Record
from experiments.temporal.backtests import SECTIONS, score_lists
from graphcf.baselines.ease import compute_gram_matrix, solve_ease
from graphcf.baselines.personal_frequency import build_frequency_scorer
from graphcf.baselines.popularity import build_popularity_scorer
from graphcf.baselines.trending import build_trending_scorer
from graphcf.data.decay import build_decayed_matrix
from graphcf.data.matrices import compute_column_degrees, compute_row_degrees
from graphcf.data.split import TEST, Split
from graphcf.ops.topk import TopKRequest, select_top_k
from graphcf.scorers import Queries

ALS_GRID = [
    {"factors": factors, "alpha": alpha, "regularization": regularization}
    for factors in (32, 96)
    for alpha, regularization in ((1, 3), (3, 30), (10, 10), (10, 100), (40, 100))
]
_EASE_REGULARIZATION = 500
_EXACT_EASE_ITEMS = 4096
_HALF_LIVES = (30, 120, None)
_TREND_POWERS = (0.25, 0.5, 1)
_REPEAT_WEIGHTS = (0, 0.1, 0.3, 1)


class WindowEvaluator:
    """Scores dense score matrices of the users who have a target in the test window of `split`."""

    def __init__(self, split: Split) -> None:
        self.split = split
        targets = split.build_targets(TEST, include_repeats=True)
        self.users = np.flatnonzero(compute_row_degrees(targets))
        self.histories = split.train_histories.select_rows(self.users)
        self.has_repeats = len(split.events) > split.interaction_count
        self.exclusions = {"test": split.train_consumed[self.users]}
        if self.has_repeats:
            self.exclusions["test_repeats"] = csr_array(self.histories.matrix.shape)

    def evaluate_scores(self, compute_scores: Callable[[slice], np.ndarray]) -> Record:
        """Return NDCG@10 by section. `compute_scores` returns new scores for rows of `users`."""
        metrics = {}
        for section, exclude in self.exclusions.items():
            request = TopKRequest(10, exclude, self.users, self.split.trained_items)
            top_items, _ = select_top_k(compute_scores, request)
            metrics[section] = score_lists(self.split, self.users, top_items, section)
        return metrics


def measure_rules(split: Split) -> Record:
    """Return the figures of every baseline but ALS. Decayed EASE × trend takes its best."""
    evaluator = WindowEvaluator(split)
    queries = Queries(evaluator.histories, evaluator.users)
    trending = build_trending_scorer(split)
    scorers = {
        "popularity": build_popularity_scorer(split),
        "trending": trending,
        "buy again": build_frequency_scorer(split),
    }
    results = {
        name: evaluator.evaluate_scores(
            lambda rows, x=x: x.compute_scores(queries.select_rows(rows))
        )
        for name, x in scorers.items()
    }
    apply_ease = _fit_ease(split.train)
    plain_scores = apply_ease(evaluator.histories.matrix)
    results["EASE"] = evaluator.evaluate_scores(lambda rows: plain_scores[rows].copy())
    trend_ratios = np.float32((trending.bias + 1) / (compute_column_degrees(split.train) + 10))
    trials = []
    for half_life in _HALF_LIVES:
        decayed = build_decayed_matrix(evaluator.histories, half_life).sqrt()
        ease_scores = np.maximum(apply_ease(decayed), 0)
        for power, weight in product(
            _TREND_POWERS, _REPEAT_WEIGHTS if evaluator.has_repeats else [0]
        ):
            scores = (ease_scores + weight * decayed) if weight else ease_scores
            scales = trend_ratios**power
            trials.append(evaluator.evaluate_scores(lambda rows, x=scores, y=scales: x[rows] * y))
    results["decayed EASE × trend"] = {key: max(x[key] for x in trials) for key in trials[0]}
    return results


def measure_als(split: Split, grid: list[Record], peers_python: Path) -> list[Record]:
    """Return the figures of implicit's ALS on `split`, for each of the settings in `grid`."""
    evaluator = WindowEvaluator(split)
    with TemporaryDirectory() as directory:
        matrix_path = Path(directory, "matrix.npz")
        factors_path = Path(directory, "factors.npz")
        save_npz(matrix_path, split.train, compressed=False)
        script = Path(__file__).with_name("implicit_als.py")
        command = [peers_python, script, matrix_path, json.dumps(grid), factors_path]
        subprocess.run(command, check=True)
        factors = dict(np.load(factors_path))
    results = []
    for index in range(len(grid)):
        users = factors[f"users_{index}"][evaluator.users]
        items = factors[f"items_{index}"]
        results.append(evaluator.evaluate_scores(lambda rows, x=users, y=items: x[rows] @ y.T))
    return results


def select_als_settings(trials: list[Record]) -> dict[str, Record]:
    """Return the best settings of `ALS_GRID` for each section that `trials` have."""
    sections = [section for section in SECTIONS if section in trials[0]]
    return {key: ALS_GRID[np.argmax([x[key] for x in trials])] for key in sections}


def _fit_ease(matrix: csr_array) -> Callable[[csr_array], np.ndarray]:
    """Return a function from histories to EASE's scores.

    The weights among the 4,096 most popular items are exact EASE on those items. A pair with a
    rarer item takes the first-order term G_ji / (G_jj + λ), since its counts are far below λ.
    """
    degrees = compute_column_degrees(matrix)
    head = np.sort(np.argsort(-degrees, kind="stable")[:_EXACT_EASE_ITEMS])
    head_weights = solve_ease(compute_gram_matrix(matrix[:, head]), _EASE_REGULARIZATION)
    is_tail = np.ones(len(degrees), bool)
    is_tail[head] = False
    gram = (matrix.T @ matrix).tocoo()
    is_kept = (is_tail[gram.row] | is_tail[gram.col]) & (gram.row != gram.col)
    values = np.float32(gram.data / (degrees[gram.row] + _EASE_REGULARIZATION))
    tail_weights = csr_array((values[is_kept], (gram.row[is_kept], gram.col[is_kept])), gram.shape)

    def apply_ease(histories: csr_array) -> np.ndarray:
        scores = (histories @ tail_weights).toarray()
        scores[:, head] += histories[:, head] @ head_weights
        return scores

    return apply_ease
