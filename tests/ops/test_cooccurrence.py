import numpy as np
import pytest
from scipy.sparse import csr_array

from graphcf.ops.cooccurrence import find_top_cooccurrences
from graphcf.ops.reference.cooccurrence import compute_similarities


def test_definition_matches_worked_example():
    interactions = np.array([[1, 1, 0], [1, 1, 0], [1, 0, 1], [1, 0, 0]], float)
    similarities, counts = compute_similarities(interactions, 1, 1, False)
    np.testing.assert_array_equal(counts, [[0, 2, 1], [2, 0, 0], [1, 0, 0]])
    np.testing.assert_allclose(similarities[0], [0, 2 / (8**0.5 + 1), 1 / 3])
    assert not compute_similarities(interactions, 1, 1, True)[0].any()  # item 0 is independent


@pytest.mark.parametrize(("min_count", "subtract_expected"), [(1, False), (3, True)])
@pytest.mark.parametrize("k", [0, 4, 40])
@pytest.mark.parametrize("tracking_cost", [0, 10**6], ids=["tracked", "dense"])
def test_top_pairs_match_definition(k, min_count, subtract_expected, tracking_cost, monkeypatch):
    monkeypatch.setattr("graphcf.ops.cpu.cooccurrence._TRACKING_COST", tracking_cost)
    rng = np.random.default_rng(k)
    interactions = (rng.random((60, 40)) < rng.random(40) ** 2 / 2).astype(np.float32)
    options = (2, min_count, subtract_expected)
    expected, expected_counts = compute_similarities(interactions.astype(float), *options)

    similarities, counts = find_top_cooccurrences(csr_array(interactions), k, *options)

    actual = similarities.toarray()
    expected_top = np.pad(-np.sort(-expected)[:, :k], [(0, 0), (0, 40 - k)])
    np.testing.assert_allclose(-np.sort(-actual), expected_top, atol=1e-6)
    np.testing.assert_allclose(actual, expected * (actual > 0), atol=1e-6)
    np.testing.assert_array_equal(counts.toarray(), expected_counts * (actual > 0))
