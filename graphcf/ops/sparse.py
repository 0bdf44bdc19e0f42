"""A constant sparse matrix times a dense one, with its gradient."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from graphcf.errors import MissingDependencyError
from graphcf.ops.backend import is_device_resident, select_backend
from graphcf.ops.cpu.sparse import StripCsr
from graphcf.ops.gather import gather_rows
from graphcf.ops.precision import get_sparse_product_dtype
from graphcf.ops.reference.sparse import TensorCsr

SparseLibrary = Literal["embedding_bag", "torch_sparse"]
# For a matrix M: M, Mᵀ, or the symmetric [[0, M], [Mᵀ, 0]].
_Form = Literal["plain", "transposed", "bipartite"]
# Above this fraction of the entries, copying and transposing some rows costs more than it saves.
_MAX_SELECTED_FRACTION = 0.4


class SparseMatrix:
    """Offers `matrix @ dense` and `matrix.T @ dense`, on the device of `dense`.

    The first product on a device copies the matrix there. Later ones do not involve the host.

    Args:
        library: `torch_sparse` multiplies through that package instead of the back end.
    """

    def __init__(self, matrix: csr_array, library: SparseLibrary = "embedding_bag") -> None:
        if library == "torch_sparse":
            _import_torch_sparse()
        self._matrix = matrix
        self._library = library
        self._is_transposed = False
        self._values: Tensor | None = None
        # Caches. `T` shares all four, and `with_values` on a GPU the first three.
        self._csr_forms: dict[_Form, csr_array] = {}
        self._operands: dict[tuple, Any] = {}
        self._value_orders: dict[tuple, Tensor] = {}
        self._reweighted_operands: dict[tuple, Any] = {}

    @property
    def T(self) -> Self:
        """The transpose."""
        transposed = copy.copy(self)
        transposed._is_transposed = not self._is_transposed
        return transposed

    def with_values(self, values: Tensor) -> "SparseMatrix":
        """Return a matrix with this sparsity pattern, and constant `values` of shape `(nnz,)`.

        They are in the order of the entries of the `csr_array`. Zeros cost little.
        """
        if is_device_resident(values):
            reweighted = copy.copy(self)
            reweighted._values = values.detach()
            reweighted._reweighted_operands = {}
            return reweighted
        matrix = replace_values(self._matrix, values.detach().numpy())
        compact = SparseMatrix(matrix, self._library)
        return compact.T if self._is_transposed else compact

    def __matmul__(self, dense: Tensor) -> Tensor:
        forms: list[_Form] = ["plain", "transposed"]
        form, transposed_form = reversed(forms) if self._is_transposed else forms
        needs_gradient = dense.requires_grad and torch.is_grad_enabled()
        transposed = self._get_operand(transposed_form, dense) if needs_gradient else None
        return _Product.apply(dense, self._get_operand(form, dense), transposed)

    def multiply_rows(self, indices: Tensor, dense: Tensor) -> Tensor:
        """Return `(matrix @ dense)[indices]`. A CPU skips the other rows, if that is faster."""
        if not is_device_resident(dense):
            matrix = self._get_csr_form("transposed" if self._is_transposed else "plain")
            rows, inverse = indices.unique(return_inverse=True)
            entry_count = np.diff(matrix.indptr)[rows.numpy()].sum()
            if entry_count < _MAX_SELECTED_FRACTION * matrix.nnz:
                return gather_rows(
                    SparseMatrix(matrix[rows.numpy()], self._library) @ dense, inverse
                )
        return gather_rows(self @ dense, indices)

    def propagate_layers(
        self, rows: Tensor, columns: Tensor, layer_count: int
    ) -> list[Sequence[Tensor]]:
        """Return layers 1 to `layer_count` of propagation over the matrix's bipartite graph.

        A layer maps the pair (rows, columns) to (matrix @ columns, matrix.T @ rows).

        Args:
            rows: An embedding for each row, of shape `(row_count, width)`.
            columns: An embedding for each column, of shape `(column_count, width)`.
        """
        if self._fuses_layers(rows, layer_count):
            from graphcf.ops.cuda.sparse import LayerPropagation

            sides = self._apply_fused(LayerPropagation, rows, columns, layer_count)
            return [sides[start : start + 2] for start in range(0, len(sides), 2)]
        layers: list[Sequence[Tensor]] = []
        for _ in range(layer_count):
            layers.append((self @ columns, self.T @ rows))
            rows, columns = layers[-1]
        return layers

    def sum_layers(
        self,
        rows: Tensor,
        columns: Tensor,
        layer_count: int,
        reduce_columns: Callable[[Tensor], Tensor] | None = None,
    ) -> Sequence[Tensor]:
        """Return the sum of (rows, columns) and all of `propagate_layers`, by Horner's rule.

        Args:
            reduce_columns: If the matrix is a shard of rows, sums `matrix.T @ rows` over shards.
        """
        if not reduce_columns and self._fuses_layers(rows, layer_count):
            from graphcf.ops.cuda.sparse import LayerSum

            return self._apply_fused(LayerSum, rows, columns, layer_count)
        sums = (rows, columns)
        for _ in range(layer_count):
            row_sums = (self @ sums[1]).add_(rows)
            column_sums = self.T @ sums[0]
            if reduce_columns:
                column_sums = reduce_columns(column_sums)
            sums = (row_sums, column_sums.add_(columns))
        return sums

    def _fuses_layers(self, rows: Tensor, layer_count: int) -> bool:
        is_plain = self._library != "torch_sparse" and not self._is_transposed
        return is_plain and layer_count > 0 and select_backend(rows) == "cuda"

    def _apply_fused(self, function: Any, rows: Tensor, columns: Tensor, layer_count: int) -> Any:
        adjacency = self._get_operand("bipartite", rows)
        dtype = get_sparse_product_dtype(rows)
        return function.apply(rows, columns, adjacency, layer_count, dtype)

    def _get_csr_form(self, form: _Form) -> csr_array:
        if form not in self._csr_forms:
            self._csr_forms[form] = _convert_form(self._matrix, form)
        return self._csr_forms[form]

    def _get_operand(self, form: _Form, dense: Tensor) -> Any:
        """Return the back end's object for `form`. It has `values` and `multiply_dense`."""
        key = (form, select_backend(dense), dense.device)
        if key not in self._operands:
            operand_type = self._select_operand_type(dense)
            if is_device_resident(dense):  # the host's copy is not kept
                matrix = _convert_form(self._matrix, form)
            else:
                matrix = self._get_csr_form(form)
            self._operands[key] = operand_type(matrix, dense.device)
        if self._values is None:
            return self._operands[key]
        if key not in self._value_orders:
            offsets = np.arange(self._matrix.nnz, dtype=np.int32)
            pattern = (self._matrix.indices, self._matrix.indptr)
            numbered = csr_array((offsets, *pattern), self._matrix.shape)
            order = _convert_form(numbered, form).data
            self._value_orders[key] = torch.from_numpy(order).to(dense.device)
        if key not in self._reweighted_operands:
            operand = copy.copy(self._operands[key])
            operand.values = self._values.index_select(0, self._value_orders[key])
            self._reweighted_operands[key] = operand
        return self._reweighted_operands[key]

    def _select_operand_type(self, dense: Tensor) -> type:
        if self._library == "torch_sparse":
            return _TorchSparseCsr
        backend = select_backend(dense)
        if backend == "cuda":
            from graphcf.ops.cuda.sparse import SegmentedCsr

            return SegmentedCsr
        return StripCsr if backend == "cpu" else TensorCsr


