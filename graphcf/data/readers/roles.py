"""Assign the columns of an event log to roles: by setting, else by name, else by position.

A name or a position selects an optional column only if the first rows' values agree with it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from graphcf.data.feedback import is_usual_event_type
from graphcf.data.readers import names
from graphcf.data.readers.columns import (
    build_column_error,
    format_columns,
    get_configured_column,
    get_only_column,
)
from graphcf.data.readers.errors import SettingRequiredError
from graphcf.data.readers.table import Table
from graphcf.data.settings import ReadingSettings
from graphcf.errors import DataError

_CONFIGURABLE_ROLES = ("user", "item", "rating", "time", "event")
_MAX_UNNAMED_COLUMNS = 8  # a wider table without a header is adjacency lists or a dense matrix
_MAX_SAMPLED_EVENT_TYPES = 50
_DATE = re.compile(r"\d{1,4}([-/. ])(\d{1,2}|[A-Za-z]{3,9})\1\d{1,4}([ T].*)?")
_EPOCH = re.compile(r"(\d{9,10}|1\d{12}(\d{3}){0,2})(\.\d+)?")
_DATE_OR_EPOCH = re.compile(f"{_DATE.pattern}|{_EPOCH.pattern}|(19|20)\\d{{6}}")
_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?")
_NUMBER = re.compile(r"(?i)[-+−]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?|true|false|yes|no|[tfyn]")
_COORDINATE = re.compile(r"-?\d{1,3}\.\d+")


def assign_roles(
    table: Table, options: ReadingSettings, required: Sequence[str] = ()
) -> dict[str, int]:
    """Return the column index of each role that `table` has.

    The roles are user, item, time, event, those in `names.VALUE_KINDS`, and clock: the time of
    day, where it is separate from the date.

    Args:
        required: "rating" if a value column must exist, and "time" if a time column must.
    """
    _check_shape(table, options)
    configured = {role: get_configured_column(table, role, options) for role in _CONFIGURABLE_ROLES}
    roles = {role: index for role, index in configured.items() if index is not None}
    if "rating" in roles:
        value_index = roles.pop("rating")
        roles[_get_value_kind(table, value_index)] = value_index
    for role in ("user", "item"):
        if role not in roles:
            roles[role] = _find_id_column(table, role, roles)
    if roles["user"] == roles["item"]:
        raise build_column_error(table, "item", "the user and the item are the same column")
    if table.names and roles["item"] in table.nested_columns:
        # Beside `items.item_id`, `items.quantity` is the quantity; `seller.rating` is no rating.
        prefix = table.names[roles["item"]].rpartition(".")[0] + "."
        table = replace(table, names=[name.removeprefix(prefix) for name in table.names])
    is_time_required = "time" in required or options.time_format is not None
    if options.time_column is None:
        roles |= _find_time_columns(table, roles, is_time_required)
    if options.rating_column is None:
        roles |= _find_value_columns(table, roles, "rating" in required)
    if options.event_column is None:
        roles |= _find_event_column(table, roles)
    if is_time_required and "time" not in roles:
        raise build_column_error(table, "time", "it has no time column")
    if "rating" in required and roles.keys().isdisjoint(names.VALUE_KINDS):
        raise build_column_error(table, "rating", "it has no rating column")
    return roles


def _check_shape(table: Table, options: ReadingSettings) -> None:
    if table.column_count < 2:
        raise DataError(
            f"it has one column, {format_columns(table)}; expected a user and an item column."
        )
    if table.has_ambiguous_header:
        raise SettingRequiredError(
            f"its first row could be a header or data: {format_columns(table)}.",
            "Set dataset.header=false if it is data; else name the columns user and item.",
        )
    if not table.names and table.column_count > _MAX_UNNAMED_COLUMNS and not options.user_column:
        raise SettingRequiredError(
            f"it has {table.column_count} columns without names; expected one event in each row.",
            "Set dataset.user_column and dataset.item_column, or dataset.format=adjacency. Pass a "
            "users × items matrix to graphcf.train as a scipy sparse matrix.",
        )


def _matches_mostly(table: Table, index: int, pattern: re.Pattern[str]) -> bool:
    """Return whether most of the sampled cells of column `index` match `pattern`."""
    cells = table.sampled_cells[index] if index < table.column_count else []
    return sum(bool(pattern.fullmatch(cell)) for cell in cells) > len(cells) / 2


def _list_unassigned(table: Table, roles: dict[str, int]) -> list[int]:
    return [index for index in range(table.column_count) if index not in roles.values()]


def _get_value_kind(table: Table, index: int) -> str:
    name = table.names[index : index + 1] if table.names else []
    return next((kind for kind in names.VALUE_KINDS if names.rank_columns(name, kind)), "rating")


def _find_id_column(table: Table, role: str, roles: dict[str, int]) -> int:
    if table.names:
        field_names = [
            name.rpartition(".")[2] if index in table.nested_columns else ""
            for index, name in enumerate(table.names)
        ]
        matches = names.match_usual_names(table.names, role)
        index = get_only_column(table, role, matches or names.match_usual_names(field_names, role))
        if role == "user" and index is not None:
            _check_session_column(table, table.names, index)
    elif role == "user":
        index = 0
    else:
        index = 4 if _has_check_in_layout(table) else 1
    if index is None or (not table.names and index in roles.values()):
        raise build_column_error(table, role, f"it has no {role} column")
    if not table.names and _holds_times(table, index):
        problem = f"it has no header, and times in column {index + 1}, the {role}'s position"
        raise build_column_error(table, role, problem)
    return index


def _check_session_column(table: Table, column_names: list[str], index: int) -> None:
    """Reject a session or an order as the user if another column may identify the person."""
    if names.normalize_name(column_names[index]) not in names.SESSION_NAMES:
        return
    if person_columns := names.list_person_columns(column_names):
        problem = f"{format_columns(table, [index, *person_columns])} could each be the user"
        raise build_column_error(table, "user", problem)


def _holds_times(table: Table, index: int) -> bool:
    """Return whether column `index` holds dates, or Unix times of one period that rarely repeat."""
    if _matches_mostly(table, index, _DATE):
        return True
    cells = table.sampled_cells[index]
    is_recent_epoch = all(re.fullmatch(r"1[1-9]\d{8}(\d{3})?", cell) for cell in cells)
    has_other_times = any(
        _matches_mostly(table, other, _DATE_OR_EPOCH) for other in range(2, table.column_count)
    )
    is_distinct = len(set(cells)) > 0.9 * len(cells)
    return table.column_count > 2 and is_recent_epoch and is_distinct and not has_other_times


def _has_check_in_layout(table: Table) -> bool:
    """Return whether the columns are SNAP's: user, date, latitude, longitude, location."""
    patterns = {1: _DATE, 2: _COORDINATE, 3: _COORDINATE}
    return table.column_count == 5 and all(
        _matches_mostly(table, index, pattern) for index, pattern in patterns.items()
    )


