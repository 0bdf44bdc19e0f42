"""Allocate walks to roots by frequency (Eq. 2–3), and sample node2vec's second-order walks.

After a step from t to v, the probability of x is proportional to W[v, x] times a bias: 1/p if x is
t, 1 if x is adjacent to t, and 1/q otherwise. Every method samples exactly this distribution.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from itemgraph2vec.graph import ItemGraph
from itemgraph2vec.parallel import AdvanceProgress, run_in_chunks
from itemgraph2vec.walks.bitplanes import (
    build_bit_planes,
    compute_bitmap_bytes,
    compute_plane_bytes,
    extend_walks_by_planes,
)
from itemgraph2vec.walks.rejection import build_proposal_tables, extend_walks_by_rejection

# `planes` needs no rejection. `bitmap` and `lists` name the adjacency test of rejection sampling.
WalkMethod = Literal["planes", "bitmap", "lists"]
# Fills a chunk of walks in place from its first column.
WalkKernel = Callable[[np.ndarray, np.random.Generator], None]

_MAX_TABLE_BYTES = 2**29
_WALKS_PER_CHUNK = 256  # each chunk has its own random stream


def count_walks_per_root(frequencies: np.ndarray, total_walk_count: int) -> np.ndarray:
    """Return ⌊`total_walk_count` × relative frequency⌋ per item; at least 1 for a positive one."""
    frequencies = frequencies.astype(np.int64)
    return np.maximum(total_walk_count * frequencies // frequencies.sum(), frequencies > 0)


def select_walk_method(graph: ItemGraph, p: float, q: float) -> WalkMethod:
    """Return the fastest method whose tables fit in 512 MiB. It is the same on every machine."""
    if (p, q) != (1, 1) and compute_plane_bytes(graph) <= _MAX_TABLE_BYTES:
        return "planes"
    if q != 1 and compute_bitmap_bytes(graph) <= _MAX_TABLE_BYTES:
        return "bitmap"
    return "lists"


def build_walk_kernel(
    graph: ItemGraph, p: float, q: float, method: WalkMethod, advance_progress: AdvanceProgress
) -> WalkKernel:
    """Build the tables of `method`, and return its kernel bound to them."""
    if method == "planes":
        bit_planes = build_bit_planes(graph, True, advance_progress)
        return partial(extend_walks_by_planes, bit_planes, float(p), float(q))
    if method == "bitmap":
        adjacency = build_bit_planes(graph, False, advance_progress).adjacency
    else:
        adjacency = np.zeros((0, 0), np.uint64)
    tables = build_proposal_tables(graph)
    return partial(extend_walks_by_rejection, graph, tables, adjacency, float(p), float(q))


def sample_walks(
    kernel: WalkKernel,
    roots: np.ndarray,
    walk_length: int,
    seed: int,
    advance_progress: AdvanceProgress,
) -> np.ndarray:
    """Return int32 walks of shape `(len(roots), walk_length)`, independent of the thread count.

    Every item in `roots` must have a neighbor.
    """
    walks = np.empty((len(roots), walk_length), np.int32)
    walks[:, 0] = roots

    def extend_chunk(rows: slice) -> None:
        kernel(walks[rows], np.random.default_rng([seed, 1, rows.start]))

    run_in_chunks(extend_chunk, len(roots), _WALKS_PER_CHUNK, advance_progress)
    return walks
