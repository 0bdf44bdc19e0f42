from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit, logsumexp, softmax

from graphcf.data.histories import Histories
from graphcf.ops.candidate_lists import compute_history_digests
from graphcf.ops.normalization import normalize_rows
from graphcf.ranking.top_k import rank_items
from graphcf.scorers import Factors, Queries
from graphcf.scorers.graph_features import compute_graph_statistics
from graphcf.scorers.reranker import ResidualReranker
from graphcf.scorers.serialization import decode_value, encode_value
from graphcf.scorers.two_stage import CandidateCache, TwoStage

USER_COUNT, ITEM_COUNT, PAGE_SIZE = 30, 60, 8
ALL_USERS = np.arange(USER_COUNT)
ALL_ITEMS = np.ones(ITEM_COUNT, bool)


@pytest.fixture(scope="module")
def train_mask():
    return np.random.default_rng(0).random((USER_COUNT, ITEM_COUNT)) < 0.3


@pytest.fixture(scope="module")
def two_stage(train_mask):
    rng = np.random.default_rng(1)

    def draw_array(*shape):
        return rng.standard_normal(shape, np.float32)

    weights = csr_array(draw_array(ITEM_COUNT, ITEM_COUNT) * (rng.random((ITEM_COUNT,) * 2) < 0.05))
    users = normalize_rows(draw_array(USER_COUNT, 6))
    items = draw_array(ITEM_COUNT, 6)
    bias = draw_array(ITEM_COUNT)
    kernel = csr_array(np.maximum(draw_array(ITEM_COUNT, ITEM_COUNT) - 1, 0))
    retriever = Factors(users, items, bias, draw_array(ITEM_COUNT, 6), weights, kernel, 0.8)
    shapes = (2, 28, 5), (2, 5), (2, 5), (2, 28)
    parameters = [draw_array(*shape) / 3 for shape in shapes]
    reranker = ResidualReranker(draw_array(28), rng.random(28, np.float32), *parameters, 0.5)
    pages = rank_users(retriever, train_mask, PAGE_SIZE)
    graph = compute_graph_statistics(retriever, to_matrix(train_mask), pages, rng)
    return TwoStage(retriever, graph, reranker, PAGE_SIZE)


@pytest.fixture(scope="module")
def cached_scorer(two_stage, train_mask):
    digests = compute_history_digests(to_matrix(train_mask), to_matrix(train_mask))
    cache = CandidateCache(*rank_users(two_stage, train_mask, PAGE_SIZE), digests, ALL_ITEMS)
    return replace(two_stage, cache=cache)


def to_matrix(mask):
    return csr_array(mask, dtype=np.float32)


def rank_users(two_stage, histories, k, users=ALL_USERS, exclude=None, allowed=ALL_ITEMS, **fields):
    queries = Queries(Histories.from_matrix(to_matrix(histories)), users, **fields)
    exclude = to_matrix(histories if exclude is None else exclude)
    return rank_items(two_stage, queries, exclude, k, allowed)


