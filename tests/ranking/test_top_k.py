import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from graphcf.data.histories import Histories
from graphcf.errors import UserError
from graphcf.ranking.single_row import build_row_matrix
from graphcf.ranking.top_k import rank_items
from graphcf.scorers import Factors, ItemWeights, Queries
from graphcf.scorers.stored_candidates import StoredCandidates

PROPERTY_SETTINGS = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def build_queries(history_mask, users=None):
    histories = Histories.from_matrix(csr_array(np.float32(history_mask)))
    return Queries(histories, np.arange(len(histories)) if users is None else users)


def rank_new_items(scorer, history_mask, k, allowed=None, users=None):
    queries = build_queries(history_mask, users)
    allowed = np.ones(scorer.item_count, bool) if allowed is None else allowed
    return rank_items(scorer, queries, queries.histories.matrix, k, allowed)


def assert_top_k(top_k, dense_scores, excluded_mask, k, **tolerances):
    """Check `top_k` against a sort of `dense_scores`; ties may fall in any order."""
    items, scores = top_k
    masked_scores = np.where(excluded_mask, -np.inf, dense_scores)
    tolerances = {"rtol": 0} | tolerances
    np.testing.assert_allclose(scores, -np.sort(-masked_scores)[:, :k], **tolerances)
    item_scores = np.where(items < 0, -np.inf, np.take_along_axis(masked_scores, items, 1))
    np.testing.assert_allclose(scores, item_scores, **tolerances)
    np.testing.assert_array_equal(items < 0, scores == -np.inf)
    sorted_items = np.sort(items)
    assert not ((np.diff(sorted_items) == 0) & (sorted_items[:, 1:] >= 0)).any()


@st.composite
def draw_problem(draw):
    """Return a scorer, its dense scores, a history mask and an allowed mask.

    Small integers make every score exact, and many scores equal.
    """
    user_count = draw(st.sampled_from([1, 2, 7, 260]))
    item_count = draw(st.integers(1, 140))
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    history_mask = random.random((user_count, item_count)) < draw(st.sampled_from([0, 0.2, 1]))
    allowed = random.random(item_count) < draw(st.sampled_from([1, 0.5, 0]))
    weights = np.float32(random.integers(-2, 3, (item_count, item_count)))
    weights *= random.random(weights.shape) < 0.1
    dense_scores = history_mask @ weights
    kind = draw(st.sampled_from(["factors", "sparse", "dense"]))
    if kind != "factors":
        scorer = ItemWeights(csr_array(weights) if kind == "sparse" else weights)
        return scorer, dense_scores, history_mask, allowed
    users = np.float32(random.integers(-2, 3, (user_count, 3)))
    items = np.float32(random.integers(-2, 3, (item_count, 3)))
    scorer = Factors(users, items, items[:, 0].copy(), items, csr_array(weights))
    return scorer, dense_scores + users @ items.T + items[:, 0], history_mask, allowed


@PROPERTY_SETTINGS
@given(draw_problem(), st.integers(1, 150))
def test_top_k_matches_dense_sort(problem, k):
    scorer, dense_scores, history_mask, allowed = problem
    top_k = rank_new_items(scorer, history_mask, k, allowed)
    assert_top_k(top_k, dense_scores, history_mask | ~allowed, k)


@PROPERTY_SETTINGS
@given(draw_problem(), st.integers(1, 20))
def test_ranking_is_independent_of_k_batch_and_filter(problem, k):
    scorer, _, history_mask, allowed = problem
    full_ranking = rank_new_items(scorer, history_mask, scorer.item_count)[0][-1]
    expected = [item for item in full_ranking if item >= 0 and allowed[item]][:k]
    last_user = np.array([len(history_mask) - 1])
    (actual,), _ = rank_new_items(scorer, history_mask[last_user], k, allowed, last_user)
    assert actual[actual >= 0].tolist() == expected


@PROPERTY_SETTINGS
@given(st.lists(st.integers(0, 9)))
def test_row_matrix_matches_scipy(columns):
    matrix = build_row_matrix(np.array(columns, int), 10)
    matrix.check_format()
    assert matrix.indices.tolist() == sorted(set(columns))
    assert (matrix + matrix).toarray().tolist() == [[2 * (i in columns) for i in range(10)]]


