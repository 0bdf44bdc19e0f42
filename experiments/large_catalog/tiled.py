"""A large catalog with the local geometry of a trained model: rotated copies in one space."""

import numpy as np
from scipy.sparse import block_diag, csr_array, vstack
from scipy.stats import ortho_group

from graphcf.artifacts.model_store import SavedModel
from graphcf.data.matrices import expand_indptr
from graphcf.data.split import Split
from graphcf.scorers import Factors

FILLER_USER_ID = "filler"  # has every item, because only an item with an event is ranked


def tile_model(model: SavedModel, copy_count: int) -> SavedModel:
    """Return `copy_count` copies of the items of a `Factors` model, each rotated at random.

    They stand for the markets of one service. Each user moves to one copy, with their history.
    """
    factors = model.scorer
    train = model.split.train
    user_count, item_count = train.shape
    rotations = ortho_group.rvs(factors.items.shape[1], copy_count, 0).astype(np.float32)
    user_copies = np.arange(user_count, dtype=np.int32) % copy_count
    users = np.zeros((user_count + 1, factors.users.shape[1]), np.float32)
    for copy, rotation in enumerate(rotations):
        users[copy:-1:copy_count] = factors.users[copy::copy_count] @ rotation
    scorer = Factors(
        users,
        np.concatenate(factors.items @ rotations),
        np.tile(factors.bias, copy_count),
        np.concatenate(factors.history @ rotations),
        block_diag([factors.links] * copy_count, "csr"),
        None if factors.kernel is None else block_diag([factors.kernel] * copy_count, "csr"),
        factors.kernel_weight,
    )
    items = train.indices + item_count * user_copies[expand_indptr(train.indptr)]
    train = csr_array((train.data, items, train.indptr), (user_count, scorer.item_count))
    train = vstack([train, csr_array(np.ones((1, scorer.item_count), np.float32))], "csr")
    no_events = csr_array(train.shape, dtype=np.float32)
    split = Split.from_matrices(
        train=train,
        valid=no_events,
        test=no_events,
        user_ids=[*model.split.user_ids, FILLER_USER_ID],
        item_ids=[f"i{item}" for item in range(scorer.item_count)],
    )
    return SavedModel("tiled", scorer, split, False)
