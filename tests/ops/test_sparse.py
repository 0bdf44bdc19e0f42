import importlib.util
from functools import partial

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from graphcf.errors import MissingDependencyError
from graphcf.ops.backend import use_backend
from graphcf.ops.cpu.sparse import StripCsr
from graphcf.ops.precision import use_precision
from graphcf.ops.sparse import SparseMatrix
from graphcf.ops.sparse_sums import add_sparse_product

HAS_TORCH_SPARSE = importlib.util.find_spec("torch_sparse") is not None
NEEDS_TORCH_SPARSE = pytest.mark.skipif(not HAS_TORCH_SPARSE, reason="needs `make torch-sparse`")


def build_dense_matrix(density=0.2):
    """Return a 30 × 20 matrix with empty rows and an empty column."""
    rng = np.random.default_rng(0)
    matrix = rng.random((30, 20), np.float32) * (rng.random((30, 20)) < density)
    matrix[[0, 7, -2, -1]] = matrix[:, -1] = 0
    return matrix


def assert_products_match(matrix, dense):
    assert_linear_map_matches(matrix.__matmul__, dense)


def assert_linear_map_matches(multiply, dense, width=9):
    x = torch.randn(
        dense.shape[1], width, generator=torch.Generator().manual_seed(0)
    ).requires_grad_()
    actual = multiply(x)
    expected = torch.tensor(dense).double() @ x.double()
    torch.testing.assert_close(actual, expected.float())
    gradients = [torch.autograd.grad(product.sin().sum(), x) for product in (actual, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(
    "library", ["embedding_bag", pytest.param("torch_sparse", marks=NEEDS_TORCH_SPARSE)]
)
def test_product_and_gradient_match_dense(library, backend):
    dense = build_dense_matrix()
    matrix = SparseMatrix(csr_array(dense), library)
    with use_backend(backend):
        assert_products_match(matrix, dense)
        assert_products_match(matrix.T, dense.T)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_with_values_leaves_original_unchanged(backend):
    dense = build_dense_matrix()
    matrix = SparseMatrix(csr_array(dense))
    values = torch.linspace(-1, 1, np.count_nonzero(dense)).relu()
    reweighted = dense.copy()
    reweighted[dense != 0] = values
    with use_backend(backend):
        assert_products_match(matrix.with_values(values), reweighted)
        assert_products_match(matrix.with_values(values).T, reweighted.T)
        assert_products_match(matrix.T.with_values(2 * values), 2 * reweighted.T)
        assert_products_match(matrix, dense)


@pytest.mark.parametrize("indices", [[], [0], [5, 0, 5, 19], list(range(20))])
@pytest.mark.parametrize(("is_reweighted", "width"), [(False, 9), (True, 128)])
def test_selected_rows_and_gradient_match_dense(indices, is_reweighted, width, each_backend):
    dense = build_dense_matrix()
    matrix = SparseMatrix(csr_array(dense))
    indices = torch.tensor(indices, dtype=torch.int64)
    if is_reweighted:
        matrix.multiply_rows(indices, torch.ones(20, 1))  # fills the original's caches
        matrix = matrix.with_values(torch.tensor(2 * dense[dense != 0]))
        dense = 2 * dense
    for operand, expected in ((matrix, dense), (matrix.T, dense.T)):
        assert_linear_map_matches(
            partial(operand.multiply_rows, indices), expected[indices.tolist()], width
        )


def test_selected_rows_do_not_multiply_other_rows(monkeypatch):
    row_counts = []
    multiply_dense = StripCsr.multiply_dense

    def record_row_count(self, *arguments):
        row_counts.append(len(self.indptr) - 1)
        return multiply_dense(self, *arguments)

    monkeypatch.setattr(StripCsr, "multiply_dense", record_row_count)
    matrix = SparseMatrix(csr_array(build_dense_matrix()))
    matrix.multiply_rows(torch.tensor([3, 5, 3]), torch.ones(20, 4))
    matrix.multiply_rows(torch.arange(25), torch.ones(20, 4))
    assert row_counts == [2, 30]


def test_sum_layers_matches_matrix_powers():
    dense = build_dense_matrix()
    adjacency = np.block([[np.zeros((30, 30)), dense], [dense.T, np.zeros((20, 20))]])
    x = torch.rand(50, 4, generator=torch.Generator().manual_seed(0))
    actual = torch.cat(SparseMatrix(csr_array(dense)).sum_layers(x[:30], x[30:], 2))
    expected = (np.eye(50) + adjacency + adjacency @ adjacency) @ x.numpy()
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.skipif(HAS_TORCH_SPARSE, reason="torch-sparse is installed")
def test_missing_torch_sparse_names_fix():
    with pytest.raises(MissingDependencyError, match="make torch-sparse"):
        SparseMatrix(csr_array(np.eye(2, dtype=np.float32)), "torch_sparse")


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("width", [64, 192])
def test_rounded_product_is_exact_on_rounded_input(width, thread_count, monkeypatch):
    monkeypatch.setattr("graphcf.ops.cpu.sparse._MIN_ROW_REUSE", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    matrix = build_dense_matrix(0.3)
    dense = torch.tensor(np.random.default_rng(0).standard_normal((20, width), np.float32))
    actual = StripCsr(csr_array(matrix), dense.device).multiply_dense(dense, torch.bfloat16)
    np.testing.assert_allclose(actual, matrix @ dense.bfloat16().double().numpy(), atol=1e-5)


@pytest.mark.parametrize(
    ("precision", "dtype"), [("auto", torch.bfloat16), ("float32", torch.float32)]
)
def test_precision_selects_rounding_without_native_bfloat16(precision, dtype, monkeypatch):
    monkeypatch.setattr("graphcf.ops.precision.HAS_BFLOAT16", False)
    matrix = build_dense_matrix(0.3)
    generator = torch.Generator().manual_seed(0)
    dense = torch.randn(20, 128, generator=generator).requires_grad_()
    upstream = torch.randn(30, 128, generator=generator)
    with use_precision(precision):
        product = SparseMatrix(csr_array(matrix)) @ dense
    product.backward(upstream)
    rounded, rounded_upstream = (x.detach().to(dtype).double().numpy() for x in (dense, upstream))
    np.testing.assert_allclose(product.detach(), matrix @ rounded, atol=1e-5)
    np.testing.assert_allclose(dense.grad, matrix.T @ rounded_upstream, atol=1e-5)


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("width", [64, 192])
def test_blocked_product_is_independent_of_blocks_and_threads(width, is_sorted, monkeypatch):
    monkeypatch.setattr("graphcf.ops.cpu.sparse._MIN_ROW_REUSE", 0)
    monkeypatch.setattr("graphcf.ops.cpu.blocked_sparse._MIN_SEGMENT_LENGTH", 0)
    rng = np.random.default_rng(0)
    matrix = csr_array(build_dense_matrix(0.3))
    if not is_sorted:
        matrix.indices = rng.permutation(20).astype(np.int32)[matrix.indices]
    dense = torch.tensor(rng.standard_normal((width, 20), np.float32)).T
    products = []
    for block_rows, thread_count in [(2048, 1), (7, 1), (1, 3)]:
        monkeypatch.setattr("graphcf.ops.cpu.blocked_sparse._BLOCK_ROWS", block_rows)
        monkeypatch.setattr(torch, "get_num_threads", lambda count=thread_count: count)
        products.append(StripCsr(matrix, dense.device).multiply_dense(dense, torch.float32))
    np.testing.assert_allclose(products[0], matrix.toarray() @ dense.double().numpy(), atol=1e-5)
    assert all(torch.equal(product, products[0]) for product in products[1:])


def test_add_sparse_product_in_place():
    left = build_dense_matrix()
    right = build_dense_matrix(0.4).T
    output = np.ones((30, 30), np.float32)
    add_sparse_product(output, csr_array(left), csr_array(right))
    np.testing.assert_allclose(output, 1 + left @ right, rtol=1e-6)
    with pytest.raises(ValueError, match=r"Shape mismatch.*right.shape=\(20, 8\)"):
        add_sparse_product(output, csr_array(left), csr_array(right[:, :8]))
