"""The files that the serving commands read: histories, item lists and other tools' rankings."""

import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphcf.data.events import Events
from graphcf.data.readers.histories import read_history_events
from graphcf.data.readers.text_columns import read_columns, read_ids
from graphcf.errors import DataError
from graphcf.serving.ids import IdMap
from graphcf.serving.recommender import Recommender

logger = logging.getLogger(__name__)


def read_items(path: Path, model: Recommender) -> list[str]:
    """Return the item ids in a file with one id on each line, or with an item column."""
    return _unescape_ids(read_ids(path), path, model.items)


def read_histories(path: Path, model: Recommender) -> Events:
    """Return the unfiltered events of a file, for `Recommender.recommend_for`.

    The file has the columns user and item, or the layout of the training file.
    """
    events = read_history_events(path, model.dataset_settings)
    return replace(
        events,
        user_ids=_unescape_ids(events.user_ids, path, model.users),
        item_ids=_unescape_ids(events.item_ids, path, model.items),
    )


def read_lists(path: Path, model: Recommender) -> dict[str, list[str]]:
    """Return each user's items by increasing rank, else decreasing score, else in file order."""
    columns = read_columns(path, ["user", "item"], optional=["rank", "score"])
    user_ids = _unescape_ids(columns["user"], path, model.users)
    item_ids = _unescape_ids(columns["item"], path, model.items)
    if "rank" in columns:
        sort_keys = _parse_numbers(columns["rank"], "rank", path)
    elif "score" in columns:
        sort_keys = -_parse_numbers(columns["score"], "score", path)
    else:
        logger.warning("%s has no column rank or score, so its row order is the ranking.", path)
        sort_keys = np.arange(len(user_ids))
    items_by_user = defaultdict(list)
    for row in np.argsort(sort_keys, kind="stable").tolist():
        items_by_user[user_ids[row]].append(item_ids[row])
    return items_by_user


def _unescape_ids(cells: list[str], path: Path, id_map: IdMap) -> list[str]:
    return cells if path.suffix.lower() == ".parquet" else id_map.unescape_cells(cells)


def _parse_numbers(cells: list[str], column_name: str, path: Path) -> np.ndarray:
    try:
        numbers = np.array(cells, float)
    except ValueError as error:
        raise DataError(f"{path}: every {column_name} must be a plain number ({error}).") from None
    if np.isnan(numbers).any():
        raise DataError(f"{path}: a {column_name} is NaN, so the rows have no order.")
    return numbers
