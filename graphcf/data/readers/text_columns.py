"""Read columns as text: named columns of a table, or a list of item ids."""

from collections.abc import Sequence
from typing import Any

from graphcf.data.readers.columns import format_columns
from graphcf.data.readers.names import match_name, match_usual_names
from graphcf.data.readers.table import LIST_SEPARATOR, Table
from graphcf.data.readers.tables import open_table
from graphcf.data.readers.values import check_ids
from graphcf.data.settings import AUTOMATIC
from graphcf.errors import DataError


def read_columns(
    source: Any, names: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, list[str]]:
    """Return the columns `names`, and those of `optional` that exist, as text; "" where blank.

    "user" and "item" also match their usual names, such as `customer_id`.
    """
    with open_table(source, AUTOMATIC.model_copy(update={"format": "table"})) as table:
        indices = {}
        for name in [*names, *optional]:
            matches = match_name(table.names, name)
            if not matches and name in ("user", "item"):
                matches = match_usual_names(table.names, name)
            if len(matches) == 1:
                indices[name] = matches[0]
            elif matches or name in names:
                raise DataError(
                    f"expected one column named {name}. Its columns are {format_columns(table)}."
                )
        columns = dict(zip(indices, fetch_text(table, list(indices.values())), strict=True))
        check_ids({*columns.get("user", ()), *columns.get("item", ())})
        return columns


def read_ids(source: Any) -> list[str]:
    """Return the item ids in a file with one id on each line, or in a table's item column."""
    with open_table(source, AUTOMATIC, "ids") as table:
        named_matches = match_usual_names(table.names, "items_id")
        matches = named_matches if table.column_count > 1 else [0]
        if len(matches) != 1:
            raise DataError(
                "expected one id on each line, or one column named item. "
                f"Its columns are {format_columns(table)}."
            )
        cells = fetch_text(table, matches)[0]
        ids = [id_ for cell in cells for id_ in cell.split(LIST_SEPARATOR) if id_]
        if table.is_text and table.names and not named_matches:
            ids = table.names + ids  # a first line such as "Time" is an id, not this column's name
        check_ids(ids)
        return ids


def fetch_text(table: Table, indices: list[int]) -> list[list[str]]:
    """Return the columns at `indices` as text, without the rows in which all of them are blank."""
    aliases = [f"text{position}" for position in range(len(indices))]
    table.load_columns(dict(zip(aliases, indices, strict=True)))
    selection = ", ".join(f"coalesce({alias}, '')" for alias in aliases)
    query = f"SELECT {selection} FROM cells WHERE trim(concat({', '.join(aliases)})) != ''"
    columns = [array.tolist() for array in table.connection.execute(query).fetchnumpy().values()]
    return [list(map(str.strip, column)) for column in columns] if table.is_text else columns
