"""A matrix product of cache-sized tiles, which numba kernels call between their other loops.

BLAS cannot be fused with an exponential, and torch's bfloat16 product rounds its result to
bfloat16. This product keeps its sums in float32 registers.

Operands are 32-bit words: one float32 or, if `is_bfloat16`, two bfloat16 that are adjacent along
the summed axis. `pack_left` and `pack_right` build them.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from graphcf.ops.cpu.common import NO_REFCOUNT, emit_prefetch

# Set when numba compiles for a CPU other than the host.
_TARGET_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = (get_host_cpu_features() if _TARGET_FEATURES is None else _TARGET_FEATURES).split(",")
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES
_HAS_AVX512 = "+avx512f" in _FEATURES
_LANE_COUNT = 16 if _HAS_AVX512 else 8
_VECTOR_COUNT = 4 if _HAS_AVX512 else 2
# The sums that are held in registers. A product's shape is a multiple of these.
BLOCK_ROWS = 4
BLOCK_COLUMNS = _LANE_COUNT * _VECTOR_COUNT
_PANEL_ROWS = 64  # of the right operand, so that they stay in the L1 cache
_PREFETCH_STEP = 4 * BLOCK_ROWS  # bytes: as many as one iteration reads of the left operand

_FLOATS = ir.VectorType(ir.FloatType(), _LANE_COUNT)
_WORDS = ir.VectorType(ir.IntType(32), _LANE_COUNT)


def unpack_array_arguments(
    context: Any, builder: ir.IRBuilder, array_types: tuple, values: list
) -> tuple[list, Callable]:
    """Return an intrinsic's arrays, and `get_pointer(array_index, indices, pointee_type)`."""
    arrays = [
        context.make_array(array_type)(context, builder, value)
        for array_type, value in zip(array_types, values, strict=True)
    ]

    def get_pointer(array_index: int, indices: list[ir.Value], pointee_type: ir.Type) -> ir.Value:
        pointer = cgutils.get_item_pointer(
            context, builder, array_types[array_index], arrays[array_index], indices
        )
        return builder.bitcast(pointer, pointee_type.as_pointer())

    return arrays, get_pointer


def emit_broadcast(builder: ir.IRBuilder, value: ir.Value, lane_count: int) -> ir.Value:
    """Return a vector with the scalar `value` in each of `lane_count` lanes."""
    zeros = ir.VectorType(value.type, lane_count)(None)
    vector = builder.insert_element(zeros, value, _WORDS.element(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_WORDS.element, lane_count)(None))


class _BFloat16Type(ir.Type):
    """LLVM's `bfloat`, for which llvmlite has no class."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT16_PAIRS = ir.VectorType(_BFloat16Type(), 2 * _LANE_COUNT)


def emit_bfloat16_unpack(builder: ir.IRBuilder, words: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Return the low and the high bfloat16 of each of `words`, as the bits of float32 vectors."""
    lane_count = words.type.count
    low = builder.shl(words, words.type([16] * lane_count))
    high = builder.and_(words, words.type([0xFFFF0000] * lane_count))
    return low, high


def emit_float32_product(
    builder: ir.IRBuilder, total: ir.Value, left: ir.Value, right: ir.Value
) -> ir.Value:
    """Return `total + left * right`. The factors are float32 vectors, or their bits."""
    floats = total.type
    multiply_add = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(floats, [floats] * 3), f"llvm.fmuladd.v{floats.count}f32"
    )
    factors = [builder.bitcast(factor, floats) for factor in (left, right)]
    return builder.call(multiply_add, [*factors, total])


def _emit_bfloat16_product(
    builder: ir.IRBuilder, total: ir.Value, left: ir.Value, right: ir.Value
) -> ir.Value:
    """Return `total` plus the inner product of the two bfloat16 in each word.

    Without `HAS_BFLOAT16` the instruction is emulated, so that any CPU can test its callers.
    """
    if not HAS_BFLOAT16:
        low, high = zip(*(emit_bfloat16_unpack(builder, x) for x in (left, right)), strict=True)
        return emit_float32_product(builder, emit_float32_product(builder, total, *high), *low)
    multiply_add = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(_FLOATS, [_FLOATS, _BFLOAT16_PAIRS, _BFLOAT16_PAIRS]),
        "llvm.x86.avx512bf16.dpbf16ps.512",
    )
    factors = [builder.bitcast(words, _BFLOAT16_PAIRS) for words in (left, right)]
    return builder.call(multiply_add, [total, *factors])


