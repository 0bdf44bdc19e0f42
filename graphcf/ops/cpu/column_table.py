"""A hash table of column indices, so that the time for a sparse row is independent of its width."""

import numba
import numpy as np

from graphcf.ops.cpu.common import NO_REFCOUNT

EMPTY_SLOT = -1
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@numba.njit(**NO_REFCOUNT)
def count_slots(capacity: int) -> int:
    """Return the length of a table for at most `capacity` distinct columns: a power of two."""
    slot_count = 4
    while slot_count < 2 * capacity:
        slot_count *= 2
    return slot_count


@numba.njit(inline="always")
def find_slot(slot_columns: np.ndarray, column: np.int64) -> np.uint64:
    """Return the slot of `column`, or the empty one where it belongs, by linear probing."""
    mask = np.uint64(len(slot_columns) - 1)
    slot = (np.uint64(column) * _HASH_MULTIPLIER >> np.uint64(32)) & mask
    while slot_columns[slot] != EMPTY_SLOT and slot_columns[slot] != column:
        slot = (slot + np.uint64(1)) & mask
    return slot


@numba.njit(**NO_REFCOUNT)
def claim_slot(slot_columns: np.ndarray, column: np.int64) -> np.uint64:
    """Return the slot of `column`, which is inserted if it is absent."""
    slot = find_slot(slot_columns, column)
    slot_columns[slot] = column
    return slot
