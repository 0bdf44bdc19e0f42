"""Numba kernel of `graphcf.ops.transitions`."""

import numba
import numpy as np

from graphcf.ops.cpu.topk import compute_tie_rank, replace_worst


@numba.njit(cache=True, nogil=True)
def count_item_transitions(
    occurrence_indptr: np.ndarray,
    occurrences: np.ndarray,
    events: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    distance_weights: np.ndarray,
    session_gap: float,
    columns: np.ndarray,
    output: np.ndarray,
) -> None:
    """Fill each item's row of `columns` and `output` from the events around its occurrences."""
    users, items, timestamps, slow_weights, fast_weights = events
    item_count, k = columns.shape
    max_distance = len(distance_weights) - 1
    sums = np.zeros((item_count, 4), np.float32)
    touched = np.empty(item_count + 1, np.int32)
    heap_scores = np.empty((1, k), np.float32)
    heap_ties = np.empty((1, k), np.uint64)
    for item in range(item_count):
        touched_count = 0
        for event in occurrences[occurrence_indptr[item] : occurrence_indptr[item + 1]]:
            stop = min(event + max_distance + 1, len(items))
            for other_event in range(max(event - max_distance, 0), stop):
                other = items[other_event]
                if users[other_event] != users[event] or other == item:
                    continue
                touched[touched_count] = other
                touched_count += sums[other, 0] == 0
                weight = distance_weights[abs(other_event - event)]
                slow_weight = weight * slow_weights[other_event]
                is_same_session = abs(timestamps[other_event] - timestamps[event]) <= session_gap
                sums[other, 0] += slow_weight
                sums[other, 1] += slow_weight * np.float32(other_event > event)
                sums[other, 2] += slow_weight * np.float32(is_same_session)
                sums[other, 3] += weight * fast_weights[other_event]
        heap_scores.fill(-np.inf)
        heap_ties.fill(0)
        heaps = heap_scores, heap_ties, columns[item : item + 1]
        for other in touched[:touched_count]:
            score = sums[other, 0]
            if score >= heap_scores[0, 0]:
                tie = compute_tie_rank(np.uint64(item), other)
                if score > heap_scores[0, 0] or tie > heap_ties[0, 0]:
                    replace_worst(heaps, 0, k, score, tie, np.int64(other))
        for slot in range(k):
            if columns[item, slot] >= 0:
                for channel in range(4):
                    output[item, slot, channel] = sums[columns[item, slot], channel]
        for other in touched[:touched_count]:
            for channel in range(4):
                sums[other, channel] = 0
