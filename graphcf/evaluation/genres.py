"""Genre precision: how often an item's nearest neighbors have a genre in common with it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from graphcf.ranking.neighbors import NeighborIndex

CUTOFFS = (*range(1, 21), 50, 100, 200)
MAX_QUERIES = 10_000  # as many as the paper's ten samples of 1,000 items


def compute_genre_precision(
    vectors: np.ndarray, genres: Sequence[tuple[str, ...]], queries: np.ndarray | None = None
) -> dict[str, float]:
    """Return `precision@k`, and as `chance` the precision of random neighbors.

    Only items with a genre are evaluated, and the result is {} if there are fewer than two. An item
    without a learned vector has no neighbors and scores 0.

    Args:
        vectors: Item vectors of shape `(item_count, dim)`.
        genres: Each item's genres.
        queries: The item indices to average over. By default all, or a fixed sample of them.
    """
    has_genre = np.array([bool(names) for names in genres], np.bool_)
    other_count = int(has_genre.sum()) - 1
    queries = np.flatnonzero(has_genre) if queries is None else queries[has_genre[queries]]
    if other_count < 1 or not len(queries):
        return {}
    if len(queries) > MAX_QUERIES:
        queries = np.random.default_rng(0).choice(queries, MAX_QUERIES, replace=False)
    neighbors, _ = NeighborIndex(vectors).find_nearest(queries, max(CUTOFFS), has_genre)

    rows_by_genres = defaultdict(list)
    for row, item in enumerate(queries.tolist()):
        rows_by_genres[genres[item]].append(row)
    items_by_genre = group_items_by_genre(genres)
    hits = np.zeros(neighbors.shape, np.bool_)
    random_precisions = np.zeros(len(queries))
    for names, rows in rows_by_genres.items():
        has_common_genre = np.zeros(len(genres), np.bool_)
        for name in names:
            has_common_genre[items_by_genre[name]] = True
        hits[rows] = has_common_genre[neighbors[rows]] & (neighbors[rows] >= 0)
        random_precisions[rows] = (np.count_nonzero(has_common_genre) - 1) / other_count
    precisions = {f"precision@{k}": float(hits[:, : min(k, other_count)].mean()) for k in CUTOFFS}
    return precisions | {"chance": float(random_precisions.mean())}


def group_items_by_genre(genres: Sequence[tuple[str, ...]]) -> dict[str, np.ndarray]:
    """Return the item indices of each genre, given each item's `genres`."""
    items_by_genre = defaultdict(list)
    for item, names in enumerate(genres):
        for name in names:
            items_by_genre[name].append(item)
    return {name: np.array(indices) for name, indices in items_by_genre.items()}
