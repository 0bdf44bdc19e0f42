"""Item-item counts from the events that are near each other in a user's history."""

import numpy as np
from scipy.sparse import csr_array

from graphcf.data.histories import Histories
from graphcf.data.matrices import expand_indptr
from graphcf.ops.channel_products import ChannelMatrix
from graphcf.ops.cpu.transitions import count_item_transitions


def count_transitions(
    histories: Histories,
    slow_weights: np.ndarray,
    fast_weights: np.ndarray,
    session_gap: float,
    max_distance: int,
    k: int,
) -> ChannelMatrix:
    """Return each item's `k` largest weighted counts of nearby items, as items × items.

    An event of item i at a distance of d ≤ `max_distance` positions from an event of item j ≠ i
    adds its weight over √d to entry (j, i). The four channels sum `slow_weights`; those where i
    is later; those within `session_gap` of each other; and `fast_weights`.

    Args:
        histories: With timestamps.
        slow_weights: Positive float32, of shape `(entry_count,)`. So is `fast_weights`.
    """
    item_count = histories.item_count
    event_indices = np.arange(len(histories.items), dtype=np.int32)
    is_occurrence = np.ones(len(event_indices), bool)
    shape = item_count, len(event_indices)
    occurrences = csr_array((is_occurrence, (histories.items, event_indices)), shape)
    users = expand_indptr(histories.indptr)
    events = users, histories.items, histories.timestamps, slow_weights, fast_weights
    distance_weights = np.arange(max_distance + 1, dtype=np.float32).clip(min=1) ** -0.5
    columns = np.full((item_count, k), -1, np.int32)
    values = np.zeros((item_count, k, 4), np.float32)
    count_item_transitions(
        occurrences.indptr,
        occurrences.indices,
        events,  # type: ignore[arg-type]
        distance_weights,
        session_gap,
        columns,
        values,
    )
    return ChannelMatrix.from_padded(columns, values, item_count)
