import numpy as np
import pytest
from scipy.sparse import csr_array, random_array

from graphcf.ops.cpu.sparse_term import compute_term_block
from graphcf.ops.sparse_term import add_sparse_term, compute_term_entries
from graphcf.ops.top_products import select_top_products
from graphcf.ops.topk_types import SparseTerm, TopKRequest

ROW_COUNT, INNER_COUNT = 9, 12


def build_term(column_count, parts=("linear", "logarithmic")):
    """Return a term whose summands share a few columns, and its dense float64 value."""
    rng = np.random.default_rng(0)
    used_columns = rng.choice(column_count, 15, replace=False)
    left = random_array((ROW_COUNT, INNER_COUNT), density=0.3, dtype=np.float32, rng=rng).toarray()
    left[2] = 0
    dense = {name: np.zeros((INNER_COUNT, column_count)) for name in ("linear", "logarithmic")}
    for name in parts:
        values = rng.random((INNER_COUNT, 15)) * (rng.random((INNER_COUNT, 15)) < 0.4)
        dense[name][:, used_columns] = -values if name == "linear" else 5 * values
    matrices = {name: csr_array(dense[name], dtype=np.float32) for name in parts}
    expected = left @ dense["linear"] + 0.7 * np.log1p(left @ dense["logarithmic"])
    return SparseTerm(csr_array(left), log_weight=0.7, **matrices), expected


@pytest.mark.parametrize("parts", [(), ("linear",), ("logarithmic",), ("linear", "logarithmic")])
@pytest.mark.parametrize("column_count", [20, 50_000], ids=["array", "hash_table"])
def test_term_matches_dense_definition(column_count, parts):
    term, expected = build_term(column_count, parts)
    scores = add_sparse_term(np.ones(expected.shape, np.float32), term)
    np.testing.assert_allclose(scores, 1 + expected, atol=1e-6)

    indptr, indices, values = compute_term_block(term, slice(1, 7), column_count)
    block = csr_array((values, indices, indptr), (6, column_count))
    np.testing.assert_allclose(block.toarray(), expected[1:7], atol=1e-6)
    assert block.nnz == np.count_nonzero(expected[1:7])

    columns = np.argsort(-np.abs(expected), axis=1)[:, [0, 3, 3, -1, 1]]
    actual = compute_term_entries(term, columns, column_count)
    np.testing.assert_allclose(actual, np.take_along_axis(expected, columns, axis=1), atol=1e-6)


def test_top_products_include_logarithmic_term():
    term, expected = build_term(200)
    rng = np.random.default_rng(1)
    queries, keys = (rng.standard_normal((n, 4), np.float32) / 4 for n in expected.shape)
    allowed = rng.random(200) < 0.7
    request = TopKRequest(10, csr_array(expected.shape), np.arange(ROW_COUNT), allowed)
    columns, _ = select_top_products(queries, keys, np.zeros(200, np.float32), request, term)
    scores = np.where(allowed, queries @ keys.T + expected, -np.inf)
    np.testing.assert_array_equal(columns, np.argsort(-scores)[:, :10])


@pytest.mark.parametrize("shape", [(ROW_COUNT, 19), (ROW_COUNT + 1, 20)])
def test_wrong_score_shape_is_rejected(shape):
    with pytest.raises(ValueError, match="Shape mismatch"):
        add_sparse_term(np.zeros(shape, np.float32), build_term(20)[0])
