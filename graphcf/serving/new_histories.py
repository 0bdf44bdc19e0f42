"""Conversion of a caller's histories to the model's item indices, event types and time scale."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from graphcf.artifacts.model_store import SavedModel
from graphcf.data.counts import DROP_REASONS, summarize_counts
from graphcf.data.events import Events, compute_history_order, find_id_indices
from graphcf.data.filters import find_rejected_feedback
from graphcf.data.histories import Histories
from graphcf.data.split import Split
from graphcf.errors import DataError
from graphcf.serving.ids import (
    IdMap,
    Ids,
    convert_id_mapping,
    convert_ids,
    format_ids,
    is_frame,
)

logger = logging.getLogger(__name__)

NEW_USER_ID = "new"
# One user's items, oldest first; `{user: items}`; or an event log as `Events` or a data frame.
HistoryInput = Ids | Mapping[Any, Ids] | Events


@dataclass(frozen=True)
class NewHistories:
    """A caller's histories. Every array but `user_ids` has shape `(entry_count,)`.

    Attributes:
        histories: In the model's indices, with -1 for an unknown item.
        item_ids: Each entry's item id.
        is_positive: False for negative feedback and for ratings below `min_rating`.
        is_consumed: True for target events and for those that are not positive.
    """

    user_ids: list[str]
    histories: Histories
    item_ids: np.ndarray
    is_positive: np.ndarray
    is_consumed: np.ndarray


def convert_histories(history: HistoryInput, model: SavedModel, items: IdMap) -> NewHistories:
    """Return the histories in `history`, with users in order of first appearance."""
    if is_frame(history):
        from graphcf.data.readers.histories import read_history_events  # imports DuckDB

        history = read_history_events(history, model.dataset)
    if isinstance(history, Events):
        return _convert_events(history, model, items)
    if isinstance(history, Mapping):
        return _convert_item_lists(convert_id_mapping(history, "history"), model.split, items)
    return _convert_item_lists({NEW_USER_ID: convert_ids(history, "history")}, model.split, items)


def _convert_item_lists(
    items_by_user: dict[str, list[str]], split: Split, items: IdMap
) -> NewHistories:
    item_ids = list(chain.from_iterable(items_by_user.values()))
    indptr = np.array([0, *map(len, items_by_user.values())], np.int32).cumsum(dtype=np.int32)
    types = _build_default_types(split, len(item_ids))
    histories = Histories(indptr, items.find_indices(item_ids), len(items), types=types)
    all_entries = np.ones(len(item_ids), bool)
    return NewHistories(
        list(items_by_user), histories, np.array(item_ids, object), all_entries, all_entries
    )


def _convert_events(events: Events, model: SavedModel, items: IdMap) -> NewHistories:
    split = model.split
    users, first_rows = np.unique(events.users, return_index=True)
    events = events.reorder_ids(users[np.argsort(first_rows)], np.arange(len(events.item_ids)))
    events = events.select_rows(compute_history_order(events))

    rejections = find_rejected_feedback(events, model.dataset.get("min_rating"))
    is_positive = ~np.logical_or.reduce(list(rejections.values()))
    counts = events.add_counts(**{key: int(mask.sum()) for key, mask in rejections.items()}).counts
    if any(key in DROP_REASONS for key in counts):
        logger.warning("history: %s", summarize_counts(counts))

    types = _convert_types(events, is_positive, split)
    is_consumed = np.ones(len(events), bool)
    if split.target_type is not None:
        is_consumed = (types == split.target_type) | ~is_positive
    has_same_values = split.events.values is not None and (
        events.value_kind == split.events.value_kind
    )
    histories = replace(
        Histories.from_events(events),
        items=items.find_indices(events.item_ids)[events.items],
        item_count=len(items),
        timestamps=convert_timestamps(events, split),
        values=events.values if has_same_values else None,
        types=types,
    )
    item_ids = np.array(events.item_ids, object)[events.items]
    return NewHistories(events.user_ids, histories, item_ids, is_positive, is_consumed)


def _build_default_types(split: Split, event_count: int) -> np.ndarray | None:
    """An event without a type has the target type."""
    if split.target_type is None:
        return None
    return np.full(event_count, split.target_type, np.int16)


def _convert_types(events: Events, is_positive: np.ndarray, split: Split) -> np.ndarray | None:
    """Return indices into the model's type names. Only a rejected event's may be -1."""
    if events.types is None or split.events.types is None:
        return _build_default_types(split, len(events))
    type_indices = find_id_indices(list(events.type_names), list(split.events.type_names))
    types = type_indices[events.types].astype(np.int16)
    unknown_types = np.unique(events.types[(types < 0) & is_positive])
    if len(unknown_types):
        raise DataError(
            f"history has the event type {format_ids(events.type_names[i] for i in unknown_types)}"
            f"; expected the training data's types: {format_ids(split.events.type_names)}."
        )
    return types


def convert_timestamps(events: Events, split: Split) -> np.ndarray | None:
    """Return the timestamps of `events`, if the model has any; they must be of the same kind."""
    if events.timestamps is None or split.events.timestamps is None:
        return None
    if events.has_dates != split.events.has_dates:
        expected = "dates" if split.events.has_dates else "plain numbers"
        raise DataError(
            f"The given timestamps are not {expected}, as those of the training data are. "
            "Convert them, or remove the time column."
        )
    return events.timestamps
