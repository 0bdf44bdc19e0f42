"""Convert a publisher's raw files to a catalogue data set's. Each takes inputs, then the output."""

import csv
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from graphcf.data.events import compute_history_order
from graphcf.data.filters import find_k_core
from graphcf.data.readers.events import read_events
from graphcf.data.readers.roles import assign_roles
from graphcf.data.readers.tables import open_table
from graphcf.data.settings import AUTOMATIC
from graphcf.errors import DataError

_SEQUENCE_K_CORE = 5


def convert_events(input_path: Path, output_path: Path) -> None:
    """Write an event log as CSV. Without a header, keep only the columns that have a role."""
    with open_table(input_path, AUTOMATIC) as table:
        roles = assign_roles(table, AUTOMATIC)
        header = table.names or list(roles)
        indices = range(table.column_count) if table.names else roles.values()
        table.load_columns({f"column{index}": index for index in indices})
        cursor = table.connection.execute("FROM cells")
        with output_path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(header)
            while rows := cursor.fetchmany(100_000):
                writer.writerows(rows)


def convert_sequences(input_path: Path, output_path: Path) -> None:
    """Write the 5-core of distinct ratings as adjacency lists, each in order of time."""
    events = read_events(input_path, required=["time"])
    if not events.has_dates:
        raise DataError(f"{input_path}: its timestamps are not dates, so they give no order.")
    core_mask = find_k_core(events.users, events.items, _SEQUENCE_K_CORE)
    events = events.filter_rows(core_mask, "dropped_k_core")
    items = np.array(events.item_ids)[events.items[compute_history_order(events)]]
    sequences = np.split(items, np.cumsum(np.bincount(events.users)))[:-1]
    with output_path.open("w", encoding="utf-8") as file:
        for user_id, sequence in zip(events.user_ids, sequences, strict=True):
            print(user_id, *sequence, file=file)


def convert_tags(item_tags_path: Path, tag_names_path: Path, output_path: Path) -> None:
    """Write citeulike's tags as an items file. Line i of the input is `count tag_index …`."""
    tag_names = tag_names_path.read_text("utf-8").split("\n")
    with output_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["item", "tags"])
        for item, line in enumerate(item_tags_path.read_text("utf-8").splitlines()):
            writer.writerow([item, "|".join(tag_names[int(tag)] for tag in line.split()[1:])])


CONVERTERS: dict[str, Callable[..., object]] = {
    "copy": shutil.copyfile,
    "events": convert_events,
    "sequences": convert_sequences,
    "tags": convert_tags,
}
