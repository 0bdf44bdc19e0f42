"""The numba kernel of `graphcf.ops.sparse_candidates`."""

import numba
import numpy as np

from graphcf.ops.cpu.common import FAST_SUMS, Csr


@numba.njit(cache=True, nogil=True, fastmath=FAST_SUMS)
def multiply_row_sums(
    matrix: Csr,
    column_count: int,
    history_indptr: np.ndarray,
    items: np.ndarray,
    weights: np.ndarray,
    candidates: np.ndarray,
) -> np.ndarray:
    """See `sum_row_products`."""
    indptr, columns, values = matrix
    history_count, candidate_count = candidates.shape
    weight_count = weights.shape[1]
    products = np.zeros((history_count, candidate_count, weight_count), np.float32)
    row_sums = np.zeros((column_count, weight_count), np.float32)
    for history in range(history_count):
        entries = range(history_indptr[history], history_indptr[history + 1])
        for entry in entries:
            for index in range(indptr[items[entry]], indptr[items[entry] + 1]):
                for channel in range(weight_count):
                    row_sums[columns[index], channel] += weights[entry, channel] * values[index]
        for slot, item in enumerate(candidates[history]):
            for index in range(indptr[item], indptr[item + 1]):
                for channel in range(weight_count):
                    product = row_sums[columns[index], channel] * values[index]
                    products[history, slot, channel] += product
        for entry in entries:
            for index in range(indptr[items[entry]], indptr[items[entry] + 1]):
                row_sums[columns[index]] = 0
    return products
