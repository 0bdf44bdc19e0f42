"""A softmax denominator, estimated from negatives that a block of queries shares.

Both functions have static shapes and no host synchronization, on any device.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

# The logit of a masked column. With -inf, a row of masked columns would give NaN.
MASKED_LOGIT = -1e4
# exp() of a lower difference is subnormal in the gradient, and a CPU multiplies those slowly.
_MIN_EXPONENT = -40.0


class SharedNegatives(NamedTuple):
    """Two tensors of shape `(block_count, negative_count)`.

    Attributes:
        items: Item indices, ascending in each block.
        log_weights: The importance weights' logarithms. A repeated item has its whole weight in
            its first column, and `MASKED_LOGIT` in the others.
    """

    items: Tensor
    log_weights: Tensor

    def find_columns(self, items: Tensor) -> Tensor:
        """Return the column of each of `items` in its block; `negative_count` if it is absent.

        The first dimension of `items` is divided equally among the blocks.
        """
        block_count, negative_count = self.items.shape
        block_items = items.reshape(block_count, -1)
        columns = torch.searchsorted(self.items, block_items)
        is_present = self.items.gather(1, columns.clamp(max=negative_count - 1)) == block_items
        return torch.where(is_present, columns, negative_count).view_as(items)


def sample_shared_negatives(cumulative_weights: Tensor, uniforms: Tensor) -> SharedNegatives:
    """Draw a stratified sample of items for each block, in proportion to their weights.

    Args:
        cumulative_weights: float64 of shape `(item_count + 1,)`, ascending from 0 to 1.
        uniforms: Random numbers in [0, 1), of shape `(block_count, negative_count)`.
    """
    negative_count = uniforms.shape[1]
    columns = torch.arange(negative_count, device=uniforms.device)
    quantiles = (columns + uniforms.double()) / negative_count
    items = torch.searchsorted(cumulative_weights, quantiles, right=True) - 1
    probabilities = cumulative_weights[items + 1] - cumulative_weights[items]
    first_columns = torch.searchsorted(items, items)
    multiplicities = torch.searchsorted(items, items, right=True) - first_columns
    log_weights = (multiplicities / (negative_count * probabilities)).log().float()
    return SharedNegatives(items, log_weights.masked_fill(first_columns != columns, MASKED_LOGIT))


def compute_shared_logsumexp(
    queries: Tensor, keys: Tensor, offsets: Tensor, masked_columns: Tensor
) -> Tensor:
    """Return log Σ_j exp(queries[b, i] · keys[b, j] + offsets[b, j]), `(block_count, n)`.

    Args:
        queries: Of shape `(block_count, n, dim)`.
        keys: Of shape `(block_count, negative_count, dim)`.
        offsets: Of shape `(block_count, negative_count)`.
        masked_columns: The j that each query leaves out, of shape `(block_count, n, m)`.
            `negative_count` is padding.
    """
    padded_keys = torch.nn.functional.pad(keys, (0, 0, 0, 1))
    padded_offsets = torch.nn.functional.pad(offsets, (0, 1), value=MASKED_LOGIT)
    return _SharedLogSumExp.apply(queries, padded_keys, padded_offsets, masked_columns)


class _SharedLogSumExp(torch.autograd.Function):
    """Keeps one logits tensor, which autograd would copy in each of six passes."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, keys: Tensor, offsets: Tensor, masked_columns: Tensor
    ) -> Tensor:
        logits = torch.baddbmm(offsets[:, None], queries, keys.mT)
        logits.scatter_(2, masked_columns, MASKED_LOGIT)
        max_logits = logits.amax(dim=2, keepdim=True)
        exp_logits = logits.sub_(max_logits).clamp_(min=_MIN_EXPONENT).exp_()
        sums = exp_logits.sum(dim=2, keepdim=True)
        ctx.save_for_backward(queries, keys, exp_logits, sums)
        return (sums.log() + max_logits).squeeze(2)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        queries, keys, exp_logits, sums = ctx.saved_tensors
        scales = upstream[..., None] / sums
        query_gradients = (exp_logits @ keys).mul_(scales)
        key_gradients = exp_logits.mT @ (queries * scales)
        offset_gradients = (scales.mT @ exp_logits).squeeze(1) if ctx.needs_input_grad[2] else None
        return query_gradients, key_gradients, offset_gradients, None
