"""Numba kernels of `graphcf.ops.channel_products`."""

import numba
import numpy as np

from graphcf.ops.cpu.common import FAST_SUMS, NO_REFCOUNT
from graphcf.ops.cpu.topk import HeapBlock, compute_tie_rank, replace_worst

# uint32 indptr, uint32 column indices, and float32 values of shape (entry_count, channel_count).
ChannelArrays = tuple[np.ndarray, np.ndarray, np.ndarray]


@numba.njit(cache=True, nogil=True)
def push_row_products(
    first_row: int, left: ChannelArrays, right: ChannelArrays, scales: np.ndarray, block: HeapBlock
) -> bool:
    """Push the positive entries of (left @ right) × scales, in channel 0, to the heaps."""
    left_indptr, left_indices, left_values = left
    right_indptr, right_indices, right_values = right
    heap_scores, heap_ties, _ = block.heaps
    sums = np.zeros(len(scales), np.float32)
    is_touched = np.zeros(len(scales), np.uint8)
    touched = np.empty(len(scales) + 1, np.uint32)
    for row in range(len(heap_scores)):
        touched_count = np.uint64(0)
        for entry in range(left_indptr[first_row + row], left_indptr[first_row + row + 1]):
            middle = left_indices[entry]
            weight = left_values[entry, 0]
            for right_entry in range(right_indptr[middle], right_indptr[middle + 1]):
                column = right_indices[right_entry]
                sums[column] += weight * right_values[right_entry, 0]
                touched[touched_count] = column
                touched_count += np.uint64(is_touched[column] == 0)
                is_touched[column] = 1
        for entry in range(block.exclude_indptr[row], block.exclude_indptr[row + 1]):
            if is_touched[block.exclude_indices[entry]]:
                sums[block.exclude_indices[entry]] = 0
        for column in touched[:touched_count]:
            score = sums[column] * scales[column]
            sums[column] = 0
            is_touched[column] = 0
            if score >= heap_scores[row, 0] and score > 0 and block.allowed[column]:
                tie = compute_tie_rank(block.tie_seeds[row], column)
                if score > heap_scores[row, 0] or tie > heap_ties[row, 0]:
                    replace_worst(block.heaps, row, heap_scores.shape[1], score, tie, column)
    return True


@numba.njit(cache=True, nogil=True)
def add_products_at_columns(
    left: ChannelArrays,
    right: ChannelArrays,
    column_count: int,
    columns: np.ndarray,
    output: np.ndarray,
) -> None:
    """Add (left_a @ right_b)[row, columns[row, slot]] to output[row, slot, b, a]."""
    left_indptr, left_indices, left_values = left
    right_indptr, right_indices, right_values = right
    slots = np.full(column_count, -1, np.int32)
    matches = np.empty(column_count + 1, np.uint32)
    for row in range(len(columns)):
        for slot in range(columns.shape[1]):
            if columns[row, slot] >= 0:
                slots[columns[row, slot]] = slot
        for entry in range(left_indptr[row], left_indptr[row + 1]):
            middle = left_indices[entry]
            match_count = np.uint64(0)  # collected first: a branch here would be unpredictable
            for right_entry in range(right_indptr[middle], right_indptr[middle + 1]):
                matches[match_count] = right_entry
                match_count += np.uint64(slots[right_indices[right_entry]] >= 0)
            for right_entry in matches[:match_count]:
                target = np.uint32(slots[right_indices[right_entry]])
                for b in range(right_values.shape[1]):
                    for a in range(left_values.shape[1]):
                        output[row, target, b, a] += (
                            left_values[entry, a] * right_values[right_entry, b]
                        )
        for slot in range(columns.shape[1]):
            if columns[row, slot] >= 0:
                slots[columns[row, slot]] = -1


@numba.njit(**NO_REFCOUNT)
def add_dense_product(left: ChannelArrays, dense: np.ndarray, output: np.ndarray) -> None:
    """Add (left_a @ dense)[row] to output[row, a]."""
    indptr, indices, values = left
    for row in range(len(output)):
        for entry in range(indptr[row], indptr[row + 1]):
            vector = dense[indices[entry]]
            for a in range(output.shape[1]):
                weight = values[entry, a]
                total = output[row, a]
                for j in range(len(vector)):
                    total[j] += weight * vector[j]


@numba.njit(fastmath=FAST_SUMS, **NO_REFCOUNT)
def write_dots_at_columns(
    queries: np.ndarray, vectors: np.ndarray, columns: np.ndarray, output: np.ndarray
) -> None:
    """Set output[row, slot, b, a] to queries[row, a] · vectors[columns[row, slot], b]."""
    for row in range(len(columns)):
        for slot in range(columns.shape[1]):
            column = columns[row, slot]
            if column < 0:
                continue
            for b in range(vectors.shape[1]):
                for a in range(queries.shape[1]):
                    total = np.float32(0)
                    for j in range(queries.shape[2]):
                        total += queries[row, a, j] * vectors[column, b, j]
                    output[row, slot, b, a] = total


@numba.njit(cache=True, nogil=True)
def add_sparse_dots_at_rows(
    left: ChannelArrays,
    right: ChannelArrays,
    column_count: int,
    right_rows: np.ndarray,
    output: np.ndarray,
) -> None:
    """Add left_a[row] · right_0[right_rows[row, slot]] to output[row, slot, a]."""
    left_indptr, left_indices, left_values = left
    right_indptr, right_indices, right_values = right
    left_entries = np.full(column_count, -1, np.int32)
    for row in range(len(right_rows)):
        for entry in range(left_indptr[row], left_indptr[row + 1]):
            left_entries[left_indices[entry]] = entry
        for slot in range(right_rows.shape[1]):
            right_row = right_rows[row, slot]
            if right_row < 0:
                continue
            for entry in range(right_indptr[right_row], right_indptr[right_row + 1]):
                left_entry = left_entries[right_indices[entry]]
                if left_entry >= 0:
                    for a in range(left_values.shape[1]):
                        output[row, slot, a] += left_values[left_entry, a] * right_values[entry, 0]
        for entry in range(left_indptr[row], left_indptr[row + 1]):
            left_entries[left_indices[entry]] = -1
