"""One-row CSR matrices without scipy's constructor, which would dominate a single query's time."""

from copy import copy
from functools import cached_property, lru_cache

import numpy as np
from scipy.sparse import csr_array

from graphcf.data.histories import Histories


class SingleHistory(Histories):
    """`Histories` of length 1."""

    @classmethod
    def from_row(cls, histories: Histories, row: int) -> "SingleHistory":
        """Return a view of the history at index `row`, which may be negative."""
        row %= len(histories)
        entries = slice(histories.indptr[row], histories.indptr[row + 1])
        items = histories.items[entries]
        columns = histories.timestamps, histories.values, histories.types
        optional_columns = [None if column is None else column[entries] for column in columns]
        indptr = np.array([0, len(items)], np.int32)
        return cls(indptr, items, histories.item_count, *optional_columns)

    @cached_property
    def matrix(self) -> csr_array:
        return build_row_matrix(self.items, self.item_count)


def build_row_matrix(columns: np.ndarray, column_count: int) -> csr_array:
    """Return a `(1, column_count)` matrix with a float32 one at each of the valid `columns`."""
    indices = np.sort(columns).astype(np.int32, copy=False)
    is_repeat = indices[1:] == indices[:-1]
    if np.count_nonzero(is_repeat):
        indices = indices[np.append(True, ~is_repeat)]
    matrix = copy(_get_empty_row(column_count))
    matrix.data = np.ones(len(indices), np.float32)
    matrix.indices = indices
    matrix.indptr = np.array([0, len(indices)], np.int32)
    return matrix


@lru_cache
def _get_empty_row(column_count: int) -> csr_array:
    matrix = csr_array((1, column_count), dtype=np.float32)
    matrix.has_canonical_format = True
    return matrix
