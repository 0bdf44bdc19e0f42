"""The product of a CSR matrix and a NumPy array, for callers that must not import torch."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from scipy.sparse import csr_array

from graphcf.ops.cpu.common import NO_REFCOUNT, Csr, get_csr_arrays, partition_rows
from graphcf.runtime.threads import get_thread_count


def multiply_sparse_dense(matrix: csr_array, dense: np.ndarray) -> np.ndarray:
    """Return `matrix @ dense` in float32, computed on every thread."""
    arrays = get_csr_arrays(matrix)
    dense = np.ascontiguousarray(dense, np.float32)
    output = np.zeros((matrix.shape[0], dense.shape[1]), np.float32)
    row_bounds = partition_rows(matrix.indptr, get_thread_count())

    def process_rows(start_row: int, stop_row: int) -> None:
        _add_products(arrays, dense, start_row, stop_row, output)

    with ThreadPoolExecutor(get_thread_count()) as pool:
        list(pool.map(process_rows, row_bounds[:-1], row_bounds[1:]))
    return output


@numba.njit(**NO_REFCOUNT)
def _add_products(
    matrix: Csr, dense: np.ndarray, start_row: int, stop_row: int, output: np.ndarray
) -> None:
    """Four entries at a time, so that their cache misses overlap and fewer sums are stored."""
    indptr, indices, values = matrix
    for row in range(start_row, stop_row):
        sums = output[row]
        offset = np.int64(indptr[row])
        stop = np.int64(indptr[row + 1])
        while offset + 4 <= stop:
            row_0, value_0 = dense[indices[offset]], values[offset]
            row_1, value_1 = dense[indices[offset + 1]], values[offset + 1]
            row_2, value_2 = dense[indices[offset + 2]], values[offset + 2]
            row_3, value_3 = dense[indices[offset + 3]], values[offset + 3]
            for j in range(len(sums)):
                partial_sum = sums[j] + value_0 * row_0[j] + value_1 * row_1[j]
                sums[j] = partial_sum + value_2 * row_2[j] + value_3 * row_3[j]
            offset += 4
        for remaining in range(offset, stop):
            row_0, value_0 = dense[indices[remaining]], values[remaining]
            for j in range(len(sums)):
                sums[j] += value_0 * row_0[j]
