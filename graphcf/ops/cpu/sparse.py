"""The product of a CSR matrix and a dense one that may be rounded to bfloat16.

Loading rows of the dense matrix dominates its time. So it processes a strip of 64 columns at half
their size, which stays in cache. Weights and sums are float32. Without rounding, the product is
that of `blocked_sparse`.
"""

from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from graphcf.ops.cpu.blocked_sparse import STRIP_WIDTH, multiply_in_blocks
from graphcf.ops.cpu.common import emit_prefetch, partition_rows
from graphcf.ops.cpu.tile import (
    emit_bfloat16_unpack,
    emit_broadcast,
    emit_float32_product,
    pack_bfloat16_pair,
    unpack_array_arguments,
)
from graphcf.ops.reference.sparse import TensorCsr

_STRIP_WORDS = STRIP_WIDTH // 2
_PREFETCH_DISTANCE = 32
_MIN_ROW_REUSE = 64
_LANE_COUNT = 16
_FLOATS = ir.VectorType(ir.FloatType(), _LANE_COUNT)
_WORDS = ir.VectorType(ir.IntType(32), _LANE_COUNT)


class StripCsr(TensorCsr):
    """A CSR matrix whose product copies the dense operand strip by strip, where that is faster."""

    def multiply_dense(self, dense: Tensor, dtype: torch.dtype) -> Tensor:
        """Return `matrix @ dense`, after rounding `dense` to `dtype` or not at all."""
        row_count, width = dense.shape
        # Strips cost a pass over `dense`, which pays off if it is wide or its rows are reused.
        is_faster = width > STRIP_WIDTH or len(self.columns) > _MIN_ROW_REUSE * row_count
        if not (is_faster and dense.dtype == torch.float32 and width % STRIP_WIDTH == 0):
            return super().multiply_dense(dense, dtype)
        indptr, columns, values = self.indptr.numpy(), self.columns.numpy(), self.values.numpy()
        row_bounds = partition_rows(indptr, torch.get_num_threads())
        if dtype != torch.bfloat16:
            matrix = indptr.view(np.uint32), columns.view(np.uint32), values
            return multiply_in_blocks(matrix, row_bounds, dense)
        output = torch.empty(len(indptr) - 1, width)
        words = torch.empty(row_count, _STRIP_WORDS, dtype=torch.uint32)
        arrays = [tensor.numpy() for tensor in (dense.detach().contiguous(), output, words)]
        _multiply_rounded(row_bounds, indptr, columns, values, *arrays)
        return output


def _type_weighted_sum(
    _: Any, output: Any, words: Any, rows: Any, weights: Any, prefetched_rows: Any
) -> Any:
    """output[:64] = Σ weights[n] · unpack(words[rows[n]]), with the sums held in registers."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, values: list) -> None:
        arrays, get_pointer = unpack_array_arguments(context, builder, signature.args, values)
        output, words, rows, weights, prefetched_rows = range(5)
        index_type = context.get_value_type(types.intp)
        sums = {
            column: cgutils.alloca_once_value(builder, _FLOATS(None))
            for column in range(0, STRIP_WIDTH, _LANE_COUNT)
        }

        def load_row_index(array: int, entry: ir.Value) -> ir.Value:
            index = builder.load(get_pointer(array, [entry], _WORDS.element))
            return builder.zext(index, index_type)

        with cgutils.for_range(builder, arrays[rows].nitems) as loop:
            row = load_row_index(rows, loop.index)
            prefetched_row = load_row_index(prefetched_rows, loop.index)
            emit_prefetch(builder, get_pointer(words, [prefetched_row, index_type(0)], _WORDS))
            weight = builder.load(get_pointer(weights, [loop.index], _FLOATS.element))
            weight_vector = emit_broadcast(builder, weight, _LANE_COUNT)
            for column in range(0, _STRIP_WORDS, _LANE_COUNT):
                pairs = builder.load(get_pointer(words, [row, index_type(column)], _WORDS), align=4)
                low, high = emit_bfloat16_unpack(builder, pairs)
                for total, bits in ((sums[column], low), (sums[column + _STRIP_WORDS], high)):
                    addend = builder.load(total)
                    builder.store(emit_float32_product(builder, addend, weight_vector, bits), total)
        for column, total in sums.items():
            pointer = get_pointer(output, [index_type(column)], _FLOATS)
            builder.store(builder.load(total), pointer, align=4)

    return types.void(output, words, rows, weights, prefetched_rows), generate_code


_sum_weighted_rows: Any = intrinsic(_type_weighted_sum)


@numba.njit(cache=True, parallel=True)
def _multiply_rounded(
    row_bounds: np.ndarray,
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    dense: np.ndarray,
    output: np.ndarray,
    words: np.ndarray,
) -> None:
    """Set `output` to CSR @ `dense`. `words` is a buffer for one strip."""
    bits = dense.view(np.uint32)
    for strip_start in range(0, dense.shape[1], STRIP_WIDTH):
        for row in numba.prange(len(dense)):
            strip = bits[row, strip_start:]
            row_words = words[row]
            for j in range(_STRIP_WORDS):
                row_words[j] = pack_bfloat16_pair(strip[j], strip[j + _STRIP_WORDS])
        for thread in numba.prange(len(row_bounds) - 1):
            for row in range(row_bounds[thread], row_bounds[thread + 1]):
                start = indptr[row]
                stop = indptr[row + 1]
                prefetched = columns[start + min(_PREFETCH_DISTANCE, len(columns) - stop) :]
                row_output = output[row, strip_start:]
                _sum_weighted_rows(
                    row_output, words, columns[start:stop], values[start:stop], prefetched
                )
