"""A small shop, and a hand-built model whose lists can be worked out on paper."""

from functools import cache

import numpy as np
import pandas

from graphcf.artifacts.model_store import SavedModel
from graphcf.data.events import Events
from graphcf.data.split import Split
from graphcf.data.synthetic_shop import generate_shop_events
from graphcf.scorers import ItemWeights

DAY = 86_400.0
START = 1_700_000_000.0
ITEM_IDS = list("abcdef")
GENRES = [("x",), ("x",), ("x", "y"), ("y",), ("z",), ()]
# The weight from item j to item i is (j + 1) · (6 - i), and ten times that from e to f.
WEIGHTS = np.outer(np.arange(1, 7), np.arange(6, 0, -1)).astype(np.float32)
WEIGHTS[4, 5] *= 10
# user, item, day, type
ROWS = [(0, 0, 0, 1), (1, 1, 0, 1), (1, 2, 0, 0), (2, 3, 0, 1), (2, 4, 7, 1), (2, 5, 7, 1)]


def build_model(scorer=None):
    """Alice bought a. Bob bought b and viewed c. Carol bought d, and a week later e and f."""
    users, items, days, types = np.array(ROWS, np.int32).T.copy()
    events = Events(
        users,
        items,
        ["alice", "bob", "carol"],
        ITEM_IDS,
        values=np.ones(len(ROWS)),
        timestamps=START + DAY * days,
        types=types.astype(np.int16),
        type_names=("view", "buy"),
        value_kind="quantity",
        has_dates=True,
    )
    titles = [id_.upper() for id_ in ITEM_IDS]
    split = Split(
        events, np.zeros(len(ROWS), np.int8), "global_time", titles, GENRES, target_type=1
    )
    return SavedModel("worked", scorer or ItemWeights(WEIGHTS), split, True)


@cache
def generate_shop():
    """Return the frames of the events and of the items."""
    events, titles, genres = generate_shop_events(300, 240, 8000, seed=0)
    log = {
        "user": np.array([f"user-{id_}" for id_ in events.user_ids])[events.users],
        "item": np.array(events.item_ids)[events.items],
        "timestamp": events.timestamps.astype(int),
    }
    items = {"item": events.item_ids, "title": titles, "genres": list(map("|".join, genres))}
    return pandas.DataFrame(log), pandas.DataFrame(items)
