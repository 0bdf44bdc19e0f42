"""`graphcf inspect`: how a file is read, what it contains, and what each filter would drop."""

import os
from typing import Any

import numpy as np

from graphcf.data.counts import DROP_REASONS
from graphcf.data.events import Events, compute_history_order, index_pairs
from graphcf.data.feedback import is_negative_event_type
from graphcf.data.filters import filter_feedback, find_k_core
from graphcf.data.readers.columns import format_columns
from graphcf.data.readers.events import read_event_table
from graphcf.data.readers.names import VALUE_KINDS
from graphcf.data.readers.roles import assign_roles
from graphcf.data.readers.table import Table
from graphcf.data.readers.tables import open_table
from graphcf.data.settings import DatasetSettings
from graphcf.data.timestamps import format_timestamp
from graphcf.io.tables import format_table

_K_CORES = (2, 5, 10, 20)
_MAX_RATING_LEVELS = 10
_MAX_EVENT_TYPES = 20

Rows = list[list[Any]]


def describe_file(path: str | os.PathLike[str], settings: DatasetSettings) -> str:
    """Return tables of the columns, row counts, event types, degrees and filters of a file."""
    with open_table(path, settings) as table:
        roles = assign_roles(table, settings, [] if settings.min_rating is None else ["rating"])
        events = read_event_table(table, settings, roles)
        role_rows = _tabulate_roles(table, roles, events)
    positive_events = filter_feedback(events, None)
    pairs = _drop_repeats(positive_events)
    header_note = "" if table.names else ", no header"
    sections = [
        f"{path}: {table.description}{header_note}",
        _format_rows(role_rows, text_column_count=3),
        _format_rows(_tabulate_counts(pairs) + _tabulate_times(events)),
    ]
    if events.types is not None:
        sections.append(_format_rows(_tabulate_types(events.types, events.type_names)))
    if len(pairs):
        sections.append(_format_rows(_tabulate_degrees(pairs)))
        sections.append(_format_rows(_tabulate_filters(positive_events, pairs, settings)))
    return "\n\n".join(sections)


def _drop_repeats(events: Events) -> Events:
    events = events.select_rows(compute_history_order(events))
    first_rows, _ = index_pairs(events)
    return events.select_rows(first_rows).add_counts(dropped_repeated=len(events) - len(first_rows))


def _tabulate_roles(table: Table, roles: dict[str, int], events: Events) -> Rows:
    value_roles = [kind for kind in VALUE_KINDS if kind in roles] or ["rating"]
    clock_roles = ["clock"] if "clock" in roles else []
    rows: Rows = [["role", "column", "first values"]]
    for role in ("user", "item", *value_roles, "time", *clock_roles, "event"):
        if role not in roles:
            rows.append([role, "none", ""])
            continue
        index = roles[role]
        column = repr(table.names[index]) if table.names else str(index + 1)
        examples = table.connection.execute(f"SELECT {role} FROM cells LIMIT 3").fetchall()
        label = events.value_kind if role == value_roles[0] else role
        rows.append([label, column, ", ".join(repr((cell or "")[:25]) for (cell,) in examples)])
    unused = [index for index in range(table.column_count) if index not in roles.values()]
    if unused:
        rows.append(["unused", "", format_columns(table, unused)])
    return rows


def _tabulate_counts(pairs: Events) -> Rows:
    reasons = DROP_REASONS | {"dropped_repeated": "repeating a pair"}
    user_count, item_count = pairs.shape
    density = len(pairs) / max(user_count * item_count, 1)
    return [
        ["rows", pairs.counts["rows"]],
        *([f"  {text}", pairs.counts[key]] for key, text in reasons.items() if key in pairs.counts),
        ["interactions", len(pairs)],
        ["users", user_count],
        ["items", item_count],
        ["density", f"{100 * density:.3g}%"],
    ]


def _tabulate_times(events: Events) -> Rows:
    if events.timestamps is None or np.isnan(events.timestamps).all():
        return []
    times = np.unique(events.timestamps[~np.isnan(events.timestamps)])
    return [
        ["distinct times", len(times)],
        ["first time", format_timestamp(times[0], events.has_dates)],
        ["last time", format_timestamp(times[-1], events.has_dates)],
    ]


def _tabulate_types(types: np.ndarray, type_names: tuple[str, ...]) -> Rows:
    counts = np.bincount(types)
    rows: Rows = [["event type", "events"]]
    for index in np.argsort(-counts, kind="stable")[:_MAX_EVENT_TYPES]:
        note = " (negative)" if is_negative_event_type(type_names[index]) else ""
        rows.append([f"{type_names[index]!r}{note}", int(counts[index])])
    if len(type_names) > _MAX_EVENT_TYPES:
        other_count = len(types) - sum(count for _, count in rows[1:])
        rows.append([f"{len(type_names) - _MAX_EVENT_TYPES:,} others", other_count])
    return rows


def _tabulate_degrees(pairs: Events) -> Rows:
    rows: Rows = [["interactions", "min", "10%", "median", "90%", "max"]]
    for label, indices in {"per user": pairs.users, "per item": pairs.items}.items():
        percentiles = np.percentile(np.bincount(indices), [0, 10, 50, 90, 100], method="lower")
        rows.append([label, *percentiles.tolist()])
    return rows


def _list_rating_thresholds(events: Events) -> list[float]:
    if events.values is None or events.value_kind != "rating":
        return []
    ratings = events.values[~np.isnan(events.values)]
    levels = np.unique(ratings)
    if len(levels) > _MAX_RATING_LEVELS:
        levels = np.unique(np.percentile(ratings, [0, 25, 50, 75], method="lower"))
    return levels[1:].tolist()


def _tabulate_filters(events: Events, pairs: Events, settings: DatasetSettings) -> Rows:
    """Tabulate each filter alone, then the configured filters together."""
    trials: list[tuple[float | None, int]] = [
        *((threshold, 0) for threshold in _list_rating_thresholds(events)),
        *((None, k) for k in _K_CORES),
        (settings.min_rating, settings.k_core),
    ]
    rows: Rows = [["filter", "drops", "leaves", "users", "items"]]
    for min_rating, k in dict.fromkeys(trials):
        remaining = pairs
        labels = []
        if min_rating is not None:
            remaining = _drop_repeats(filter_feedback(events, min_rating))
            labels.append(f"dataset.min_rating={min_rating:g}")
        if k:
            core_mask = find_k_core(remaining.users, remaining.items, k)
            remaining = remaining.filter_rows(core_mask, "dropped_k_core")
            labels.append(f"dataset.k_core={k}")
        if labels:
            dropped_count = len(pairs) - len(remaining)
            rows.append([" ".join(labels), dropped_count, len(remaining), *remaining.shape])
    return rows


def _format_rows(rows: Rows, text_column_count: int = 1) -> str:
    """Align the first `text_column_count` columns left, and the others right."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows]
    return format_table(cells, right=range(text_column_count, len(cells[0])))
