"""The scorer of `sasrec`: a causal Transformer's output at a history's last event, in NumPy."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from graphcf.data.histories import Histories
from graphcf.data.matrices import compute_row_degrees
from graphcf.scorers.protocol import check_shape
from graphcf.scorers.sequence import SequenceScorer

NORM_EPSILON = 1e-8
_CHUNK_EVENTS = 2048  # padding included


@dataclass(frozen=True)
class SelfAttention(SequenceScorer):
    """Pre-normalization blocks of causal self-attention and a two-layer ReLU network.

    Attributes:
        position_vectors: Row `p` is added to the event that has `p` later ones.
        norm_scales: Two layer normalizations for each block, then the final one.
    """

    head_count: int
    position_vectors: np.ndarray  # max_length × dim
    norm_scales: np.ndarray  # (2 · blocks + 1) × dim
    norm_shifts: np.ndarray  # (2 · blocks + 1) × dim
    # For each block: query, key, value, attention output, hidden and output layer.
    weights: np.ndarray  # blocks × 6 × dim × dim
    biases: np.ndarray  # blocks × 6 × dim

    def encode_histories(self, histories: Histories) -> np.ndarray:
        lengths = compute_row_degrees(histories)
        order = np.argsort(-lengths, kind="stable")  # similar lengths need little padding
        vectors = np.empty((len(histories), self.item_vectors.shape[1]), np.float32)
        start = 0
        while start < len(order):
            length = lengths[order[start]]
            rows = order[start : start + max(1, _CHUNK_EVENTS // length)]
            positions = np.arange(length)[::-1]
            is_event = positions < lengths[rows, None]
            entries = (histories.indptr[rows + 1, None] - 1 - positions) * is_event
            inputs = self.item_vectors[histories.items[entries]] * vectors.shape[1] ** 0.5
            vectors[rows] = self._encode_padded(inputs + self.position_vectors[positions], is_event)
            start += len(rows)
        return vectors

    def check_shapes(self) -> None:
        super().check_shapes()
        dim = self.item_vectors.shape[1]
        block_count = len(self.weights)
        if self.head_count < 1 or dim % self.head_count:
            raise ValueError(f"head_count={self.head_count}, expected a divisor of {dim}")
        check_shape("position_vectors", self.position_vectors, (self.max_length, dim))
        check_shape("norm_scales", self.norm_scales, (2 * block_count + 1, dim))
        check_shape("norm_shifts", self.norm_shifts, (2 * block_count + 1, dim))
        check_shape("weights", self.weights, (block_count, 6, dim, dim))
        check_shape("biases", self.biases, (block_count, 6, dim))

    def _encode_padded(self, states: np.ndarray, is_event: np.ndarray) -> np.ndarray:
        """Map left-padded inputs `(n, length, dim)` to the last outputs `(n, dim)`."""
        is_visible = np.tri(states.shape[1], dtype=bool) & is_event[:, None, None]
        mask = np.where(is_visible, np.float32(0), np.float32(-1e9))
        for block in range(len(self.weights)):
            inputs = self._normalize_layer(states, 2 * block)
            keys = self._split_heads(self._apply_linear(inputs, block, 1))
            values = self._split_heads(self._apply_linear(inputs, block, 2))
            if block == len(self.weights) - 1:  # only the last event's output is used
                states = states[:, -1:]
                inputs = inputs[:, -1:]
                mask = mask[:, :, -1:]
            queries = self._split_heads(self._apply_linear(inputs, block, 0))
            attention = softmax(queries @ keys.mT * keys.shape[3] ** -0.5 + mask, axis=3)
            attended = (attention @ values).swapaxes(1, 2).reshape(states.shape)
            states = states + self._apply_linear(attended, block, 3)
            hidden = self._apply_linear(self._normalize_layer(states, 2 * block + 1), block, 4)
            states += self._apply_linear(np.maximum(hidden, 0), block, 5)
        return self._normalize_layer(states[:, -1], -1)

    def _apply_linear(self, inputs: np.ndarray, block: int, index: int) -> np.ndarray:
        outputs = inputs.reshape(-1, inputs.shape[2]) @ self.weights[block, index]
        outputs += self.biases[block, index]
        return outputs.reshape(inputs.shape)

    def _normalize_layer(self, states: np.ndarray, index: int) -> np.ndarray:
        centered = states - states.mean(axis=-1, keepdims=True)
        variances = np.vecdot(centered, centered)[..., None] / states.shape[-1]
        centered /= np.sqrt(variances + NORM_EPSILON)
        return centered * self.norm_scales[index] + self.norm_shifts[index]

    def _split_heads(self, states: np.ndarray) -> np.ndarray:
        return states.reshape(*states.shape[:2], self.head_count, -1).swapaxes(1, 2)
