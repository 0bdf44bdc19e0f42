"""Hold out each user's last event for the test, and the one before it for validation."""

import numpy as np

from graphcf.data.events import Events
from graphcf.data.matrices import build_indptr
from graphcf.data.split import TEST, TRAIN, VALID


def split_leave_last(
    events: Events, target_mask: np.ndarray, has_valid: bool = True, has_test: bool = True
) -> np.ndarray:
    """Return the int8 partition of each event. A user's first event is always for training.

    Args:
        events: Sorted by user and time.
        target_mask: The events that can be held out. Other events that follow one of them join
            its partition, so that they are not inputs for it.
        has_valid: Whether to hold out a validation event. `has_test` is the same for the test.
    """
    indptr = build_indptr(np.bincount(events.users, minlength=len(events.user_ids)))
    is_eligible = target_mask.copy()
    is_eligible[indptr[:-1][np.diff(indptr) > 0]] = False
    cumulative_counts = build_indptr(is_eligible)
    # For each event, the user's eligible events up to it, and after it.
    earlier_counts = cumulative_counts[1:] - cumulative_counts[indptr[events.users]]
    later_counts = cumulative_counts[indptr[events.users + 1]] - cumulative_counts[1:]
    partitions = np.full(len(events), TRAIN, np.int8)
    held_out_partitions = [p for p, is_used in ((TEST, has_test), (VALID, has_valid)) if is_used]
    for later_count, partition in enumerate(held_out_partitions):
        partitions[(later_counts == later_count) & (earlier_counts > 0)] = partition
    return partitions
