"""Maximum inner product search by screening.

Tiles are multiplied in bfloat16 where the CPU has it. That only finds candidates: a pair whose
approximate product plus its error bound reaches the row's threshold is scored again in float32.
Columns with high expected scores come first, and a tile is skipped if its norms are too small.
"""

from typing import NamedTuple

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from graphcf.ops.cpu.common import NO_REFCOUNT, Csr, compute_dot
from graphcf.ops.cpu.sparse_term import compute_term_block
from graphcf.ops.cpu.tile import HAS_BFLOAT16, multiply_tiles, pack_left, pack_right
from graphcf.ops.cpu.topk import (
    HeapBlock,
    compute_tie_rank,
    is_excluded,
    rank_row_blocks,
    replace_worst,
)
from graphcf.ops.cpu.vectors import allocate_aligned
from graphcf.ops.topk_types import SparseTerm, TopK, TopKRequest

_TILE_SIZE = 64
_BLOCK_ROWS = 256
# Times the two norms, this bounds a product's error, for vectors of up to 16,384 dimensions.
_ERROR_BOUND = np.float32(2**-7 + 2**-9 if HAS_BFLOAT16 else 2**-9)


class _ScannedKeys(NamedTuple):
    """The allowed columns, in the order of the scan."""

    columns: np.ndarray
    vectors: np.ndarray
    norms: np.ndarray
    bias: np.ndarray
    words: np.ndarray  # the vectors as tiles for `multiply_tiles`
    max_norms: np.ndarray  # of each tile
    max_bias: np.ndarray


def select_top_products(
    queries: np.ndarray,
    keys: np.ndarray,
    bias: np.ndarray,
    request: TopKRequest,
    sparse_term: SparseTerm | None,
) -> TopK:
    """See `graphcf.ops.top_products.select_top_products`."""
    query_norms = _compute_norms(queries)
    scanned = _order_keys(keys, bias, request.allowed, query_norms.mean())
    scan_indices = np.full(len(keys), -1, np.int32)
    scan_indices[scanned.columns] = np.arange(len(scanned.columns))
    is_finite = all(np.isfinite(x).all() for x in (query_norms, scanned.norms, scanned.bias))

    def fill_heaps(rows: slice, block: HeapBlock) -> bool:
        terms = _group_terms(
            compute_term_block(sparse_term, rows, len(keys)), scan_indices, len(scanned.words)
        )
        if not (is_finite and np.isfinite(terms[2]).all()):
            return False
        vectors = _pad_rows(queries[rows])
        tiles = vectors.reshape(-1, _TILE_SIZE, vectors.shape[1]).transpose(0, 2, 1).copy()
        words = allocate_aligned((len(tiles), scanned.words.shape[2], _TILE_SIZE), np.uint32)
        pack_right(tiles.reshape(-1, _TILE_SIZE), words.reshape(-1, _TILE_SIZE), HAS_BFLOAT16)
        # The score of each heap's root. No score reaches that of a padding row.
        thresholds = np.full(len(vectors), np.inf, np.float32)
        thresholds[: len(block.tie_seeds)] = -np.inf
        norms = _compute_norms(vectors)
        products = allocate_aligned((_TILE_SIZE, _TILE_SIZE), np.float32)
        _push_products(vectors, norms, words, thresholds, scanned, terms, products, block)
        return True

    return rank_row_blocks(fill_heaps, request, _BLOCK_ROWS)


