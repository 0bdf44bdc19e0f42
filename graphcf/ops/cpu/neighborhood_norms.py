"""numba kernels of `graphcf.ops.neighborhood_norms`."""

import numba
import numpy as np

from graphcf.ops.cpu.common import FAST_SUMS, NO_REFCOUNT, Csr


@numba.njit(cache=True, nogil=True)
def write_history_norms(
    histories: Csr,
    candidates: np.ndarray,
    vectors: np.ndarray,
    weights: np.ndarray,
    norms: np.ndarray,
) -> None:
    """Write the result of `compute_history_norms` to `norms`."""
    indptr, indices, _ = histories
    for row in range(len(candidates)):
        history = indices[indptr[row] : indptr[row + 1]]
        similarities = _gather_rows(vectors, candidates[row]) @ _gather_rows(vectors, history).T
        history_weights = weights[history]
        for column in range(len(similarities)):
            _write_norms(similarities[column], history_weights, norms[row, column])


@numba.njit(cache=True, nogil=True)
def write_overlap_norms(
    histories: Csr,
    candidates: np.ndarray,
    item_users: Csr,
    user_scales: np.ndarray,
    norms: np.ndarray,
) -> None:
    """Write the result of `compute_overlap_norms` to `norms`."""
    indptr, indices, _ = histories
    user_indptr, user_indices, ones = item_users
    overlaps = np.zeros_like(user_scales)
    cosines = np.empty_like(user_scales)
    for row in range(len(candidates)):
        history = indices[indptr[row] : indptr[row + 1]]
        history_scale = np.float32(max(len(history), 1) ** -0.5)
        update_count = 0
        for item in history:
            users = user_indices[user_indptr[item] : user_indptr[item + 1]]
            update_count += len(users)
            for index in range(len(users)):
                overlaps[users[index]] += history_scale

        for column, item in enumerate(candidates[row]):
            users = user_indices[user_indptr[item] : user_indptr[item + 1]]
            for index in range(len(users)):
                cosines[index] = overlaps[users[index]] * user_scales[users[index]]
            _write_norms(cosines[: len(users)], ones, norms[row, column])

        if len(overlaps) < 8 * update_count:  # a dense fill writes 8 entries per instruction
            overlaps.fill(0)
        else:
            for item in history:
                for offset in range(user_indptr[item], user_indptr[item + 1]):
                    overlaps[user_indices[offset]] = 0


@numba.njit(cache=True, nogil=True)
def _gather_rows(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `matrix[rows]`. numba's own indexing does not vectorize the copy."""
    gathered = np.empty((len(rows), matrix.shape[1]), matrix.dtype)
    for index in range(len(rows)):
        source = matrix[rows[index]]
        destination = gathered[index]
        for column in range(len(source)):
            destination[column] = source[column]
    return gathered


@numba.njit(fastmath=FAST_SUMS, **NO_REFCOUNT)
def _write_norms(similarities: np.ndarray, weights: np.ndarray, norms: np.ndarray) -> None:
    sum_1 = sum_2 = sum_4 = sum_8 = np.float32(0)
    for index in range(len(similarities)):
        x = max(similarities[index], np.float32(0))
        square = x * x
        sum_1 += weights[index] * x
        sum_2 += weights[index] * square
        sum_4 += weights[index] * square * square
        sum_8 += weights[index] * (square * square) * (square * square)
    norms[0] = sum_1
    norms[1] = np.sqrt(sum_2)
    norms[2] = np.sqrt(np.sqrt(sum_4))
    norms[3] = np.sqrt(np.sqrt(np.sqrt(sum_8)))
