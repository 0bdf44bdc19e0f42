"""Validation of the events that a caller adds to a model."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from numbers import Real
from typing import Any

import numpy as np

from graphcf.data.events import Events
from graphcf.data.feedback import is_negative_event_type
from graphcf.data.live.rows import EventRow, build_events
from graphcf.data.timestamps import SECONDS_PER_DAY, format_timestamp
from graphcf.errors import DataError
from graphcf.serving.ids import convert_id, format_ids, is_frame
from graphcf.serving.live_model import LiveModel
from graphcf.serving.new_histories import convert_timestamps

_FIELD_NAMES = ("user", "item", "timestamp", "type", "value")
_MAX_MAGNITUDE = 1e19  # of a value, and of a timestamp that is no date
_MAX_CLOCK_SKEW_SECONDS = SECONDS_PER_DAY


def convert_events(source: Any, model: LiveModel, now: float) -> Events:
    """Return the validated events of a frame or of rows, with every optional column.

    Args:
        now: The wall clock in Unix seconds: for dated events, the default timestamp.
    """
    has_dates = model.saved.split.events.has_dates
    if is_frame(source):
        source = _iterate_frame_rows(source, model)
    elif isinstance(source, str | bytes | Mapping) or not isinstance(source, Iterable):
        raise DataError(f"events must be a frame or a list of rows, not a {type(source).__name__}.")
    rows = [_convert_row(row, has_dates) for row in source]
    check_event_rows(rows, model, now)
    events = build_events(rows)
    if has_dates and events.timestamps is not None:
        return replace(events, timestamps=np.nan_to_num(events.timestamps, nan=now))
    return events


def convert_timestamp(timestamp: Any, has_dates: bool) -> float | None:
    """Return a number as it is, and a date or its ISO text as Unix seconds, by default in UTC."""
    if timestamp is None or isinstance(timestamp, Real):
        return _convert_number(timestamp, "timestamp")
    if not has_dates:
        raise DataError(
            f"timestamp={timestamp!r}: expected a number, because the training data has no dates."
        )
    try:
        moment = datetime.fromisoformat(str(timestamp))
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except ValueError:
        raise DataError(
            f"timestamp={timestamp!r}: expected Unix seconds, or an ISO 8601 date or time."
        ) from None


def check_event_rows(rows: Sequence[EventRow], model: LiveModel, now: float) -> None:
    """Raise `DataError` for a timestamp out of range, or a positive type that training lacked."""
    training = model.saved.split.events
    timestamps = [row[2] for row in rows if row[2] is not None]
    if training.has_dates and timestamps:
        limit = max(now, model.store.latest_time or now) + _MAX_CLOCK_SKEW_SECONDS
        for timestamp in (min(timestamps), max(timestamps)):
            if not 0 <= timestamp <= limit:
                raise DataError(
                    f"timestamp={timestamp:.15g}: expected Unix seconds, not milliseconds, from "
                    f"1970 to {format_timestamp(limit, True)}."
                )
    type_names = tuple(filter(None, {row[3] for row in rows}))
    if training.type_names and type_names:
        for name, index in zip(type_names, model.find_type_indices(type_names), strict=True):
            if index == len(training.type_names) and not is_negative_event_type(name):
                raise DataError(
                    f"type={name!r}: expected negative feedback, or one of the training data's "
                    f"types: {format_ids(training.type_names)}."
                )


def _convert_row(row: Any, has_dates: bool) -> EventRow:
    if isinstance(row, Sequence | np.ndarray) and not isinstance(row, str | bytes):
        fields = dict(zip(_FIELD_NAMES, row, strict=False)) if len(row) <= len(_FIELD_NAMES) else {}
    else:
        fields = dict(row) if isinstance(row, Mapping) else {}
    if not {"user", "item"} <= fields.keys() <= set(_FIELD_NAMES):
        raise DataError(
            f"An event is {row!r}. Expected a tuple or a dict of user, item, and optionally "
            "timestamp, type and value."
        )
    user_id = convert_id(fields["user"], "user")
    item_id = convert_id(fields["item"], "item")
    if not user_id or not item_id:
        raise DataError(f"The event {row!r} has an empty id.")
    timestamp = convert_timestamp(fields.get("timestamp"), has_dates)
    type_name = None if fields.get("type") is None else str(fields["type"])
    return user_id, item_id, timestamp, type_name, _convert_number(fields.get("value"), "value")


def _convert_number(number: Any, name: str) -> float | None:
    if number is None or (isinstance(number, float | np.floating) and math.isnan(number)):
        return None
    if not isinstance(number, Real) or not abs(float(number)) <= _MAX_MAGNITUDE:
        raise DataError(f"{name}={number!r}: expected a number within ±{_MAX_MAGNITUDE:g}.")
    return float(number)


def _iterate_frame_rows(frame: Any, model: LiveModel) -> Iterable[tuple]:
    from graphcf.data.readers.histories import read_history_events  # imports DuckDB

    if not len(frame):
        return ()
    events = read_history_events(frame, model.saved.dataset)
    training = model.saved.split.events
    values = events.values
    if values is not None and events.value_kind != training.value_kind:
        # Only the sign of another kind of value is meaningful.
        is_negative = values < 0 if events.value_kind == "rating" else values <= 0
        values = np.where(is_negative, -1.0, np.nan)
    columns = [
        np.array(events.user_ids, object)[events.users],
        np.array(events.item_ids, object)[events.items],
        convert_timestamps(events, model.saved.split),
        None if events.types is None else np.array(events.type_names, object)[events.types],
        values,
    ]
    return zip(*([None] * len(events) if x is None else x.tolist() for x in columns), strict=True)
