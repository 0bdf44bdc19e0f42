"""The item co-occurrence graph W (Eq. 1), stored as a union of weighted cliques.

A clique joins each pair of its items by an edge with the clique's weight, and parallel edges are
summed. The all-pairs graph has one clique per user, so its memory is linear in the interactions.
A graph with explicit edges has one clique of two items per edge.
"""

from typing import NamedTuple

import numba
import numpy as np
from scipy.sparse import coo_array, csr_array, eye_array, triu

from graphcf.data.histories import Histories
from graphcf.data.matrices import compute_row_degrees, expand_indptr
from graphcf.ops.topk import TopKRequest, select_top_k
from graphcf.runtime.memory import require_memory

_BYTES_PER_EDGE = 100  # peak memory while a graph with explicit edges is built


class ItemGraph(NamedTuple):
    """An undirected graph without self-loops, as two CSR layouts with sorted rows.

    Attributes:
        clique_indptr: int64 offsets into `clique_items`, of shape `(clique_count + 1,)`.
        clique_items: The int32 items of each clique. A clique has at least two.
        item_indptr: int64 offsets into `item_cliques`, of shape `(item_count + 1,)`.
        item_cliques: The int32 cliques of each item.
        clique_weights: float32, of shape `(clique_count,)`.
    """

    clique_indptr: np.ndarray
    clique_items: np.ndarray
    item_indptr: np.ndarray
    item_cliques: np.ndarray
    clique_weights: np.ndarray

    @property
    def item_count(self) -> int:
        """The number of nodes, including isolated ones."""
        return len(self.item_indptr) - 1

    @property
    def clique_sizes(self) -> np.ndarray:
        """The number of items in each clique, of shape `(clique_count,)`."""
        return np.diff(self.clique_indptr)

    @property
    def connected_mask(self) -> np.ndarray:
        """Boolean mask of the items that have a neighbor, of shape `(item_count,)`."""
        return np.diff(self.item_indptr) > 0

    def sum_over_cliques(self, clique_values: np.ndarray) -> np.ndarray:
        """Return the float64 sum of `clique_values` over each item's cliques."""
        connected_mask = self.connected_mask
        offsets = self.item_indptr[:-1][connected_mask]
        sums = np.zeros(self.item_count)
        sums[connected_mask] = np.add.reduceat(
            clique_values[self.item_cliques], offsets, dtype=float
        )
        return sums

    def compute_dense_rows(self, items: slice) -> np.ndarray:
        """Return the rows `items` of W in float32, of shape `(row_count, item_count)`."""
        start, stop, _ = items.indices(self.item_count)
        rows = np.zeros((stop - start, self.item_count), np.float32)
        _accumulate_rows(self, start, rows)
        return rows


def build_all_pairs_graph(interactions: csr_array, user_power: float = 0) -> ItemGraph:
    """Return the graph in which W[v, x] sums degree ** -`user_power` over the users of both items.

    Args:
        interactions: A binary matrix of shape `(user_count, item_count)`.
    """
    cliques = drop_single_item_users(interactions)
    return _build_clique_graph(cliques, compute_row_degrees(cliques) ** -float(user_power))


def drop_single_item_users(interactions: csr_array) -> csr_array:
    """Return the rows of `interactions` with at least two entries. Others hold no item pair."""
    return interactions[compute_row_degrees(interactions) > 1]


def build_window_graph(histories: Histories, window: int, user_power: float = 0) -> ItemGraph:
    """Like `build_all_pairs_graph`, for items at most `window` positions apart in a history."""
    histories = histories.drop_repeats()
    lengths = compute_row_degrees(histories)
    users = expand_indptr(histories.indptr)
    event_weights = (lengths[users] ** -float(user_power)).astype(np.float32)
    shape = (histories.item_count, histories.item_count)
    forward_edges = csr_array(shape, dtype=np.float32)
    for distance in range(1, min(window + 1, lengths.max())):
        sources = np.flatnonzero(users[distance:] == users[:-distance])
        coordinates = (histories.items[sources], histories.items[sources + distance])
        forward_edges += csr_array((event_weights[sources], coordinates), shape)
        require_memory(
            _BYTES_PER_EDGE * forward_edges.nnz,
            f"A graph with a window of {distance:,} or more",
            "Lower model.graph.window, or set it to null: the all-pairs graph stores no edges.",
        )
    return build_edge_graph(forward_edges + forward_edges.T)


