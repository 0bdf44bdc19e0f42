"""The NumPy forward pass of a cross-fitted residual re-ranker.

`lora_ncl.reranking.network` fits it.
"""

from dataclasses import dataclass

import numpy as np

from graphcf.ops.row_blocks import run_row_blocks
from graphcf.scorers.protocol import check_shape

FOLD_COUNT = 2
NO_FOLD = -1
_MAX_Z_SCORE = 5  # the networks are not trained beyond this many standard deviations
_STD_EPSILON = 1e-3
_CHUNK_CANDIDATES = 4096  # the hidden activations of a chunk fit in the CPU cache
_BLOCK_CHUNKS = 16  # the work of one thread at a time


def assign_folds(users: np.ndarray) -> np.ndarray:
    """Return the cross-fitting fold of each of the user indices `users`."""
    return users % FOLD_COUNT


def standardize_features(features: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Return the clipped z-scores of `features`, whose last axis matches `mean` and `std`."""
    z_scores = features - mean
    z_scores /= std + _STD_EPSILON
    return z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE, out=z_scores)


@dataclass(frozen=True)
class ResidualReranker:
    """Two networks that each add a correction to a candidate's base score. All float32.

    On standardized features x, a network is
    `silu(x @ hidden_weights + hidden_bias) @ output_weights + x @ linear_weights`.
    Network f was fitted without the users of fold f, so it has not seen their validation items.

    Attributes:
        correction_weight: Multiplies the networks' output.
        is_cross_fitted: False gives every query the mean of both networks. That is more accurate,
            and unbiased once the validation items have become training data.
    """

    feature_mean: np.ndarray  # features
    feature_std: np.ndarray  # features
    hidden_weights: np.ndarray  # folds × features × hidden units
    hidden_bias: np.ndarray  # folds × hidden units
    output_weights: np.ndarray  # folds × hidden units
    linear_weights: np.ndarray  # folds × features
    correction_weight: float = 1.0
    is_cross_fitted: bool = True

    def compute_corrections(self, features: np.ndarray, fold_indices: np.ndarray) -> np.ndarray:
        """Return the corrections, of shape `(query_count, candidate_count)`.

        Args:
            features: Not standardized, of shape `(query_count, candidate_count, feature_count)`.
            fold_indices: Each query's fold, of shape `(query_count,)`. A query with `NO_FOLD`,
                whose user was in neither, gets the mean of both networks.
        """
        if not self.is_cross_fitted:
            fold_indices = np.full(len(features), NO_FOLD)
        corrections = np.zeros(features.shape[:2], np.float32)
        chunk_size = max(1, _CHUNK_CANDIDATES // features.shape[1])

        def correct_block(block: slice) -> None:
            for start in range(block.start, block.stop, chunk_size):
                chunk = slice(start, min(start + chunk_size, block.stop))
                inputs = standardize_features(features[chunk], self.feature_mean, self.feature_std)
                for fold in range(FOLD_COUNT):
                    uses_fold = (fold_indices[chunk] == fold) | (fold_indices[chunk] == NO_FOLD)
                    if uses_fold.all():
                        corrections[chunk] += self._apply_network(inputs, fold)
                    elif uses_fold.any():
                        corrections[chunk][uses_fold] += self._apply_network(
                            inputs[uses_fold], fold
                        )

        run_row_blocks(correct_block, len(features), _BLOCK_CHUNKS * chunk_size)
        corrections[fold_indices == NO_FOLD] /= FOLD_COUNT
        corrections *= self.correction_weight
        return corrections

    def check_shapes(self, feature_count: int) -> None:
        """Raise `ValueError` unless the arrays form two networks with `feature_count` inputs."""
        hidden_dim = self.hidden_bias.shape[-1]
        check_shape("feature_mean", self.feature_mean, (feature_count,))
        check_shape("feature_std", self.feature_std, (feature_count,))
        check_shape("hidden_weights", self.hidden_weights, (FOLD_COUNT, feature_count, hidden_dim))
        check_shape("hidden_bias", self.hidden_bias, (FOLD_COUNT, hidden_dim))
        check_shape("output_weights", self.output_weights, (FOLD_COUNT, hidden_dim))
        check_shape("linear_weights", self.linear_weights, (FOLD_COUNT, feature_count))

    def _apply_network(self, z_scores: np.ndarray, fold: int) -> np.ndarray:
        inputs = z_scores.reshape(-1, z_scores.shape[2])
        # silu(h) = (h / 2)(1 + tanh(h / 2)), which cannot overflow.
        halves = inputs @ self.hidden_weights[fold]
        halves += self.hidden_bias[fold]
        halves *= 0.5
        activations = np.tanh(halves)
        activations += 1
        activations *= halves
        outputs = activations @ self.output_weights[fold] + inputs @ self.linear_weights[fold]
        return outputs.reshape(z_scores.shape[:2])
