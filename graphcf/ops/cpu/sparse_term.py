"""numba kernels of `graphcf.ops.sparse_term`. A matrix without rows is absent."""

import numba
import numpy as np
from scipy.sparse import csr_array

from graphcf.ops.cpu.column_table import EMPTY_SLOT, claim_slot, count_slots, find_slot
from graphcf.ops.cpu.common import NO_REFCOUNT, Csr, get_csr_arrays, prefetch_element
from graphcf.ops.topk_types import SparseTerm

_NO_ROWS = get_csr_arrays(csr_array((0, 0), dtype=np.float32))
_DENSE_RATIO = 64  # up to this many columns for each summand, an array is faster than a hash table


def compute_term_block(term: SparseTerm | None, rows: slice, column_count: int) -> Csr:
    """Return the entries of `rows` of `term` that have a summand. A row's columns are unsorted."""
    if term is None:
        return np.zeros(rows.stop - rows.start + 1, np.uint32), *_NO_ROWS[1:]
    if rows.stop > term.left.shape[0]:
        raise ValueError(f"Shape mismatch: {term.left.shape=}, expected {rows.stop} rows or more")
    expected_shape = term.left.shape[1], column_count
    for matrix in (term.linear, term.logarithmic):
        if matrix is not None and matrix.shape != expected_shape:  # numba trusts the indices
            raise ValueError(f"Shape mismatch: {matrix.shape=}, expected {expected_shape}")
    left, linear, logarithmic = (_NO_ROWS if x is None else get_csr_arrays(x) for x in term[:3])
    log_weight = np.float32(term.log_weight)
    return _compute_term_rows(
        rows.start, rows.stop, left, linear, logarithmic, log_weight, column_count
    )


@numba.njit(cache=True, nogil=True)
def _compute_term_rows(
    start_row: int,
    stop_row: int,
    left: Csr,
    linear: Csr,
    logarithmic: Csr,
    log_weight: np.float32,
    column_count: int,
) -> Csr:
    capacities = np.empty(stop_row - start_row, np.int64)
    for index in range(len(capacities)):
        summand_count = _count_summands(left, start_row + index, linear)
        summand_count += _count_summands(left, start_row + index, logarithmic)
        capacities[index] = min(int(summand_count), column_count)
    indptr = np.zeros(len(capacities) + 1, np.uint32)
    indices = np.empty(capacities.sum(), np.uint32)
    values = np.empty(len(indices), np.float32)
    if not len(indices):
        return indptr, indices, values
    is_dense = column_count <= _DENSE_RATIO * len(indices)
    slot_count = column_count if is_dense else count_slots(capacities.max())
    slot_columns = np.full(slot_count, EMPTY_SLOT, np.int32)
    sums = np.zeros(slot_count, np.float32)
    slots = np.empty(capacities.max() + 1, np.uint32)
    table = slot_columns, sums, slots
    for index in range(len(capacities)):
        count = _add_summands(left, start_row + index, logarithmic, table, np.int64(0), is_dense)
        for slot in slots[:count]:
            sums[slot] = log_weight * np.log(np.float32(1) + sums[slot])
        count = _add_summands(left, start_row + index, linear, table, count, is_dense)
        offset = np.uint64(indptr[index])
        for slot in slots[:count]:
            indices[offset] = slot_columns[slot]
            values[offset] = sums[slot]
            slot_columns[slot] = EMPTY_SLOT
            sums[slot] = 0
            offset += np.uint64(1)
        indptr[index + 1] = offset
    return indptr, indices[: indptr[-1]], values[: indptr[-1]]


@numba.njit(**NO_REFCOUNT)
def add_entries(matrix: Csr, scores: np.ndarray) -> None:
    """Add `matrix` to `scores`."""
    indptr, indices, values = matrix
    for row in range(len(scores)):
        for offset in range(indptr[row], indptr[row + 1]):
            scores[row, indices[offset]] += values[offset]


@numba.njit(cache=True, nogil=True)
def gather_entries(matrix: Csr, columns: np.ndarray, entries: np.ndarray) -> None:
    """Write the values of `matrix` at each row's `columns` to `entries`."""
    indptr, indices, values = matrix
    slot_columns = np.empty(count_slots(4 * columns.shape[1]), np.int32)
    slot_values = np.empty(len(slot_columns), np.float32)
    for row in range(len(columns)):
        slot_columns.fill(EMPTY_SLOT)
        slot_values.fill(0)
        for column in columns[row]:
            claim_slot(slot_columns, column)
        for offset in range(indptr[row], indptr[row + 1]):  # other columns reach unread slots
            slot_values[find_slot(slot_columns, np.int64(indices[offset]))] = values[offset]
        for index, column in enumerate(columns[row]):
            entries[row, index] = slot_values[find_slot(slot_columns, column)]


@numba.njit(**NO_REFCOUNT)
def _count_summands(left: Csr, row: int, right: Csr) -> np.int64:
    left_indptr, left_indices, _ = left
    right_indptr, right_indices, right_values = right
    count = np.int64(0)
    if len(right_indptr) > 1:
        for inner in left_indices[left_indptr[row] : left_indptr[row + 1]]:
            prefetch_element(right_indices, np.int64(right_indptr[inner]))
            prefetch_element(right_values, np.int64(right_indptr[inner]))
            count += np.int64(right_indptr[inner + 1] - right_indptr[inner])
    return count


@numba.njit(**NO_REFCOUNT)
def _add_summands(
    left: Csr, row: int, right: Csr, table: tuple, count: np.int64, is_dense: bool
) -> np.int64:
    """Add a row of `left @ right` to the table, which has `count` used slots, and return those."""
    left_indptr, left_indices, left_values = left
    right_indptr, right_indices, right_values = right
    slot_columns, sums, slots = table
    if len(right_indptr) == 1:
        return count
    stop = np.uint64(count)
    for left_offset in range(left_indptr[row], left_indptr[row + 1]):
        inner = left_indices[left_offset]
        for offset in range(right_indptr[inner], right_indptr[inner + 1]):
            column = np.int64(right_indices[offset])
            slot = np.uint64(column) if is_dense else find_slot(slot_columns, column)
            slots[stop] = slot
            stop += np.uint64(slot_columns[slot] == EMPTY_SLOT)
            slot_columns[slot] = column
            sums[slot] += left_values[left_offset] * right_values[offset]
    return np.int64(stop)
