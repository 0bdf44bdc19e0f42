from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from graphcf.errors import TrainingError
from graphcf.ops.reference import topk as reference
from graphcf.ops.screened_keys import ScreenedKeys
from graphcf.ops.sparse_sums import select_top_sparse_products
from graphcf.ops.top_entries import select_top_entries
from graphcf.ops.top_products import select_top_products
from graphcf.ops.topk import TopKRequest, select_top_k
from graphcf.ops.topk_types import SparseTerm


def rank_scores(scores, k, exclude_mask=None, allowed=None, tie_seeds=None):
    exclude = csr_array(scores.shape if exclude_mask is None else exclude_mask)
    tie_seeds = np.arange(len(scores)) if tie_seeds is None else tie_seeds
    allowed = np.ones(scores.shape[1], bool) if allowed is None else allowed
    request = TopKRequest(k, exclude, tie_seeds, allowed)
    return select_top_k(lambda rows: scores[rows].copy(), request)


@pytest.mark.parametrize("seed", range(30))
def test_top_k_matches_full_sort(seed, monkeypatch):
    monkeypatch.setattr("graphcf.ops.topk._BLOCK_SCORES", 1)  # many blocks, on the thread pool
    rng = np.random.default_rng(seed)
    row_count, column_count, k = rng.integers(1, 200, 3)
    scores = rng.standard_normal((row_count, column_count), np.float32).round(seed % 3 * 3)
    exclude_mask = rng.random(scores.shape) < rng.random((row_count, 1))
    allowed = rng.random(column_count) < 0.8
    masked_scores = np.where(exclude_mask | ~allowed, -np.inf, scores)

    top_columns, top_scores = rank_scores(scores, k, exclude_mask, allowed)

    np.testing.assert_array_equal(top_scores, -np.sort(-masked_scores)[:, :k])
    np.testing.assert_array_equal(top_columns < 0, np.isinf(top_scores))
    is_filled = top_columns >= 0
    assert not (np.diff(np.sort(top_columns)) == 0)[np.sort(top_columns)[:, 1:] >= 0].any()
    actual_scores = np.take_along_axis(masked_scores, top_columns, axis=1)
    np.testing.assert_array_equal(actual_scores[is_filled], top_scores[is_filled])


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    row_count=st.integers(1, 140),
    column_count=st.integers(1, 200),
    dim=st.integers(0, 9),
    k=st.integers(1, 70),
    allowed_fraction=st.sampled_from([0, 0.8, 1]),
)
@patch("graphcf.ops.top_entries._BLOCK_ROWS", 50)
@patch("graphcf.ops.sparse_sums._BLOCK_ROWS", 50)
def test_every_top_k_op_equals_definition(seed, row_count, column_count, dim, k, allowed_fraction):
    """Small integers make every sum exact, and many scores equal."""
    rng = np.random.default_rng(seed)

    def sample_integers(*shape):
        return rng.integers(-2, 3, shape).astype(np.float32)

    def assert_ranks(actual, scores):
        np.testing.assert_array_equal(actual, reference.select_top_k(scores, request))

    exclude = csr_array(rng.random((row_count, column_count)) < rng.random((row_count, 1)))
    allowed = rng.random(column_count) < allowed_fraction
    request = TopKRequest(k, exclude, rng.integers(1000, size=row_count), allowed)
    queries = sample_integers(row_count, dim)
    keys = sample_integers(column_count, dim)
    bias = sample_integers(column_count)
    factors = (
        csr_array(sample_integers(row_count, 3)),
        csr_array(sample_integers(3, column_count)),
    )
    sparse_scores = (factors[0] @ factors[1]).toarray()
    scores = queries @ keys.T + bias + sparse_scores

    assert_ranks(select_top_k(lambda rows: scores[rows].copy(), request), scores)
    assert_ranks(select_top_products(queries, keys, bias, request, SparseTerm(*factors)), scores)
    assert_ranks(select_top_sparse_products(*factors, request), sparse_scores)
    actual = select_top_entries(csr_array(scores), np.arange(row_count), request)
    assert_ranks(actual, np.where(scores == 0, -np.inf, scores))
    screened_keys = ScreenedKeys(keys, bias)
    rows = [
        screened_keys.select_top_k(
            query, min(k, column_count), excluded.astype(np.int32), allowed, seed, addends
        )
        for query, excluded, seed, addends in zip(
            queries,
            np.split(exclude.indices, exclude.indptr[1:-1]),
            request.tie_seeds.tolist(),
            sparse_scores,
            strict=True,
        )
    ]
    assert_ranks(np.concatenate([top_k for top_k, _ in rows], axis=1), scores)
    assert all(length == (top_k[0] >= 0).sum() for top_k, length in rows)


def test_screening_separates_keys_closer_than_its_rounding():
    rng = np.random.default_rng(0)
    query = rng.standard_normal(48, np.float32)
    keys = rng.standard_normal(48, np.float32) + 1e-2 * rng.standard_normal((500, 48), np.float32)
    (columns, _), _ = ScreenedKeys(keys, np.zeros(500)).select_top_k(
        query, 20, np.empty(0, np.int32), np.ones(500, bool), 0
    )
    assert columns[0].tolist() == np.argsort(-keys.astype(float) @ query)[:20].tolist()


def test_screening_raises_at_nan_key():
    keys = np.repeat(-np.arange(200, dtype=np.float32)[:, None], 2, axis=1)
    keys[150, 1] = np.nan
    with pytest.raises(TrainingError, match="NaN"):
        ScreenedKeys(keys, np.zeros(200)).select_top_k(
            np.ones(2, np.float32), 3, np.empty(0, np.int32), np.ones(200, bool), 0
        )


def test_ties_are_uniform_at_every_rank():
    top_columns, _ = rank_scores(np.zeros((20_000, 100), np.float32), 5)
    for rank_columns in top_columns.T:
        counts = np.bincount(rank_columns, minlength=100)
        assert ((counts - 200) ** 2 / 200).sum() < 160  # χ² with 99 degrees of freedom: p ≈ 1e-4


def test_tie_order_depends_only_on_seed():
    scores = np.zeros((10, 300), np.float32)
    single_row, _ = rank_scores(scores[:1], 7, tie_seeds=np.array([6]))
    np.testing.assert_array_equal(single_row[0], rank_scores(scores, 300)[0][6, :7])


@pytest.mark.parametrize("column", [0, 70, 199])
def test_nan_score_raises(column):
    scores = -np.arange(200, dtype=np.float32)[None]
    scores[0, column] = np.nan
    with pytest.raises(TrainingError, match="NaN"):
        rank_scores(scores, 3)


def test_empty_batch():
    assert rank_scores(np.zeros((0, 5), np.float32), 3)[0].shape == (0, 3)
