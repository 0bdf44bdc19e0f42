"""The product of a CSR matrix and a dense one, balanced across rows of any degree.

Rows are cut into segments of bounded length, which are sorted by length. A program sums several
segments side by side. A second launch adds up the rows that have more than one segment.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from scipy.sparse import csr_array
from torch import Tensor

# The rows of the two sides of a bipartite graph.
TensorPair = Sequence[Tensor]

_SEGMENT_LENGTH = 64
_BLOCK_SEGMENTS = 16
_STRIP_WIDTH = 64
_UNROLL = 8
_WARP_COUNT = 4


@triton.jit(do_not_specialize=["segment_count", "top_row_count"])
def _sum_segments(
    starts, lengths, destinations, columns, values, dense, partial_sums,
    top_addend, bottom_addend, top_output, bottom_output, joint_output,
    segment_count, top_row_count,
    WIDTH: tl.constexpr, STRIP_WIDTH: tl.constexpr, BLOCK_SEGMENTS: tl.constexpr,
    UNROLL: tl.constexpr,
):  # fmt: skip
    """Without `columns` and `values`, a segment is a range of the rows of `dense`."""
    first_segment = tl.program_id(0) * BLOCK_SEGMENTS
    segments = first_segment + tl.arange(0, BLOCK_SEGMENTS)[:, None]
    lanes = tl.program_id(1) * STRIP_WIDTH + tl.arange(0, STRIP_WIDTH)[None, :]
    is_segment = segments < segment_count
    is_lane = (lanes < WIDTH) | (WIDTH % STRIP_WIDTH == 0)
    start = tl.load(starts + segments, is_segment, 0)
    length = tl.load(lengths + segments, is_segment, 0)
    max_length = tl.load(lengths + first_segment)

    total = tl.zeros((BLOCK_SEGMENTS, STRIP_WIDTH), tl.float32)
    offset = 0
    while offset < max_length:
        for step in tl.static_range(UNROLL):
            entry = start + offset + step
            is_entry = offset + step < length
            if columns is None:
                total += tl.load(dense + entry.to(tl.int64) * WIDTH + lanes, is_entry & is_lane, 0)
            else:
                column = tl.load(columns + entry, is_entry, 0).to(tl.int64)
                value = tl.load(values + entry, is_entry, 0)
                row = tl.load(dense + column * WIDTH + lanes, (value != 0) & is_lane, 0)
                total += value * row.to(tl.float32)
        offset += UNROLL

    destination = tl.load(destinations + segments, is_segment, 0).to(tl.int64)
    is_stored = is_segment & is_lane
    if partial_sums is not None:
        partial_offsets = (-1 - destination) * WIDTH + lanes
        tl.store(partial_sums + partial_offsets, total, is_stored & (destination < 0))
    is_row = is_stored & (destination >= 0)
    is_top = is_row & (destination < top_row_count)
    is_bottom = is_row & (destination >= top_row_count)
    offsets = destination * WIDTH + lanes
    bottom_offsets = (destination - top_row_count) * WIDTH + lanes
    if top_addend is not None:
        total += tl.load(top_addend + offsets, is_top, 0)
        total += tl.load(bottom_addend + bottom_offsets, is_bottom, 0)
    if top_output is not None:
        tl.store(top_output + offsets, total, is_top)
    if bottom_output is not None:
        tl.store(bottom_output + bottom_offsets, total, is_bottom)
    if joint_output is not None:
        tl.store(joint_output + offsets, total.to(joint_output.dtype.element_ty), is_row)


class _Segments(NamedTuple):
    """Ranges of entries, longest first. A destination is a row, or ~index of a partial sum."""

    starts: Tensor
    lengths: Tensor
    destinations: Tensor


class SegmentedCsr:
    """A CSR matrix on `device`. `values` may be replaced; a zero costs no load of a dense row."""

    def __init__(self, matrix: csr_array, device: torch.device) -> None:
        self.row_count = matrix.shape[0]
        self.columns = torch.from_numpy(matrix.indices).to(device, torch.int32)
        self.values = torch.from_numpy(matrix.data).to(device, torch.float32)

        segment_counts = np.maximum(-(-np.diff(matrix.indptr) // _SEGMENT_LENGTH), 1)
        rows = np.repeat(np.arange(self.row_count), segment_counts)
        first_segments = segment_counts.cumsum() - segment_counts
        ranks = np.arange(len(rows)) - first_segments[rows]
        starts = matrix.indptr[rows] + ranks * _SEGMENT_LENGTH
        lengths = np.minimum(matrix.indptr[rows + 1] - starts, _SEGMENT_LENGTH)
        is_partial = segment_counts[rows] > 1
        destinations = np.where(is_partial, -is_partial.cumsum(), rows)
        self._segments = _sort_segments(starts, lengths, destinations, device)

        split_rows = np.flatnonzero(segment_counts > 1)
        partial_counts = segment_counts[split_rows]
        first_partials = partial_counts.cumsum() - partial_counts
        self._split_rows = _sort_segments(first_partials, partial_counts, split_rows, device)
        self._partial_count = int(partial_counts.sum())

    def multiply_dense(self, dense: Tensor, dtype: torch.dtype) -> Tensor:
        """Return `matrix @ dense` in float32, after rounding `dense` to `dtype`."""
        output = dense.new_empty(self.row_count, dense.shape[1], dtype=torch.float32)
        self.multiply_into(dense.to(dtype).contiguous(), (output, None))
        return output

    def multiply_into(
        self,
        dense: Tensor,
        outputs: Sequence[Tensor | None] = (None, None),
        joint_output: Tensor | None = None,
        addends: TensorPair | None = None,
    ) -> None:
        """Compute `matrix @ dense + cat(addends)`. All tensors are contiguous.

        Args:
            outputs: Float32 tensors that receive the top rows and the bottom rows.
            joint_output: A tensor of any dtype that receives all rows.
        """
        width = dense.shape[1]
        top = addends[0] if addends else outputs[0]
        top_row_count = self.row_count if top is None else len(top)
        strip_width = min(_STRIP_WIDTH, triton.next_power_of_2(width))

        def sum_segments(segments: _Segments, *operands: Tensor | None) -> None:
            segment_count = len(segments.starts)
            grid = (triton.cdiv(segment_count, _BLOCK_SEGMENTS), triton.cdiv(width, strip_width))
            _sum_segments[grid](
                *segments, *operands, *(addends or (None, None)), *outputs, joint_output,
                segment_count, top_row_count, width, strip_width, _BLOCK_SEGMENTS, _UNROLL,
                num_warps=_WARP_COUNT,
            )  # fmt: skip

        partial_sums = dense.new_empty(self._partial_count, width, dtype=torch.float32)
        sum_segments(self._segments, self.columns, self.values, dense, partial_sums)
        if self._partial_count:
            sum_segments(self._split_rows, None, None, partial_sums, None)


def _sort_segments(
    starts: np.ndarray, lengths: np.ndarray, destinations: np.ndarray, device: torch.device
) -> _Segments:
    order = np.argsort(-lengths, kind="stable")
    arrays = [array[order].astype(np.int32) for array in (starts, lengths, destinations)]
    return _Segments(*[torch.from_numpy(array).to(device) for array in arrays])


class LayerPropagation(torch.autograd.Function):
    """The top and bottom rows of A x, A² x, …, Aᴸ x, for a symmetric A and x = cat(top, bottom)."""

    @staticmethod
    def forward(
        ctx: Any,
        top: Tensor,
        bottom: Tensor,
        adjacency: SegmentedCsr,
        layer_count: int,
        dtype: torch.dtype,
    ) -> tuple[Tensor, ...]:
        ctx.adjacency = adjacency
        ctx.dtype = dtype
        joint = _concatenate_rows((top, bottom), dtype)
        layers: list[Tensor] = []
        for layer in range(1, layer_count + 1):
            outputs = [top.new_empty(top.shape), bottom.new_empty(bottom.shape)]
            next_joint = torch.empty_like(joint) if layer < layer_count else None
            adjacency.multiply_into(joint, outputs, next_joint)
            layers += outputs
            joint = joint if next_joint is None else next_joint
        return tuple(layers)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        terms = [gradients[start : start + 2] for start in range(0, len(gradients), 2)]
        return *_evaluate_polynomial(ctx.adjacency, [None, *terms], ctx.dtype), None, None, None


class LayerSum(torch.autograd.Function):
    """The top and bottom rows of (I + A + … + Aᴸ) x, which is its own adjoint."""

    @staticmethod
    def forward(
        ctx: Any,
        top: Tensor,
        bottom: Tensor,
        adjacency: SegmentedCsr,
        layer_count: int,
        dtype: torch.dtype,
    ) -> tuple[Tensor, ...]:
        ctx.adjacency = adjacency
        ctx.term_count = layer_count + 1
        ctx.dtype = dtype
        return _evaluate_polynomial(adjacency, [(top, bottom)] * ctx.term_count, dtype)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        terms = [gradients] * ctx.term_count
        return *_evaluate_polynomial(ctx.adjacency, terms, ctx.dtype), None, None, None


def _evaluate_polynomial(
    adjacency: SegmentedCsr, terms: Sequence[Any], dtype: torch.dtype
) -> tuple[Tensor, ...]:
    """Return Σ Aˡ terms[l] by Horner's rule. A term is a pair of tensors; the first may be None."""
    terms = [term and [side.contiguous() for side in term] for term in terms]
    joint = _concatenate_rows(terms[-1], dtype)
    for term in terms[-2:0:-1]:
        next_joint = torch.empty_like(joint)
        adjacency.multiply_into(joint, joint_output=next_joint, addends=term)
        joint = next_joint
    outputs = tuple(torch.empty_like(side) for side in terms[-1])
    adjacency.multiply_into(joint, outputs, addends=terms[0])
    return outputs


def _concatenate_rows(sides: TensorPair, dtype: torch.dtype) -> Tensor:
    top, bottom = sides
    joint = top.new_empty(len(top) + len(bottom), top.shape[1], dtype=dtype)
    joint[: len(top)].copy_(top)
    joint[len(top) :].copy_(bottom)
    return joint
