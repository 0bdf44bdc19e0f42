"""Gathering rows, and a deterministic scatter for its gradient that needs no sort.

The positions that hold the same index are linked in a list. The first of them sums the list, so no
two programs write to the same row.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

# Linking compares all pairs of positions. Above this count, torch's sort-based scatter is faster.
_MAX_LINKED_INDICES = 16_384
_BLOCK_ROWS = 16
_STRIP_WIDTH = 64
_LINK_BLOCK = 4
_LINK_CHUNK = 256


@triton.jit(do_not_specialize=["index_count"])
def _gather_mean(
    matrices, indices, output, index_count,
    WIDTH: tl.constexpr, STRIP_WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr,
):  # fmt: skip
    positions = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    lanes = tl.program_id(1) * STRIP_WIDTH + tl.arange(0, STRIP_WIDTH)[None, :]
    mask = (positions < index_count) & (lanes < WIDTH)
    offsets = tl.load(indices + positions, positions < index_count, 0).to(tl.int64) * WIDTH + lanes
    total = tl.zeros((BLOCK_ROWS, STRIP_WIDTH), tl.float32)
    for layer in tl.static_range(len(matrices)):
        total += tl.load(matrices[layer] + offsets, mask, 0)
    tl.store(output + positions * WIDTH + lanes, total * (1 / len(matrices)), mask)


@triton.jit(do_not_specialize=["index_count"])
def _link_positions(
    indices, successors, list_lengths, index_count, BLOCK: tl.constexpr, CHUNK: tl.constexpr
):
    positions = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_position = positions < index_count
    index = tl.load(indices + positions, is_position, -1).to(tl.int32)
    head = tl.full((BLOCK, CHUNK), index_count, tl.int32)
    successor = head
    match_count = tl.zeros((BLOCK, CHUNK), tl.int32)
    start = 0
    while start < index_count:
        others = start + tl.arange(0, CHUNK)[None, :]
        is_match = (
            tl.load(indices + others, others < index_count, -2).to(tl.int32) == index[:, None]
        )
        matches = tl.where(is_match, others, index_count)
        head = tl.minimum(head, matches)
        successor = tl.where(others > positions[:, None], tl.minimum(successor, matches), successor)
        match_count += is_match.to(tl.int32)
        start += CHUNK
    tl.store(successors + positions, tl.min(successor, 1), is_position)
    list_length = tl.where(tl.min(head, 1) == positions, tl.sum(match_count, 1), 0)
    tl.store(list_lengths + positions, list_length, is_position)


@triton.jit(do_not_specialize=["index_count"])
def _scatter_lists(
    indices, successors, list_lengths, rows, output, scale, index_count,
    WIDTH: tl.constexpr, STRIP_WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr,
):  # fmt: skip
    heads = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    lanes = tl.program_id(1) * STRIP_WIDTH + tl.arange(0, STRIP_WIDTH)[None, :]
    list_length = tl.load(list_lengths + heads, heads < index_count, 0)
    mask = (list_length > 0) & (lanes < WIDTH)
    offsets = tl.load(indices + heads, heads < index_count, 0).to(tl.int64) * WIDTH + lanes
    total = tl.load(output + offsets, mask, 0)
    max_length = tl.max(list_length)
    positions = heads
    rank = 0
    while rank < max_length:
        is_member = rank < list_length
        total += scale * tl.load(rows + positions * WIDTH + lanes, is_member & (lanes < WIDTH), 0)
        positions = tl.load(successors + positions, is_member, 0)
        rank += 1
    tl.store(output + offsets, total, mask)


class ScatterPlan(NamedTuple):
    """Indices, with each position's successor and the length of the list that it heads, or 0."""

    indices: Tensor
    successors: Tensor | None
    list_lengths: Tensor | None


# A step gathers with the same indices several times. Its backward pass clears this cache.
_linked_indices = WeakTensorKeyDictionary()


def plan_scatter(indices: Tensor) -> ScatterPlan:
    """Return the plan with which `scatter_rows` adds to the rows `indices`."""
    index_count = len(indices)
    if index_count > _MAX_LINKED_INDICES:
        return ScatterPlan(indices, None, None)
    version, lists = _linked_indices.get(indices, (None, None))
    if version != indices._version:
        lists = indices.new_empty(2, index_count, dtype=torch.int32)
        grid = (triton.cdiv(index_count, _LINK_BLOCK),)
        _link_positions[grid](
            indices.contiguous(), *lists, index_count, _LINK_BLOCK, _LINK_CHUNK, num_warps=1
        )
        _linked_indices[indices] = (indices._version, lists)
    return ScatterPlan(indices.contiguous(), *lists)


def scatter_rows(output: Tensor, plan: ScatterPlan, rows: Tensor, scale: float = 1.0) -> None:
    """Add `scale * rows[i]` to `output[plan.indices[i]]`, for a contiguous `output`."""
    _linked_indices.clear()
    if plan.successors is None:
        output.index_add_(0, plan.indices, rows, alpha=scale)
        return
    grid, constants = _get_launch_shape(*rows.shape)
    _scatter_lists[grid](*plan, rows.contiguous(), output, scale, len(rows), *constants)


class MeanGather(torch.autograd.Function):
    """The mean of several matrices at each tensor of row indices."""

    @staticmethod
    def forward(ctx: Any, index_tensors: list[Tensor], *matrices: Tensor) -> tuple[Tensor, ...]:
        ctx.matrix_shape = matrices[0].shape
        ctx.matrix_count = len(matrices)
        if any(ctx.needs_input_grad):
            ctx.plans = [plan_scatter(indices) for indices in index_tensors]
        sources = tuple(matrix.contiguous() for matrix in matrices)
        outputs = []
        for indices in index_tensors:
            output = sources[0].new_empty(len(indices), ctx.matrix_shape[1])
            grid, constants = _get_launch_shape(*output.shape)
            _gather_mean[grid](sources, indices.contiguous(), output, len(indices), *constants)
            outputs.append(output)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *row_gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradient = row_gradients[0].new_zeros(ctx.matrix_shape)
        for plan, rows in zip(ctx.plans, row_gradients, strict=True):
            scatter_rows(gradient, plan, rows, 1 / ctx.matrix_count)
        return None, *[gradient] * ctx.matrix_count


def _get_launch_shape(row_count: int, width: int) -> tuple[tuple[int, int], tuple[int, int, int]]:
    strip_width = min(_STRIP_WIDTH, triton.next_power_of_2(width))
    grid = (triton.cdiv(row_count, _BLOCK_ROWS), triton.cdiv(width, strip_width))
    return grid, (width, strip_width, _BLOCK_ROWS)
