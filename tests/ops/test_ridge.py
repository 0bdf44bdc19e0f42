import numpy as np

from graphcf.ops.ridge import solve_ridge_regressions


def test_solutions_match_normal_equations():
    rng = np.random.default_rng(0)
    basis = rng.standard_normal((30, 6), np.float32)
    indices = rng.integers(30, size=(1100, 9))
    weights = rng.random(indices.shape, np.float32)
    weights[0] = 0
    targets = rng.standard_normal(indices.shape, np.float32)
    rows = basis[indices].astype(float)
    grams = np.eye(6) + np.einsum("rc,rci,rcj->rij", weights, rows, rows)
    expected = np.linalg.solve(grams, np.einsum("rc,rci->ri", weights * targets, rows)[..., None])
    actual = solve_ridge_regressions(basis, indices, weights, targets, 12)
    np.testing.assert_allclose(actual, expected[..., 0], atol=1e-4)
