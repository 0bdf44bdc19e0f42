from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphcf.data.histories import Histories
from graphcf.ranking.vector_fit import compute_overlap, fit_export_vectors
from graphcf.scorers import Factors, Queries
from graphcf.scorers.protocol import ExportVectors

USER_COUNT, ITEM_COUNT, DIM = 60, 1500, 128


def generate_scorer(rng, user_count=USER_COUNT, item_count=ITEM_COUNT, dim=DIM):
    """Each item has a large weight to the next one, which no vector predicts."""
    users = rng.standard_normal((user_count, dim), np.float32) / dim**0.5
    items = rng.standard_normal((item_count, dim), np.float32)
    weights = csr_array(6 * np.eye(item_count, k=1, dtype=np.float32))
    return Factors(users, items, rng.random(item_count, np.float32), items, weights)


def generate_queries(rng, user_count=USER_COUNT, item_count=ITEM_COUNT, density=0.005):
    histories = csr_array(np.float32(rng.random((user_count, item_count)) < density))
    return Queries(Histories.from_matrix(histories), np.arange(user_count))


def measure_dense_overlap(scorer, vectors, queries):
    history_penalty = 1e9 * queries.histories.matrix.toarray()
    scores = vectors.users @ vectors.items.T + (0 if vectors.bias is None else vectors.bias)
    retrieved = np.argsort(history_penalty - scores)[:, :100]
    reference = np.argsort(history_penalty - scorer.compute_scores(queries))[:, :10]
    return np.mean([np.isin(*rows) for rows in zip(reference, retrieved, strict=True)])


def fit_vectors(scorer, initial, queries):
    allowed = np.ones(scorer.item_count, bool)
    return fit_export_vectors(scorer, initial, queries, queries.histories.matrix, allowed)


@pytest.mark.parametrize("initial_kind", ["complete", "items_only", "missing_items", "rescaled"])
def test_fitted_vectors_retrieve_the_scorers_top_items(initial_kind):
    rng = np.random.default_rng(0)
    scorer = generate_scorer(rng)
    queries = generate_queries(rng)
    complete = ExportVectors(scorer.items, scorer.users, scorer.bias)
    initial = {
        "complete": complete,
        "items_only": ExportVectors(scorer.items),
        "missing_items": replace(
            complete, items=scorer.items * (rng.random((ITEM_COUNT, 1)) > 0.2)
        ),
        "rescaled": replace(complete, users=100 * scorer.users, bias=100 * scorer.bias),
    }[initial_kind]
    fitted = fit_vectors(scorer, initial, queries)
    assert measure_dense_overlap(scorer, complete, queries) < 0.6
    assert fitted.overlap == pytest.approx(measure_dense_overlap(scorer, fitted, queries))
    assert fitted.overlap > 0.9


def test_exact_vectors_are_unchanged():
    rng = np.random.default_rng(0)
    scorer = replace(generate_scorer(rng), links=None)
    initial = ExportVectors(scorer.items, scorer.users, scorer.bias)
    fitted = fit_vectors(scorer, initial, generate_queries(rng))
    assert fitted.overlap == 1
    np.testing.assert_allclose(fitted.users, scorer.users, atol=1e-4)


def test_user_vector_is_independent_of_other_queries():
    rng = np.random.default_rng(0)
    scorer = generate_scorer(rng)
    queries = generate_queries(rng)
    initial = ExportVectors(scorer.items, scorer.users, scorer.bias)
    rows = np.array([7, 3])
    actual = fit_vectors(scorer, initial, queries.select_rows(rows)).users
    np.testing.assert_allclose(actual, fit_vectors(scorer, initial, queries).users[rows], atol=1e-3)


@pytest.mark.parametrize("item_count", [1, 2, 5])
@pytest.mark.parametrize("density", [0, 0.6, 1])
def test_tiny_catalog_gives_finite_vectors(item_count, density):
    rng = np.random.default_rng(0)
    scorer = generate_scorer(rng, 6, item_count, 4)
    queries = generate_queries(rng, 6, item_count, density)
    fitted = fit_vectors(scorer, ExportVectors(scorer.items, scorer.users, scorer.bias), queries)
    assert np.isfinite(fitted.users).all()
    assert fitted.overlap == 1


def test_overlap_ignores_padding():
    reference = np.array([[4, 5, -1], [1, 2, 3]])
    assert compute_overlap(reference, np.array([[5, -1], [3, 1]])) == 3 / 5
