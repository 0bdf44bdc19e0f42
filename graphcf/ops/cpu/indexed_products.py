"""The numba kernel of `graphcf.ops.indexed_products`: exact scores of each row's candidates."""

import numba
import numpy as np

from graphcf.ops.cpu.column_table import EMPTY_SLOT, claim_slot, count_slots
from graphcf.ops.cpu.common import NO_REFCOUNT, Csr, compute_dot, prefetch_element
from graphcf.ops.cpu.sparse_rows import push_entry
from graphcf.ops.cpu.topk import HeapBlock

_PREFETCH_DISTANCE = 6  # in candidates
_PREFETCH_FLOATS = 32  # that `prefetch_element` loads
_QUEUED = np.float32(-np.inf)  # replaces the term of a column that must not be scored again


@numba.njit(cache=True, nogil=True)
def push_candidates(
    candidates: np.ndarray,
    shared_columns: np.ndarray,
    min_terms: np.ndarray,
    rows: np.ndarray,
    queries: np.ndarray,
    keys: np.ndarray,
    bias: np.ndarray,
    sparse_terms: Csr,
    block: HeapBlock,
) -> bool:
    """Push `queries @ keys.T + bias + sparse_terms` at some columns. Return False at a NaN.

    A column that is in the heap already is skipped.

    Args:
        candidates: int64 columns for each of the block's `rows`; -1 is padding.
        shared_columns: int64 columns for all of them.
        min_terms: For each row of the block, the non-negative sparse term above which any other
            column is pushed too. It is then set to infinity, because once is enough.
        queries: The block's rows only, like `sparse_terms`.
    """
    indptr, term_columns, term_values = sparse_terms
    candidate_count = candidates.shape[1]
    for index, row in enumerate(rows):
        heap_columns = block.heaps[2][row]
        capacity = candidate_count + len(shared_columns) + len(heap_columns)
        capacity = min(capacity + np.int64(indptr[row + 1] - indptr[row]), len(keys))
        slot_count = count_slots(capacity)
        slot_columns = np.full(slot_count, EMPTY_SLOT, np.int32)
        slot_terms = np.zeros(slot_count, np.float32)
        for entry in range(indptr[row], indptr[row + 1]):
            slot_terms[claim_slot(slot_columns, np.int64(term_columns[entry]))] = term_values[entry]
        for heap_column in heap_columns:
            if heap_column >= 0:
                slot_terms[claim_slot(slot_columns, np.int64(heap_column))] = _QUEUED

        columns = np.empty(capacity, np.int32)
        terms = np.empty(capacity, np.float32)
        count = 0
        for offset in range(candidate_count + len(shared_columns)):
            is_own = offset < candidate_count
            column = (
                candidates[index, offset] if is_own else shared_columns[offset - candidate_count]
            )
            if column < 0:
                continue
            slot = claim_slot(slot_columns, column)
            if slot_terms[slot] != _QUEUED:
                columns[count] = column
                terms[count] = slot_terms[slot]
                slot_terms[slot] = _QUEUED
                count += 1
        min_term = min_terms[row]
        min_terms[row] = np.inf
        for offset in range(slot_count * (min_term < np.inf)):
            if slot_terms[offset] > min_term:
                columns[count] = slot_columns[offset]
                terms[count] = slot_terms[offset]
                count += 1
        if not _push_columns(columns[:count], terms, queries[row], keys, bias, row, block):
            return False
    return True


@numba.njit(**NO_REFCOUNT)
def _push_columns(
    columns: np.ndarray,
    terms: np.ndarray,
    query: np.ndarray,
    keys: np.ndarray,
    bias: np.ndarray,
    row: int,
    block: HeapBlock,
) -> bool:
    dim = len(query)
    for offset, column in enumerate(columns):
        next_column = np.int64(columns[min(offset + _PREFETCH_DISTANCE, len(columns) - 1)])
        prefetch_element(bias, next_column)
        for start in range(0, dim + 1, _PREFETCH_FLOATS):  # a row may be unaligned
            prefetch_element(keys, next_column * dim + start)
        score = compute_dot(query, keys[column]) + bias[column] + terms[offset]
        if score != -np.inf and not push_entry(block, row, column, score):
            return False
    return True
