"""The retriever of `next_item`, in NumPy. Equation numbers are those of docs/next-item.md."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from graphcf.data.histories import Histories
from graphcf.data.matrices import build_indptr, compute_row_degrees, expand_indptr
from graphcf.ops.normalization import normalize_rows
from graphcf.scorers.protocol import check_shape
from graphcf.scorers.sequence import SequenceScorer, compute_end_distances


def sum_item_vectors(histories: Histories, weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return each history's weighted sums of `vectors`, `(history_count, weight_count, dim)`.

    Args:
        weights: float32 of shape `(entry_count, weight_count)`.
    """
    weight_count = weights.shape[1]
    indptr = build_indptr(np.tile(compute_row_degrees(histories), weight_count))
    layout = weights.T.ravel(), np.tile(histories.items, weight_count), indptr
    sums = csr_array(layout, (len(indptr) - 1, len(vectors))) @ vectors
    return sums.reshape(weight_count, len(histories), -1).swapaxes(0, 1)


@dataclass(frozen=True)
class DecayedSums(SequenceScorer):
    """Encodes a history from several exponentially decayed means of its item vectors.

    Attributes:
        decays: The weight that an event keeps with each later event, for each mean.
        time_scale: If not None, the last mean also decays with age, in this unit.
    """

    decays: np.ndarray  # means
    time_scale: float | None
    temperature: float
    mixing_weights: np.ndarray  # means × dim
    hidden_weights: np.ndarray  # (means · dim) × hidden units
    mass_weights: np.ndarray  # means × hidden units
    hidden_bias: np.ndarray  # hidden units
    output_weights: np.ndarray  # hidden units × dim

    def encode_histories(self, histories: Histories) -> np.ndarray:
        rows = expand_indptr(histories.indptr)
        weights = (self.decays ** compute_end_distances(histories)[:, None]).astype(np.float32)
        if self.time_scale is not None and histories.timestamps is not None:
            last_timestamps = histories.timestamps[histories.indptr[1:] - 1]
            ages = np.fmax(last_timestamps[rows] - histories.timestamps, 0)
            weights[:, -1] /= 1 + ages / self.time_scale
        masses = np.add.reduceat(weights, histories.indptr[:-1])
        means = sum_item_vectors(histories, weights / masses[rows], self.item_vectors)  # Eq. 2
        hidden = means.reshape(len(means), -1) @ self.hidden_weights
        hidden += np.log(masses) @ self.mass_weights + self.hidden_bias
        vectors = (hidden * expit(hidden)) @ self.output_weights
        vectors += (means * self.mixing_weights).sum(axis=1)  # Eq. 3
        return normalize_rows(vectors) / self.temperature

    def check_shapes(self) -> None:
        super().check_shapes()
        mean_count = len(self.decays)
        dim = self.item_vectors.shape[1]
        hidden_dim = len(self.hidden_bias)
        check_shape("mixing_weights", self.mixing_weights, (mean_count, dim))
        check_shape("hidden_weights", self.hidden_weights, (mean_count * dim, hidden_dim))
        check_shape("mass_weights", self.mass_weights, (mean_count, hidden_dim))
        check_shape("output_weights", self.output_weights, (hidden_dim, dim))