def compute_dense_list(two_stage, train_mask, history, user, exclude, allowed):
    """One user's whole list, from the equations in float64."""
    retriever, reranker, graph = two_stage.retriever, two_stage.reranker, train_mask.astype(float)
    is_known = 0 <= user < USER_COUNT
    vector = retriever.users[user] if is_known else history @ retriever.history.astype(float)
    vector = vector / np.linalg.norm(vector)
    kernel = retriever.kernel.toarray()
    weight_terms = history @ retriever.links.toarray() + 0.8 * np.log1p(history @ kernel)
    scores = retriever.items @ vector + retriever.bias + weight_terms
    order = np.argsort(-scores)
    order = order[~(history & exclude)[order]]

    def compute_node_features(adjacency, vectors, neighbors, neighbor_degrees):
        degrees = adjacency.sum(axis=1, keepdims=True)
        means = adjacency @ np.column_stack([np.log(neighbor_degrees), neighbors]) / degrees
        cosines = [(means[:, 1:] * other).sum(axis=1) for other in (vectors, means[:, 1:])]
        return np.column_stack([np.log(degrees), means[:, 0], *cosines])

    unit_items = normalize_rows(retriever.items.astype(float))
    user_degrees, item_degrees = graph.sum(axis=1), graph.sum(axis=0)
    page = order[:PAGE_SIZE]
    probabilities = softmax(scores[page])
    cooccurrences = two_stage.graph.cooccurrences.toarray()
    item_cosines = np.maximum(unit_items @ unit_items.T, 0)
    user_cosines = graph @ history / np.sqrt(user_degrees * history.sum())
    norms = [(item_cosines**p @ (history / item_degrees**0.5)) ** (1 / p) for p in (1, 2, 4, 8)]
    norms += [(user_cosines**p @ graph) ** (1 / p) for p in (1, 2, 4, 8)]
    features = np.column_stack(
        [
            *(scores, scores - scores[order[0]], scores - logsumexp(scores[page]), weight_terms),
            np.log1p(history @ kernel),
            np.log1p(100 * history @ cooccurrences / history.sum() ** 0.5),
            unit_items @ (probabilities @ unit_items[page]),
            np.log1p(30 * probabilities @ kernel[page]),
            *np.log(0.01 + np.array(norms)),
            compute_node_features(
                np.tile(history, (ITEM_COUNT, 1)), vector, unit_items, item_degrees
            ),
            compute_node_features(graph.T, unit_items, retriever.users, user_degrees),
            two_stage.graph.item_features[:, 4:],
        ]
    )
    inputs = np.clip((features - reranker.feature_mean) / (reranker.feature_std + 1e-3), -5, 5)
    hidden = inputs @ reranker.hidden_weights + reranker.hidden_bias[:, None]
    outputs = np.einsum("fih,fh->fi", hidden * expit(hidden), reranker.output_weights)
    outputs += reranker.linear_weights @ inputs.T
    corrected = scores + 0.5 * (outputs[user % 2] if is_known else outputs.mean(axis=0))
    order = order[allowed[order]]
    pages = np.split(order, range(PAGE_SIZE, len(order), PAGE_SIZE))
    ranked = np.concatenate([page[np.argsort(-corrected[page])] for page in pages])
    return ranked[~exclude[ranked]]


@pytest.mark.parametrize("k", [3, PAGE_SIZE, 20, 100])
@pytest.mark.parametrize("seed", range(4))
def test_lists_match_dense_definition(cached_scorer, train_mask, seed, k):
    """Rows mix known and new users, changed histories, and exclusions that differ from them."""
    rng = np.random.default_rng(seed)

    def draw_entries(probability):
        return (rng.random(train_mask.shape) < probability) & (rng.random((USER_COUNT, 1)) < 0.3)

    users = np.where(rng.random(USER_COUNT) < 0.7, ALL_USERS, rng.choice([-1, 99], USER_COUNT))
    histories = train_mask ^ draw_entries(0.03)
    exclude = (histories & ~draw_entries(0.2)) | draw_entries(0.6)
    allowed = rng.random(ITEM_COUNT) < [1, 1, 0.95, 0.3][seed]
    items, scores = rank_users(cached_scorer, histories, k, users, exclude, allowed)
    for row, user in enumerate(users):
        expected = compute_dense_list(
            cached_scorer, train_mask, histories[row], user, exclude[row], allowed
        )
        np.testing.assert_array_equal(items[row][items[row] >= 0], expected[:k])
    assert (scores[:, 1:] <= scores[:, :-1]).all()
    assert (np.isfinite(scores) == (items >= 0)).all()


def test_item_statistics_match_dense_definition(two_stage, train_mask):
    graph = train_mask.astype(float)
    user_degrees, item_degrees = graph.sum(axis=1), graph.sum(axis=0)
    weights = two_stage.retriever.kernel.toarray().T * item_degrees**0.5
    expected = [weights @ np.log(item_degrees) / weights.sum(axis=1), np.log1p(weights.sum(axis=1))]
    items, scores = rank_users(two_stage.retriever, train_mask, PAGE_SIZE)
    predictions = np.zeros_like(graph)
    np.put_along_axis(predictions, items, softmax(scores, axis=1) * user_degrees[:, None], axis=1)
    for user_weights in (user_degrees**0, user_degrees**-0.8):
        expected.append(np.log(0.01 + user_weights @ predictions / (user_weights @ graph)))
    np.testing.assert_allclose(two_stage.graph.item_features[:, 4:].T, expected, atol=1e-5)

    squared_cosines = (graph.T @ graph) ** 2 / np.outer(item_degrees, item_degrees)
    np.fill_diagonal(squared_cosines, 0)
    actual = two_stage.graph.cooccurrences.toarray()
    np.testing.assert_allclose(actual[actual > 0], squared_cosines[actual > 0], rtol=1e-5)
    np.testing.assert_allclose(np.sort(actual)[:, -50:], np.sort(squared_cosines)[:, -50:], 1e-5)


