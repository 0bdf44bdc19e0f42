"""The encoder of SASRec (Kang and McAuley, 2018), over packed sequences."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphcf.ops.dropout import apply_dropout
from graphcf.scorers.self_attention import NORM_EPSILON
from lora_ncl.training.sequences import PackedSequences

INITIAL_STD = 0.02
_MASKED_LOGIT = -1e9


class SelfAttentionEncoder(nn.Module):
    """A causal Transformer. `SelfAttention` is its NumPy form, and describes its parameters."""

    def __init__(
        self,
        dim: int,
        block_count: int,
        head_count: int,
        length: int,
        dropout: float,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.head_count = head_count
        self.dropout = dropout
        position_vectors = INITIAL_STD * rng.standard_normal((length, dim), np.float32)
        weights = INITIAL_STD * rng.standard_normal((block_count, 6, dim, dim), np.float32)
        self.position_vectors = nn.Parameter(torch.tensor(position_vectors))
        self.norm_scales = nn.Parameter(torch.ones(2 * block_count + 1, dim))
        self.norm_shifts = nn.Parameter(torch.zeros(2 * block_count + 1, dim))
        self.weights = nn.Parameter(torch.tensor(weights))
        self.biases = nn.Parameter(torch.zeros(block_count, 6, dim))

    def forward(self, vectors: Tensor, batch: PackedSequences) -> Tensor:
        """Map item vectors of shape `(row_count, length, dim)` to query vectors of that shape."""
        dropout = self.dropout if self.training else 0
        is_same_segment = batch.build_segment_mask()
        positions = is_same_segment.triu(1).sum(dim=2)
        mask = ~is_same_segment.tril()[:, None] * _MASKED_LOGIT
        position_vectors = F.embedding(positions, self.position_vectors)
        states = apply_dropout(vectors * vectors.shape[2] ** 0.5 + position_vectors, dropout)
        for block, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True)):
            layers = list(zip(weights.mT, biases, strict=True))
            inputs = self._normalize_layer(states, 2 * block)
            queries = self._split_heads(F.linear(inputs, *layers[0]))
            keys = self._split_heads(F.linear(inputs, *layers[1]))
            values = self._split_heads(F.linear(inputs, *layers[2]))
            attention = (queries * keys.shape[3] ** -0.5 @ keys.mT + mask).softmax(dim=3)
            attended = (apply_dropout(attention, dropout) @ values).transpose(1, 2).flatten(2)
            states = states + apply_dropout(F.linear(attended, *layers[3]), dropout)
            hidden = F.linear(self._normalize_layer(states, 2 * block + 1), *layers[4]).relu()
            states = states + apply_dropout(F.linear(hidden, *layers[5]), dropout)
        return self._normalize_layer(states, -1)

    def _normalize_layer(self, states: Tensor, index: int) -> Tensor:
        scales = self.norm_scales[index]
        return F.layer_norm(states, scales.shape, scales, self.norm_shifts[index], NORM_EPSILON)

    def _split_heads(self, states: Tensor) -> Tensor:
        return states.unflatten(2, (self.head_count, -1)).transpose(1, 2)