@pytest.mark.parametrize("user_count", [4, 300])
def test_new_users_in_mixed_batch_are_folded_in(user_count):
    random = np.random.default_rng(0)
    items = random.standard_normal((30, 4), np.float32)
    retriever = Factors(items[:2], items, items[:, 0], items)
    history_mask = random.random((user_count, 30)) < 0.3
    users = np.resize([1, -1, 2, 0], user_count)
    vectors = history_mask @ items
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors[np.isin(users, [0, 1])] = items[users[np.isin(users, [0, 1])]]
    dense_scores = vectors @ items.T + items[:, 0]
    top_k = rank_new_items(retriever, history_mask, 5, users=users)
    assert_top_k(top_k, dense_scores, history_mask, 5, atol=1e-5)

    scorer = StoredCandidates(retriever, csr_array(([np.float32(99)], ([1], [7])), (2, 30)))
    dense_scores[users == 1, 7] = 99
    top_k = rank_new_items(scorer, history_mask, 5, users=users)
    assert_top_k(top_k, dense_scores, history_mask, 5, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("k", [1, 50, 5000])
def test_tiled_batch_matches_single_queries(k):
    random = np.random.default_rng(0)
    users = np.float32(random.integers(-3, 4, (300, 4)))
    items = np.float32(random.integers(-3, 4, (4200, 4)))
    coordinates = random.integers(4200, size=(2, 9000))
    weights = csr_array((np.float32(random.integers(1, 4, 9000)), coordinates), (4200, 4200))
    scorer = Factors(users, items, items[:, 0], items, weights)
    history_mask = random.random((300, 4200)) < 0.3
    allowed = random.random(4200) < 0.9

    top_k = rank_new_items(scorer, history_mask, k, allowed)

    dense_scores = users @ items.T + items[:, 0] + history_mask @ weights
    assert_top_k(top_k, dense_scores, history_mask | ~allowed, k)
    for row in np.arange(0, 300, 50)[:, None]:
        single_items, _ = rank_new_items(scorer, history_mask[row], k, allowed, row)
        np.testing.assert_array_equal(top_k[0][row], single_items)


@pytest.mark.parametrize("dim", [0, 1, 7, 64, 130])
@pytest.mark.parametrize("scale", [1e-3, 1.0])
def test_large_batch_scores_have_float32_precision(dim, scale):
    """At the small scale, bfloat16 alone could not distinguish the items."""
    random = np.random.default_rng(dim)
    users = 1 + scale * random.standard_normal((270, dim), np.float32)
    items = 1 + scale * random.standard_normal((900, dim), np.float32)
    items *= 1 + scale * random.pareto(2, (900, 1)).astype(np.float32)
    bias = scale * random.standard_normal(900, np.float32)
    history_mask = random.random((270, 900)) < 0.1
    top_k = rank_new_items(Factors(users, items, bias, items), history_mask, 20)
    dense_scores = users.astype(float) @ items.T + bias
    assert_top_k(top_k, dense_scores, history_mask, 20, rtol=2e-6, atol=1e-6)


def test_item_weight_promotes_item_with_lowest_dense_score():
    vectors = np.ones((500, 2), np.float32)
    weights = csr_array((np.float32([1000]), ([0], [499])), (500, 500))
    scorer = Factors(vectors[:300], vectors, -np.arange(500, dtype=np.float32), vectors, weights)
    history_mask = np.arange(300)[:, None] % 2 == np.arange(500)
    assert rank_new_items(scorer, history_mask, 2)[0].tolist() == [[499, 1], [0, 2]] * 150


@pytest.mark.parametrize("query_count", [1, 40, 1100])
@pytest.mark.parametrize("k", [3, 15, 200])
@pytest.mark.parametrize("blocked_fraction", [0, 0.5])
def test_stored_candidates_replace_retriever_scores(query_count, k, blocked_fraction):
    random = np.random.default_rng(0)
    users = random.standard_normal((1100, 4), np.float32)
    items = random.standard_normal((90, 4), np.float32)
    history_mask = random.random((1100, 90)) < 0.1
    allowed = random.random(90) < 0.8
    dense_scores = users @ items.T
    ranks = np.argsort(np.argsort(np.where(history_mask, np.inf, -dense_scores)))
    is_candidate = ranks < random.integers(20, size=(1100, 1))
    dense_scores += is_candidate * random.random(dense_scores.shape, np.float32) * 5
    retriever = Factors(users, items, np.zeros(90, np.float32), items)
    scorer = StoredCandidates(retriever, csr_array(dense_scores * is_candidate))
    rows = random.permutation(1100)[:query_count]
    queries = build_queries(history_mask[rows], rows)
    excluded_mask = history_mask[rows] | (random.random((query_count, 90)) < blocked_fraction)

    top_k = rank_items(scorer, queries, csr_array(excluded_mask), k, allowed)

    np.testing.assert_allclose(scorer.compute_scores(queries), dense_scores[rows], atol=1e-5)
    assert_top_k(top_k, dense_scores[rows], excluded_mask | ~allowed, k, atol=1e-5)


def test_sparse_and_dense_weights_rank_identically():
    random = np.random.default_rng(0)
    weights = np.float32(random.integers(-2, 3, (90, 90)) * (random.random((90, 90)) < 0.05))
    history_mask = random.random((600, 90)) < 0.1
    allowed = random.random(90) < 0.9
    np.testing.assert_array_equal(
        rank_new_items(ItemWeights(csr_array(weights)), history_mask, 70, allowed),
        rank_new_items(ItemWeights(weights), history_mask, 70, allowed),
    )


@pytest.mark.parametrize("user_count", [3, 300])
def test_negative_infinite_bias_excludes_item(user_count):
    vectors = np.ones((300, 4), np.float32)
    scorer = Factors(vectors, vectors[:3], np.float32([1, -np.inf, 2]), vectors[:3])
    items, _ = rank_new_items(scorer, np.zeros((user_count, 3)), 3)
    assert items.tolist() == [[2, 0, -1]] * user_count


def test_nan_score_in_large_batch_raises():
    vectors = np.ones((300, 4), np.float32)
    vectors[299, 3] = np.nan
    scorer = Factors(vectors, vectors, np.zeros(300, np.float32), vectors)
    with pytest.raises(UserError, match="NaN"):
        rank_new_items(scorer, np.zeros((300, 300)), 3)
