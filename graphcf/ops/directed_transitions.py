"""How often one item follows or precedes another in the histories."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from graphcf.data.histories import Histories
from graphcf.data.matrices import build_indptr, expand_indptr
from graphcf.ops.cpu.common import get_csr_arrays
from graphcf.ops.cpu.directed_transitions import (
    CHANNEL_COUNT,
    count_row_transitions,
    sum_candidate_counts,
)


@dataclass(frozen=True)
class Transitions:
    """Item `i` has the neighbors `neighbors[indptr[i]:indptr[i + 1]]`, strongest first.

    Attributes:
        counts: float32 of shape `(entry_count, 4)`: how often the neighbor comes directly after
            the item, directly before it, later in the window, and earlier in the window.
    """

    indptr: np.ndarray
    neighbors: np.ndarray
    counts: np.ndarray

    def select_strongest(self, items: np.ndarray, max_neighbors: int) -> "Transitions":
        """Return one row for each of `items`, with its first `max_neighbors` neighbors."""
        starts = self.indptr[items]
        lengths = np.minimum(self.indptr[items + 1] - starts, max_neighbors)
        indptr = build_indptr(lengths)
        entries = np.repeat(starts - indptr[:-1], lengths) + np.arange(indptr[-1])
        return Transitions(indptr, self.neighbors[entries], self.counts[entries])


def count_directed_transitions(
    histories: Histories, window: int, max_neighbors: int
) -> Transitions:
    """Count the pairs of different items that are at most `window` events apart.

    Each item keeps its `max_neighbors` strongest neighbors. The strength is the total count, with
    adjacent events counted twice, over the square root of the neighbor's number of events.
    """
    item_count = histories.item_count
    entry_count = len(histories.items)
    coordinates = histories.items, np.arange(entry_count, dtype=np.int32)
    occurrences = csr_array((np.ones(entry_count, bool), coordinates), (item_count, entry_count))
    event_counts = np.bincount(histories.items, minlength=item_count)
    capacity = np.minimum(2 * window * event_counts, max_neighbors).sum()
    indptr = np.zeros(item_count + 1, np.int64)
    neighbors = np.empty(capacity, np.int32)
    counts = np.empty((capacity, CHANNEL_COUNT), np.float32)
    count_row_transitions(
        histories.indptr.astype(np.int64),
        histories.items.astype(np.int32, copy=False),
        expand_indptr(histories.indptr),
        get_csr_arrays(occurrences),
        np.maximum(event_counts, 1).astype(np.float32) ** -0.5,
        window,
        max_neighbors,
        indptr,
        neighbors,
        counts,
    )
    return Transitions(indptr, neighbors[: indptr[-1]], counts[: indptr[-1]])


def sum_transitions(
    transitions: Transitions, histories: Histories, weights: np.ndarray, candidates: np.ndarray
) -> np.ndarray:
    """Return weighted sums of the counts from each history's items to its candidates.

    Args:
        weights: Of each history entry, of shape `(entry_count, weight_count)`.
        candidates: Distinct item indices of shape `(history_count, candidate_count)`, with at most
            32,767 columns. -1 is padding.

    Returns:
        float32 of shape `(history_count, candidate_count, weight_count, 4)`.
    """
    sums = np.zeros((*candidates.shape, weights.shape[1], CHANNEL_COUNT), np.float32)
    sum_candidate_counts(
        transitions.indptr,
        transitions.neighbors,
        transitions.counts,
        histories.indptr.astype(np.int64),
        histories.items.astype(np.int32, copy=False),
        np.ascontiguousarray(weights, np.float32),
        np.ascontiguousarray(candidates, np.int32),
        sums,
    )
    return sums