def replace_values(pattern: csr_array, values: np.ndarray) -> csr_array:
    """Return a matrix with `values` at the entries of `pattern`, without those that are zero."""
    matrix = csr_array((values, pattern.indices, pattern.indptr), pattern.shape, copy=True)
    matrix.eliminate_zeros()
    return matrix


def _convert_form(matrix: csr_array, form: _Form) -> csr_array:
    if form == "plain":
        return matrix
    transposed = csr_array(matrix.T)
    if form == "transposed":
        return transposed
    values = np.concatenate([matrix.data, transposed.data])
    indices = np.concatenate([matrix.indices + matrix.shape[0], transposed.indices])
    indptr = np.concatenate([matrix.indptr, matrix.nnz + transposed.indptr[1:]])
    return csr_array((values, indices, indptr), (sum(matrix.shape), sum(matrix.shape)))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, operand: Any, transposed: Any) -> Tensor:
        ctx.transposed = transposed
        ctx.dtype = get_sparse_product_dtype(dense)
        return operand.multiply_dense(dense, ctx.dtype)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transposed.multiply_dense(upstream, ctx.dtype), None, None


class _TorchSparseCsr(TensorCsr):
    def __init__(self, matrix: csr_array, device: torch.device) -> None:
        super().__init__(matrix, device)
        self._pattern = _import_torch_sparse()(
            rowptr=self.indptr.long(), col=self.columns.long(), sparse_sizes=matrix.shape
        )

    def multiply_dense(self, dense: Tensor, dtype: torch.dtype) -> Tensor:
        return self._pattern.set_value(self.values, layout="csr") @ dense


def _import_torch_sparse() -> type:
    try:
        from torch_sparse import SparseTensor
    except ImportError:
        raise MissingDependencyError(
            "model.propagation=torch_sparse needs torch-sparse: run `make torch-sparse`."
        ) from None
    return SparseTensor