def compute_item_scales(item_degrees: np.ndarray, shrink: float, power: float) -> np.ndarray:
    """Return (degree + `shrink`) ** -`power` for each item. A degree of 0 counts as 1."""
    return (np.maximum(item_degrees, 1) + shrink) ** -power


def prune_graph(graph: ItemGraph, item_scales: np.ndarray, edges_per_item: int) -> ItemGraph:
    """Rescale W[v, x] by `item_scales[v] * item_scales[x]`, and drop the lighter edges.

    An edge is kept if it is among the `edges_per_item` heaviest of either endpoint.
    """
    item_scales = item_scales.astype(np.float32)
    require_memory(
        _BYTES_PER_EDGE * graph.item_count * min(edges_per_item, graph.item_count),
        f"A graph with {edges_per_item:,} edges per item",
        "Lower model.graph.keep.",
    )

    def compute_scaled_rows(items: slice) -> np.ndarray:
        rows = graph.compute_dense_rows(items)
        rows *= item_scales
        rows[rows == 0] = -np.inf
        return rows

    self_loops = eye_array(graph.item_count, format="csr")
    all_items = np.arange(graph.item_count)
    request = TopKRequest(edges_per_item, self_loops, all_items, graph.connected_mask)
    neighbors, weights = select_top_k(compute_scaled_rows, request)
    directed_edges = build_neighbor_matrix(neighbors, weights * item_scales[:, None])
    return build_edge_graph(directed_edges.maximum(directed_edges.T))


def build_neighbor_matrix(neighbors: np.ndarray, weights: np.ndarray) -> csr_array:
    """Return the `(item_count, item_count)` matrix with `weights` in the columns `neighbors`.

    Both arguments have shape `(item_count, k)`. An index of -1 in `neighbors` is padding.
    """
    items, ranks = np.nonzero(neighbors >= 0)
    coordinates = (items.astype(np.int32), neighbors[items, ranks])
    return csr_array((weights[items, ranks], coordinates), (len(neighbors), len(neighbors)))


def build_edge_graph(adjacency: csr_array) -> ItemGraph:
    """Return the graph of the symmetric matrix `adjacency`, without its diagonal."""
    edges = coo_array(triu(adjacency, k=1))
    endpoints = np.column_stack([edges.row, edges.col]).ravel()
    indptr = np.arange(0, len(endpoints) + 1, 2)
    ones = np.ones(len(endpoints), np.bool_)
    cliques = csr_array((ones, endpoints, indptr), (edges.nnz, adjacency.shape[0]))
    return _build_clique_graph(cliques, edges.data)


def _build_clique_graph(cliques: csr_array, clique_weights: np.ndarray) -> ItemGraph:
    cliques_by_item = cliques.tocsc()
    return ItemGraph(
        clique_indptr=cliques.indptr.astype(np.int64),
        clique_items=cliques.indices.astype(np.int32, copy=False),
        item_indptr=cliques_by_item.indptr.astype(np.int64),
        item_cliques=cliques_by_item.indices.astype(np.int32, copy=False),
        clique_weights=clique_weights.astype(np.float32),
    )


@numba.njit(cache=True, nogil=True)
def _accumulate_rows(graph: ItemGraph, first_item: int, rows: np.ndarray) -> None:
    clique_indptr, clique_items, item_indptr, item_cliques, clique_weights = graph
    for item in range(first_item, first_item + len(rows)):
        row = rows[item - first_item]
        for clique in item_cliques[item_indptr[item] : item_indptr[item + 1]]:
            weight = clique_weights[clique]
            # With unsigned indices, numba omits its check for negative ones.
            start = np.uint64(clique_indptr[clique])
            stop = np.uint64(clique_indptr[clique + 1])
            for offset in range(start, stop):
                row[np.uint32(clique_items[offset])] += weight
        row[item] = 0
