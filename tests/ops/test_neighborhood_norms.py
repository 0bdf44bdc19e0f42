import numpy as np
import pytest
from scipy.sparse import csr_array

from graphcf.ops.neighborhood_norms import compute_history_norms, compute_overlap_norms

ORDERS = np.array([1, 2, 4, 8])


def compute_dense_norms(similarities, weights):
    terms = weights[..., None] * np.maximum(similarities, 0).astype(float)[..., None] ** ORDERS
    return terms.sum(axis=-2) ** (1 / ORDERS)


def generate_case(seed, density=1):
    rng = np.random.default_rng(seed)
    histories = np.float32(rng.random((40, 30)) < density * rng.random(30) ** 2)
    histories[0] = histories[:, 0] = 0  # a user without items, and an item without users
    return histories, rng.integers(30, size=(40, 7)), rng


@pytest.mark.parametrize("seed", range(3))
def test_history_norms_match_dense_definition(seed):
    histories, candidates, rng = generate_case(seed)
    vectors = rng.standard_normal((30, 5), np.float32)
    weights = rng.random(30, np.float32)
    similarities = (vectors @ vectors.T)[candidates]
    expected = compute_dense_norms(similarities, (histories * weights)[:, None])
    actual = compute_history_norms(csr_array(histories), candidates, vectors, weights)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("density", [1, 0.15])  # the kernel clears its buffer in two ways
@pytest.mark.parametrize("kept_fraction", [1, 0.5])
def test_overlap_norms_match_dense_definition(seed, density, kept_fraction):
    histories, candidates, rng = generate_case(seed, density)
    item_users = histories.T * (rng.random((30, 40)) < kept_fraction)
    degrees = np.maximum(histories.sum(axis=1), 1)
    cosines = histories @ item_users / np.sqrt(np.outer(degrees, degrees))
    expected = compute_dense_norms(cosines[:, None], item_users[candidates])
    actual = compute_overlap_norms(
        csr_array(histories), candidates, csr_array(item_users), degrees**-0.5
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
