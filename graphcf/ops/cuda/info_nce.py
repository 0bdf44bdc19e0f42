"""InfoNCE on cosines, with the normalization and the positive terms fused around the softmax."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from graphcf.ops.cuda.gather import plan_scatter, scatter_rows
from graphcf.ops.cuda.softmax import LOG2_E, sum_exponentials

_BLOCK_ELEMENTS = 1024


@triton.jit
def _get_row_block(
    row_count, WIDTH: tl.constexpr, BLOCK_WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr
):
    """Return this program's row indices, its lanes, and the mask of their valid pairs."""
    rows = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    lanes = tl.arange(0, BLOCK_WIDTH)[None, :]
    return rows, lanes, (rows < row_count) & (lanes < WIDTH)


@triton.jit
def _load_unit_rows(pointers, mask):
    """Return the rows at unit length, and their inverse norms, which are 0 for rows of zeros."""
    rows = tl.load(pointers, mask, 0)
    squared_norms = tl.sum(rows * rows, 1, keep_dims=True)
    is_zero = squared_norms == 0
    inverse_norms = tl.where(is_zero, 0.0, tl.rsqrt(tl.where(is_zero, 1.0, squared_norms)))
    return rows * inverse_norms, inverse_norms


@triton.jit
def _sum_splits(pointers, mask, split_stride, split_count):
    total = tl.load(pointers, mask, 0)
    for split in tl.range(1, split_count, loop_unroll_factor=4):
        total += tl.load(pointers + split * split_stride, mask, 0)
    return total


@triton.jit
def _project_to_tangent(gradient, unit_rows):
    return gradient - unit_rows * tl.sum(gradient * unit_rows, 1, keep_dims=True)


@triton.jit(do_not_specialize=["row_count"])
def _normalize_rows(
    matrix, output, row_count,
    WIDTH: tl.constexpr, BLOCK_WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr,
):  # fmt: skip
    rows, lanes, mask = _get_row_block(row_count, WIDTH, BLOCK_WIDTH, BLOCK_ROWS)
    unit_rows, _ = _load_unit_rows(matrix + rows * WIDTH + lanes, mask)
    tl.store(output + rows * WIDTH + lanes, unit_rows.to(output.dtype.element_ty), mask)


@triton.jit(do_not_specialize=["split_count", "row_count"])
def _finish_queries(
    queries, keys, targets, weights, sums, totals,
    losses, query_gradient, positive_gradient, log2_factors,
    inverse_temperature, split_count, row_count,
    WIDTH: tl.constexpr, BLOCK_WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr,
):  # fmt: skip
    rows, lanes, mask = _get_row_block(row_count, WIDTH, BLOCK_WIDTH, BLOCK_ROWS)
    is_row = rows < row_count
    offsets = rows * WIDTH + lanes
    query, inverse_norm = _load_unit_rows(queries + offsets, mask)
    target = tl.load(targets + rows, is_row, 0).to(tl.int64)
    positive, _ = _load_unit_rows(keys + target * WIDTH + lanes, mask)
    weight = tl.load(weights + rows, is_row, 1)
    split_rows = row_count.to(tl.int64)
    total = tl.where(is_row, _sum_splits(totals + rows, is_row, split_rows, split_count), 1.0)
    mean_key = _sum_splits(sums + offsets, mask, split_rows * WIDTH, split_count) / total

    positive_logit = tl.sum(query * positive, 1, keep_dims=True) * inverse_temperature
    tl.store(losses + rows, weight * (tl.log(total) - positive_logit), is_row)
    gradient = _project_to_tangent(mean_key - positive, query)
    tl.store(
        query_gradient + offsets, gradient * (weight * inverse_norm * inverse_temperature), mask
    )
    if positive_gradient is not None:
        tl.store(positive_gradient + offsets, -weight * query, mask)
        tl.store(log2_factors + rows, tl.log2(weight) - tl.log2(total), is_row)


@triton.jit(do_not_specialize=["split_count", "row_count"])
def _finish_keys(
    keys, sums, upstream, key_gradient, inverse_temperature, split_count, row_count,
    WIDTH: tl.constexpr, BLOCK_WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr,
):  # fmt: skip
    rows, lanes, mask = _get_row_block(row_count, WIDTH, BLOCK_WIDTH, BLOCK_ROWS)
    offsets = rows * WIDTH + lanes
    key, inverse_norm = _load_unit_rows(keys + offsets, mask)
    gradient = _sum_splits(sums + offsets, mask, row_count.to(tl.int64) * WIDTH, split_count)
    scale = inverse_norm * inverse_temperature * tl.load(upstream)
    tl.store(key_gradient + offsets, _project_to_tangent(gradient, key) * scale, mask)


class InfoNCE(torch.autograd.Function):
    """`compute_info_nce`, for a temperature at which no exponential leaves float32's range."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        targets: Tensor,
        weights: Tensor,
        temperature: float,
        key_bias: Tensor | None,
        dtype: torch.dtype,
    ) -> Tensor:
        needs_keys = ctx.needs_input_grad[1]
        queries = queries.contiguous()
        keys = keys.contiguous()
        unit_queries = torch.empty_like(queries, dtype=dtype)
        unit_keys = torch.empty_like(keys, dtype=dtype)
        _launch_over_rows(_normalize_rows, queries, unit_queries)
        _launch_over_rows(_normalize_rows, keys, unit_keys)
        sums, totals, _ = sum_exponentials(
            unit_queries, unit_keys, LOG2_E / temperature, column_bias=key_bias
        )

        losses = queries.new_empty(len(queries))
        query_gradient = torch.empty_like(queries)
        positive_gradient = torch.empty_like(queries) if needs_keys else None
        log2_factors = torch.empty_like(losses) if needs_keys else None
        _launch_over_rows(
            _finish_queries, queries, keys, targets.contiguous(), weights.contiguous(), sums,
            totals, losses, query_gradient, positive_gradient, log2_factors, 1 / temperature,
            len(sums),
        )  # fmt: skip
        ctx.temperature = temperature
        ctx.plan = plan_scatter(targets) if needs_keys else None
        ctx.save_for_backward(
            query_gradient, keys, unit_queries, unit_keys, key_bias, positive_gradient, log2_factors
        )
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        query_gradient, keys, unit_queries, unit_keys, key_bias, positive_gradient, log2_factors = (
            ctx.saved_tensors
        )
        key_gradient = None
        if ctx.plan is not None:
            sums, _, _ = sum_exponentials(
                unit_keys,
                unit_queries,
                LOG2_E / ctx.temperature,
                row_bias=key_bias,
                column_bias=log2_factors,
                with_totals=False,
            )
            scatter_rows(sums[0], ctx.plan, positive_gradient)
            key_gradient = torch.empty_like(keys)
            _launch_over_rows(
                _finish_keys, keys, sums, upstream, key_gradient, 1 / ctx.temperature, len(sums)
            )
        return query_gradient * upstream, key_gradient, None, None, None, None, None


def _launch_over_rows(kernel: Any, matrix: Tensor, *arguments: Any) -> None:
    row_count, width = matrix.shape
    block_width = triton.next_power_of_2(width)
    block_rows = _BLOCK_ELEMENTS // block_width
    grid = (triton.cdiv(row_count, block_rows),)
    kernel[grid](matrix, *arguments, row_count, width, block_width, block_rows)
