"""JSON, Parquet, workbooks, frames and matrices."""

import json
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from graphcf.data.readers.events import read_events
from graphcf.data.readers.items import read_items_table
from graphcf.errors import DataError
from tests.data.readers.samples import PAIRS, RECORDS, ROWS, build_workbook, list_pairs, list_rows

pytestmark = pytest.mark.slow

JSON_LINES = "\n".join(map(json.dumps, RECORDS))
FRAME = pd.DataFrame(RECORDS)


@pytest.fixture(params=["json", "parquet", "pandas", "polars"])
def convert_records(request, write_file):
    def convert_records(records):
        if request.param == "json":
            return write_file("\n".join(map(json.dumps, records)))
        if request.param == "parquet":
            return write_file(pd.DataFrame(records).to_parquet())
        return pd.DataFrame(records) if request.param == "pandas" else pl.DataFrame(records)

    return convert_records


def test_flat_records(convert_records):
    assert list_rows(read_events(convert_records(RECORDS))) == ROWS


@pytest.mark.parametrize(
    "content",
    [JSON_LINES.replace("}", ",}"), json.dumps(RECORDS, indent=2), json.dumps({"data": RECORDS})],
    ids=["trailing commas", "array", "wrapped array"],
)
def test_json_variants(content, write_file):
    assert list_rows(read_events(write_file(content))) == ROWS


def test_yelp_review_keys(write_file):
    line = '{"review_id":"r","user_id":"a","business_id":"b","stars":4,"date":"1980-01-02"}'
    assert list_rows(read_events(write_file(line))) == [("a", "b", 4, 3653 * 86400)]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(ROWS),
        pl.DataFrame(RECORDS).with_columns(note=None),
        FRAME.astype(object),
        FRAME.set_index("user_id").astype({"item_id": "category"}),
        pl.LazyFrame(RECORDS).cast({"item_id": pl.Categorical, "timestamp": pl.Int64}),
    ],
)
def test_frame_variants(frame):
    assert list_rows(read_events(frame)) == ROWS


