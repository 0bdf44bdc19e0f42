import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphcf.data.histories import Histories
from graphcf.data.matrices import build_indptr
from graphcf.ops.channel_products import (
    ChannelMatrix,
    compute_dots_at_columns,
    compute_products_at_columns,
    compute_sparse_dots_at_rows,
    multiply_dense,
    select_top_products,
)
from graphcf.ops.topk import TopKRequest
from graphcf.ops.transitions import count_transitions


def generate_matrix(rng, shape, channel_count):
    pattern = csr_array(rng.random(shape) < 0.3)
    values = rng.standard_normal((pattern.nnz, channel_count), np.float32)
    return ChannelMatrix(pattern.indptr, pattern.indices, values, shape[1])


def densify_channels(matrix):
    """Return float64 of shape (channel_count, row_count, column_count)."""
    pattern = matrix.indices, matrix.indptr
    channels = matrix.values.T.astype(np.float64)
    return np.stack([csr_array((x, *pattern), matrix.shape).toarray() for x in channels])


@pytest.mark.parametrize("seed", range(3))
def test_top_products_match_dense_definition(seed):
    rng = np.random.default_rng(seed)
    left = generate_matrix(rng, (300, 9), 2)
    right = generate_matrix(rng, (9, 40), 3)
    scales = rng.random(40, np.float32)
    is_excluded = rng.random((300, 40)) < 0.2
    allowed = rng.random(40) < 0.8
    request = TopKRequest(6, csr_array(is_excluded), np.zeros(300), allowed)
    columns, scores = select_top_products(left, right, scales, request)
    expected = densify_channels(left)[0] @ densify_channels(right)[0] * scales
    expected[is_excluded | ~allowed | (expected <= 0)] = -np.inf
    np.testing.assert_allclose(scores, -np.sort(-expected)[:, :6], atol=1e-5)
    expected_columns = np.where(np.isfinite(scores), np.argsort(-expected)[:, :6], -1)
    np.testing.assert_array_equal(columns, expected_columns)


def test_products_at_columns_match_dense_definition():
    rng = np.random.default_rng(0)
    left = generate_matrix(rng, (7, 9), 2)
    right = generate_matrix(rng, (9, 20), 3)
    columns = rng.permuted(np.tile(np.arange(-1, 20, dtype=np.int32), (7, 1)), axis=1)
    vectors = rng.standard_normal((20, 3, 5), np.float32)
    dense = rng.standard_normal((9, 5), np.float32)

    def gather_columns(products):
        return (
            products.reshape(7, 20, 6)[np.arange(7)[:, None], columns] * (columns >= 0)[..., None]
        )

    products = np.einsum("arm,bmc->rcba", densify_channels(left), densify_channels(right))
    actual = compute_products_at_columns(left, right, columns)
    np.testing.assert_allclose(actual, gather_columns(products), atol=1e-5)
    products = np.einsum("arm,md,cbd->rcba", densify_channels(left), dense, vectors)
    actual = compute_dots_at_columns(multiply_dense(left, dense, 2), vectors, columns)
    np.testing.assert_allclose(actual, gather_columns(products), atol=1e-4)


def test_sparse_dots_match_dense_definition():
    rng = np.random.default_rng(0)
    left = generate_matrix(rng, (7, 9), 2)
    right = generate_matrix(rng, (20, 9), 1)
    rows = rng.integers(-1, 20, (7, 30), np.int32)
    products = np.einsum("arm,cm->rca", densify_channels(left), densify_channels(right)[0])
    expected = products[np.arange(7)[:, None], rows] * (rows >= 0)[..., None]
    np.testing.assert_allclose(compute_sparse_dots_at_rows(left, right, rows), expected, atol=1e-5)


def test_truncate_rows_keeps_largest_magnitudes():
    matrix = generate_matrix(np.random.default_rng(0), (30, 20), 2)
    expected = densify_channels(matrix)
    magnitudes = np.abs(expected[0])
    expected *= magnitudes >= np.sort(magnitudes)[:, [-4]]
    np.testing.assert_array_equal(densify_channels(matrix.truncate_rows(4)), expected)


def test_inconsistent_arrays_are_rejected():
    matrix = generate_matrix(np.random.default_rng(0), (5, 8), 1)
    matrix.check_format()
    with pytest.raises(ValueError, match="indices"):
        replace(matrix, indices=matrix.indices + 7).check_format()
    with pytest.raises(ValueError, match="Shape mismatch"):
        multiply_dense(matrix, np.zeros((7, 2), np.float32), 1)


@pytest.mark.parametrize("k", [3, 12])
def test_transitions_match_loop_definition(k):
    rng = np.random.default_rng(0)
    indptr = build_indptr(rng.integers(0, 12, 20))
    items = rng.integers(12, size=indptr[-1], dtype=np.int32)
    timestamps = np.cumsum(rng.random(len(items)))
    slow, fast = rng.random((2, len(items)), np.float32) + np.float32(0.1)
    expected = np.zeros((4, 12, 12))
    for start, stop in itertools.pairwise(indptr):
        for j in range(start, stop):
            for i in range(start, stop):
                if abs(i - j) <= 3 and items[i] != items[j]:
                    is_near = abs(timestamps[i] - timestamps[j]) <= 0.8
                    weights = np.array([slow[i], slow[i] * (i > j), slow[i] * is_near, fast[i]])
                    expected[:, items[j], items[i]] += weights / abs(i - j) ** 0.5
    expected *= expected[0] >= np.sort(expected[0])[:, [-k]]
    actual = count_transitions(Histories(indptr, items, 12, timestamps), slow, fast, 0.8, 3, k)
    np.testing.assert_allclose(densify_channels(actual), expected, rtol=1e-5)