def test_cache_serves_only_unchanged_queries(cached_scorer, train_mask):
    cache = replace(cached_scorer.cache, scores=cached_scorer.cache.scores + 1000)
    marked_scorer = replace(cached_scorer, cache=cache)

    def find_hits(histories=train_mask, **arguments):
        return rank_users(marked_scorer, histories, 3, **arguments)[1][:, 0] > 500

    assert find_hits().all()
    assert not find_hits(users=None).any()
    histories = train_mask.copy()
    histories[4] = np.roll(histories[4], 1)  # other items, the same length
    assert np.flatnonzero(~find_hits(histories)).tolist() == [4]
    blocked_item = cache.items[0, -1]
    hits = find_hits(allowed=np.arange(ITEM_COUNT) != blocked_item)
    np.testing.assert_array_equal(hits, (cache.items != blocked_item).all(axis=1))


def test_cache_misses_if_more_items_are_allowed(two_stage, train_mask):
    allowed = np.arange(ITEM_COUNT) % 2 == 0
    digests = compute_history_digests(to_matrix(train_mask), to_matrix(train_mask))
    cache = CandidateCache(
        *rank_users(two_stage, train_mask, PAGE_SIZE, allowed=allowed), digests, allowed
    )
    actual, _ = rank_users(replace(two_stage, cache=cache), train_mask, 5)
    np.testing.assert_array_equal(actual, rank_users(two_stage, train_mask, 5)[0])


@pytest.mark.parametrize("case", ["include_repeats", "empty_history"])
def test_retriever_ranks_alone(cached_scorer, train_mask, case):
    histories = train_mask & (case != "empty_history")
    arguments = {"exclude": train_mask & False, "include_repeats": case == "include_repeats"}
    actual, _ = rank_users(cached_scorer, histories, 20, **arguments)
    expected, _ = rank_users(cached_scorer.retriever, histories, 20, **arguments)
    np.testing.assert_array_equal(actual, expected)


def test_score_matrix_agrees_with_first_page(cached_scorer, train_mask):
    queries = Queries(Histories.from_matrix(to_matrix(train_mask)), ALL_USERS)
    scores = np.where(train_mask, -np.inf, cached_scorer.compute_scores(queries))
    expected, _ = rank_users(cached_scorer, train_mask, PAGE_SIZE)
    np.testing.assert_array_equal(np.argsort(-scores)[:, :PAGE_SIZE], expected)


def test_large_batch_matches_single_block(two_stage, train_mask, monkeypatch):
    expected, _ = rank_users(two_stage, train_mask, 20)
    monkeypatch.setattr("graphcf.scorers.two_stage.BLOCK_CANDIDATES", 100)
    np.testing.assert_array_equal(rank_users(two_stage, train_mask, 20)[0], expected)


def test_serialization_round_trip_preserves_lists(cached_scorer, train_mask):
    arrays = {}
    restored = decode_value(encode_value(cached_scorer, "scorer", arrays), arrays)
    for users in (ALL_USERS, None):
        expected = rank_users(cached_scorer, train_mask, 5, users)
        np.testing.assert_array_equal(rank_users(restored, train_mask, 5, users), expected)


@pytest.mark.parametrize(
    "key", ["graph.user_degrees", "graph.item_degrees", "reranker.hidden_bias", "cache.items"]
)
def test_truncated_array_is_rejected(cached_scorer, key):
    arrays = {}
    description = encode_value(cached_scorer, "scorer", arrays)
    arrays[f"scorer.{key}"] = arrays[f"scorer.{key}"][:-1]
    with pytest.raises(ValueError, match="Shape mismatch"):
        decode_value(description, arrays)


def test_popular_items_keep_a_bounded_number_of_users(two_stage, train_mask):
    rng = np.random.default_rng(0)
    pages = rank_users(two_stage.retriever, train_mask, PAGE_SIZE)
    graph = compute_graph_statistics(
        two_stage.retriever, to_matrix(train_mask), pages, rng, max_item_users=9
    )
    degrees = train_mask.sum(axis=0)
    assert degrees.min() < 9 < degrees.max()
    np.testing.assert_array_equal(graph.item_users.sum(axis=1), np.minimum(degrees, 9))
