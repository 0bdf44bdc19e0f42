"""The k largest inner products of each row, among the candidates of an `InvertedIndex`.

A row's search starts with its most promising lists. Their candidates are scored exactly, which
gives a threshold: the k-th best score so far. The search goes on while a list that it has not
probed, or an item below its candidates, is within `margin` standard deviations of that threshold.
So the effort adapts to the query, to k, to the exclusions and to the filter.
"""

import math
from typing import NamedTuple

import numpy as np

from graphcf.ops.cpu.common import Csr
from graphcf.ops.cpu.indexed_products import push_candidates
from graphcf.ops.cpu.probe_plan import MIN_DEPTH, STOP, advance_plan, bound_lists, start_plan
from graphcf.ops.cpu.sparse_term import compute_term_block
from graphcf.ops.cpu.topk import HeapBlock, rank_row_blocks
from graphcf.ops.inverted_index import InvertedIndex
from graphcf.ops.topk_types import InnerProducts, TopK, TopKRequest

_BLOCK_ROWS = 256
_MAX_DEPTH = 2**14  # candidates in a pass
_FILTER_SAMPLE_SIZE = 2048
# Fractions of the indexed items that a filter allows.
_MAX_DIRECT_FRACTION = 1 / 64  # up to this, scoring all of them is faster than a search
_MIN_BATCH_FRACTION = 1 / 4  # below this, a matrix product with them is faster for a large batch
_MAX_SELECTOR_FRACTION = 0.98  # above this, it is faster to drop the other candidates afterwards
_ScoreArrays = tuple[np.ndarray, np.ndarray, np.ndarray, Csr]  # queries, keys, bias, sparse terms


class SearchResult(NamedTuple):
    """Top-k lists, with arrays of shape `(row_count,)` that describe their search.

    Attributes:
        is_complete: False for a row that needs exact ranking, because the index cannot separate
            its best columns from the others, has found fewer than k, or would be slower.
        probe_counts: The number of lists that were scanned.
    """

    top_k: TopK
    is_complete: np.ndarray
    probe_counts: np.ndarray


def search_top_products(products: InnerProducts, request: TopKRequest) -> SearchResult:
    """Return an approximation of `select_top_products`, through `request.item_index`.

    The scores are exact, and a complete row is short only if no other column is allowed. A column
    with a large sparse term is always a candidate.

    Raises:
        TrainingError: A query or a candidate's score is NaN.
    """
    search = _Search(products, request)
    top_k = rank_row_blocks(search.fill_heaps, request, _BLOCK_ROWS)
    return SearchResult(top_k, search.is_complete, search.probe_counts)


class _Search:
    """The state that the blocks of one request share."""

    def __init__(self, products: InnerProducts, request: TopKRequest) -> None:
        assert request.item_index is not None
        self._index: InvertedIndex = request.item_index
        self._index.check_vectors(products.keys)
        row_count = len(products.queries)
        self.is_complete = np.zeros(row_count, bool)
        self.probe_counts = np.zeros(row_count, int)
        self._products = products

        # The fraction only selects a method, and counting every item would dominate a query.
        step = len(request.allowed) // _FILTER_SAMPLE_SIZE | 1
        allowed_count = step * np.count_nonzero(request.allowed[::step])
        allowed_fraction = allowed_count / self._index.indexed_count
        self._is_skipped = row_count >= _BLOCK_ROWS and allowed_fraction < _MIN_BATCH_FRACTION
        self._direct_columns = None
        self._allowed_bits = None
        if allowed_fraction <= _MAX_DIRECT_FRACTION or allowed_count <= MIN_DEPTH:
            self._direct_columns = np.flatnonzero(request.allowed)
        else:
            self._scanner = self._index.scanner  # built once, before the threads start
            if allowed_fraction <= _MAX_SELECTOR_FRACTION:
                self._allowed_bits = np.packbits(request.allowed, bitorder="little")

    def fill_heaps(self, block_rows: slice, block: HeapBlock) -> bool:
        """Push the candidates of `block_rows`. Return False at a NaN."""
        if self._is_skipped:
            return True
        queries, keys, bias, sparse_term = self._products
        terms = compute_term_block(sparse_term, block_rows, len(keys))
        score_arrays = queries[block_rows], keys, bias, terms
        if self._direct_columns is None:
            return self._search_lists(block_rows, score_arrays, block)
        self.is_complete[block_rows] = True
        rows = np.arange(len(block.tie_seeds))
        no_candidates = np.empty((len(rows), 0), np.int64)
        min_terms = np.full(len(rows), np.inf, np.float32)
        selection = no_candidates, self._direct_columns, min_terms, rows
        return push_candidates(*selection, *score_arrays, block)

    def _search_lists(
        self, block_rows: slice, score_arrays: _ScoreArrays, block: HeapBlock
    ) -> bool:
        index = self._index
        vectors = score_arrays[0]
        queries, centroid_scores, costs, min_terms = bound_lists(
            vectors, index.query_transform, index.centroid_columns, index.residual_stds,
            index.residual_factor, index.margin,
        )  # fmt: skip
        if not math.isfinite(sum(min_terms.tolist())):
            return False
        list_order = costs.argsort()
        heap_scores = block.heaps[0]
        is_complete = self.is_complete[block_rows]
        plan, (rows, lists, list_scores, depth) = start_plan(
            list_order, centroid_scores, heap_scores.shape[1], block.exclude_indptr, _MAX_DEPTH
        )
        while len(rows):
            pass_queries = queries if len(rows) == len(queries) else queries[rows]
            candidates, candidate_bounds = self._scanner.scan_lists(
                pass_queries, lists, list_scores, depth, self._allowed_bits
            )
            selection = candidates, index.changed_items, min_terms, rows
            if not push_candidates(*selection, *score_arrays, block):
                return False
            rows, lists, list_scores, depth = advance_plan(
                plan, list_order, centroid_scores, costs, rows, candidates, candidate_bounds,
                heap_scores, is_complete, _MAX_DEPTH,
            )  # fmt: skip
        self.probe_counts[block_rows] = plan[:, STOP]
        return True
