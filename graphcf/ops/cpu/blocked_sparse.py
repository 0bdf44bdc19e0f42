"""The float32 product of a CSR matrix and a dense one, in blocks that fit the L2 cache.

A block is a range of rows in a strip of the dense matrix's columns. Each output element adds its
terms in the order of the CSR row, so the result depends on neither the blocks nor the threads.
"""

import numba
import numpy as np
import torch
from torch import Tensor

from graphcf.ops.cpu.common import NO_REFCOUNT, Csr
from graphcf.ops.cpu.vectors import create_zero_vector, load_vector, store_vector, view_as_vectors

STRIP_WIDTH = 64
_BLOCK_ROWS = 2048  # 512 KiB of a strip
_MIN_SEGMENT_LENGTH = 16  # the mean entries of a CSR row in a block, below which blocks are slower


def multiply_in_blocks(matrix: Csr, row_bounds: np.ndarray, dense: Tensor) -> Tensor:
    """Return `matrix @ dense`. The width of `dense` must be a multiple of `STRIP_WIDTH`.

    Args:
        row_bounds: Each thread's range of the rows of `matrix`, from `partition_rows`.
    """
    indptr, columns, _ = matrix
    row_count = len(indptr) - 1
    block_count = max(round(len(dense) / _BLOCK_ROWS), 1)
    if len(columns) < _MIN_SEGMENT_LENGTH * block_count * row_count:
        block_count = 1
    output = torch.empty(row_count, dense.shape[1])
    output_strips = view_as_vectors(output.view(-1, STRIP_WIDTH).numpy())
    output_strips = output_strips.reshape(row_count, dense.shape[1] // STRIP_WIDTH)
    for index, strip in enumerate(dense.detach().split(STRIP_WIDTH, dim=1)):
        strip_rows = view_as_vectors(strip.contiguous().numpy())
        _multiply_strip(matrix, row_bounds, strip_rows, block_count, output_strips, index)
    return output


@numba.njit(cache=True, parallel=True)
def _multiply_strip(
    matrix: Csr,
    row_bounds: np.ndarray,
    strip: np.ndarray,
    block_count: int,
    output: np.ndarray,
    strip_index: int,
) -> None:
    cursors = matrix[0][:-1].copy()  # each row's first entry that has not been added
    for thread in numba.prange(len(row_bounds) - 1):
        for block in range(block_count):
            stop_column = (block + 1) * len(strip) // block_count
            _add_block(
                matrix, row_bounds[thread], row_bounds[thread + 1], cursors, strip, stop_column,
                output, strip_index,
            )  # fmt: skip


@numba.njit(**NO_REFCOUNT)
def _add_block(
    matrix: Csr,
    start_row: int,
    stop_row: int,
    cursors: np.ndarray,
    strip: np.ndarray,
    stop_column: int,
    output: np.ndarray,
    strip_index: int,
) -> None:
    indptr, columns, values = matrix
    for row in range(start_row, stop_row):
        entry = np.uint64(cursors[row])
        stop = np.uint64(indptr[row + 1])
        is_first = entry == indptr[row]
        total = create_zero_vector(strip) if is_first else load_vector(output[row], strip_index)
        while entry < stop and columns[entry] < stop_column:
            total += values[entry] * load_vector(strip, columns[entry])
            entry += np.uint64(1)
        store_vector(output[row], strip_index, total)
        cursors[row] = entry
