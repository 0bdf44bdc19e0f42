"""numba kernels of `graphcf.ops.margins`."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from graphcf.ops.cpu.common import FAST_SUMS, NO_REFCOUNT, add_scaled


class Margins(torch.autograd.Function):
    """`compute_margins` without copies of the selected rows."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, *indices: Tensor) -> Tensor:
        """Return the margins."""
        inputs = [tensor.contiguous() for tensor in (queries, keys, *indices)]
        ctx.save_for_backward(*inputs)
        margins = queries.new_empty(len(indices[0]))
        _compute_margins(*_view_as_arrays(*inputs, margins))
        return margins

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of the queries and of the keys."""
        gradients = [torch.zeros_like(matrix) for matrix in ctx.saved_tensors[:2]]
        _add_gradients(*_view_as_arrays(*ctx.saved_tensors, upstream.contiguous(), *gradients))
        return *gradients, None, None, None


def _view_as_arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().numpy() for tensor in tensors]


@numba.njit(fastmath=FAST_SUMS, **NO_REFCOUNT)
def _compute_margins(
    queries: np.ndarray,
    keys: np.ndarray,
    query_indices: np.ndarray,
    positive_indices: np.ndarray,
    negative_indices: np.ndarray,
    margins: np.ndarray,
) -> None:
    for n in range(len(margins)):
        query = queries[query_indices[n]]
        positive = keys[positive_indices[n]]
        negative = keys[negative_indices[n]]
        margin = np.float32(0)
        for j in range(len(query)):
            margin += query[j] * (positive[j] - negative[j])
        margins[n] = margin


@numba.njit(fastmath=FAST_SUMS, **NO_REFCOUNT)
def _add_gradients(
    queries: np.ndarray,
    keys: np.ndarray,
    query_indices: np.ndarray,
    positive_indices: np.ndarray,
    negative_indices: np.ndarray,
    upstream: np.ndarray,
    query_gradient: np.ndarray,
    key_gradient: np.ndarray,
) -> None:
    for n, weight in enumerate(upstream):
        query = query_indices[n]
        for key, key_weight in ((positive_indices[n], weight), (negative_indices[n], -weight)):
            add_scaled(query_gradient[query], key_weight, keys[key])
            add_scaled(key_gradient[key], key_weight, queries[query])
