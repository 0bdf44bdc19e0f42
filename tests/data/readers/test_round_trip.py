"""Events that pandas writes in any format are read back unchanged."""

import csv

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphcf.data.readers.events import read_events
from tests.data.readers.samples import build_workbook, list_rows

IDS = st.text("ab07 ,;|\t\n\"'\\é海", min_size=1, max_size=6).filter(lambda id_: id_ == id_.strip())
EVENT_TYPES = st.sampled_from(["view", "purchase", "return"])
ROWS = st.tuples(IDS, IDS, st.integers(-3, 99), st.integers(10**9, 19 * 10**8), EVENT_TYPES)
ROWS = ROWS.filter(lambda row: row[2] or row[4] != "view")  # that 0 is read as missing
WRITERS = {
    "csv": lambda frame: frame.to_csv(index=False).encode(),
    "tsv": lambda frame: frame.to_csv(index=False, sep="\t").encode("utf-16"),
    "quoted": lambda frame: frame.to_csv(index=False, sep=";", quoting=csv.QUOTE_ALL).encode(),
    "json": lambda frame: frame.to_json(orient="records", lines=True).encode(),
    "parquet": lambda frame: frame.to_parquet(),
    "xlsx": lambda frame: build_workbook({"events": frame}),
}


@pytest.mark.slow
@pytest.mark.parametrize("file_format", WRITERS)
@settings(max_examples=15, derandomize=True, database=None, deadline=None)
@given(rows=st.lists(ROWS, min_size=1, max_size=12))
def test_round_trip(file_format, tmp_path_factory, rows):
    frame = pd.DataFrame(rows, columns=["user", "item", "quantity", "timestamp", "event"])
    path = tmp_path_factory.getbasetemp() / f"round-trip.{file_format}"
    path.write_bytes(WRITERS[file_format](frame))
    events = read_events(path)
    assert list_rows(events) == [row[:4] for row in rows]
    assert [events.type_names[index] for index in events.types] == [row[4] for row in rows]
    assert events.counts == {"rows": len(rows)}
