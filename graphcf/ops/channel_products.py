"""Products of sparse matrices that hold several values, or channels, for each entry.

The time of a row depends on the entries that it reaches, and not on the number of columns.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from graphcf.data.matrices import build_indptr, expand_indptr
from graphcf.ops.cpu import channel_products as kernels
from graphcf.ops.cpu.topk import rank_row_blocks
from graphcf.ops.topk import TopK, TopKRequest

_BLOCK_ROWS = 256


@dataclass(frozen=True)
class ChannelMatrix:
    """CSR matrices with one sparsity pattern. A row has no repeated column.

    Attributes:
        indptr: int32 offsets of shape `(row_count + 1,)`.
        indices: int32 columns of shape `(entry_count,)`.
        values: float32, of shape `(entry_count, channel_count)`.
    """

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    column_count: int

    @classmethod
    def from_matrices(cls, *matrices: csr_array) -> "ChannelMatrix":
        """Return one channel for each of `matrices`, which have the same pattern."""
        pattern = matrices[0]
        values = np.stack([matrix.data for matrix in matrices], axis=1, dtype=np.float32)
        indptr = pattern.indptr.astype(np.int32)
        return cls(indptr, pattern.indices.astype(np.int32), values, pattern.shape[1])

    @classmethod
    def from_padded(
        cls, columns: np.ndarray, values: np.ndarray, column_count: int
    ) -> "ChannelMatrix":
        """Convert `columns` `(row_count, k)`, where -1 is padding, and their channel `values`."""
        is_entry = columns >= 0
        indptr = build_indptr(is_entry.sum(axis=1))
        return cls(indptr, columns[is_entry], values[is_entry], column_count)

    @property
    def shape(self) -> tuple[int, int]:
        """`(row_count, column_count)`."""
        return len(self.indptr) - 1, self.column_count

    @property
    def channel_count(self) -> int:
        """The number of values of an entry."""
        return self.values.shape[1]

    @cached_property
    def kernel_arrays(self) -> kernels.ChannelArrays:
        """The arrays in the types that the kernels are compiled for."""
        values = np.ascontiguousarray(self.values, np.float32)
        return self.indptr.view(np.uint32), self.indices.view(np.uint32), values

    def select_channels(self, channels: slice) -> "ChannelMatrix":
        """Return the matrix with only `channels`."""
        return replace(self, values=self.values[:, channels])

    def to_csr(self) -> csr_array:
        """Return channel 0."""
        return csr_array((self.values[:, 0], self.indices, self.indptr), self.shape)

    def pad_shape(self, added_rows: int, added_columns: int) -> "ChannelMatrix":
        """Return the matrix with empty rows and columns appended. It shares its entries."""
        indptr = np.pad(self.indptr, (0, added_rows), mode="edge")
        return replace(self, indptr=indptr, column_count=self.column_count + added_columns)

    def truncate_rows(self, k: int) -> "ChannelMatrix":
        """Return the `k` entries of each row with the largest magnitudes in channel 0."""
        lengths = np.diff(self.indptr)
        if lengths.max(initial=0) <= k:
            return self
        rows = expand_indptr(self.indptr).astype(np.int64)
        magnitude_bits = np.abs(self.values[:, 0]).view(np.int32)  # ordered like the floats
        order = np.argsort((rows << 32) - magnitude_bits)
        entries = np.sort(order[np.arange(len(rows)) - self.indptr[rows] < k])
        indptr = build_indptr(np.minimum(lengths, k))
        return ChannelMatrix(indptr, self.indices[entries], self.values[entries], self.column_count)

    def check_format(self) -> None:
        """Raise `ValueError` unless the arrays are safe for the kernels, which check no index."""
        if self.indptr.dtype != np.int32 or self.indices.dtype != np.int32:
            raise ValueError(f"expected int32 indices, not {self.indices.dtype}")
        self.to_csr().check_format()
        row_lengths = np.diff(self.indptr)
        if ((row_lengths < 0) | (row_lengths > self.column_count)).any():
            raise ValueError(f"indptr has a row length outside [0, {self.column_count}]")


def select_top_products(
    left: ChannelMatrix, right: ChannelMatrix, column_scales: np.ndarray, request: TopKRequest
) -> TopK:
    """Return each row's largest positive entries of (left @ right) × column_scales, in channel 0.

    Args:
        column_scales: float32, of shape `(right.column_count,)`.
    """
    _check_product(left, right.shape[0])
    factors = left.kernel_arrays, right.kernel_arrays
    return rank_row_blocks(
        lambda rows, block: kernels.push_row_products(rows.start, *factors, column_scales, block),
        request,
        _BLOCK_ROWS,
    )


def compute_products_at_columns(
    left: ChannelMatrix, right: ChannelMatrix, columns: np.ndarray
) -> np.ndarray:
    """Return left @ right at `columns`, for each pair of a right and a left channel.

    Args:
        columns: int32, of shape `(row_count, k)`, distinct in each row; -1 is padding.

    Returns:
        float32, of shape `(row_count, k, right.channel_count * left.channel_count)`.
    """
    _check_product(left, right.shape[0])
    output = np.zeros((*columns.shape, right.channel_count, left.channel_count), np.float32)
    kernels.add_products_at_columns(
        left.kernel_arrays, right.kernel_arrays, right.column_count, columns, output
    )
    return output.reshape(*columns.shape, right.channel_count * left.channel_count)


def compute_sparse_dots_at_rows(
    left: ChannelMatrix, right: ChannelMatrix, right_rows: np.ndarray
) -> np.ndarray:
    """Return left @ rightᵀ at `right_rows`, for each left channel and channel 0 of `right`.

    Args:
        right_rows: int32, of shape `(row_count, k)`; -1 is padding, and gives zeros.

    Returns:
        float32, of shape `(row_count, k, left.channel_count)`.
    """
    _check_product(left, right.column_count)
    output = np.zeros((*right_rows.shape, left.channel_count), np.float32)
    kernels.add_sparse_dots_at_rows(
        left.kernel_arrays, right.kernel_arrays, right.column_count, right_rows, output
    )
    return output


def multiply_dense(left: ChannelMatrix, dense: np.ndarray, channel_count: int) -> np.ndarray:
    """Return left @ dense for the first channels, of shape `(row_count, channel_count, dim)`."""
    _check_product(left, len(dense))
    channel_count = min(channel_count, left.channel_count)
    output = np.zeros((left.shape[0], channel_count, dense.shape[1]), np.float32)
    kernels.add_dense_product(left.kernel_arrays, dense, output)
    return output


def compute_dots_at_columns(
    queries: np.ndarray, vectors: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the dot products of each row's `queries` with the `vectors` of its `columns`.

    Args:
        queries: float32, of shape `(row_count, query_channel_count, dim)`.
        vectors: float32, of shape `(column_count, vector_channel_count, dim)`.
        columns: int32, of shape `(row_count, k)`; -1 is padding, and gives zeros.

    Returns:
        float32, of shape `(row_count, k, vector_channel_count * query_channel_count)`.
    """
    output = np.zeros((*columns.shape, vectors.shape[1], queries.shape[1]), np.float32)
    kernels.write_dots_at_columns(queries, vectors, columns, output)
    return output.reshape(*columns.shape, vectors.shape[1] * queries.shape[1])


def _check_product(left: ChannelMatrix, right_row_count: int) -> None:
    if left.column_count != right_row_count:
        raise ValueError(
            f"Shape mismatch: left.shape={left.shape}, expected {right_row_count} columns."
        )
