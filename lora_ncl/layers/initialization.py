"""The initial embeddings (section 3.1 of the LoRA-NCL paper)."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat
from scipy.sparse import csr_array

from graphcf.ops.als import fit_als
from graphcf.ops.normalization import normalize_rows
from graphcf.ops.svd import compute_randomized_svd, normalize_by_degree
from graphcf.settings import Fraction, Settings

_MIN_RELATIVE_NORM = 1e-4  # of the mean row norm; a shorter row of factors is rounding error


class InitializationSettings(Settings):
    """The `model` keys that select the initialization."""

    init: Literal["xavier", "svd", "mf"]
    init_scale: PositiveFloat
    svd_normalised: bool
    mf_unobserved_weight: Fraction
    mf_regularisation: NonNegativeFloat


def initialize_embeddings(
    interactions: csr_array,
    embedding_dim: int,
    settings: InitializationSettings,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Return the float32 user and item embeddings, each with `embedding_dim` columns."""
    embeddings = [initialize_xavier(count, embedding_dim, rng) for count in interactions.shape]
    if settings.init != "xavier":
        factors = _factorize_interactions(interactions, embedding_dim, settings, rng)
        for side_embeddings, side_factors in zip(embeddings, factors, strict=True):
            _copy_nonzero_rows(side_factors, side_embeddings)
    return [settings.init_scale * side_embeddings for side_embeddings in embeddings]


def initialize_noisy_embeddings(
    factors: np.ndarray, embedding_dim: int, weight: float, rng: np.random.Generator
) -> np.ndarray:
    """Return unit rows: a random direction, plus `weight` times the direction of `factors`."""
    embeddings = normalize_rows(rng.standard_normal((len(factors), embedding_dim), np.float32))
    embeddings[:, : factors.shape[1]] += weight * normalize_rows(factors)
    return normalize_rows(embeddings)


def initialize_xavier(row_count: int, column_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a float32 matrix from Xavier's uniform distribution."""
    bound = np.sqrt(6 / (row_count + column_count))
    return rng.uniform(-bound, bound, (row_count, column_count)).astype(np.float32)


def _factorize_interactions(
    interactions: csr_array, rank: int, settings: InitializationSettings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    if settings.init == "mf":  # Eq. 12
        unobserved_weight = settings.mf_unobserved_weight
        return fit_als(interactions, rank, unobserved_weight, settings.mf_regularisation, rng)
    matrix = normalize_by_degree(interactions) if settings.svd_normalised else interactions
    user_factors, _, item_factors = compute_randomized_svd(matrix, rank, rng)  # Eq. 11
    return user_factors, item_factors


def _copy_nonzero_rows(factors: np.ndarray, embeddings: np.ndarray) -> None:
    """Zeros would get no gradient, so the random values stay where `factors` are zero or absent.

    That is in the columns past the matrix's rank, and in small connected components of the graph.
    """
    norms = np.linalg.norm(factors, axis=1)
    is_nonzero = norms > _MIN_RELATIVE_NORM * norms.mean()
    embeddings[is_nonzero, : factors.shape[1]] = factors[is_nonzero]
