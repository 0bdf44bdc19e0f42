"""The definition of the top-k ops. Each ranks a score matrix that it never stores whole."""

import numpy as np

from graphcf.ops.topk_types import TopK, TopKRequest


def select_top_k(scores: np.ndarray, request: TopKRequest) -> TopK:
    """Return the `request.k` best columns of each row of `scores`, by a full sort."""
    masked_scores = np.where(request.allowed, scores, -np.inf).astype(np.float32)
    masked_scores[request.exclude.tocoo().coords] = -np.inf
    tie_ranks = _compute_tie_ranks(request.tie_seeds, scores.shape[1])
    columns = np.lexsort((tie_ranks, masked_scores))[:, ::-1][:, : request.k]
    top_scores = np.take_along_axis(masked_scores, columns, axis=1)
    return np.where(top_scores == -np.inf, -1, columns).astype(np.int32), top_scores


def _compute_tie_ranks(seeds: np.ndarray, column_count: int) -> np.ndarray:
    """SplitMix64 of each (seed, column) pair."""
    states = (seeds.astype(np.uint64)[:, None] << 32) + np.arange(column_count, dtype=np.uint64)
    states += 0x9E3779B97F4A7C15
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        states = (states ^ (states >> shift)) * np.uint64(multiplier)
    return states ^ (states >> 31)
