"""The definition of `graphcf.ops.local_ridge`."""

import numpy as np


def fit_local_ridge(
    features: np.ndarray,
    targets: np.ndarray,
    source_mask: np.ndarray,
    neighbor_count: int,
    regularization: float,
) -> np.ndarray:
    """Return the dense weights of shape `(len(targets), row_count)`, from dense `features`."""
    kernel = features @ features.T
    weights = np.zeros((len(targets), len(features)))
    for row, target in enumerate(targets):
        is_candidate = source_mask & (kernel[target] > 0) & (np.arange(len(features)) != target)
        candidates = np.flatnonzero(is_candidate)
        neighbors = candidates[np.argsort(-kernel[target, candidates])[:neighbor_count]]
        gram = kernel[np.ix_(neighbors, neighbors)] + regularization * np.eye(len(neighbors))
        weights[row, neighbors] = np.linalg.solve(gram, kernel[target, neighbors])
    return weights
