from dataclasses import fields, replace

import faiss
import numpy as np
import pytest
import torch
from scipy.sparse import csr_array, random_array

from graphcf.errors import ArtifactError, TrainingError
from graphcf.ops import indexed_products
from graphcf.ops.fast_scan import decode_vectors
from graphcf.ops.indexed_products import search_top_products
from graphcf.ops.inverted_index_fit import fit_inverted_index
from graphcf.ops.topk_types import InnerProducts, SparseTerm, TopKRequest
from graphcf.runtime.threads import use_threads

QUERY_COUNT, ITEM_COUNT, DIM = 40, 6000, 10
ALL_ITEMS = np.ones(ITEM_COUNT, bool)
NO_EXCLUSIONS = np.zeros((QUERY_COUNT, ITEM_COUNT), bool)


@pytest.fixture(scope="module")
def products():
    rng = np.random.default_rng(0)
    queries, keys = (rng.standard_normal((n, DIM), np.float32) for n in (QUERY_COUNT, ITEM_COUNT))
    left = random_array((QUERY_COUNT, 50), density=0.2, format="csr", dtype=np.float32, rng=rng)
    right = random_array((50, ITEM_COUNT), density=0.005, format="csr", dtype=np.float32, rng=rng)
    right.data = 12 * rng.standard_normal(right.nnz, np.float32)
    return InnerProducts(
        queries, keys, rng.standard_normal(ITEM_COUNT, np.float32), SparseTerm(left, right)
    )


@pytest.fixture(scope="module")
def index(products):
    return fit_inverted_index(products.keys, products.bias, ALL_ITEMS, products.queries, 7.0)


def compute_dense_scores(products):
    scores = products.queries.astype(float) @ products.keys.T + products.bias
    if products.sparse_term:
        scores += (products.sparse_term.left @ products.sparse_term.linear).toarray()
    return scores


def search(products, index, k=10, exclude=NO_EXCLUSIONS, allowed=ALL_ITEMS):
    row_count = len(products.queries)
    exclude = csr_array(exclude[:row_count], dtype=np.float32)
    return search_top_products(
        products, TopKRequest(k, exclude, np.zeros(row_count), allowed, index)
    )


def assert_matches_definition(products, index, k=10, exclude=NO_EXCLUSIONS, allowed=ALL_ITEMS):
    (items, scores), is_complete, _ = search(products, index, k, exclude, allowed)
    dense_scores = np.where(allowed & ~exclude, compute_dense_scores(products), -np.inf)
    expected_items = np.argsort(-dense_scores, axis=1)[:, :k]
    expected_scores = np.take_along_axis(dense_scores, expected_items, axis=1)
    assert is_complete.all()
    np.testing.assert_allclose(scores, expected_scores, atol=1e-4)
    assert np.mean(items == np.where(expected_scores > -np.inf, expected_items, -1)) > 0.999


@pytest.mark.parametrize("k", [1, 10, 300])
@pytest.mark.parametrize("has_sparse_term", [False, True])
def test_wide_margin_gives_exact_lists(products, index, k, has_sparse_term):
    sparse_term = products.sparse_term if has_sparse_term else None
    assert_matches_definition(products._replace(sparse_term=sparse_term), index, k)


@pytest.mark.parametrize("allowed_fraction", [0, 0.001, 0.02, 0.1, 0.7, 0.995])
def test_random_filter_gives_exact_lists(products, index, allowed_fraction):
    allowed = np.random.default_rng(1).random(ITEM_COUNT) < allowed_fraction
    assert_matches_definition(products, index, allowed=allowed)


def test_filter_of_the_best_items_widens_the_search(products, index):
    products = products._replace(sparse_term=None)
    scores = compute_dense_scores(products)
    assert_matches_definition(products, index, allowed=scores[0] < np.quantile(scores[0], 0.2))
    exclude = scores > np.quantile(scores, 0.8, axis=1, keepdims=True)
    assert_matches_definition(products, index, exclude=exclude)


def test_margin_trades_lists_for_recall(products, index):
    narrow_index = index.replace_search(1.0, index.changed_items)
    narrow, wide = (search(products, x) for x in (narrow_index, index))
    assert narrow.probe_counts.mean() < wide.probe_counts.mean() < len(index.centroids)
    assert (narrow.top_k[1] <= wide.top_k[1]).all() and (narrow.top_k[1] < wide.top_k[1]).any()
    expected_scores = np.take_along_axis(compute_dense_scores(products), narrow.top_k[0], axis=1)
    np.testing.assert_allclose(narrow.top_k[1], expected_scores, atol=1e-4)


