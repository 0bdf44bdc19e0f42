"""The softmax's three products and its exponential, fused tile by tile.

The keys are partitioned among the threads, and the queries are processed in blocks. A key's
gradient needs each query's final sum, so a block's exponentials are buffered until the next sweep.
"""

import math

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from graphcf.ops.cpu.tile import BLOCK_COLUMNS, BLOCK_ROWS, multiply_tiles, pack_left, pack_right

_TILE_SIZE = 64  # keys or queries in a tile
_BLOCK_TILES = 4  # query tiles in a block
_ROW_PADDING = 16  # words. Rows a power of two apart would evict each other from the L1 cache
_TAYLOR_COEFFICIENTS = tuple(np.float32(math.log(2) ** n / math.factorial(n)) for n in range(8))


def compute_softmax_gradients(
    queries: Tensor,
    keys: Tensor,
    extra_logits: Tensor,
    weights: Tensor,
    needs_keys: bool,
    is_bfloat16: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """See the function of this name in `reference.softmax`. Logits must be within ±50.

    Args:
        is_bfloat16: Round the inputs of the products to bfloat16.
    """
    query_count, width = queries.shape
    padded_width = math.ceil(width / BLOCK_COLUMNS) * BLOCK_COLUMNS
    extended_width = padded_width + BLOCK_ROWS
    width_words = padded_width // 2 if is_bfloat16 else padded_width
    tile_words = _TILE_SIZE // 2 if is_bfloat16 else _TILE_SIZE
    query_tile_count = math.ceil(query_count / _TILE_SIZE)
    key_tile_count = math.ceil(len(keys) / _TILE_SIZE)
    gradient_tile_count = key_tile_count if needs_keys else 0
    thread_count = min(numba.get_num_threads(), key_tile_count)

    row_padding = -query_count % _TILE_SIZE
    padded_queries = F.pad(queries, (0, padded_width - width, 0, row_padding))
    query_tiles = padded_queries.view(-1, _TILE_SIZE, padded_width).numpy()
    padded_scalars = F.pad(torch.stack([weights, extra_logits.exp()], 1), (0, 0, 0, row_padding))
    query_scalars = padded_scalars.view(-1, _TILE_SIZE, 2).numpy()
    left_keys = _allocate_words(key_tile_count, _TILE_SIZE, width_words)
    right_keys = _allocate_words(key_tile_count, tile_words, extended_width)
    _pack_keys(keys.contiguous().numpy(), left_keys, right_keys, is_bfloat16)

    query_sums = _allocate_floats(query_tile_count, _TILE_SIZE, extended_width)
    key_sums = _allocate_floats(gradient_tile_count, _TILE_SIZE, padded_width)
    partial_sums = _allocate_floats(thread_count, _BLOCK_TILES, extended_width, _TILE_SIZE)
    buffered = _allocate_words(gradient_tile_count, _BLOCK_TILES, _TILE_SIZE, tile_words)
    current_block = _allocate_words(_BLOCK_TILES, width_words, _TILE_SIZE)
    previous_block = _allocate_words(_BLOCK_TILES, tile_words, padded_width + _ROW_PADDING)
    logits = _allocate_floats(thread_count, _TILE_SIZE, _TILE_SIZE)
    exponentials = _allocate_words(thread_count, tile_words, _TILE_SIZE)
    previous_tile_count = 0
    # The keys' gradient lags by one block, so it needs one more sweep.
    stop_tile = query_tile_count + _BLOCK_TILES if needs_keys else query_tile_count
    for start_tile in range(0, stop_tile, _BLOCK_TILES):
        block = slice(start_tile, start_tile + _BLOCK_TILES)
        tiles = query_tiles[block]
        _pack_queries(tiles, current_block, is_bfloat16)
        _sweep_keys(
            left_keys, right_keys, current_block[: len(tiles)],
            previous_block[:previous_tile_count], buffered, partial_sums, key_sums, logits,
            exponentials, start_tile == _BLOCK_TILES, is_bfloat16,
        )  # fmt: skip
        _finish_block(
            tiles,
            query_scalars[block],
            partial_sums,
            query_sums[block],
            previous_block,
            is_bfloat16,
        )
        previous_tile_count = len(tiles) if needs_keys else 0

    sums = torch.from_numpy(query_sums).flatten(0, 1)[:query_count]
    totals = sums[:, padded_width]
    query_gradient = sums[:, :width] * (weights / totals)[:, None]
    key_gradient = torch.from_numpy(key_sums).flatten(0, 1)[: len(keys), :width]
    return totals.log(), query_gradient, key_gradient if needs_keys else None


def _allocate_floats(*shape: int) -> np.ndarray:
    return torch.empty(shape).numpy()  # torch aligns to cache lines, and NumPy does not


def _allocate_words(*shape: int) -> np.ndarray:
    return _allocate_floats(*shape).view(np.uint32)


@numba.njit(cache=True, parallel=True)
def _pack_keys(
    keys: np.ndarray, left_keys: np.ndarray, right_keys: np.ndarray, is_bfloat16: bool
) -> None:
    for tile in numba.prange(len(left_keys)):
        tile_keys = keys[tile * _TILE_SIZE : (tile + 1) * _TILE_SIZE]
        _pack_key_tile(tile_keys, left_keys[tile], right_keys[tile], is_bfloat16)


@numba.njit(cache=True)
def _pack_key_tile(
    keys: np.ndarray, left_keys: np.ndarray, right_keys: np.ndarray, is_bfloat16: bool
) -> None:
    """An extra column of ones makes the product sum the exponentials, without the padding's."""
    width = right_keys.shape[1] - BLOCK_ROWS
    padded = np.zeros((_TILE_SIZE, width), np.float32)
    extended = np.zeros((_TILE_SIZE, width + BLOCK_ROWS), np.float32)
    for i in range(len(keys)):
        for j in range(keys.shape[1]):
            padded[i, j] = keys[i, j]
            extended[i, j] = keys[i, j]
        extended[i, width] = 1
    pack_left(padded, left_keys, is_bfloat16)
    pack_right(extended, right_keys, is_bfloat16)


@numba.njit(cache=True)
def _pack_queries(queries: np.ndarray, packed: np.ndarray, is_bfloat16: bool) -> None:
    transposed = np.empty((queries.shape[2], _TILE_SIZE), np.float32)
    for tile in range(len(queries)):
        for j in range(queries.shape[2]):
            for i in range(_TILE_SIZE):
                transposed[j, i] = queries[tile, i, j] * np.float32(1 / math.log(2))  # for exp2
        pack_right(transposed, packed[tile], is_bfloat16)


@numba.njit(cache=True, parallel=True, nogil=True)
def _sweep_keys(
    left_keys: np.ndarray,
    right_keys: np.ndarray,
    current_block: np.ndarray,
    previous_block: np.ndarray,
    buffered: np.ndarray,
    partial_sums: np.ndarray,
    key_sums: np.ndarray,
    logits: np.ndarray,
    exponentials: np.ndarray,
    is_first_gradient: bool,
    is_bfloat16: bool,
) -> None:
    """Add the previous block's part of the keys' gradient, and sum the current block's terms."""
    thread_count = len(partial_sums)
    for thread in numba.prange(thread_count):
        start = np.int64(thread) * len(left_keys) // thread_count
        stop = np.int64(thread + 1) * len(left_keys) // thread_count
        for key in range(start, stop):
            for query in range(len(previous_block)):
                accumulate = query > 0 or not is_first_gradient
                multiply_tiles(
                    key_sums[key], buffered[key, query], previous_block[query], is_bfloat16,
                    accumulate,
                )  # fmt: skip
            for query in range(len(current_block)):
                # Float32 operands need no packing, so they are computed in their buffer.
                is_in_place = len(buffered) > 0 and not is_bfloat16
                tile = buffered[key, query].view(np.float32) if is_in_place else logits[thread]
                # np.bool_, because a literal would compile another specialization.
                multiply_tiles(
                    tile, left_keys[key], current_block[query], is_bfloat16, np.bool_(False)
                )
                _apply_exp2(tile, is_bfloat16)
                words = tile.view(np.uint32)
                if is_bfloat16:
                    words = exponentials[thread]
                    pack_right(tile, words, is_bfloat16)
                    if len(buffered):
                        pack_left(tile, buffered[key, query], is_bfloat16)
                multiply_tiles(
                    partial_sums[thread, query], right_keys[key].T, words, is_bfloat16,
                    bool(key > start),
                )  # fmt: skip


@numba.njit(cache=True)
def _finish_block(
    queries: np.ndarray,
    query_scalars: np.ndarray,
    partial_sums: np.ndarray,
    query_sums: np.ndarray,
    packed: np.ndarray,
    is_bfloat16: bool,
) -> None:
    """Add the threads' sums, and pack each query times weight / total for the keys' gradient."""
    width = queries.shape[2]
    scaled_queries = np.zeros((_TILE_SIZE, packed.shape[2]), np.float32)
    for tile in range(len(queries)):
        sums = partial_sums[0, tile]
        for thread in range(1, len(partial_sums)):
            for j in range(width + 1):
                for i in range(_TILE_SIZE):
                    sums[j, i] += partial_sums[thread, tile, j, i]
        for i in range(_TILE_SIZE):
            weight = query_scalars[tile, i, 0]
            sums[width, i] += query_scalars[tile, i, 1]
            for j in range(width + 1):
                query_sums[tile, i, j] = sums[j, i]
            factor = weight / sums[width, i]
            for j in range(width):
                scaled_queries[i, j] = queries[tile, i, j] * factor
        pack_right(scaled_queries, packed[tile], is_bfloat16)


@numba.njit(cache=True, fastmath={"contract"})
def _apply_exp2(tile: np.ndarray, is_coarse: bool) -> None:
    """2^x in place: the nearest integer goes to the exponent, the rest through a Taylor series."""
    c = _TAYLOR_COEFFICIENTS
    rounding_offset = np.float32(
        1.5 * 2**23
    )  # adding it leaves the nearest integer in the low bits
    values = tile.ravel()
    for i in range(len(values)):
        shifted = values[i] + rounding_offset
        x = values[i] - (shifted - rounding_offset)
        tail = c[3] if is_coarse else c[3] + x * (c[4] + x * (c[5] + x * (c[6] + x * c[7])))
        power = np.float32(c[0] + x * (c[1] + x * (c[2] + x * tail)))
        bits = power.view(np.uint32) + (np.float32(shifted).view(np.uint32) << np.uint32(23))
        values[i] = np.uint32(bits).view(np.float32)