def _order_keys(
    keys: np.ndarray, bias: np.ndarray, allowed: np.ndarray, mean_query_norm: float
) -> _ScannedKeys:
    norms = _compute_norms(keys)
    columns = np.flatnonzero(allowed & (bias != -np.inf))
    columns = columns[np.argsort(-(bias + mean_query_norm * norms)[columns], kind="stable")]
    vectors = _pad_rows(keys[columns])
    word_count = vectors.shape[1] // 2 if HAS_BFLOAT16 else vectors.shape[1]
    words = allocate_aligned((len(vectors) // _TILE_SIZE, _TILE_SIZE, word_count), np.uint32)
    pack_left(vectors, words.reshape(len(vectors), word_count), HAS_BFLOAT16)
    tile_starts = np.arange(0, len(columns), _TILE_SIZE)
    max_norms = np.maximum.reduceat(norms[columns], tile_starts)
    max_bias = np.maximum.reduceat(bias[columns], tile_starts)
    return _ScannedKeys(columns, vectors, norms[columns], bias[columns], words, max_norms, max_bias)


def _compute_norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _pad_rows(rows: np.ndarray) -> np.ndarray:
    """Return `rows` with zeros up to whole tiles and to an even width."""
    row_count, width = rows.shape
    shape = (row_count + -row_count % _TILE_SIZE, max(width + width % 2, 2))
    padded = allocate_aligned(shape, np.float32)
    padded.fill(0)
    padded[:row_count, :width] = rows
    return padded


@numba.njit(cache=True, nogil=True)
def _group_terms(block_terms: Csr, scan_indices: np.ndarray, key_tile_count: int) -> Csr:
    """Return the entries in scanned columns, as a CSR of tiles × cells of a tile.

    Args:
        scan_indices: Each column's index in the scan, or -1.
    """
    row_indptr, columns, values = block_terms
    indptr = np.zeros(key_tile_count * _BLOCK_ROWS // _TILE_SIZE + 2, np.int64)
    for row in range(len(row_indptr) - 1):
        counts = indptr[row // _TILE_SIZE * key_tile_count + 2 :]
        for column in columns[row_indptr[row] : row_indptr[row + 1]]:
            if scan_indices[column] >= 0:
                counts[np.uint32(scan_indices[column]) // np.uint32(_TILE_SIZE)] += 1
    for tile in range(1, len(indptr)):
        indptr[tile] += indptr[tile - 1]
    cells = np.empty(indptr[-1], np.uint16)
    terms = np.empty(indptr[-1], np.float32)
    for row in range(len(row_indptr) - 1):
        next_offsets = indptr[row // _TILE_SIZE * key_tile_count + 1 :]
        for entry in range(row_indptr[row], row_indptr[row + 1]):
            if scan_indices[columns[entry]] < 0:
                continue
            key = np.uint32(scan_indices[columns[entry]])
            key_tile = key // np.uint32(_TILE_SIZE)
            offset = np.uint64(next_offsets[key_tile])
            cells[offset] = key % np.uint32(_TILE_SIZE) * _TILE_SIZE + row % _TILE_SIZE
            terms[offset] = values[entry]
            next_offsets[key_tile] += 1
    return indptr, cells, terms


@numba.njit(cache=True, nogil=True)
def _push_products(
    queries: np.ndarray,
    query_norms: np.ndarray,
    query_words: np.ndarray,
    thresholds: np.ndarray,
    keys: _ScannedKeys,
    sparse_terms: Csr,
    products: np.ndarray,
    block: HeapBlock,
) -> None:
    indptr, cells, terms = sparse_terms
    addends = np.zeros((_TILE_SIZE, _TILE_SIZE), np.float32)
    addend_cells = addends.ravel()
    bitmaps = np.empty((2, _TILE_SIZE), np.uint32)
    for key_tile in range(len(keys.words)):
        key_span = slice(key_tile * _TILE_SIZE, (key_tile + 1) * _TILE_SIZE)
        max_norm = keys.max_norms[key_tile] * (np.float32(1) + _ERROR_BOUND)
        max_bias = keys.max_bias[key_tile]
        for query_tile in range(len(query_words)):
            first_row = query_tile * _TILE_SIZE
            tile_thresholds = thresholds[first_row : first_row + _TILE_SIZE]
            norms = query_norms[first_row : first_row + _TILE_SIZE]
            tile = query_tile * len(keys.words) + key_tile
            may_qualify = indptr[tile] < indptr[tile + 1]
            for i in range(_TILE_SIZE):
                may_qualify |= norms[i] * max_norm + max_bias >= tile_thresholds[i]
            if not may_qualify:
                continue
            # np.bool_, because a literal would compile another specialization.
            multiply_tiles(
                products, keys.words[key_tile], query_words[query_tile], np.bool_(HAS_BFLOAT16),
                np.bool_(False),
            )  # fmt: skip
            for offset in range(indptr[tile], indptr[tile + 1]):
                addend_cells[cells[offset]] = terms[offset]
            key_norms = keys.norms[key_span]
            key_bias = keys.bias[key_span]
            _mark_candidates(
                products, addends, key_norms, key_bias, norms, tile_thresholds, bitmaps
            )
            _push_candidates(
                bitmaps, products, queries, first_row, keys, key_span.start, addends,
                tile_thresholds, block,
            )  # fmt: skip
            for offset in range(indptr[tile], indptr[tile + 1]):
                addend_cells[cells[offset]] = 0


@numba.njit(**NO_REFCOUNT)
def _mark_candidates(
    products: np.ndarray,
    addends: np.ndarray,
    key_norms: np.ndarray,
    bias: np.ndarray,
    query_norms: np.ndarray,
    thresholds: np.ndarray,
    bitmaps: np.ndarray,
) -> None:
    """Set bit j % 32 of `bitmaps[j // 32, i]` if key j may reach the threshold of query i.

    Each of `products` is replaced by its upper bound on the score.
    """
    bitmaps[:] = 0
    for j in range(len(bias)):
        error_scale = _ERROR_BOUND * key_norms[j]
        key_bias = bias[j]
        bit = np.uint32(1 << (j % 32))
        key_products = products[j]
        key_addends = addends[j]
        bitmap = bitmaps[j // 32]
        for i in range(len(thresholds)):
            bound = key_products[i] + error_scale * query_norms[i] + key_bias + key_addends[i]
            key_products[i] = bound
            bitmap[i] |= bit * np.uint32(bound >= thresholds[i])


@numba.njit(**NO_REFCOUNT)
def _push_candidates(
    bitmaps: np.ndarray,
    bounds: np.ndarray,
    queries: np.ndarray,
    first_row: int,
    keys: _ScannedKeys,
    first_key: int,
    addends: np.ndarray,
    thresholds: np.ndarray,
    block: HeapBlock,
) -> None:
    heap_scores, heap_tie_ranks, _ = block.heaps
    for i in range(_TILE_SIZE):
        row = first_row + i
        bits = np.uint64(bitmaps[0, i]) | np.uint64(bitmaps[1, i]) << np.uint64(32)
        while bits:
            j = np.int64(trailing_zeros(bits))  # type: ignore[call-arg]
            bits &= bits - np.uint64(1)
            if bounds[j, i] < thresholds[i]:  # it rose during this tile
                continue
            key = first_key + j
            score = compute_dot(queries[row], keys.vectors[key]) + keys.bias[key] + addends[j, i]
            column = keys.columns[key]
            if score < thresholds[i] or is_excluded(block, row, column):
                continue
            tie_rank = compute_tie_rank(block.tie_seeds[row], column)
            if score > thresholds[i] or tie_rank > heap_tie_ranks[row, 0]:
                replace_worst(block.heaps, row, heap_scores.shape[1], score, tie_rank, column)
                thresholds[i] = heap_scores[row, 0]
