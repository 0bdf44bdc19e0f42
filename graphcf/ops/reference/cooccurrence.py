"""The definition of `graphcf.ops.cooccurrence`."""

import numpy as np


def compute_similarities(
    interactions: np.ndarray, shrinkage: float, min_count: int, subtract_expected: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the dense similarities, which are 0 for a pair that cannot be kept, and the counts."""
    counts = interactions.T @ interactions
    degree_products = np.outer(counts.diagonal(), counts.diagonal())
    np.fill_diagonal(counts, 0)
    excess = counts - degree_products / len(interactions) if subtract_expected else counts
    similarities = excess / (np.sqrt(degree_products) + shrinkage)
    return np.where(counts >= min_count, similarities.clip(0), 0), counts
