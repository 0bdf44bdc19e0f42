"""The CPU back end of `graphcf.ops.sampled_softmax`: one block of users at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from graphcf.data.matrices import build_indptr, compute_row_degrees
from graphcf.ops.cpu.common import get_csr_arrays
from graphcf.ops.cpu.item_weight_logits import ItemWeightLogits
from graphcf.ops.cpu.pair_products import multiply_pairs
from graphcf.ops.reference.sampled_softmax import SoftmaxTerms

_COLUMN_MULTIPLE = 64  # torch compiles a product for each shape, so samples are padded to this


class NegativeSample(NamedTuple):
    """One block's distinct sampled items, and the log probability that each is in the sample."""

    items: np.ndarray
    log_probabilities: np.ndarray


@dataclass(frozen=True)
class BlockSampledSoftmax:
    """The fields are the arguments of `SampledSoftmax`, with a `bias` of at most 0."""

    interactions: csr_array
    bias: np.ndarray
    weight_pattern: csr_array
    block_size: int
    sample_size: int
    local_fraction: float

    def sample_negatives(self, rng: np.random.Generator) -> Iterator[NegativeSample]:
        """Yield the sample of each block of users."""
        interactions = self.interactions
        user_count, item_count = interactions.shape
        weights = np.exp(self.bias, dtype=np.float64)
        cumulative_weights = np.cumsum(weights)
        total_weight = cumulative_weights[-1]
        scratch = np.zeros(item_count, np.int32)
        for start in range(0, user_count, self.block_size):
            if item_count <= self.sample_size:
                yield NegativeSample(np.arange(item_count), np.zeros(item_count, np.float32))
                continue
            stop = min(start + self.block_size, user_count)
            block_items = interactions.indices[
                interactions.indptr[start] : interactions.indptr[stop]
            ]
            local_count = round(self.sample_size * self.local_fraction) if len(block_items) else 0
            global_count = self.sample_size - local_count
            quantiles = np.sort(rng.random(global_count))
            global_items = np.searchsorted(cumulative_weights, quantiles * total_weight)
            items = np.union1d(rng.choice(block_items, local_count), global_items)
            frequencies = _count_occurrences(items, block_items, scratch) / max(len(block_items), 1)
            local_misses = (1 - frequencies) ** local_count
            global_misses = (1 - weights[items] / total_weight) ** global_count
            yield NegativeSample(items, np.log1p(-local_misses * global_misses).astype(np.float32))

    def compute_terms(
        self,
        users: Tensor,
        items: Tensor,
        item_weights: Tensor,
        edge_weights: Tensor,
        temperature: Tensor,
        samples: Iterable[NegativeSample],
        dtype: torch.dtype,
    ) -> SoftmaxTerms:
        """Return the terms for unit rows `users` and `items`. Products take inputs of `dtype`."""
        tau = temperature.item()
        pattern = self.weight_pattern
        weight_layout = item_weights.numpy(), pattern.indices, pattern.indptr
        weight_matrix = csr_array(weight_layout, pattern.shape)
        is_target = edge_weights.numpy() != 0
        target_edges = np.flatnonzero(is_target)
        target_layout = (
            edge_weights.numpy()[target_edges],
            self.interactions.indices[target_edges],
            build_indptr(is_target)[self.interactions.indptr],
        )
        targets = csr_array(target_layout, self.interactions.shape)
        weight_logits = ItemWeightLogits(self.interactions, weight_matrix, targets)
        cosines = multiply_pairs(get_csr_arrays(targets), users.numpy(), items.numpy())
        target_logits = torch.from_numpy(cosines / tau + self.bias[targets.indices])
        target_users = torch.from_numpy(
            np.repeat(np.arange(len(users)), compute_row_degrees(targets))
        )
        target_weights = torch.from_numpy(targets.data)
        negative_log_likelihoods = torch.empty_like(target_logits)
        positive_gradients = torch.empty_like(target_logits)
        user_gradient = torch.empty_like(users)
        item_gradient = torch.zeros_like(items)

        for start, sample in zip(range(0, len(users), self.block_size), samples, strict=True):
            stop = min(start + self.block_size, len(users))
            edges = slice(targets.indptr[start], targets.indptr[stop])
            padding = (0, -len(sample.items) % _COLUMN_MULTIPLE)
            columns = F.pad(torch.from_numpy(sample.items), padding)
            offsets = torch.from_numpy(self.bias[sample.items] - sample.log_probabilities)
            offsets = F.pad(offsets, padding, value=-np.inf)
            block = torch.empty(stop - start, len(columns))
            weight_logits.write_logits(
                start, sample.items, offsets.numpy(), block.numpy(), target_logits.numpy()
            )
            queries = users[start:stop].to(dtype)
            keys = items.index_select(0, columns).to(dtype)
            exp_logits = block.to(dtype).addmm_(queries, keys.T, alpha=1 / tau).exp_()
            sums = block.copy_(exp_logits).sum(dim=1).clamp_(min=1e-30)

            rows = target_users[edges] - start
            margins = sums.log()[rows] - target_logits[edges]
            negative_log_likelihoods[edges] = F.softplus(margins)
            positive_gradients[edges] = target_weights[edges] * margins.sigmoid()
            row_sums = torch.zeros_like(sums).index_add_(0, rows, positive_gradients[edges])
            row_scales = (row_sums / sums)[:, None]
            torch.mul(exp_logits @ keys, row_scales, out=user_gradient[start:stop])
            key_gradient = exp_logits.T @ (queries * row_scales.to(dtype))
            item_gradient.index_add_(0, columns, key_gradient.float())
            weight_logits.accumulate_gradient(
                start,
                sample.items,
                block.numpy(),
                row_scales.numpy()[:, 0],
                positive_gradients.numpy(),
            )

        loss = target_weights @ negative_log_likelihoods
        weight_gradient = torch.from_numpy(weight_logits.gradient)
        edge_gradients = torch.zeros_like(edge_weights)
        edge_gradients.numpy()[target_edges] = positive_gradients.numpy()
        return SoftmaxTerms(loss, user_gradient, item_gradient, edge_gradients, weight_gradient)


@numba.njit(cache=True)
def _count_occurrences(keys: np.ndarray, values: np.ndarray, scratch: np.ndarray) -> np.ndarray:
    """Count each of `keys` in `values`. Unlike bincount's, the time is independent of the range."""
    scratch[keys] = 0
    for value in values:
        scratch[value] += 1
    return scratch[keys]
