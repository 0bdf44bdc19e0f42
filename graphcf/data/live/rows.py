"""New events as rows, and their meaning for a model that was trained on other events."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphcf.data.events import Events
from graphcf.data.filters import find_rejected_feedback

# User, item, timestamp, type and value.
EventRow = tuple[str, str, float | None, str | None, float | None]


def build_events(rows: Sequence[EventRow]) -> Events:
    """Return `rows` with every optional column. An absent number is NaN, and a type is ""."""
    user_ids, item_ids, timestamps, type_names, values = list(zip(*rows, strict=True)) or [()] * 5
    users, distinct_user_ids = _encode_ids(user_ids)
    items, distinct_item_ids = _encode_ids(item_ids)
    types, distinct_names = _encode_ids(type_names)
    return Events(
        users,
        items,
        distinct_user_ids,
        distinct_item_ids,
        values=np.array(values, np.float64),
        timestamps=np.array(timestamps, np.float64),
        types=types,
        type_names=tuple(name or "" for name in distinct_names),
    )


def find_positive_events(events: Events, training: Events, min_rating: float | None) -> np.ndarray:
    """Return the mask of the `events` that training would keep. A value is optional.

    Args:
        training: The training events, which decide whether a value is a rating or a quantity.
    """
    rejections = find_rejected_feedback(replace(events, value_kind=training.value_kind), min_rating)
    rejections.pop("dropped_no_rating", None)
    return ~np.logical_or.reduce(list(rejections.values()))


def match_type_names(
    names: Sequence[str], training_names: Sequence[str], target_event: str | None
) -> list[str]:
    """Return `names` in the case of the training data. An absent type is `target_event`."""
    spellings = {name.casefold(): name for name in reversed(training_names)}
    spellings |= {name: name for name in training_names}
    names = [name or target_event or "" for name in names]
    return [spellings.get(name) or spellings.get(name.casefold(), name) for name in names]


def _encode_ids[T](ids: Sequence[T]) -> tuple[np.ndarray, list[T]]:
    """Return the int32 index of each of `ids`, and the distinct ids in order of appearance."""
    index_by_id = {id_: index for index, id_ in enumerate(dict.fromkeys(ids))}
    return np.fromiter(map(index_by_id.__getitem__, ids), np.int32, len(ids)), list(index_by_id)