def test_row_does_not_depend_on_its_batch(products, index):
    index = index.replace_search(1.0, index.changed_items)
    products = products._replace(sparse_term=None)
    for row, expected_items in enumerate(search(products, index).top_k[0]):
        actual = search(products._replace(queries=products.queries[row : row + 1]), index)
        np.testing.assert_array_equal(actual.top_k[0][0], expected_items)


def test_changed_and_new_items_are_candidates(products, index):
    keys = np.concatenate([products.keys, 9 * products.queries[:1]])
    keys[5] = 9 * products.queries[1]
    products = InnerProducts(products.queries, keys, np.append(products.bias, np.float32(0)))
    index = index.replace_search(index.margin, np.array([5, ITEM_COUNT]))
    exclude = np.zeros((QUERY_COUNT, len(keys)), bool)
    assert_matches_definition(products, index, exclude=exclude, allowed=np.ones(len(keys), bool))


def test_row_beyond_the_maximum_depth_is_incomplete(products, index, monkeypatch):
    monkeypatch.setattr(indexed_products, "_MAX_DEPTH", 2048)
    exclude = NO_EXCLUSIONS.copy()
    exclude[3, :3000] = True
    assert np.flatnonzero(~search(products, index, exclude=exclude).is_complete).tolist() == [3]


def test_faiss_scores_match_the_stored_arrays(products, index):
    queries = products.queries @ index.query_transform[:-1] + index.query_transform[-1]
    lists = np.tile(np.arange(len(index.centroids)), (QUERY_COUNT, 1))
    items, scores = index.scanner.scan_lists(queries, lists, queries @ index.centroids.T, 50, None)
    vectors = index.centroids[index.list_indices] + decode_vectors(index.codes, index.codebooks)
    np.testing.assert_allclose(scores, np.take_along_axis(queries @ vectors.T, items, 1), atol=0.1)
    errors = queries @ vectors.T - compute_dense_scores(products._replace(sparse_term=None))
    relative_errors = errors / np.linalg.norm(queries, axis=1, keepdims=True)
    stored_errors = vectors[:, -1]
    assert 0.7 < (relative_errors / stored_errors).std() < 1.1
    assert np.corrcoef(relative_errors.std(axis=0), stored_errors)[0, 1] > 0.8


def test_build_is_deterministic_and_restores_the_thread_count(products, index):
    with use_threads(2):
        expected_count = faiss.omp_get_max_threads()
        other = fit_inverted_index(products.keys, products.bias, ALL_ITEMS, products.queries, 7.0)
        search(products, other)
        assert faiss.omp_get_max_threads() == expected_count
    for field in fields(index):
        np.testing.assert_array_equal(getattr(other, field.name), getattr(index, field.name))


@pytest.mark.parametrize(("item_count", "dim"), [(1, 1), (3, 4), (20, 3)])
def test_tiny_catalog_is_indexed(products, item_count, dim):
    keys = products.keys[:item_count, :dim].copy()
    products = InnerProducts(products.queries[:, :dim].copy(), keys, products.bias[:item_count])
    allowed = ALL_ITEMS[:item_count]
    index = fit_inverted_index(keys, products.bias, allowed, products.queries, 4.0)
    assert_matches_definition(products, index, 2, NO_EXCLUSIONS[:, :item_count], allowed)


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("list_indices", lambda array: array + 1),
        ("list_indices", lambda array: array - 2),
        ("list_indices", lambda array: array.astype(np.int64)),
        ("codes", lambda array: array[:-1]),
        ("codebooks", lambda array: array[:, :8]),
        ("centroids", lambda array: array * np.nan),
        ("margin", lambda value: np.nan),
    ],
)
def test_inconsistent_arrays_are_rejected(index, name, corrupt):
    with pytest.raises(ValueError, match=f"index.{name}"):
        replace(index, **{name: corrupt(getattr(index, name))})


def test_index_of_other_vectors_is_rejected(products, index):
    with pytest.raises(ArtifactError, match="graphcf index"):
        search(products._replace(keys=products.keys[:-1]), index)


def test_nan_query_is_an_error(products, index):
    with pytest.raises(TrainingError, match="NaN"):
        search(products._replace(queries=products.queries * np.nan), index)


def test_search_on_a_thread_pool_keeps_the_thread_count_of_torch(products, index, monkeypatch):
    monkeypatch.setattr(indexed_products, "_BLOCK_ROWS", 8)
    previous_count = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert_matches_definition(products, index)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(previous_count)
