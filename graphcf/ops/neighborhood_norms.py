"""Item-based and user-based nearest-neighbor similarities of candidate items. No torch here.

Each candidate gets the norms (Σ weight · max(x, 0)^p)^(1/p) of a set of similarities x, for each
p in `NORM_ORDERS`. Both functions run on the calling thread and release the GIL.
"""

import numpy as np
from scipy.sparse import csr_array

from graphcf.ops.cpu.common import get_csr_arrays
from graphcf.ops.cpu.neighborhood_norms import write_history_norms, write_overlap_norms

NORM_ORDERS = (1, 2, 4, 8)


def compute_history_norms(
    histories: csr_array, candidates: np.ndarray, vectors: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the norms of `vectors[candidate] · vectors[j]` over the history's items j.

    Args:
        histories: Queries × items.
        candidates: Item indices of shape `(query_count, candidate_count)`.
        vectors: float32, of shape `(item_count, dim)`.
        weights: The float32 weight of each j, of shape `(item_count,)`.

    Returns:
        float32, of shape `(query_count, candidate_count, 4)`.
    """
    norms = np.empty((*candidates.shape, len(NORM_ORDERS)), np.float32)
    history_arrays = get_csr_arrays(histories)
    write_history_norms(history_arrays, candidates.astype(np.uint32), vectors, weights, norms)
    return norms


def compute_overlap_norms(
    histories: csr_array, candidates: np.ndarray, item_users: csr_array, user_scales: np.ndarray
) -> np.ndarray:
    """Return the norms of the cosines between a history and each user of a candidate.

    The cosine with user v is the number of the history's items that v has in `item_users`, times
    `user_scales[v]`, over the square root of the history's length.

    Args:
        histories: Queries × items.
        candidates: Item indices of shape `(query_count, candidate_count)`.
        item_users: The binary items × users matrix.
        user_scales: Each user's float32 inverse square root degree, of shape `(user_count,)`.

    Returns:
        float32, of shape `(query_count, candidate_count, 4)`.
    """
    norms = np.empty((*candidates.shape, len(NORM_ORDERS)), np.float32)
    history_arrays = get_csr_arrays(histories)
    user_arrays = get_csr_arrays(item_users)
    indices = candidates.astype(np.uint32)
    write_overlap_norms(history_arrays, indices, user_arrays, user_scales, norms)
    return norms
