"""The k largest inner products of each row, without computing most of them exactly."""

import numpy as np

from graphcf.ops.cpu import top_products as cpu
from graphcf.ops.topk_types import SparseTerm, TopK, TopKRequest


def select_top_products(
    queries: np.ndarray,
    keys: np.ndarray,
    bias: np.ndarray,
    request: TopKRequest,
    sparse_term: SparseTerm | None = None,
) -> TopK:
    """Return `select_top_k` of `queries @ keys.T + bias`. The result is exact.

    Args:
        queries: Float32, of shape `(row_count, dim)`.
        keys: Float32, of shape `(column_count, dim)`.
        bias: Float32, of shape `(column_count,)`. An entry of -inf excludes its column.
        sparse_term: It is added to the scores.
    """
    return cpu.select_top_products(queries, keys, bias, request, sparse_term)
