"""Row normalization of dense arrays."""

import numpy as np


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Return the rows of `vectors` at unit length. A row of zeros is unchanged."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1)