def _build_block_product(emit_product: Callable) -> Callable:
    """Return an intrinsic for one register block: output[row:, column:] (+)= left @ right."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, values: list) -> None:
        arrays, get_pointer = unpack_array_arguments(
            context, builder, signature.args[:3], values[:3]
        )
        output, left, right = range(3)
        first_row, first_column, accumulate, prefetch_address = values[3:]
        prefetched = builder.inttoptr(prefetch_address, cgutils.voidptr_t)
        index_type = first_row.type
        rows = [builder.add(first_row, index_type(row)) for row in range(BLOCK_ROWS)]
        columns = [
            builder.add(first_column, index_type(column))
            for column in range(0, BLOCK_COLUMNS, _LANE_COUNT)
        ]
        pointers = [get_pointer(output, list(cell), _FLOATS) for cell in product(rows, columns)]
        sums = [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in pointers]
        with builder.if_then(accumulate):
            for total, pointer in zip(sums, pointers, strict=True):
                builder.store(builder.load(pointer, align=4), total)
        with cgutils.for_range(builder, builder.extract_value(arrays[right].shape, 0)) as loop:
            offset = builder.mul(loop.index, index_type(_PREFETCH_STEP))
            emit_prefetch(builder, builder.gep(prefetched, [offset]), line_count=1, cache_level=2)
            right_vectors = [
                builder.load(get_pointer(right, [loop.index, column], _WORDS), align=4)
                for column in columns
            ]
            remaining_sums = iter(sums)
            for row in rows:
                word = builder.load(get_pointer(left, [row, loop.index], _WORDS.element))
                left_vector = emit_broadcast(builder, word, _LANE_COUNT)
                for right_vector in right_vectors:
                    total = next(remaining_sums)
                    updated = emit_product(builder, builder.load(total), left_vector, right_vector)
                    builder.store(updated, total)
        for total, pointer in zip(sums, pointers, strict=True):
            builder.store(builder.load(total), pointer, align=4)

    @intrinsic
    def multiply_block(
        _: Any, output: Any, left: Any, right: Any, row: Any, column: Any, accumulate: Any,
        prefetch_address: Any,
    ) -> Any:  # fmt: skip
        scalar_types = (types.intp, types.intp, types.boolean, types.intp)
        return types.void(output, left, right, *scalar_types), generate_code

    return multiply_block


_multiply_float32_block = _build_block_product(emit_float32_product)
_multiply_bfloat16_block = _build_block_product(_emit_bfloat16_product)


@numba.njit(**NO_REFCOUNT)
def multiply_tiles(
    output: np.ndarray, left: np.ndarray, right: np.ndarray, is_bfloat16: bool, accumulate: bool
) -> None:
    """Set `output` to `left @ right`, or add that if `accumulate`.

    Only `left` may be strided. Columns of `right` beyond those of `output` are ignored.
    It prefetches the memory after `left`, because callers iterate over consecutive left operands.
    """
    row_count, column_count = output.shape
    address = np.intp(left.ctypes.data) + left.size * left.itemsize
    for column in range(0, column_count, BLOCK_COLUMNS):
        for start in range(0, len(right), _PANEL_ROWS):
            left_panel = left[:, start:]
            right_panel = right[start : start + _PANEL_ROWS]
            is_added = accumulate or start > 0
            for row in range(0, row_count, BLOCK_ROWS):
                arguments = (output, left_panel, right_panel, row, column, is_added, address)
                if is_bfloat16:
                    _multiply_bfloat16_block(*arguments)
                else:
                    _multiply_float32_block(*arguments)
                address += len(right_panel) * _PREFETCH_STEP


@numba.njit(inline="always")
def _round_to_bfloat16(bits: np.uint32) -> np.uint32:
    return np.uint32(bits + np.uint32(0x8000)) >> np.uint32(16)


@numba.njit(inline="always")
def pack_bfloat16_pair(low: np.uint32, high: np.uint32) -> np.uint32:
    """Return one word that holds the bits of two float32, each rounded to bfloat16."""
    return _round_to_bfloat16(low) | (_round_to_bfloat16(high) << np.uint32(16))


@numba.njit(cache=True)
def pack_left(matrix: np.ndarray, words: np.ndarray, is_bfloat16: bool) -> None:
    """Fill `words` with `matrix` as a left operand, in which adjacent columns are paired."""
    bits = matrix.view(np.uint32).ravel()
    if is_bfloat16:
        half_words = words.view(np.uint16).ravel()
        for index in range(len(bits)):
            half_words[index] = _round_to_bfloat16(bits[index])
    else:
        flat_words = words.ravel()
        for index in range(len(bits)):
            flat_words[index] = bits[index]


@numba.njit(cache=True)
def pack_right(matrix: np.ndarray, words: np.ndarray, is_bfloat16: bool) -> None:
    """Fill `words` with `matrix` as a right operand, in which adjacent rows are paired."""
    if not is_bfloat16:
        pack_left(matrix, words, is_bfloat16)
        return
    bits = matrix.view(np.uint32)
    for row in range(len(words)):
        low_bits = bits[2 * row]
        high_bits = bits[2 * row + 1]
        row_words = words[row]
        for column in range(len(row_words)):
            row_words[column] = pack_bfloat16_pair(low_bits[column], high_bits[column])