def test_polars_without_pyarrow(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert list_pairs(read_events(pl.DataFrame(RECORDS))) == PAIRS


def test_lists_of_records(convert_records):
    basket = [{"item_id": "a", "quantity": 2}, {"item_id": "b", "quantity": None}]
    records = [
        {"user": {"id": 1}, "items": basket, "seller": {"rating": 5}},
        {"user": {"id": 2}, "items": [{"item_id": "c", "quantity": -1}], "seller": {"rating": 4}},
    ]
    events = read_events(convert_records(records))
    assert list_pairs(events) == [("1", "a"), ("1", "b"), ("2", "c")]
    assert events.value_kind == "quantity"
    np.testing.assert_array_equal(events.values, [2, np.nan, -1])


def test_parallel_lists(convert_records):
    records = [
        {"user": "a", "items": [7.0, 8.0], "ratings": [5, 4]},
        {"user": "b", "items": [], "ratings": []},
    ]
    events = read_events(convert_records(records))
    assert list_pairs(events) == [("a", "7"), ("a", "8")]
    assert events.values.tolist() == [5, 4]
    records[0]["ratings"] = [5]
    with pytest.raises(DataError, match=r"row 1, .* differ in length"):
        read_events(convert_records(records))


def test_records_without_item_field_are_rejected(convert_records):
    with pytest.raises(DataError, match=r"'item\.color'.*dataset\.item_column"):
        read_events(convert_records([{"user": 1, "item": {"color": "red"}}]))


def test_json_structure_after_the_sample(write_file):
    prefix = '{"user": 1, "item": 2}\n' * 1500
    assert read_events(write_file(prefix + '{"user": 1, "item": 3, "label": 0}')).values[-1] == 0
    with pytest.raises(DataError, match="is a list or a record"):
        read_events(write_file(prefix + '{"user": 1, "item": {"id": 3}}'))


def test_numeric_ids(write_file):
    frame = pd.DataFrame({"user": [7, None, 8], "item": [10**20 + 1, 1, "x"]})
    expected = [("7", "100000000000000000001"), ("8", "x")]
    assert list_pairs(read_events(frame)) == expected
    assert list_pairs(read_events(frame.astype(object))) == expected
    lines = '{"user":7.0,"item":100000000000000000001}\n{"user":"8","item":"x"}'
    assert list_pairs(read_events(write_file(lines))) == expected
    frame = pd.DataFrame({"user": [Decimal("7.00")], "item": ["é".encode()]})
    assert list_pairs(read_events(write_file(frame.to_parquet()))) == [("7", "é")]


def test_rounded_ids_are_rejected(write_file):
    frame = pd.DataFrame({"user": [1], "item": [float(2**53 + 1)]})
    single_precision = pd.DataFrame({"user": [1], "item": np.float32([2**24 + 1])})
    for source in frame, single_precision, write_file(build_workbook({"a": frame})):
        with pytest.raises(DataError, match="was rounded"):
            read_events(source)


def test_parquet_directory(tmp_path):
    directory = tmp_path / "user_id=other" / "events[1]"
    directory.mkdir(parents=True)
    FRAME[:3].to_parquet(directory / "part-0.parquet")
    FRAME[3:].iloc[:, ::-1].to_parquet(directory / "part-1.parquet", index=False)
    (directory / "_SUCCESS").touch()
    (directory / ".part-0.parquet.crc").write_text("crc")
    assert list_rows(read_events(directory)) == ROWS
    (directory / "more.csv").write_text("user,item")
    with pytest.raises(DataError, match=r"more\.csv in it is not Parquet"):
        read_events(directory)
    (directory / "_delta_log").mkdir()
    with pytest.raises(DataError, match="Delta Lake"):
        read_events(directory)


def test_partition_directories_supply_columns(tmp_path):
    FRAME.to_parquet(tmp_path / "events", partition_cols=["item_id"])
    assert sorted(list_rows(read_events(tmp_path / "events"))) == sorted(ROWS)


def test_workbook_sheets_are_concatenated(write_file, dataset_settings):
    sheets = {
        "Notes": pd.DataFrame({"note": ["exported"]}),
        "2023": FRAME[:2],
        "Products": pd.DataFrame({"item": ["7"], "title": ["Seven"], "genres": ["a"]}),
        "2024": FRAME[2:].iloc[:, ::-1],
    }
    path = write_file(build_workbook(sheets, startrow=2))
    assert list_rows(read_events(path)) == ROWS
    assert list_rows(read_events(path, dataset_settings(sheet=2024))) == ROWS[2:]
    assert read_items_table(path, dataset_settings(sheet=2024)).titles == ["Seven"]


@pytest.mark.parametrize("second_sheet", [FRAME.iloc[3:, :2], pd.DataFrame(ROWS[3:])])
def test_workbook_sheets_with_different_headers(second_sheet, write_file):
    with pytest.raises(DataError, match=r"dataset\.sheet"):
        read_events(write_file(build_workbook({"a": FRAME[:3], "b": second_sheet})))


def test_workbook_merged_cells(write_file):
    workbook = build_workbook(
        {"a": FRAME.set_index(["user_id", "item_id"])}, index=True, startcol=1
    )
    assert list_rows(read_events(write_file(workbook))) == ROWS


def test_truncated_files(write_file):
    for content in build_workbook({"a": FRAME})[:-200], JSON_LINES[:-9], b"PAR1" + bytes(50):
        with pytest.raises(DataError, match="corrupt") as error:
            read_events(write_file(content))
        assert "\n" not in str(error.value)


def test_unsupported_sources(tmp_path):
    for source, message in (tmp_path, "directory"), (tmp_path / "x", "No such"), ([1], "a list"):
        with pytest.raises(DataError, match=message):
            read_events(source)
    with pytest.raises(DataError, match="NaN"):
        read_events(sparse.coo_array([[1, np.nan]]))


@pytest.mark.parametrize("matrix_format", ["coo", "csr", "csc", "lil", "dok"])
def test_matrix_formats_sum_duplicates(matrix_format):
    entries = [2, 5, 0, 1, 1, -1], ([10, 0, 1, 10, 2, 2], [0, 3, 1, 0, 2, 2])
    matrix = sparse.coo_array(entries)
    events = read_events(matrix.asformat(matrix_format), required=["rating"])
    assert list_pairs(events) == [("0", "3"), ("10", "0")]
    assert events.values.tolist() == [5, 3]
    assert matrix_format != "coo" or matrix.nnz == 6


def test_paths_and_names_are_not_sql_or_globs(write_file, dataset_settings):
    write_file("user,item\n9,9\n", "a1.csv")
    name = "x'); DROP TABLE cells; --"
    path = write_file(f"user\t{name}\n1\t2\n", "a[1]*'.csv")
    assert list_pairs(read_events(path, dataset_settings(item_column=name))) == [("1", "2")]
    name += "/$.~{}"
    records = [{"user": 1, name: {name: 2}}]
    for source in write_file(json.dumps(records), "a?.csv"), pl.DataFrame(records):
        events = read_events(source, dataset_settings(item_column=f"{name}.{name}"))
        assert list_pairs(events) == [("1", "2")]
