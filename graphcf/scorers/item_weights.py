"""The scorer of item-item models."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, issparse

from graphcf.ops.sparse_sums import add_sparse_product, select_top_sparse_products
from graphcf.ops.topk import TopK, TopKRequest
from graphcf.scorers.protocol import Queries, Scorer, check_shape


@dataclass(frozen=True)
class ItemWeights(Scorer):
    """score(u, i) = the sum of W[j, i] over the user's items j. All float32.

    W is `weights`. If it is too large to store, it is factorized:
    W = weights @ second_factor + low_rank[0] @ low_rank[1]ᵀ.

    `item_vectors` are the embeddings from which W was computed, if any. A zero row marks an
    item without a learned embedding.
    """

    weights: csr_array | np.ndarray
    item_vectors: np.ndarray | None = None  # items × d
    second_factor: csr_array | None = None
    low_rank: np.ndarray | None = None  # 2 × items × rank

    @property
    def is_one_sparse_matrix(self) -> bool:
        """Whether W is sparse and not factorized."""
        return issparse(self.weights) and self.second_factor is None and self.low_rank is None

    @property
    def item_count(self) -> int:
        return self.weights.shape[0]

    def get_item_vectors(self) -> np.ndarray | None:
        return self.item_vectors

    def find_learned_items(self, trained_items: np.ndarray) -> np.ndarray:
        if self.item_vectors is None:
            return trained_items
        return trained_items & self.item_vectors.any(axis=1)

    def find_informative_items(self, trained_items: np.ndarray) -> np.ndarray:
        is_informative = (self.weights != 0).sum(axis=1) > 0
        if self.low_rank is not None:
            is_informative |= self.low_rank[0].any(axis=1)
        return is_informative

    def check_shapes(self) -> None:
        item_count = self.item_count
        if self.second_factor is None:
            check_shape("weights", self.weights, (item_count, item_count))
        check_shape("second_factor", self.second_factor, (self.weights.shape[1], item_count))
        if self.item_vectors is not None:
            dim = self.item_vectors.shape[-1]
            check_shape("item_vectors", self.item_vectors, (item_count, dim))
        if self.low_rank is not None:
            check_shape("low_rank", self.low_rank, (2, item_count, self.low_rank.shape[-1]))

    def select_top_k(self, queries: Queries, request: TopKRequest) -> TopK:
        if self.is_one_sparse_matrix:
            return select_top_sparse_products(queries.histories.matrix, self.weights, request)
        return super().select_top_k(queries, request)

    def compute_scores(self, queries: Queries) -> np.ndarray:
        """Return histories @ W. Known and new users are scored alike."""
        histories = queries.histories.matrix
        if isinstance(self.weights, np.ndarray):
            return histories @ self.weights
        if self.low_rank is None:
            scores = np.zeros(histories.shape, np.float32)
        else:
            scores = (histories @ self.low_rank[0]) @ self.low_rank[1].T
        if self.second_factor is None:
            return add_sparse_product(scores, histories, self.weights)
        return add_sparse_product(scores, histories @ self.weights, self.second_factor)
