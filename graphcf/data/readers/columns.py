"""Resolve one column of a table from a `dataset.*_column` setting or from candidates."""

from graphcf.data.readers.errors import SettingRequiredError
from graphcf.data.readers.names import match_name
from graphcf.data.readers.table import Table
from graphcf.data.settings import ReadingSettings

_MAX_LISTED_COLUMNS = 30


def get_configured_column(table: Table, role: str, options: ReadingSettings) -> int | None:
    """Return the index that `dataset.<role>_column` selects, or None if it is null or false."""
    setting = getattr(options, f"{role}_column")
    if not setting:
        return None
    if isinstance(setting, int):
        matches = [setting - 1] if setting <= table.column_count else []
    else:
        matches = match_name(table.names, setting)
    if not matches:
        raise build_column_error(table, role, f"it has no column {setting!r}")
    return get_only_column(table, role, matches)


def get_only_column(table: Table, role: str, candidates: list[int]) -> int | None:
    """Return the one index in `candidates`, or None if it is empty. Several are an error."""
    if len(candidates) > 1:
        problem = f"more than one column could be the {role.removeprefix('items_')}"
        raise build_column_error(table, role, problem)
    return candidates[0] if candidates else None


def format_columns(table: Table, indices: list[int] | None = None) -> str:
    """Return the names of the columns at `indices` (default: all), or positions and values."""
    labels = []
    for index in range(table.column_count) if indices is None else indices:
        if table.names:
            labels.append(repr(table.names[index][:40]))
        else:
            first_value = next(iter(table.sampled_cells[index]), "")
            labels.append(f"{index + 1} ({first_value[:40]!r})")
    if len(labels) > _MAX_LISTED_COLUMNS:
        labels[_MAX_LISTED_COLUMNS:] = ["…"]
    return ", ".join(labels)


def build_column_error(table: Table, role: str, problem: str) -> SettingRequiredError:
    """Return an error that states `problem`, lists the columns and names the setting for `role`."""
    placeholder = "NAME" if table.names else "POSITION"
    return SettingRequiredError(
        f"{problem}. Its columns are {format_columns(table)}.",
        f"Set dataset.{role}_column={placeholder}.",
    )
