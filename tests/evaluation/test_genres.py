import numpy as np
import pytest

from graphcf.evaluation import genres as module
from graphcf.evaluation.genres import compute_genre_precision


def build_unit_vectors(*degrees):
    return np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def generate_items(count, seed):
    rng = np.random.default_rng(seed)
    genres = [tuple(rng.choice(list("abcdef"), rng.integers(0, 3), False)) for _ in range(count)]
    return rng.standard_normal((count, 8)), genres


def test_precision_matches_worked_example():
    # The item at 4° has no genre, so it is neither a query nor a neighbor.
    result = compute_genre_precision(
        build_unit_vectors(0, 4, 10, 30, 90), [("a",), (), ("a", "b"), ("c",), ("b",)]
    )
    assert result["precision@1"] == pytest.approx((1 + 1 + 0 + 0) / 4)
    assert result["precision@2"] == pytest.approx((0.5 + 0.5 + 0 + 0.5) / 4)
    assert result["chance"] == pytest.approx((1 + 2 + 0 + 1) / 3 / 4)
    assert result["precision@200"] == pytest.approx(result["chance"])


@pytest.mark.parametrize("seed", range(3))
def test_precision_matches_dense_definition(seed):
    vectors, genres = generate_items(400, seed)
    result = compute_genre_precision(vectors, genres)
    unit = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True))[list(map(bool, genres))]
    sets = [set(names) for names in genres if names]
    has_common_genre = np.array([[bool(a & b) for b in sets] for a in sets])
    ranked = (-(unit @ unit.T)).argsort(axis=1)[:, 1:]
    hits = np.take_along_axis(has_common_genre, ranked, axis=1)
    assert result.pop("chance") == pytest.approx(hits.mean())
    expected = {f"precision@{k}": hits[:, :k].mean() for k in (*range(1, 21), 50, 100, 200)}
    assert result == pytest.approx(expected, abs=1e-4)


def test_missing_vectors_do_not_inflate_precision():
    vectors, genres = build_unit_vectors(0, 1, 50, 90), [("a",), ("a",), ("b",), ("c",)]
    full_result = compute_genre_precision(vectors, genres)
    vectors[2:] = 0
    assert (
        compute_genre_precision(vectors, genres)["precision@1"] == full_result["precision@1"] == 0.5
    )
    assert compute_genre_precision(vectors, genres)["chance"] == full_result["chance"]


def test_equal_vectors_have_random_precision():
    result = compute_genre_precision(np.ones((600, 4)), [(str(i // 100),) for i in range(600)])
    assert result["precision@10"] == pytest.approx(result["chance"], abs=0.02)


def test_query_sample_is_deterministic(monkeypatch):
    vectors, genres = generate_items(1500, 0)
    vectors[:, 0] += [5 * ("a" in names) for names in genres]
    full_result = compute_genre_precision(vectors, genres)
    monkeypatch.setattr(module, "MAX_QUERIES", 400)
    assert (
        compute_genre_precision(vectors, genres)
        == compute_genre_precision(vectors, genres)
        != full_result
    )
    assert compute_genre_precision(vectors, genres) == pytest.approx(full_result, abs=0.06)


@pytest.mark.parametrize("genres", [[(), ()], [("a",), ()]])
def test_fewer_than_two_items_with_genres_give_no_result(genres):
    assert compute_genre_precision(build_unit_vectors(0, 1), genres) == {}
