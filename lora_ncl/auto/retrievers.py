"""Fitting of the retrievers that every training window repeats. Half-lives are in horizons."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from graphcf.baselines.ease import compute_gram_matrix, solve_ease
from graphcf.data.histories import Histories
from graphcf.data.matrices import compute_column_degrees, compute_row_degrees, expand_indptr
from graphcf.ops.channel_products import ChannelMatrix
from graphcf.ops.normalization import normalize_rows
from graphcf.ops.svd import compute_randomized_svd, normalize_by_degree
from graphcf.ops.transitions import count_transitions
from graphcf.scorers.temporal.encoding import compute_decays
from graphcf.scorers.temporal.history_summary import SESSION_GAP
from graphcf.scorers.temporal.item_statistics import ItemStatistics
from graphcf.scorers.temporal.retrievers import (
    ContentRetriever,
    FactorRetriever,
    ItemRetriever,
    TwoHopRetriever,
)
from lora_ncl.auto.timeline import get_timestamps

_EASE_ITEM_COUNT = 1536  # the most trending items; this bounds the only dense items × items matrix
_EASE_REGULARIZATION = 300.0
SEARCHED_ITEM_COUNT = 4096
_ROW_LENGTH = 96  # of the item-item matrices
_POSTING_LENGTH = 192  # of the matrices between items and users
_CONTENT_POSTING_LENGTH = 1024  # items for each content feature
_TRANSITION_DISTANCE = 12
_SVD_RANK = 48
_VECTOR_DIM = 128


class RetrieverFitter:
    """The decayed users × items matrices of `histories`, and the retrievers fitted to them.

    Args:
        histories: One for each user, with only events before `statistics.time`.
    """

    def __init__(self, histories: Histories, statistics: ItemStatistics, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.histories = histories
        self.statistics = statistics
        self.ages = (statistics.time - get_timestamps(histories)) / statistics.encoding.horizon
        self.slow_matrix = self._build_matrix(16)
        self.medium_matrix = self._build_matrix(4)
        self.fast_matrix = self._build_matrix(0.75)
        self.user_degrees = compute_row_degrees(self.slow_matrix).astype(np.float32)
        self.item_degrees = compute_column_degrees(self.slow_matrix).astype(np.float32)
        mean_degree = self.slow_matrix.nnz / max(np.count_nonzero(self.user_degrees), 1)
        self.user_weights = (np.maximum(self.user_degrees, 1) / mean_degree) ** np.float32(-0.25)

    def fit_item_weights(self) -> ItemRetriever:
        """Return EASE on the most trending items, with each row's largest weights."""
        items = select_active_items(self.statistics, _EASE_ITEM_COUNT)
        matrix = _scale_rows(self.medium_matrix, self.user_weights)[:, items]
        weights = solve_ease(compute_gram_matrix(matrix), _EASE_REGULARIZATION)
        k = min(_ROW_LENGTH, len(items))
        top_columns = np.argpartition(-np.abs(weights), k - 1, axis=1)[:, :k]
        rows = np.repeat(items, k)
        values = np.take_along_axis(weights, top_columns, axis=1).ravel()
        shape = self.histories.item_count, self.histories.item_count
        sparse_weights = csr_array((values, (rows, items[top_columns].ravel())), shape)
        sparse_weights.eliminate_zeros()
        return ItemRetriever(ChannelMatrix.from_matrices(sparse_weights))

    def fit_transitions(self) -> ItemRetriever:
        """Return the counts of the items that occur near each other in a history."""
        counts = count_transitions(
            self.histories,
            compute_decays(self.ages, 12),
            compute_decays(self.ages, 1),
            SESSION_GAP * self.statistics.encoding.horizon,
            _TRANSITION_DISTANCE,
            _ROW_LENGTH * 2 // 3,
        )
        event_counts = np.bincount(self.histories.items, minlength=self.histories.item_count)
        row_scales = ((event_counts + 3) ** -0.75).astype(np.float32)
        values = counts.values * row_scales[expand_indptr(counts.indptr), None]
        return ItemRetriever(replace(counts, values=values))

    def fit_similar_users(self) -> TwoHopRetriever:
        """Return the retriever of the items that a query's nearest users have had lately."""
        by_item = csr_array(_scale_rows(self.slow_matrix, (self.user_degrees + 10) ** -0.5).T)
        item_users = ChannelMatrix.from_matrices(
            _scale_rows(by_item, (self.item_degrees + 3) ** -0.5)
        )
        user_items = ChannelMatrix.from_matrices(
            self.medium_matrix, self.fast_matrix, self.slow_matrix
        )
        return TwoHopRetriever(
            user_items.truncate_rows(_POSTING_LENGTH),
            item_users.truncate_rows(_POSTING_LENGTH),
            node_count=96,
            exponent=2.0,
        )

    def fit_low_rank(self) -> FactorRetriever:
        """Return a low-rank ridge regression from a history to the recent and all items."""
        items = np.flatnonzero(self.item_degrees)  # so that later ids change no random draw
        users = np.flatnonzero(self.user_degrees)
        item_scales = (self.item_degrees[items, None] + 10) ** -0.25
        matrix = _scale_rows(self.slow_matrix, self.user_weights)[users][:, items]
        matrix.data *= item_scales[matrix.indices, 0]
        left, singular_values, right = compute_randomized_svd(matrix, _SVD_RANK, self.rng, 2)
        left *= self.user_weights[users, None] / singular_values
        input_vectors = np.zeros((self.histories.item_count, right.shape[1]), np.float32)
        input_vectors[items] = right * item_scales
        outputs = [targets[users].T @ left for targets in (self.medium_matrix, self.fast_matrix)]
        searched_items = select_active_items(self.statistics, SEARCHED_ITEM_COUNT)
        return FactorRetriever(input_vectors, np.stack(outputs, axis=1), searched_items)

    def fit_item_vectors(self) -> np.ndarray:
        """Return unit vectors for item similarity. An item without an event has zeros."""
        is_cold = self.item_degrees == 0
        matrix = normalize_by_degree(self.slow_matrix[self.user_degrees > 0][:, ~is_cold])
        _, singular_values, factors = compute_randomized_svd(matrix, _VECTOR_DIM, self.rng, 2)
        vectors = np.zeros((len(is_cold), factors.shape[1]), np.float32)
        vectors[~is_cold] = normalize_rows(factors * singular_values**2)
        return vectors

    def _build_matrix(self, half_life: float) -> csr_array:
        """Return √min(decayed count, 1) for each pair."""
        matrix = self.histories.sum_weights(compute_decays(self.ages, half_life))
        matrix.data = np.sqrt(np.minimum(matrix.data, 1))
        return matrix


def build_content_retriever(item_features: csr_array) -> ContentRetriever:
    """Return the retriever of the items whose `item_features` resemble the history's."""
    feature_items = ChannelMatrix.from_matrices(csr_array(item_features.T))
    return ContentRetriever(
        feature_items.truncate_rows(_CONTENT_POSTING_LENGTH),
        ChannelMatrix.from_matrices(item_features),
        node_count=128,
        exponent=1.0,
    )


def select_active_items(statistics: ItemStatistics, count: int) -> np.ndarray:
    """Return the sorted indices of at most `count` most trending items that have an event."""
    items = statistics.trending_items[:count]
    return np.sort(items[statistics.is_seen[items]])


def _scale_rows(matrix: csr_array, scales: np.ndarray) -> csr_array:
    values = matrix.data * np.repeat(scales.astype(np.float32), compute_row_degrees(matrix))
    return csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
