"""Softmax losses over many keys. None of them stores the queries × keys logits."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from graphcf.ops.backend import select_backend
from graphcf.ops.cpu import info_nce as cpu_info_nce
from graphcf.ops.cpu import softmax as cpu_softmax
from graphcf.ops.precision import get_product_dtype
from graphcf.ops.reference import softmax as reference

# From this temperature up, no exponential of a cosine leaves float32's range, so the fused kernels
# need not find each row's maximum. Below it, bfloat16 is also too coarse.
_MIN_FUSED_TEMPERATURE = 0.02


def compute_log_sum_exp(queries: Tensor, keys: Tensor, key_bias: Tensor | None = None) -> Tensor:
    """Return `(queries @ keys.T + key_bias).logsumexp(dim=1)`, of shape `(query_count,)`.

    Args:
        queries: Shape `(query_count, width)`.
        keys: Shape `(key_count, width)`.
        key_bias: Shape `(key_count,)`. An entry of -inf masks its key.
    """
    return _compute_log_sum_exp(queries, keys, key_bias, get_product_dtype(queries))


def compute_info_nce(
    queries: Tensor,
    keys: Tensor,
    targets: Tensor,
    weights: Tensor,
    temperature: float,
    key_mask: Tensor | None = None,
) -> Tensor:
    """Return Σ_i weights[i] · −log softmax_j(cos(queries[i], keys[j]) / temperature)[targets[i]].

    Args:
        queries: Shape `(query_count, width)`.
        keys: Shape `(key_count, width)`.
        targets: Each query's key index, of shape `(query_count,)`.
        weights: Non-negative constants, of shape `(query_count,)`.
        key_mask: Boolean, of shape `(key_count,)`: the keys in the denominators. None means all.
    """
    weights = weights.to(queries.dtype)
    arguments = (queries, keys, targets, weights, temperature)
    if select_backend(queries) == "cpu" and key_mask is None:
        return cpu_info_nce.InfoNCE.apply(*arguments, _select_cpu_softmax(queries, temperature))
    key_bias = None if key_mask is None else key_mask.to(queries.dtype).log()
    dtype = _get_cosine_dtype(queries, temperature)
    if _uses_triton(queries) and temperature >= _MIN_FUSED_TEMPERATURE:
        from graphcf.ops.cuda.info_nce import InfoNCE

        return InfoNCE.apply(*arguments, key_bias, dtype)
    log_sum_exp = partial(_compute_log_sum_exp, dtype=dtype)
    return reference.compute_info_nce(*arguments, key_bias, log_sum_exp)


def compute_sampled_info_nce(
    queries: Tensor,
    positive_keys: Tensor,
    negative_keys: Tensor,
    weights: Tensor,
    temperature: float,
    sample_fraction: float,
) -> Tensor:
    """Return `compute_info_nce` with each denominator estimated from a sample of the keys.

    A denominator is the positive key's term, plus the negative keys' sum over `sample_fraction`.

    Args:
        positive_keys: Each query's own key, of shape `(query_count, width)`.
        negative_keys: A `sample_fraction` of the other keys, of shape `(sample_count, width)`.
    """
    weights = weights.to(queries.dtype)
    arguments = (queries, positive_keys, negative_keys, weights, temperature, sample_fraction)
    if select_backend(queries) == "cpu":
        softmax = _select_cpu_softmax(queries, temperature)
        return cpu_info_nce.SampledInfoNCE.apply(*arguments, softmax)
    log_sum_exp = partial(_compute_log_sum_exp, dtype=_get_cosine_dtype(queries, temperature))
    return reference.compute_sampled_info_nce(*arguments, log_sum_exp)


def _compute_log_sum_exp(
    queries: Tensor, keys: Tensor, key_bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    if _uses_triton(queries):
        from graphcf.ops.cuda.softmax import LogSumExp

        return LogSumExp.apply(queries, keys, key_bias, dtype)
    return reference.compute_log_sum_exp(queries, keys, key_bias)


def _uses_triton(queries: Tensor) -> bool:
    if select_backend(queries) != "cuda" or queries.dtype != torch.float32:
        return False
    from graphcf.ops.cuda.softmax import MAX_WIDTH

    return queries.shape[1] <= MAX_WIDTH


def _get_cosine_dtype(queries: Tensor, temperature: float) -> torch.dtype:
    return get_product_dtype(queries) if temperature >= _MIN_FUSED_TEMPERATURE else torch.float32


def _select_cpu_softmax(queries: Tensor, temperature: float) -> Callable:
    if queries.dtype != torch.float32 or temperature < _MIN_FUSED_TEMPERATURE:
        return reference.compute_softmax_gradients
    is_bfloat16 = get_product_dtype(queries) == torch.bfloat16
    return partial(cpu_softmax.compute_softmax_gradients, is_bfloat16=is_bfloat16)
