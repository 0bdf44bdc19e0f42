"""The request and the result that all top-k ops share. `graphcf.ops.topk` exports both."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from graphcf.ops.inverted_index import InvertedIndex

# Columns and scores of shape `(row_count, k)`, best first. -1 and -inf pad a row that is short.
TopK = tuple[np.ndarray, np.ndarray]


class TopKRequest(NamedTuple):
    """Which columns to rank for each row, and how many to return.

    Attributes:
        exclude: Rows × columns. A stored entry is not ranked.
        tie_seeds: One integer for each row. It seeds a pseudo-random order of equal scores, so
            that the order of the columns cannot inflate a metric.
        allowed: Boolean mask of the columns that may be ranked, of shape `(column_count,)`.
        item_index: Lets a scorer take its candidates from this index of its inner products, so
            that the result is approximate. The ops for exact ranking ignore it.
    """

    k: int
    exclude: csr_array
    tie_seeds: np.ndarray
    allowed: np.ndarray
    item_index: InvertedIndex | None = None

    def select_rows(self, rows: np.ndarray | slice) -> "TopKRequest":
        """Return the request for `rows`, which are indices or a slice."""
        return self._replace(exclude=self.exclude[rows], tie_seeds=self.tie_seeds[rows])


class SparseTerm(NamedTuple):
    """`left @ linear + log_weight * log1p(left @ logarithmic)` in float32. None is zero."""

    left: csr_array  # rows × inner
    linear: csr_array | None = None  # inner × columns
    logarithmic: csr_array | None = None  # likewise; its product with `left` is not negative
    log_weight: float = 1.0

    def select_rows(self, rows: np.ndarray | slice) -> "SparseTerm":
        """Return the term of `rows`, which are indices or a slice."""
        return self._replace(left=self.left[rows])


class InnerProducts(NamedTuple):
    """The scores `queries @ keys.T + bias + sparse_term`. All float32."""

    queries: np.ndarray  # rows × dim
    keys: np.ndarray  # columns × dim
    bias: np.ndarray  # columns
    sparse_term: SparseTerm | None = None
