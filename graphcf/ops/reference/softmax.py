"""The definitions of `graphcf.ops.softmax`. They hold one block of logits at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from graphcf.ops.unit import normalize_embeddings

LogSumExpFunction = Callable[[Tensor, Tensor, Tensor | None], Tensor]

_BLOCK_LOGITS = 2**22
_GPU_BLOCK_LOGITS = 2**26  # fewer blocks mean fewer kernel launches
_MIN_BLOCK_ROWS = 64
# The floor of a shifted logit. It keeps denormal numbers, which are very slow, out of the products.
_MIN_EXPONENT = -50


def compute_log_sum_exp(queries: Tensor, keys: Tensor, key_bias: Tensor | None = None) -> Tensor:
    """Return `(queries @ keys.T + key_bias).logsumexp(dim=1)`."""
    return _LogSumExp.apply(queries, keys, key_bias)


def compute_info_nce(
    queries: Tensor,
    keys: Tensor,
    targets: Tensor,
    weights: Tensor,
    temperature: float,
    key_bias: Tensor | None = None,
    log_sum_exp: LogSumExpFunction = compute_log_sum_exp,
) -> Tensor:
    """Return the weighted cross-entropy of cosines / temperature. `key_bias` is 0 or -inf."""
    scaled_queries = normalize_embeddings(queries) / temperature
    unit_keys = normalize_embeddings(keys)
    positive_logits = (scaled_queries * unit_keys.index_select(0, targets)).sum(dim=1)
    return (weights * (log_sum_exp(scaled_queries, unit_keys, key_bias) - positive_logits)).sum()


def compute_sampled_info_nce(
    queries: Tensor,
    positive_keys: Tensor,
    negative_keys: Tensor,
    weights: Tensor,
    temperature: float,
    sample_fraction: float,
    log_sum_exp: LogSumExpFunction = compute_log_sum_exp,
) -> Tensor:
    """Return `compute_info_nce` with the negatives' sum divided by `sample_fraction`."""
    scaled_queries = normalize_embeddings(queries) / temperature
    positive_logits = (scaled_queries * normalize_embeddings(positive_keys)).sum(dim=1)
    log_sums = log_sum_exp(scaled_queries, normalize_embeddings(negative_keys), None)
    log_odds = log_sums - math.log(sample_fraction) - positive_logits
    return (weights * torch.nn.functional.softplus(log_odds)).sum()


def compute_softmax_gradients(
    queries: Tensor, keys: Tensor, extra_logits: Tensor, weights: Tensor, needs_keys: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Return each row's log-sum-exp, and the gradients of their weighted sum, in one pass.

    Args:
        extra_logits: One constant logit for each query, besides `queries @ keys.T`.
        needs_keys: Whether to compute the gradient of `keys` besides that of `queries`.
    """
    log_sums = torch.empty_like(weights)
    query_gradient = torch.empty_like(queries)
    key_gradient = torch.zeros_like(keys) if needs_keys else None
    for rows, logits in _iterate_logits(queries, keys, None):
        maxima = logits.amax(dim=1, keepdim=True).maximum(extra_logits[rows, None])
        exponentials = logits.sub_(maxima).clamp_(min=_MIN_EXPONENT).exp_()
        sums = exponentials.sum(dim=1, keepdim=True) + (extra_logits[rows, None] - maxima).exp()
        log_sums[rows] = (maxima + sums.log()).squeeze(1)
        factors = weights[rows, None] / sums
        query_gradient[rows] = (exponentials @ keys) * factors
        if key_gradient is not None:
            key_gradient.addmm_(exponentials.T, queries[rows] * factors)
    return log_sums, query_gradient, key_gradient


class _LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, key_bias: Tensor | None) -> Tensor:
        blocks = _iterate_logits(queries, keys, key_bias)
        log_sums = torch.cat([logits.logsumexp(dim=1) for _, logits in blocks])
        ctx.save_for_backward(queries, keys, key_bias, log_sums)
        return log_sums

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        queries, keys, key_bias, log_sums = ctx.saved_tensors
        query_gradient = torch.empty_like(queries)
        key_gradient = torch.zeros_like(keys)
        bias_gradient = torch.zeros_like(key_bias) if ctx.needs_input_grad[2] else None
        for rows, logits in _iterate_logits(queries, keys, key_bias):
            probabilities = logits.sub_(log_sums[rows, None]).clamp_(min=_MIN_EXPONENT).exp_()
            logit_gradient = probabilities.mul_(upstream[rows, None])
            query_gradient[rows] = logit_gradient @ keys
            key_gradient.addmm_(logit_gradient.T, queries[rows])
            if bias_gradient is not None:
                bias_gradient += logit_gradient.sum(dim=0)
        return query_gradient, key_gradient, bias_gradient


def _iterate_logits(
    queries: Tensor, keys: Tensor, key_bias: Tensor | None
) -> Iterator[tuple[slice, Tensor]]:
    block_logits = _BLOCK_LOGITS if queries.is_cpu else _GPU_BLOCK_LOGITS
    block_rows = max(_MIN_BLOCK_ROWS, block_logits // len(keys))
    for start in range(0, len(queries), block_rows):
        rows = slice(start, start + block_rows)
        logits = queries[rows] @ keys.T
        yield rows, logits if key_bias is None else logits.add_(key_bias)
