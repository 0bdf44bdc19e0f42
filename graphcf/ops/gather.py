"""Selecting rows by index, with a deterministic gradient."""

from collections.abc import Sequence

import torch
from torch import Tensor

from graphcf.ops.backend import select_backend
from graphcf.ops.reference import gather as reference
from graphcf.ops.reference.gather import average_matrices


def gather_rows(matrix: Tensor, indices: Tensor) -> Tensor:
    """Return `matrix[indices]`, of shape `(len(indices), width)`. Indices must be in range."""
    return gather_row_groups(matrix, [indices])[0]


def gather_row_groups(matrix: Tensor, index_tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Return `gather_rows(matrix, indices)` for each of `index_tensors`."""
    if _uses_triton(matrix):
        return gather_mean_row_groups([matrix], index_tensors)
    return reference.gather_row_groups(matrix, index_tensors)


def gather_mean_row_groups(
    matrices: Sequence[Tensor], index_tensors: Sequence[Tensor]
) -> Sequence[Tensor]:
    """Return `gather_row_groups` of the mean of `matrices`, which have the same shape."""
    if _uses_triton(matrices[0]):
        from graphcf.ops.cuda.gather import MeanGather

        return MeanGather.apply(list(index_tensors), *matrices)
    return reference.gather_row_groups(average_matrices(matrices), index_tensors)


def _uses_triton(matrix: Tensor) -> bool:
    return select_backend(matrix) == "cuda" and matrix.dtype == torch.float32
