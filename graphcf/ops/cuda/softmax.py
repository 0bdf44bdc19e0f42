"""Softmax sums that never store the queries × keys logits.

One kernel computes Σ_j exp(logit_ij) and Σ_j exp(logit_ij) · column_j for each row. With queries as
rows, that gives the log-sum-exp and the queries' gradient; with keys as rows, the keys' gradient.
"""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

MAX_WIDTH = 256  # a block of rows and its sums must fit in registers
LOG2_E = 1 / math.log(2)

# The columns are split until the grid has about this many programs.
_TARGET_PROGRAM_COUNT = 528


class _BlockConfig(NamedTuple):
    rows: int
    columns: int
    warp_count: int
    stage_count: int


# By the bytes of an element and the padded width. Each fits the 99 KB of shared memory of sm_89.
_BLOCK_CONFIGS = {
    (2, 64): _BlockConfig(128, 64, 4, 3),
    (2, 128): _BlockConfig(128, 64, 8, 3),
    (2, 256): _BlockConfig(64, 32, 4, 3),
    (4, 64): _BlockConfig(64, 32, 4, 2),
    (4, 128): _BlockConfig(32, 32, 4, 1),
    (4, 256): _BlockConfig(16, 16, 4, 1),
}


@triton.jit(do_not_specialize=["row_count", "column_count", "columns_per_split"])
def _sum_exponentials(
    rows, columns, row_bias, column_bias, column_weights, shifts, totals, sums,
    scale, row_count, column_count, columns_per_split,
    WIDTH: tl.constexpr, BLOCK_WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    row_indices = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    is_row = row_indices < row_count
    lanes = tl.arange(0, BLOCK_WIDTH)[None, :]
    is_lane = (lanes < WIDTH) | (WIDTH == BLOCK_WIDTH)
    row_block = tl.load(rows + row_indices[:, None] * WIDTH + lanes, is_row[:, None] & is_lane, 0)
    if row_bias is not None:
        row_terms = tl.load(row_bias + row_indices, is_row, float("-inf"))

    shift = tl.full((BLOCK_ROWS,), -1e30, tl.float32)
    total = tl.zeros((BLOCK_ROWS,), tl.float32)
    weighted_sum = tl.zeros((BLOCK_ROWS, BLOCK_WIDTH), tl.float32)
    first_column = tl.program_id(1) * columns_per_split
    last_column = tl.minimum(first_column + columns_per_split, column_count)
    for start in range(first_column, last_column, BLOCK_COLUMNS):
        column_indices = start + tl.arange(0, BLOCK_COLUMNS)
        is_column = column_indices < column_count
        column_offsets = column_indices.to(tl.int64)[:, None] * WIDTH + lanes
        column_block = tl.load(columns + column_offsets, is_column[:, None] & is_lane, 0)
        if column_bias is None:
            column_terms = tl.where(is_column, 0.0, float("-inf"))
        else:
            column_terms = tl.load(column_bias + column_indices, is_column, float("-inf"))
        products = tl.dot(row_block, tl.trans(column_block), input_precision="tf32x3")
        logits = products * scale + column_terms[None, :]
        if row_bias is not None:
            logits += row_terms[:, None]
        if shifts is not None:
            next_shift = tl.maximum(shift, tl.max(logits, 1))
            correction = tl.exp2(shift - next_shift)
            total *= correction
            weighted_sum *= correction[:, None]
            logits -= next_shift[:, None]
            shift = next_shift
        exponentials = tl.exp2(logits)
        if column_weights is not None:
            exponentials *= tl.load(column_weights + column_indices, is_column, 0)[None, :]
        if totals is not None:
            total += tl.sum(exponentials, 1)
        rounded = exponentials.to(column_block.dtype)
        weighted_sum = tl.dot(rounded, column_block, weighted_sum, input_precision="tf32x3")

    output_rows = tl.program_id(1).to(tl.int64) * row_count + row_indices
    tl.store(sums + output_rows[:, None] * WIDTH + lanes, weighted_sum, is_row[:, None] & is_lane)
    if totals is not None:
        tl.store(totals + output_rows, total, is_row)
    if shifts is not None:
        tl.store(shifts + output_rows, shift, is_row)


class PartialSums(NamedTuple):
    """Float32 results for each split of the columns, each divided by 2 ** `shifts`.

    Attributes:
        sums: Σ_j e_ij · columns[j], of shape `(split_count, row_count, width)`.
        totals: Σ_j e_ij, of shape `(split_count, row_count)`.
    """

    sums: Tensor
    totals: Any
    shifts: Any


def sum_exponentials(
    rows: Tensor,
    columns: Tensor,
    scale: float,
    *,
    row_bias: Tensor | None = None,
    column_bias: Tensor | None = None,
    column_weights: Tensor | None = None,
    with_totals: bool = True,
    with_shifts: bool = False,
) -> PartialSums:
    """Sum e_ij = column_weights[j] · 2 ** (scale · rows[i] · columns[j] + both biases) over j.

    All tensors are contiguous. `rows` and `columns` are both bfloat16 or both float32.

    Args:
        with_shifts: Subtract each row's maximum exponent. Without it, none may overflow.
    """
    row_count, width = rows.shape
    block_width = max(16, triton.next_power_of_2(width))
    config = _BLOCK_CONFIGS[rows.element_size(), max(64, block_width)]
    row_block_count = triton.cdiv(row_count, config.rows)
    max_split_count = max(1, _TARGET_PROGRAM_COUNT // row_block_count)
    blocks_per_split = max(4, triton.cdiv(len(columns), config.columns * max_split_count))
    columns_per_split = blocks_per_split * config.columns
    split_count = triton.cdiv(len(columns), columns_per_split)

    sums = rows.new_empty(split_count, row_count, width, dtype=torch.float32)
    totals = sums.new_empty(split_count, row_count) if with_totals else None
    shifts = sums.new_empty(split_count, row_count) if with_shifts else None
    _sum_exponentials[(row_block_count, split_count)](
        rows, columns, row_bias, column_bias, column_weights, shifts, totals, sums,
        scale, row_count, len(columns), columns_per_split,
        width, block_width, config.rows, config.columns,
        num_warps=config.warp_count, num_stages=config.stage_count,
    )  # fmt: skip
    return PartialSums(sums, totals, shifts)


class LogSumExp(torch.autograd.Function):
    """Each row's log-sum-exp of `queries @ keys.T + key_bias`, for logits of any magnitude."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, keys: Tensor, key_bias: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        queries = queries.to(dtype).contiguous()
        keys = keys.to(dtype).contiguous()
        bias = None if key_bias is None else key_bias * LOG2_E
        sums, totals, shifts = sum_exponentials(
            queries, keys, LOG2_E, column_bias=bias, with_shifts=True
        )
        max_shifts = shifts.amax(dim=0)
        corrections = (shifts - max_shifts).exp2()
        total = (totals * corrections).sum(dim=0)
        mean_keys = (sums * (corrections / total)[:, :, None]).sum(dim=0)
        log2_sums = max_shifts + total.log2()
        ctx.save_for_backward(queries, keys, bias, log2_sums, mean_keys)
        return log2_sums / LOG2_E

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, bias, log2_sums, mean_keys = ctx.saved_tensors
        _, needs_keys, needs_bias, _ = ctx.needs_input_grad
        query_gradient = mean_keys * upstream[:, None]
        if not (needs_keys or needs_bias):
            return query_gradient, None, None, None
        sums, totals, _ = sum_exponentials(
            keys,
            queries,
            LOG2_E,
            row_bias=bias,
            column_bias=-log2_sums,
            column_weights=upstream.contiguous(),
            with_totals=needs_bias,
        )
        return query_gradient, sums.sum(dim=0), totals.sum(dim=0) if needs_bias else None, None
