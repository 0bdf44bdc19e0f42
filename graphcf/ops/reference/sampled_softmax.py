"""`graphcf.ops.sampled_softmax` in plain torch, with static shapes and no host synchronization."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor, nn

from graphcf.data.matrices import compute_row_degrees, expand_indptr

# Consecutive blocks are processed together up to these sizes, which bound the temporaries.
MAX_CHUNK_LOGITS = 2**25
MAX_CHUNK_EDGES = 2**19
_MIN_SUM = 1e-30


class NegativeSamples(NamedTuple):
    """The sample of every block. Both tensors have shape `(block_count, sample_size)`.

    Attributes:
        items: Ascending in each row.
        log_probabilities: Of each item's being in the sample; +inf for a repeated item.
    """

    items: Tensor
    log_probabilities: Tensor


class SoftmaxTerms(NamedTuple):
    """The loss and the parts of its gradient, for unit rows `users` and `items`.

    Attributes:
        user_gradient: The negatives' part of the gradient in `users`, times the temperature. So
            is `item_gradient` in `items`.
        positive_gradients: Minus the derivative in each edge's logit, of shape `(edge_count,)`.
        weight_gradient: The gradient in the item-item weights.
    """

    loss: Tensor
    user_gradient: Tensor
    item_gradient: Tensor
    positive_gradients: Tensor
    weight_gradient: Tensor


class _Chunk(NamedTuple):
    blocks: slice
    users: slice
    edges: slice


class StaticSampledSoftmax(nn.Module):
    """The arguments are those of `SampledSoftmax`, with a `bias` of at most 0.

    The item-item weights are held in ELL layout: one row of equal length for each item.
    """

    edge_users: Tensor
    edge_items: Tensor
    edge_keys: Tensor
    block_keys: Tensor
    block_indptr: Tensor
    bias: Tensor
    probabilities: Tensor
    cumulative_probabilities: Tensor
    neighbors: Tensor
    weight_offsets: Tensor

    def __init__(
        self,
        interactions: csr_array,
        bias: np.ndarray,
        weight_pattern: csr_array,
        block_size: int,
        sample_size: int,
        local_fraction: float,
    ) -> None:
        super().__init__()
        user_count, self.item_count = interactions.shape
        self.block_size = block_size
        self.sample_size = min(sample_size, self.item_count)
        self.local_count = round(sample_size * local_fraction)
        block_indptr = np.append(interactions.indptr[:-1:block_size], interactions.nnz)
        self.chunks = self._partition_blocks(block_indptr.tolist(), user_count)

        edge_users = expand_indptr(interactions.indptr).astype(np.int64)
        probabilities = np.exp(bias, dtype=np.float64)
        probabilities /= probabilities.sum()
        neighbor_counts = compute_row_degrees(weight_pattern)
        is_weight = np.arange(max(neighbor_counts.max(), 1)) < neighbor_counts[:, None]
        # Padding has the weight 0. Its items vary, because additions to one cell are serialized.
        neighbors = np.arange(is_weight.size).reshape(is_weight.shape) % self.item_count
        neighbors[is_weight] = weight_pattern.indices
        buffers = {
            "edge_users": edge_users,
            "edge_items": interactions.indices.astype(np.int64),
            "edge_keys": edge_users * self.item_count + interactions.indices,
            "block_keys": np.sort(
                edge_users // block_size * self.item_count + interactions.indices
            ),
            "block_indptr": block_indptr.astype(np.int64),
            "bias": bias,
            "probabilities": probabilities,
            "cumulative_probabilities": np.cumsum(probabilities),
            "neighbors": neighbors,
            "weight_offsets": np.flatnonzero(is_weight),
        }
        for name, array in buffers.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def sample_negatives(self, generator: torch.Generator) -> NegativeSamples:
        """Return a sample for each block, drawn from `generator`."""
        device = self.bias.device
        block_count = len(self.block_indptr) - 1
        shape = block_count, self.sample_size
        if self.sample_size == self.item_count:
            all_items = torch.arange(self.item_count, device=device).repeat(block_count, 1)
            return NegativeSamples(all_items, torch.zeros(shape, device=device))

        quantiles = torch.rand(shape, generator=generator, dtype=torch.float64, device=device)
        global_count = self.sample_size - self.local_count
        local_quantiles, global_quantiles = quantiles.split([self.local_count, global_count], 1)
        edge_counts = self.block_indptr.diff()[:, None].clamp(min=1)
        edges = self.block_indptr[:-1, None] + (local_quantiles * edge_counts).long()
        local_items = self.edge_items[edges.clamp(max=len(self.edge_items) - 1)]
        global_items = torch.searchsorted(
            self.cumulative_probabilities[:-1], global_quantiles.contiguous()
        )
        items = torch.cat([local_items, global_items], dim=1).sort(dim=1).values

        keys = self._build_sample_keys(items)
        counts = torch.searchsorted(self.block_keys, keys, right=True)
        counts -= torch.searchsorted(self.block_keys, keys)
        local_misses = (1 - counts.double() / edge_counts) ** self.local_count
        global_misses = (1 - self.probabilities[items]) ** global_count
        log_probabilities = torch.log1p(-local_misses * global_misses).float()
        is_repeat = F.pad(items[:, 1:] == items[:, :-1], (1, 0))
        return NegativeSamples(items, log_probabilities.masked_fill_(is_repeat, torch.inf))

    def compute_terms(
        self,
        users: Tensor,
        items: Tensor,
        item_weights: Tensor,
        edge_weights: Tensor,
        temperature: Tensor,
        samples: NegativeSamples,
        dtype: torch.dtype,
    ) -> SoftmaxTerms:
        """Return the terms for unit rows `users` and `items`. Products take inputs of `dtype`."""
        dim = users.shape[1]
        weights = item_weights.new_zeros(self.neighbors.numel())
        weights = weights.index_copy_(0, self.weight_offsets, item_weights).view_as(self.neighbors)
        offsets = self.bias[samples.items] - samples.log_probabilities
        loss = users.new_zeros(())
        user_gradient = torch.empty_like(users)
        item_gradient = torch.zeros_like(items)
        positive_gradients = torch.empty_like(edge_weights)
        weight_gradient = torch.zeros_like(weights)

        for chunk in self.chunks:
            sampled_items = samples.items[chunk.blocks]
            edge_items = self.edge_items[chunk.edges]
            edge_rows = self.edge_users[chunk.edges] - chunk.users.start
            chunk_users = users[chunk.users]
            row_count = len(sampled_items) * self.block_size
            queries = F.pad(chunk_users, (0, 0, 0, row_count - len(chunk_users)))
            queries = queries.view(-1, self.block_size, dim)
            keys = items[sampled_items].to(dtype)

            # One vector holds the logits of the sampled items, and then those of the edges.
            sizes = [row_count * self.sample_size, len(edge_items)]
            cells = users.new_empty(sum(sizes))
            logits, edge_logits = cells.split(sizes)
            logits = logits.view(-1, self.block_size, self.sample_size)
            products = (queries / temperature).to(dtype) @ keys.mT
            torch.add(products, offsets[chunk.blocks, None], out=logits)
            cosines = chunk_users[edge_rows].mul_(items[edge_items]).sum(dim=1)
            torch.add(cosines / temperature, self.bias[edge_items], out=edge_logits)
            term_cells, has_cell = self._locate_weight_terms(chunk, sampled_items)
            cells.index_add_(0, term_cells.ravel(), (weights[edge_items] * has_cell).ravel())
            own_cells, is_sampled = self._locate_samples(edge_rows, edge_items, sampled_items)
            cells.index_add_(0, own_cells, torch.where(is_sampled, -torch.inf, 0.0))

            sums = logits.exp_().sum(dim=2).clamp_(min=_MIN_SUM).ravel()
            margins = sums.log()[edge_rows] - edge_logits
            loss += (edge_weights[chunk.edges] * F.softplus(margins)).sum()
            edge_gradients = edge_weights[chunk.edges] * margins.sigmoid()
            positive_gradients[chunk.edges] = edge_gradients

            # From here on, each cell holds the derivative of the loss in its logit.
            row_scales = torch.zeros_like(sums).index_add_(0, edge_rows, edge_gradients) / sums
            logit_gradients = logits.mul_(row_scales.view(-1, self.block_size, 1)).to(dtype)
            torch.neg(edge_gradients, out=edge_logits)
            user_gradient[chunk.users] = (logit_gradients @ keys).view(-1, dim)[: len(chunk_users)]
            key_gradient = logit_gradients.mT @ queries.to(dtype)
            item_gradient.index_add_(0, sampled_items.ravel(), key_gradient.view(-1, dim).float())
            weight_gradient.index_add_(0, edge_items, cells[term_cells] * has_cell)

        weight_gradient = weight_gradient.ravel()[self.weight_offsets]
        return SoftmaxTerms(loss, user_gradient, item_gradient, positive_gradients, weight_gradient)

    def _locate_weight_terms(self, chunk: _Chunk, sampled_items: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cell of (u, i) for each edge (u, j) and weight [j, i], and whether it has one.

        Both have shape `(edge_count, neighbor_count)`.
        """
        edge_users = self.edge_users[chunk.edges, None]
        neighbors = self.neighbors[self.edge_items[chunk.edges]]
        rows = edge_users - chunk.users.start
        sample_cells, is_sampled = self._locate_samples(rows, neighbors, sampled_items)
        pair_keys = edge_users * self.item_count + neighbors
        edges, is_edge = _find_keys(self.edge_keys[chunk.edges], pair_keys)
        edge_cells = edges + sampled_items.numel() * self.block_size
        return torch.where(is_edge, edge_cells, sample_cells), is_edge | is_sampled

    def _locate_samples(
        self, rows: Tensor, items: Tensor, sampled_items: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the cell of each pair of a chunk's row and an item, and whether it is sampled."""
        sample_keys = self._build_sample_keys(sampled_items).ravel()
        pair_keys = rows // self.block_size * self.item_count + items
        indices, is_sampled = _find_keys(sample_keys, pair_keys)
        return rows * self.sample_size + indices % self.sample_size, is_sampled

    def _build_sample_keys(self, items: Tensor) -> Tensor:
        return torch.arange(len(items), device=items.device)[:, None] * self.item_count + items

    def _partition_blocks(self, block_indptr: list[int], user_count: int) -> list[_Chunk]:
        chunks = []
        start = 0
        block_count = len(block_indptr) - 1
        for stop in range(1, block_count + 1):
            if stop < block_count:
                logit_count = (stop + 1 - start) * self.block_size * self.sample_size
                edge_count = block_indptr[stop + 1] - block_indptr[start]
                if logit_count <= MAX_CHUNK_LOGITS and edge_count <= MAX_CHUNK_EDGES:
                    continue
            users = slice(start * self.block_size, min(stop * self.block_size, user_count))
            edges = slice(block_indptr[start], block_indptr[stop])
            chunks.append(_Chunk(slice(start, stop), users, edges))
            start = stop
        return chunks


def _find_keys(sorted_keys: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first index of each of `keys` in `sorted_keys`, and whether it occurs there."""
    indices = torch.searchsorted(sorted_keys[:-1], keys)
    return indices, sorted_keys[indices] == keys
