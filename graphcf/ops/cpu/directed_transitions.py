"""Numba kernels of `graphcf.ops.directed_transitions`."""

import numba
import numpy as np

from graphcf.ops.cpu.common import FAST_SUMS, Csr

CHANNEL_COUNT = 4


@numba.njit(cache=True, nogil=True)
def count_row_transitions(
    history_indptr: np.ndarray,
    items: np.ndarray,
    entry_histories: np.ndarray,
    occurrences: Csr,
    item_scales: np.ndarray,
    window: int,
    max_neighbors: int,
    indptr: np.ndarray,
    neighbors: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Fill `indptr`, `neighbors` and `counts`. Row `i` of `occurrences` has item i's entries."""
    occurrence_indptr, occurrence_entries, _ = occurrences
    item_count = len(item_scales)
    slots = np.full(item_count, -1, np.int32)
    row_items = np.empty(item_count, np.int32)
    row_counts = np.zeros((item_count, CHANNEL_COUNT), np.float32)
    for item in range(item_count):
        size = 0
        for index in range(occurrence_indptr[item], occurrence_indptr[item + 1]):
            entry = np.int64(occurrence_entries[index])
            history = entry_histories[entry]
            start = max(entry - window, history_indptr[history])
            stop = min(entry + window + 1, history_indptr[history + 1])
            for other_entry in range(start, stop):
                other_item = items[other_entry]
                if other_item == item:
                    continue
                if slots[other_item] < 0:
                    slots[other_item] = size
                    row_items[size] = other_item
                    size += 1
                is_backward = int(other_entry < entry)
                is_distant = int(abs(other_entry - entry) > 1)
                row_counts[slots[other_item], 2 * is_distant + is_backward] += 1
        strengths = np.empty(size, np.float32)
        for slot in range(size):
            adjacent = row_counts[slot, 0] + row_counts[slot, 1]
            distant = row_counts[slot, 2] + row_counts[slot, 3]
            strengths[slot] = (2 * adjacent + distant) * item_scales[row_items[slot]]
        order = np.argsort(-strengths, kind="mergesort")
        offset = indptr[item]
        for slot in order[:max_neighbors]:
            neighbors[offset] = row_items[slot]
            for channel in range(CHANNEL_COUNT):
                counts[offset, channel] = row_counts[slot, channel]
            offset += 1
        indptr[item + 1] = offset
        for slot in range(size):
            slots[row_items[slot]] = -1
            row_counts[slot] = 0


@numba.njit(cache=True, nogil=True, fastmath=FAST_SUMS)
def sum_candidate_counts(
    indptr: np.ndarray,
    neighbors: np.ndarray,
    counts: np.ndarray,
    history_indptr: np.ndarray,
    items: np.ndarray,
    weights: np.ndarray,
    candidates: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to `sums`, of shape `(history_count, candidate_count, weight_count, CHANNEL_COUNT)`."""
    slots = np.full(len(indptr) - 1, -1, np.int16)
    for history in range(len(candidates)):
        for slot, candidate in enumerate(candidates[history]):
            if candidate >= 0:
                slots[candidate] = slot
        for entry in range(history_indptr[history], history_indptr[history + 1]):
            for index in range(indptr[items[entry]], indptr[items[entry] + 1]):
                slot = slots[neighbors[index]]
                if slot < 0:
                    continue
                for column in range(weights.shape[1]):
                    weight = weights[entry, column]
                    for channel in range(CHANNEL_COUNT):
                        sums[history, slot, column, channel] += weight * counts[index, channel]
        for candidate in candidates[history]:
            slots[candidate] = -1
