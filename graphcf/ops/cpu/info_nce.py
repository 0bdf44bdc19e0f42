"""InfoNCE around a one-pass `compute_softmax_gradients`, which each function takes as `softmax`."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphcf.ops.unit import LossWithGradient, normalize_with_scale, project_to_tangent


class InfoNCE(LossWithGradient):
    """`graphcf.ops.softmax.compute_info_nce`."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        targets: Tensor,
        weights: Tensor,
        temperature: float,
        softmax: Callable,
    ) -> Tensor:
        unit_queries, query_scale = normalize_with_scale(queries)
        unit_keys, key_scale = normalize_with_scale(keys)
        scaled_queries = unit_queries / temperature
        positives = unit_keys.index_select(0, targets)
        extra_logits = torch.full_like(weights, -torch.inf)
        log_sums, query_gradient, key_gradient = softmax(
            scaled_queries, unit_keys, extra_logits, weights, ctx.needs_input_grad[1]
        )
        query_gradient.addcmul_(positives, weights[:, None], value=-1)
        project_to_tangent(query_gradient, unit_queries)
        ctx.scaled_gradients = [(query_gradient, query_scale / temperature)]
        if key_gradient is not None:
            key_gradient.index_add_(0, targets, scaled_queries * -weights[:, None])
            ctx.scaled_gradients.append((project_to_tangent(key_gradient, unit_keys), key_scale))
        return weights @ (log_sums - (scaled_queries * positives).sum(dim=1))


class SampledInfoNCE(LossWithGradient):
    """`graphcf.ops.softmax.compute_sampled_info_nce`."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        positive_keys: Tensor,
        negative_keys: Tensor,
        weights: Tensor,
        temperature: float,
        sample_fraction: float,
        softmax: Callable,
    ) -> Tensor:
        unit_queries, query_scale = normalize_with_scale(queries)
        positives, positive_scale = normalize_with_scale(positive_keys)
        negatives, negative_scale = normalize_with_scale(negative_keys)
        scaled_queries = unit_queries / temperature
        positive_logits = torch.linalg.vecdot(scaled_queries, positives) + math.log(sample_fraction)
        log_sums, query_gradient, negative_gradient = softmax(
            scaled_queries, negatives, positive_logits, weights, True
        )
        logit_gradient = (weights * (positive_logits - log_sums).expm1())[:, None]
        query_gradient.addcmul_(positives, logit_gradient)
        ctx.scaled_gradients = [
            (project_to_tangent(query_gradient, unit_queries), query_scale / temperature),
            (project_to_tangent(scaled_queries * logit_gradient, positives), positive_scale),
            (project_to_tangent(negative_gradient, negatives), negative_scale),
        ]
        return weights @ (log_sums - positive_logits)
