"""Scaling rows to unit length in torch, for ops that compute their own gradient."""

from typing import Any

import torch
from torch import Tensor


def normalize_with_scale(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return `rows` at unit length, and their inverse norms of shape `(row_count, 1)`.

    The inverse norm of a row of zeros is 0, so that the row gets no gradient.
    """
    norms = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    scale = torch.where(norms == 0, 0, 1 / norms)
    return rows * scale, scale


def project_to_tangent(gradient: Tensor, unit_rows: Tensor) -> Tensor:
    """Subtract from each row of `gradient`, in place, its component along its unit row."""
    components = torch.linalg.vecdot(gradient, unit_rows)
    return gradient.addcmul_(unit_rows, components[:, None], value=-1)


def normalize_embeddings(rows: Tensor) -> Tensor:
    """Return `F.normalize(rows)`, with fewer passes over the rows in the backward pass."""
    return _Normalization.apply(rows)


class _Normalization(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        unit_rows, scale = normalize_with_scale(rows)
        ctx.save_for_backward(unit_rows, scale)
        return unit_rows

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        unit_rows, scale = ctx.saved_tensors
        return project_to_tangent(upstream * scale, unit_rows)


class LossWithGradient(torch.autograd.Function):
    """A scalar loss whose forward pass also computes the gradient, so no logits are stored.

    `forward` sets `ctx.scaled_gradients` to a (gradient, row scale) pair for each leading input.
    """

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [gradient * (scale * upstream) for gradient, scale in ctx.scaled_gradients]
        return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))
