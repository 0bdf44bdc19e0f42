"""Exponential time decay: an event of age `a` days has the weight 2^(−a / half_life_days)."""

import numpy as np
from scipy.sparse import csr_array

from graphcf.data.histories import Histories
from graphcf.data.matrices import compute_row_degrees
from graphcf.data.timestamps import SECONDS_PER_DAY


def compute_decay_weights(ages: np.ndarray, half_life_days: float) -> np.ndarray:
    """Return the float64 weight of each of `ages`, which are in seconds."""
    return np.exp2(ages / (-half_life_days * SECONDS_PER_DAY))


def build_decayed_matrix(histories: Histories, half_life_days: float | None) -> csr_array:
    """Return the histories × items matrix that sums each history's decayed events.

    Ages count back from each history's latest event. That scales a row by a constant, and keeps
    an old history from underflowing to zero. An event without a timestamp has the weight 1, as
    has every event if `half_life_days` is None.
    """
    weights = np.ones(len(histories.items), np.float32)
    if half_life_days is not None and histories.timestamps is not None and len(weights):
        lengths = compute_row_degrees(histories)
        latest = np.fmax.reduceat(histories.timestamps, histories.indptr[:-1][lengths > 0])
        ages = np.nan_to_num(np.repeat(latest, lengths[lengths > 0]) - histories.timestamps)
        weights[:] = np.maximum(compute_decay_weights(ages, half_life_days), 1e-30)
    return histories.sum_weights(weights)
