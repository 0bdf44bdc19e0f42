"""The definition of a half sweep of `graphcf.ops.als`."""

import numpy as np


def solve_factors(
    observed: np.ndarray, fixed: np.ndarray, unobserved_weight: float, regularization: float
) -> np.ndarray:
    """Return the optimal row factors of the dense `observed`, given column factors `fixed`."""
    weights = np.where(observed > 0, 1, unobserved_weight)
    grams = np.einsum("rc,ci,cj->rij", weights, fixed, fixed)
    grams += regularization * np.eye(fixed.shape[1])
    return np.linalg.solve(grams, (observed @ fixed)[:, :, None])[:, :, 0]
