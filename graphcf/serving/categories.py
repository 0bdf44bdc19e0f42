"""Category filters, and the limit on the number of items of one category."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from graphcf.errors import UnknownIdError
from graphcf.ops.topk import TopK
from graphcf.serving.filters import create_empty_top_k
from graphcf.serving.ids import Ids, convert_ids, format_ids
from graphcf.serving.item_catalog import ItemCatalog

_DEPTH_FACTOR = 8


def build_category_mask(categories: Ids, catalog: ItemCatalog) -> np.ndarray:
    """Return the boolean mask of the items in any of `categories`, of which one must be known."""
    names = convert_ids(categories, "categories")
    items_by_category = catalog.items_by_category
    if names and items_by_category.keys().isdisjoint(names):
        expected = format_ids(items_by_category) or "genres in dataset.items_path or add_items"
        raise UnknownIdError(f"Unknown category: {format_ids(names)}. Expected {expected}.")
    mask = np.zeros(len(catalog.ids), bool)
    for name in items_by_category.keys() & names:
        mask[items_by_category[name]] = True
    return mask


def rank_with_category_limit(
    rank_rows: Callable[[np.ndarray, int], TopK],
    query_count: int,
    k: int,
    max_per_category: int,
    catalog: ItemCatalog,
) -> TopK:
    """Return each query's top `k`, skipping an item if one of its categories is at the limit.

    Args:
        rank_rows: Returns the given number of best items for the queries at the given indices.
    """
    result = create_empty_top_k(query_count, k)
    initial_depth = min(_DEPTH_FACTOR * k, len(catalog.ids))
    top_k = rank_rows(np.arange(query_count), initial_depth)
    for row, (items, scores) in enumerate(zip(*top_k, strict=True)):
        depth = initial_depth
        while len(kept := _select_entries(items, k, max_per_category, catalog)) < k:
            if np.count_nonzero(items >= 0) < depth or depth == len(catalog.ids):
                break
            depth = min(_DEPTH_FACTOR * depth, len(catalog.ids))
            (items,), (scores,) = rank_rows(np.array([row]), depth)
        result[0][row, : len(kept)] = items[kept]
        result[1][row, : len(kept)] = scores[kept]
    return result


def _select_entries(
    items: np.ndarray, k: int, max_per_category: int, catalog: ItemCatalog
) -> list[int]:
    """Return the indices of the first `k` of `items` that keep every category within the limit."""
    kept: list[int] = []
    counts: Counter[str] = Counter()
    remaining = np.flatnonzero(items >= 0)
    while len(remaining) and len(kept) < k:
        kept.append(remaining[0])
        remaining = remaining[1:]
        for name in catalog.genres[items[kept[-1]]]:
            counts[name] += 1
            if counts[name] == max_per_category:
                remaining = remaining[~np.isin(items[remaining], catalog.items_by_category[name])]
    return kept
