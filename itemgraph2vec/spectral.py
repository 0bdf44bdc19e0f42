"""Item vectors in closed form: the leading eigenvectors of the reweighted co-occurrence matrix.

Skip-gram on infinitely long walks factorizes a function of that matrix. Its eigenvectors are the
right singular vectors of the scaled user-item matrix, so it is never materialized.
"""

import numpy as np
from pydantic import Field, NonNegativeFloat
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from graphcf.data.matrices import compute_column_degrees, compute_row_degrees
from graphcf.data.split import Split
from graphcf.ops.svd import compute_randomized_svd
from graphcf.runtime.run import Run
from graphcf.scorers import ItemWeights
from itemgraph2vec.graph import compute_item_scales
from itemgraph2vec.vectors import VectorSettings, build_item_scorer, select_multi_item_users


class SpectralSettings(VectorSettings):
    """The `model` group of `item_spectral`. Its file in conf/model/ describes each key."""

    user_power: float = Field(ge=0, le=1)
    item_power: float = Field(ge=0, le=1)
    shrink: NonNegativeFloat = Field(le=1e6)
    value_power: float = Field(ge=0, le=4)
    iterations: int = Field(gt=0, le=100)


def fit(split: Split, settings: SpectralSettings, run: Run) -> ItemWeights:
    """Factorize `split.train`, and return the nearest-neighbor scorer of VΣ^`value_power`."""
    interactions = select_multi_item_users(split)
    embedding_dim = run.settings.embedding.size
    with run.timer.time_stage("svd"):
        rng = np.random.default_rng(run.settings.seed)
        _, singular_values, right_vectors = compute_randomized_svd(
            _scale_interactions(interactions, settings), embedding_dim, rng, settings.iterations
        )
        column_scales = (singular_values / singular_values[0]) ** settings.value_power
        vectors = np.zeros((split.item_count, embedding_dim), np.float32)
        vectors[:, : len(singular_values)] = right_vectors * column_scales
        vectors[~_find_represented_items(interactions, right_vectors)] = 0
    return build_item_scorer(vectors, interactions, settings, run)


def _scale_interactions(interactions: csr_array, settings: SpectralSettings) -> csr_array:
    user_degrees = compute_row_degrees(interactions)
    item_degrees = compute_column_degrees(interactions)
    item_scales = compute_item_scales(item_degrees, settings.shrink, settings.item_power)
    values = np.repeat(user_degrees**-settings.user_power, user_degrees)
    values *= item_scales[interactions.indices]
    return csr_array(
        (values.astype(np.float32), interactions.indices, interactions.indptr), interactions.shape
    )


def _find_represented_items(interactions: csr_array, right_vectors: np.ndarray) -> np.ndarray:
    """Return a mask of the items whose connected component supports a singular vector.

    The rows of any other component hold only a residue of the SVD's random initialization.
    """
    item_count = interactions.shape[1]
    node_count = sum(interactions.shape)
    # In the bipartite graph, the items are the first nodes, and have empty rows.
    indptr = np.concatenate([np.zeros(item_count, interactions.indptr.dtype), interactions.indptr])
    graph = csr_array((interactions.data, interactions.indices, indptr), (node_count, node_count))
    _, node_components = connected_components(graph, directed=False)
    item_components = node_components[:item_count]
    # Each singular vector has unit norm, so this sum is the component's number of them.
    component_ranks = np.bincount(item_components, weights=np.square(right_vectors).sum(axis=1))
    return component_ranks[item_components] >= min(0.5, component_ranks.max())
