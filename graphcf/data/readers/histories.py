"""Read events for a trained model, whose caller has no `dataset` settings to change."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from graphcf.data.events import Events
from graphcf.data.readers.errors import SettingRequiredError
from graphcf.data.readers.events import read_event_table
from graphcf.data.readers.names import match_name, match_usual_names
from graphcf.data.readers.roles import assign_roles
from graphcf.data.readers.tables import open_table
from graphcf.data.settings import AUTOMATIC, ReadingSettings
from graphcf.errors import DataError

_HINT = "Name its columns user and item. Text must be UTF-8, and dates ISO 8601."


def read_history_events(source: Any, dataset_settings: Mapping[str, Any]) -> Events:
    """Return the unfiltered events of a source with usual column names or the training layout.

    Args:
        source: A path, a frame or a sparse matrix.
        dataset_settings: The `dataset` settings stored with the model.
    """
    stored = {k: v for k, v in dataset_settings.items() if k in ReadingSettings.model_fields}
    options = _adapt_options(source, AUTOMATIC.model_copy(update=stored))
    if options.time_format:
        with suppress(SettingRequiredError):
            return _read_source(source, options)
        options = options.model_copy(update={"time_format": None})  # ISO dates, or no times
    try:
        return _read_source(source, options)
    except SettingRequiredError as error:
        raise DataError(f"{error.problem} {_HINT}") from None


def _read_source(source: Any, options: ReadingSettings) -> Events:
    with open_table(source, options) as table:
        if not table.names:  # a file without a header may lack the training file's last columns
            absent = [
                key
                for key in ("rating_column", "time_column", "event_column")
                if isinstance(position := getattr(options, key), int)
                and position > table.column_count
            ]
            options = options.model_copy(update=dict.fromkeys(absent, False))
        return read_event_table(table, options, assign_roles(table, options))


def _adapt_options(source: Any, training_options: ReadingSettings) -> ReadingSettings:
    """Return the training options that apply to `source`: those whose columns its header has."""
    unicode_options = training_options.model_copy(update={"encoding": None})
    for encoding in dict.fromkeys([None, training_options.encoding]):
        options = AUTOMATIC.model_copy(update={"encoding": encoding, "format": "table"})
        with suppress(DataError), open_table(source, options) as table:
            header = table.names
            break
    else:
        return training_options
    settings: dict[str, Any] = {"encoding": encoding, "time_format": training_options.time_format}
    for role in ("user", "item", "rating", "time", "event"):
        column = getattr(training_options, f"{role}_column")
        if column is False or (isinstance(column, str) and match_name(header, column)):
            settings[f"{role}_column"] = column
        elif role in ("user", "item") and len(match_usual_names(header, role)) != 1:
            return training_options if encoding else unicode_options
    return AUTOMATIC.model_copy(update=settings)
