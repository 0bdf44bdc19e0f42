"""The scorer of factor models."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from graphcf.ops.normalization import normalize_rows
from graphcf.ops.screened_keys import ScreenedKeys
from graphcf.ops.sparse_term import add_sparse_term, compute_term_entries
from graphcf.ops.top_products import select_top_products
from graphcf.ops.topk import TopK, TopKRequest
from graphcf.ops.topk_types import InnerProducts, SparseTerm
from graphcf.scorers.indexed import select_indexed_top_k
from graphcf.scorers.protocol import ExportVectors, Queries, Scorer, check_shape

_MIN_FUSED_QUERY_COUNT = 256  # below this, the set-up of `select_top_products` dominates


@dataclass(frozen=True)
class Factors(Scorer):
    """score(u, i) = users[u] · items[i] + bias[i] + Σ links[j, i] + γ log(1 + Σ kernel[j, i]).

    The sums are over the user's items j. All float32. A zero row marks a user or an item without a
    learned embedding.

    Attributes:
        history: The fold-in matrix. A new user's vector is the normalized sum of their items' rows.
        links: Item-item weights.
        kernel: Non-negative item-item similarities.
        kernel_weight: γ.
    """

    users: np.ndarray  # users × d
    items: np.ndarray  # items × d
    bias: np.ndarray  # items
    history: np.ndarray  # items × d
    links: csr_array | None = None  # items × items
    kernel: csr_array | None = None  # items × items
    kernel_weight: float = 1.0

    @property
    def item_count(self) -> int:
        return len(self.items)

    @property
    def has_sparse_term(self) -> bool:
        """Whether the scores have a term besides the inner product and the bias."""
        return self.links is not None or self.kernel is not None

    @cached_property
    def screened_items(self) -> ScreenedKeys:
        """`items` and `bias`, prepared for ranking one query at a time."""
        return ScreenedKeys(self.items, self.bias)

    def fold_in_items(self, items: np.ndarray) -> np.ndarray:
        """Return the vector of one new user, whose distinct and sorted item indices are `items`."""
        vector = np.add.reduce(self.history.take(items, axis=0))
        return vector / (np.sqrt(vector @ vector) or 1)

    def compute_user_vectors(self, queries: Queries) -> np.ndarray:
        """Return each query's learned or folded-in vector, of shape `(query_count, dim)`."""
        if len(queries) == 1:  # indexing is several times faster than the batch path
            user = -1 if queries.users is None else int(queries.users[0])
            if 0 <= user < len(self.users):
                return self.users[user : user + 1].copy()
            return self.fold_in_items(queries.histories.matrix.indices)[None]
        is_known = queries.find_known_users(len(self.users))
        if queries.users is not None and is_known.all():
            return self.users[queries.users]
        vectors = normalize_rows(queries.histories.matrix @ self.history)
        if queries.users is not None:
            vectors[is_known] = self.users[queries.users[is_known]]
        return vectors

    def build_sparse_term(self, histories: csr_array) -> SparseTerm:
        """Return the two sums of the score for the binary matrix `histories`."""
        return SparseTerm(histories, self.links, self.kernel, self.kernel_weight)

    def compute_kernel_term(self, histories: csr_array, items: np.ndarray) -> np.ndarray:
        """Return log(1 + Σ kernel[j, i]) for a row of `items` for each history."""
        return compute_term_entries(
            SparseTerm(histories, None, self.kernel), items, self.item_count
        )

    def compute_scores(self, queries: Queries) -> np.ndarray:
        scores = self.compute_user_vectors(queries) @ self.items.T
        scores += self.bias
        if self.has_sparse_term:
            add_sparse_term(scores, self.build_sparse_term(queries.histories.matrix))
        return scores

    def select_top_k(self, queries: Queries, request: TopKRequest) -> TopK:
        if request.item_index is not None:
            return select_indexed_top_k(self, queries, request)
        if len(queries) == 1 and request.k and self.items.size:
            return self._select_for_one_query(queries, request)
        if len(queries) < _MIN_FUSED_QUERY_COUNT:
            return super().select_top_k(queries, request)
        vectors, items, bias, sparse_term = self.factorize_scores(queries)
        return select_top_products(vectors, items, bias, request, sparse_term)

    def factorize_scores(self, queries: Queries) -> InnerProducts:
        sparse_term = (
            self.build_sparse_term(queries.histories.matrix) if self.has_sparse_term else None
        )
        return InnerProducts(self.compute_user_vectors(queries), self.items, self.bias, sparse_term)

    def find_learned_items(self, trained_items: np.ndarray) -> np.ndarray:
        return trained_items & self.items.any(axis=1) if self.items.size else trained_items

    def find_informative_items(self, trained_items: np.ndarray) -> np.ndarray:
        learned_items = self.find_learned_items(trained_items)
        return learned_items & self.history.any(axis=1) if self.history.size else learned_items

    def find_learned_users(self) -> np.ndarray | None:
        return self.users.any(axis=1) if self.users.size else None

    def get_item_vectors(self) -> np.ndarray | None:
        return self.items if self.items.size else None

    def get_export_vectors(self) -> ExportVectors | None:
        if not self.items.size:
            return None
        bias = self.bias if self.bias.any() else None
        return ExportVectors(self.items, self.users, bias, needs_fit=self.has_sparse_term)

    def compute_signals(self, query: Queries, items: np.ndarray) -> dict[str, np.ndarray]:
        terms = {
            "embedding": self.items @ self.compute_user_vectors(query)[0],
            "popularity": self.bias,
        }
        if self.links is not None:
            terms["item_weights"] = (query.histories.matrix @ self.links).toarray()[0]
        if self.kernel is not None:
            sums = (query.histories.matrix @ self.kernel).toarray()[0]
            terms["item_neighbors"] = self.kernel_weight * np.log1p(sums)
        return {name: term[items] - term.mean() for name, term in terms.items()}

    def check_shapes(self) -> None:
        item_count, dim = self.items.shape
        check_shape("users", self.users, (len(self.users), dim))
        check_shape("bias", self.bias, (item_count,))
        check_shape("history", self.history, (item_count, dim))
        check_shape("links", self.links, (item_count, item_count))
        check_shape("kernel", self.kernel, (item_count, item_count))

    def _select_for_one_query(self, query: Queries, request: TopKRequest) -> TopK:
        addends = np.zeros(self.item_count if self.has_sparse_term else 0, np.float32)
        if self.has_sparse_term:
            add_sparse_term(addends[None], self.build_sparse_term(query.histories.matrix))
        top_k, _ = self.screened_items.select_top_k(
            self.compute_user_vectors(query)[0].astype(np.float32, copy=False),
            min(request.k, self.item_count),
            request.exclude.indices.astype(np.int32, copy=False),
            request.allowed,
            int(request.tie_seeds[0]),
            addends,
        )
        return top_k
