"""Building an index, and raising its search effort until it agrees with exact ranking."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from graphcf.ops.indexed_products import search_top_products
from graphcf.ops.inverted_index import InvertedIndex
from graphcf.ops.top_products import select_top_products
from graphcf.ops.topk_types import InnerProducts, TopKRequest

MIN_ITEM_COUNT = 100_000  # from which an index saves time, by experiments/large_catalog
MIN_RECALL = 0.99  # on the sample, which leaves room for its error above 0.98
MAX_EXACT_FRACTION = 0.1
SAMPLE_QUERY_COUNT = 4096
CHECKED_QUERY_COUNT = 512
_MARGINS = (*np.arange(3, 7, 0.125).tolist(), 7.0, 7.5, 8.0, 9.0, 10.0, 12.0, 16.0)
_CUTOFFS = (10, 100)  # a list, and a re-ranker's candidates
# The scores of a sample of queries, their excluded items, and the mask of the items to index.
QuerySample = tuple[InnerProducts, csr_array, np.ndarray]


@dataclass(frozen=True)
class IndexCheck:
    """The comparison of an index with exact ranking, at the last margin that was tried.

    Attributes:
        recall: The fraction of the exact top 10 that the index finds. If that passes, the lower of
            this and the same fraction for the top 100.
        probed_fraction: The mean fraction of the lists that a search for the top 10 scans.
        exact_fraction: The fraction of these searches that fall back to exact ranking.
    """

    margin: float
    recall: float
    probed_fraction: float
    exact_fraction: float

    @property
    def is_passed(self) -> bool:
        """Whether the index is accurate, and answers enough queries to save time."""
        return self.recall >= MIN_RECALL and self.exact_fraction <= MAX_EXACT_FRACTION


class CheckedIndex(NamedTuple):
    """An index, or None if it failed its check."""

    item_index: InvertedIndex | None
    check: IndexCheck


def build_checked_index(
    products: InnerProducts, exclude: csr_array, allowed: np.ndarray
) -> CheckedIndex:
    """Return an index of the `allowed` keys, with the lowest margin that reaches `MIN_RECALL`.

    Args:
        products: Those of a sample of queries, in random order. All shape the index, and the first
            `CHECKED_QUERY_COUNT` check it.
        exclude: Queries × keys; a stored entry is not ranked.
        allowed: Boolean mask of at least one key.
    """
    from graphcf.ops.inverted_index_fit import fit_inverted_index  # faiss is slow to import

    queries, keys, bias, sparse_term = products
    index = fit_inverted_index(keys, bias, allowed & (bias > -np.inf), queries, _MARGINS[0])
    rows = slice(CHECKED_QUERY_COUNT)
    sparse_term = sparse_term and sparse_term.select_rows(rows)
    products = InnerProducts(queries[rows], keys, bias, sparse_term)
    request = TopKRequest(_CUTOFFS[-1], exclude[rows], np.arange(len(products.queries)), allowed)
    exact_items, _ = select_top_products(products.queries, keys, bias, request, sparse_term)
    for margin in _MARGINS:
        index = index.replace_search(margin, index.changed_items)
        check = _check_index(products, request._replace(item_index=index), exact_items)
        if check.is_passed:
            return CheckedIndex(index, check)
        if check.exact_fraction > MAX_EXACT_FRACTION:  # a wider margin would only add to it
            break
    return CheckedIndex(None, check)


def compute_recall(exact_items: np.ndarray, items: np.ndarray) -> float:
    """Return the fraction of `exact_items` that is in the same row of `items`; 1 without any.

    Both hold a row of item indices for each query; -1 is padding.
    """
    is_found = [(items == column[:, None]).any(axis=1) for column in exact_items.T]
    hits = np.transpose(is_found)[exact_items >= 0]
    return float(hits.mean()) if hits.size else 1.0


def _check_index(
    products: InnerProducts, request: TopKRequest, exact_items: np.ndarray
) -> IndexCheck:
    index = request.item_index
    assert index is not None
    results = []
    recall = 1.0
    for k in _CUTOFFS:
        results.append(search_top_products(products, request._replace(k=k)))
        (items, _), is_complete, _ = results[-1]
        recall = min(recall, compute_recall(exact_items[is_complete, :k], items[is_complete]))
        if recall < MIN_RECALL:
            break
    probed_fraction = float(results[0].probe_counts.mean() / len(index.centroids))
    return IndexCheck(
        index.margin, recall, probed_fraction, float((~results[0].is_complete).mean())
    )
