"""The input matrix and the scorer that all item-vector models share."""

import logging

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphcf.data.matrices import compute_column_degrees
from graphcf.data.split import Split
from graphcf.errors import DataError
from graphcf.ranking.neighbors import NeighborIndex
from graphcf.runtime.run import Run
from graphcf.scorers import ItemWeights
from graphcf.settings import Settings
from itemgraph2vec.graph import build_neighbor_matrix, drop_single_item_users

logger = logging.getLogger(__name__)


class VectorSettings(Settings):
    """The settings of every item-vector model."""

    neighbours: int = Field(gt=0, le=2000)


def select_multi_item_users(split: Split) -> csr_array:
    """Return the rows of `split.train` that hold at least two items.

    Raises:
        DataError: There is no such row.
    """
    interactions = drop_single_item_users(split.train)
    if not interactions.nnz:
        raise DataError(
            "No user has two training items, so no items co-occur. Check dataset.user_column, or "
            "train on all the data: dataset.valid_share=0 dataset.test_share=0."
        )
    return interactions


def build_item_scorer(
    vectors: np.ndarray, interactions: csr_array, settings: VectorSettings, run: Run
) -> ItemWeights:
    """Return the scorer whose weights are the cosines from each item to its nearest neighbors.

    The numbers of isolated items and of items without a vector go to `run.model_metadata`.

    Args:
        vectors: Of shape `(item_count, embedding_dim)`. An item without a vector has zeros.
        interactions: The result of `select_multi_item_users`.
    """
    item_count = len(vectors)
    isolated_count = item_count - int(np.count_nonzero(compute_column_degrees(interactions)))
    untrained_count = item_count - int(vectors.any(axis=1).sum())
    run.model_metadata["items_without_neighbours"] = isolated_count
    run.model_metadata["items_without_vectors"] = untrained_count
    if untrained_count:
        logger.info(
            f"{untrained_count:,} of {item_count:,} items have no vector and are never neighbors; "
            f"{isolated_count:,} of them co-occur with no other item in training."
        )
    with run.timer.time_stage("neighbours"):
        index = NeighborIndex(vectors)
        neighbors, cosines = index.find_nearest(np.arange(item_count), settings.neighbours)
        return ItemWeights(build_neighbor_matrix(neighbors, cosines), vectors)