def _find_time_columns(table: Table, roles: dict[str, int], is_required: bool) -> dict[str, int]:
    unassigned = _list_unassigned(table, roles)
    groups = names.rank_columns(table.names, "time") if table.names else [unassigned]
    groups = [[index for index in group if index in unassigned] for group in groups]
    date_groups = [[i for i in g if _matches_mostly(table, i, _DATE_OR_EPOCH)] for g in groups]
    candidates = next(filter(None, date_groups), [])
    if table.names:
        clocks = [i for group in groups for i in group if _matches_mostly(table, i, _CLOCK)]
        other_groups = ([index for index in group if index not in clocks] for group in groups)
        candidates = candidates or next(filter(None, other_groups), clocks)
    else:
        clocks = [i + 1 for i in candidates if _matches_mostly(table, i + 1, _CLOCK)]
        if not candidates and is_required and table.column_count == 4 and 3 in unassigned:
            candidates = [3]
    index = get_only_column(table, "time", candidates)
    if index is None:
        return {}
    has_clock = any(":" in cell or _EPOCH.fullmatch(cell) for cell in table.sampled_cells[index])
    if len(clocks) == 1 and not has_clock:
        return {"time": index, "clock": clocks[0]}
    return {"time": index}


def _find_value_columns(table: Table, roles: dict[str, int], is_required: bool) -> dict[str, int]:
    unassigned = _list_unassigned(table, roles)

    def holds_numbers(index: int) -> bool:
        cells = table.sampled_cells[index]
        return not cells or any(map(_NUMBER.fullmatch, cells))

    if not table.names:
        candidates = [index for index in unassigned if index in (2, 3)][:1]
        has_usual_layout = table.column_count <= 4 or is_required
        is_rating = candidates and has_usual_layout and holds_numbers(candidates[0])
        return {"rating": candidates[0]} if is_rating else {}
    value_roles: dict[str, int] = {}
    for kind in names.VALUE_KINDS:
        for group in names.rank_columns(table.names, kind):
            candidates = [index for index in group if index in unassigned and holds_numbers(index)]
            if (index := get_only_column(table, "rating", candidates)) is not None:
                value_roles[kind] = index
                break
    return value_roles


def _find_event_column(table: Table, roles: dict[str, int]) -> dict[str, int]:
    unassigned = _list_unassigned(table, roles)

    def has_usual_types(index: int) -> bool:
        return any(map(is_usual_event_type, set(table.sampled_cells[index])))

    def has_few_types(index: int) -> bool:
        return len(set(table.sampled_cells[index])) <= _MAX_SAMPLED_EVENT_TYPES

    named_groups = [
        [i for i in group if i in unassigned and (has_few_types(i) or has_usual_types(i))]
        for group in names.rank_columns(table.names, "event")
    ]
    unproven = [
        index
        for index in unassigned
        if not table.names
        or names.normalize_name(table.names[index]) in names.AMBIGUOUS_EVENT_NAMES
    ]
    proven = [index for index in unproven if has_few_types(index) and has_usual_types(index)]
    candidates = next(filter(None, named_groups), proven)
    index = get_only_column(table, "event", list(filter(has_usual_types, candidates)) or candidates)
    return {} if index is None else {"event": index}
