"""Nearest items by cosine similarity."""

import numpy as np
from scipy.sparse import csr_array

from graphcf.data.histories import Histories
from graphcf.data.matrices import build_binary_matrix
from graphcf.ops.inverted_index import InvertedIndex
from graphcf.ops.normalization import normalize_rows
from graphcf.ops.topk import TopK
from graphcf.ops.topk_types import InnerProducts
from graphcf.ranking.index_calibration import SAMPLE_QUERY_COUNT, QuerySample
from graphcf.ranking.single_row import build_row_matrix
from graphcf.ranking.top_k import rank_items
from graphcf.scorers import Factors, Queries


class NeighborIndex:
    """Cosine search over item vectors. An item with a zero vector is never a neighbor.

    Args:
        item_index: An index of the unit vectors, for approximate search. Without one, it is exact.
    """

    def __init__(self, vectors: np.ndarray, item_index: InvertedIndex | None = None) -> None:
        self._item_index = item_index
        self.is_exact = item_index is None
        unit_vectors = normalize_rows(vectors)
        bias = np.zeros(len(vectors), np.float32)
        self.has_vector = unit_vectors.any(axis=1)
        self._indices = np.arange(len(vectors), dtype=np.int32)
        self._scorer = Factors(unit_vectors, unit_vectors, bias, unit_vectors)

    def find_nearest(
        self,
        items: np.ndarray,
        k: int,
        allowed: np.ndarray | None = None,
        exclude: csr_array | None = None,
    ) -> TopK:
        """Return the `k` nearest other items and their cosines, both `(len(items), k)`.

        Args:
            items: Item indices. The row of an item with a zero vector is all padding.
            allowed: Boolean mask of the items that may be neighbors; None for all.
            exclude: `items` × items; a stored entry is not a neighbor in that row.
        """
        item_count = len(self.has_vector)
        if len(items) == 1:
            identity = build_row_matrix(items, item_count)
        else:
            indptr = np.arange(len(items) + 1, dtype=np.int32)
            identity = csr_array(
                (np.ones(len(items), np.float32), self._indices[items], indptr),
                (len(items), item_count),
            )
        exclude = identity if exclude is None else identity + exclude[:, :item_count]
        allowed = self.has_vector if allowed is None else self.has_vector & allowed[:item_count]
        queries = Queries(Histories.from_matrix(identity), items)
        neighbors, cosines = rank_items(
            self._scorer, queries, exclude, k, allowed, self._item_index
        )
        is_missing = ~self.has_vector[items]
        if np.count_nonzero(is_missing):
            neighbors[is_missing] = -1
            cosines[is_missing] = -np.inf
        return neighbors, cosines

    def find_nearest_to_item(self, item: int, k: int, allowed: np.ndarray) -> tuple[TopK, int]:
        """Return the exact `find_nearest` of one item that has a vector, and the row's length.

        Args:
            allowed: Boolean mask of the items that may be neighbors. Each has a vector.
        """
        vectors = self._scorer.items
        return self._scorer.screened_items.select_top_k(
            vectors[item], min(k, len(vectors)), self._indices[item : item + 1], allowed, item
        )


def sample_neighbor_queries(vectors: np.ndarray) -> QuerySample:
    """Return the arguments of `build_checked_index` for the cosines of `vectors`."""
    unit_vectors = normalize_rows(vectors)
    has_vector = unit_vectors.any(axis=1)
    items = np.random.default_rng(0).permutation(np.flatnonzero(has_vector))[:SAMPLE_QUERY_COUNT]
    products = InnerProducts(unit_vectors[items], unit_vectors, np.zeros(len(vectors), np.float32))
    identity = build_binary_matrix(np.arange(len(items)), items, (len(items), len(vectors)))
    return products, identity, has_vector
