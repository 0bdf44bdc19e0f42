"""Rejection-free second-order steps, for integer weights on a small catalog.

Bit plane b of item v is a bitmap of the neighbors whose edge weight has bit b set. After the item
t, the weight of v's outward edges is Σ 2^b × popcount(plane b of v & ~neighbors of t). For any p
and q, a step costs a few hundred word operations instead of a pass over v's neighbors.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic

from itemgraph2vec.graph import ItemGraph
from itemgraph2vec.parallel import AdvanceProgress, run_in_chunks

_WEIGHTS_PER_CHUNK = 2**18
_ONE = np.uint64(1)


class BitPlanes(NamedTuple):
    """Bitmaps over the items, in rows of uint64 words.

    Attributes:
        adjacency: Each item's neighbors, of shape `(item_count, word_count)`.
        planes: Plane b of item v is the row `plane_offsets[v] + b`.
        plane_offsets: Of shape `(item_count + 1,)`.
        plane_counts: The bit length of each item's largest edge weight.
    """

    adjacency: np.ndarray
    planes: np.ndarray
    plane_offsets: np.ndarray
    plane_counts: np.ndarray


def compute_bitmap_bytes(graph: ItemGraph) -> int:
    """Return the size of the adjacency bitmap."""
    return graph.item_count * _count_words(graph) * 8


def compute_plane_bytes(graph: ItemGraph) -> float:
    """Return the size of the bitmap and the planes; infinity if a weight is not an integer."""
    if (graph.clique_weights % 1).any():
        return np.inf
    plane_count = int(_compute_max_plane_counts(graph).sum())
    return compute_bitmap_bytes(graph) + plane_count * _count_words(graph) * 8


def build_bit_planes(
    graph: ItemGraph, include_planes: bool, advance_progress: AdvanceProgress
) -> BitPlanes:
    """Return the adjacency bitmap, and the planes if `include_planes`. W is read in row chunks."""
    word_count = _count_words(graph)
    plane_offsets = np.zeros(graph.item_count + 1, np.int64)
    if include_planes:
        np.cumsum(_compute_max_plane_counts(graph), out=plane_offsets[1:])
    adjacency = np.zeros((graph.item_count, word_count), np.uint64)
    planes = np.zeros((plane_offsets[-1], word_count), np.uint64)
    plane_counts = np.zeros(graph.item_count, np.int64)

    def pack_rows(mask: np.ndarray, bitmap: np.ndarray, rows: slice | np.ndarray) -> None:
        packed = np.packbits(mask, axis=1, bitorder="little")
        bitmap.view(np.uint8)[rows, : packed.shape[1]] = packed

    def fill_chunk(items: slice) -> None:
        weights = graph.compute_dense_rows(items)
        pack_rows(weights > 0, adjacency, items)
        if not include_planes:
            return
        integer_weights = weights.astype(np.int32)
        plane_counts[items] = _compute_bit_lengths(integer_weights.max(axis=1))
        for bit in range(plane_counts[items].max()):
            has_plane = plane_counts[items] > bit
            bit_mask = (integer_weights[has_plane] & (1 << bit)) > 0
            pack_rows(bit_mask, planes, plane_offsets[items][has_plane] + bit)

    chunk_size = max(1, _WEIGHTS_PER_CHUNK // graph.item_count)
    run_in_chunks(fill_chunk, graph.item_count, chunk_size, advance_progress)
    return BitPlanes(adjacency, planes, plane_offsets, plane_counts)


def _count_words(graph: ItemGraph) -> int:
    return math.ceil(graph.item_count / 64)


def _compute_max_plane_counts(graph: ItemGraph) -> np.ndarray:
    """The total weight of an item's cliques is an upper bound on each of its edge weights."""
    return _compute_bit_lengths(graph.sum_over_cliques(graph.clique_weights))


def _compute_bit_lengths(integers: np.ndarray) -> np.ndarray:
    _, exponents = np.frexp(integers)
    return exponents.astype(np.int64)


def _define_popcount(typing_context: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: list) -> Any:
        return builder.ctpop(arguments[0])

    return numba.int64(numba.uint64), generate_code


_popcount: Any = intrinsic(_define_popcount)


@numba.njit(cache=True, nogil=True)
def extend_walks_by_planes(
    bit_planes: BitPlanes, p: float, q: float, walks: np.ndarray, rng: np.random.Generator
) -> None:
    """Fill `walks`, of shape `(walk_count, walk_length)`, in place from its first column."""
    adjacency, planes, plane_offsets, plane_counts = bit_planes
    word_count = np.uint64(planes.shape[1])
    # Bucket 2b holds the items of plane b that are adjacent to the previous item, and bucket
    # 2b + 1 those at distance 2 from it.
    bucket_sizes = np.zeros(64, np.int64)
    cumulative_weights = np.zeros(64)
    for walk in range(len(walks)):
        # Every neighbor of the root is adjacent to the root, so the first step is first-order.
        previous = current = walks[walk, 0]
        for step in range(1, walks.shape[1]):
            return_word = previous >> 6
            return_bit = _ONE << np.uint64(previous & 63)
            return_weight = 0.0
            forward_weight = 0.0
            plane_count = plane_counts[current]
            for bit in range(plane_count):
                plane = plane_offsets[current] + bit
                neighbor_count = 0
                adjacent_count = 0
                for word_index in range(word_count):
                    word = planes[plane, word_index]
                    neighbor_count += _popcount(word)
                    adjacent_count += _popcount(word & adjacency[previous, word_index])
                return_count = _popcount(planes[plane, return_word] & return_bit)
                outward_count = neighbor_count - adjacent_count - return_count
                bucket_sizes[2 * bit] = adjacent_count
                bucket_sizes[2 * bit + 1] = outward_count
                return_weight += return_count << bit
                forward_weight += adjacent_count << bit
                cumulative_weights[2 * bit] = forward_weight
                forward_weight += (outward_count << bit) / q
                cumulative_weights[2 * bit + 1] = forward_weight

            sample = rng.random() * (forward_weight + return_weight / p)
            next_item = previous
            if sample < forward_weight:
                bucket = 0
                for index in range(2 * plane_count):
                    bucket += cumulative_weights[index] <= sample
                plane = plane_offsets[current] + (bucket >> 1)
                invert_mask = np.uint64(-(bucket & 1))
                rank = int(rng.random() * bucket_sizes[bucket])
                # Select the bucket's set bit of that rank.
                for word_index in range(word_count):
                    bucket_mask = adjacency[previous, word_index] ^ invert_mask
                    word = planes[plane, word_index] & bucket_mask
                    if np.int64(word_index) == return_word:
                        word &= ~return_bit
                    if rank < _popcount(word):
                        for _ in range(rank):
                            word &= word - _ONE
                        trailing_zero_count = _popcount(~word & (word - _ONE))
                        next_item = 64 * np.int64(word_index) + trailing_zero_count
                        break
                    rank -= _popcount(word)
            previous = current
            current = next_item
            walks[walk, step] = current
