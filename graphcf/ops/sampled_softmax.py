"""A softmax loss over the items that each user lacks, estimated from a sample of them."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from graphcf.ops.backend import is_device_resident
from graphcf.ops.cpu.sampled_softmax import BlockSampledSoftmax
from graphcf.ops.generators import StepGenerator
from graphcf.ops.precision import get_product_dtype
from graphcf.ops.reference.sampled_softmax import SoftmaxTerms, StaticSampledSoftmax
from graphcf.ops.sparse import SparseMatrix
from graphcf.ops.unit import LossWithGradient, normalize_with_scale, project_to_tangent


class SampledSoftmax(nn.Module):
    """Σ w_ui · −log p_ui over the edges (u, i), where p_ui = e^s_ui / (e^s_ui + Σ_j e^s_uj).

    s_ui is cos(users[u], items[i]) / temperature + bias[i] + (interactions @ W)[u, i], and j ranges
    over the items that u lacks. A block of consecutive users shares one sample, which estimates
    the sum without bias. Its variance is lowest if similar users are adjacent.

    Args:
        interactions: The binary users × items matrix, with sorted indices.
        bias: float32, of shape `(item_count,)`.
        weight_pattern: The entries of the items × items matrix W, without the diagonal.
        block_size: The number of users who share a sample.
        sample_size: The draws for each block, with replacement. If there are no more items than
            this, all are used and the loss is exact.
        local_fraction: This fraction of the draws is uniform over the block's edges. The rest are
            proportional to e^bias.
        device: The device to which the module will be moved. It selects the back end.
    """

    def __init__(
        self,
        interactions: csr_array,
        bias: np.ndarray,
        weight_pattern: csr_array,
        block_size: int,
        sample_size: int,
        local_fraction: float,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.edges = SparseMatrix(interactions)
        backend_type = StaticSampledSoftmax if is_device_resident(device) else BlockSampledSoftmax
        self.backend: Any = backend_type(
            interactions, bias - bias.max(), weight_pattern, block_size, sample_size, local_fraction
        )

    def sample_negatives(self, generator: StepGenerator) -> Any:
        """Return a sample of items for each block, in the back end's layout."""
        return self.backend.sample_negatives(generator)

    def forward(
        self,
        users: Tensor,
        items: Tensor,
        item_weights: Tensor,
        edge_weights: Tensor,
        temperature: Tensor,
        negatives: Any,
    ) -> Tensor:
        """Return the loss, which is differentiable in `users`, `items` and `item_weights`.

        Args:
            users: Of shape `(user_count, dim)`.
            items: Of shape `(item_count, dim)`.
            item_weights: The entries of W, of shape `(weight_pattern.nnz,)`.
            edge_weights: w, of shape `(interactions.nnz,)`; zero for an edge that is no target.
            temperature: A scalar of at least 0.02, so that e^s fits in float32.
            negatives: From `sample_negatives`.
        """
        return _Loss.apply(users, items, item_weights, edge_weights, temperature, negatives, self)


class _Loss(LossWithGradient):
    @staticmethod
    def forward(
        ctx: Any,
        users: Tensor,
        items: Tensor,
        item_weights: Tensor,
        edge_weights: Tensor,
        temperature: Tensor,
        negatives: Any,
        softmax: SampledSoftmax,
    ) -> Tensor:
        users, user_scales = normalize_with_scale(users)
        items, item_scales = normalize_with_scale(items)
        dtype = get_product_dtype(users)
        terms: SoftmaxTerms = softmax.backend.compute_terms(
            users, items, item_weights.detach(), edge_weights, temperature, negatives, dtype
        )
        positives = softmax.edges.with_values(terms.positive_gradients)
        user_gradient = terms.user_gradient.sub_(positives @ items)
        item_gradient = terms.item_gradient.sub_(positives.T @ users)
        ctx.scaled_gradients = [
            (project_to_tangent(user_gradient, users), user_scales / temperature),
            (project_to_tangent(item_gradient, items), item_scales / temperature),
            (terms.weight_gradient, 1),
        ]
        return terms.loss
