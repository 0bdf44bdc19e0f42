"""Validation of the items that a caller adds to a model."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from graphcf.data.features.vectors import VECTOR_COLUMN_NAMES, parse_vectors
from graphcf.data.split import Split
from graphcf.errors import DataError
from graphcf.serving.ids import convert_id, is_frame
from graphcf.serving.item_catalog import ItemFields
from graphcf.serving.live_model import LiveModel

_LABEL_FIELDS = ("title", "genres", "available")
_FIELD_BY_ALIAS = {"category": "genres", "categories": "genres"}
_AVAILABILITY_BY_TEXT = {
    "true": True,
    "1": True,
    "1.0": True,
    "false": False,
    "0": False,
    "0.0": False,
}
_COLUMN_SETTINGS = ("items_id_column", "title_column", "genres_column")


def convert_items(source: Any, model: LiveModel) -> dict[str, ItemFields]:
    """Return the fields by item id of a frame like the items file, or of dicts with an `item`."""
    if is_frame(source):
        source = _iterate_frame_rows(source, model.saved.dataset)
    elif isinstance(source, str | bytes | Mapping) or not isinstance(source, Iterable):
        raise DataError(f"items must be a frame or a list of dicts, not a {type(source).__name__}.")
    updates: dict[str, ItemFields] = {}
    for row in source:
        if not isinstance(row, Mapping) or row.get("item") in (None, ""):
            raise DataError(f"An item is {row!r}. Expected a dict whose key 'item' is its id.")
        item_id = convert_id(row["item"], "item")
        updates.setdefault(item_id, {}).update(_convert_fields(item_id, row, model.saved.split))
    return updates


def find_ignored_fields(updates: Mapping[str, ItemFields], split: Split) -> list[str]:
    """Return the sorted names of the fields of `updates` that the model has no use for."""
    names = {name for fields in updates.values() for name in fields} - set(_LABEL_FIELDS)
    if encoder := split.item_encoder:
        names -= {*encoder.column_names, "vector" if encoder.vector_dim else ""}
    return sorted(names)


def _convert_fields(item_id: str, row: Mapping[str, Any], split: Split) -> ItemFields:
    encoder = split.item_encoder
    fields: ItemFields = {}
    for name, value in row.items():
        if name == "item" or value is None:
            continue
        is_list = isinstance(value, list | tuple | np.ndarray)
        text = "|".join(map(str, value)) if is_list else str(value)
        if not (encoder and name in encoder.column_names):
            name = _FIELD_BY_ALIAS.get(name, str(name))
        if name == "available":
            if text.casefold() not in _AVAILABILITY_BY_TEXT:
                raise DataError(
                    f"Item {item_id!r} has available={value!r}; expected true or false."
                )
            fields[name] = _AVAILABILITY_BY_TEXT[text.casefold()]
        elif name == "genres":
            names = map(str, value) if is_list else map(str.strip, text.split("|"))
            fields[name] = list(filter(None, dict.fromkeys(names)))
        elif name.casefold() in VECTOR_COLUMN_NAMES:
            dim = encoder.vector_dim if encoder else 0
            fields["vector"] = parse_vectors([text], [item_id], dim or None)[0].tolist()
        else:
            fields[name] = text
    return fields


def _iterate_frame_rows(frame: Any, dataset_settings: Mapping[str, Any]) -> Iterator[dict]:
    """Yield each item's non-blank cells. An id's first row takes precedence."""
    from graphcf.data.readers.items import read_items_table  # imports DuckDB
    from graphcf.data.settings import AUTOMATIC

    configured_columns = {
        key: column
        for key in _COLUMN_SETTINGS
        if (column := dataset_settings.get(key)) is False or column in list(frame.columns)
    }
    table = read_items_table(frame, AUTOMATIC.model_copy(update=configured_columns))
    columns = {**table.columns, "title": table.titles, "genres": table.genres, "item": table.ids}
    seen_ids = set()
    for row, item_id in enumerate(table.ids):
        if item_id not in seen_ids:
            seen_ids.add(item_id)
            yield {name: cells[row] for name, cells in columns.items() if cells and cells[row]}
