from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from graphcf.data.readers.events import read_events
from graphcf.errors import DataError
from tests.data.readers.samples import ROWS

pytestmark = pytest.mark.slow

SECONDS = [row[3] for row in ROWS]
DATES = [datetime.fromtimestamp(seconds, UTC) for seconds in SECONDS]


def read_times(cells, *arguments):
    return read_events(pd.DataFrame({"user": 1, "item": 2, "time": cells}), *arguments)


@pytest.mark.parametrize(
    ("time_format", "resolution"),
    [
        ("%Y-%m-%dT%H:%M:%SZ", 1),
        ("%Y-%m-%d %H:%M:%S UTC", 1),
        ("%d.%m.%Y %H:%M", 1),
        ("%m/%d/%Y %I:%M %p", 1),
        ("%d %b %Y %H:%M", 1),
        ("%a %b %d %H:%M:%S %z %Y", 1),
        ("%Y%m%d%H", 1),
        ("%Y%m%d%H%M%S", 1),
        ("%Y%m%d", 86400),
        ("%d%m%Y", 86400),
        ("%-m%d%Y", 86400),
    ],
)
def test_date_formats(time_format, resolution):
    events = read_times([f"{date:{time_format}}" for date in DATES])
    assert events.has_dates
    assert events.timestamps.tolist() == [seconds - seconds % resolution for seconds in SECONDS]


@pytest.mark.parametrize("scale", [1, 10**3, 10**6, 10**9])
def test_epoch_units(scale):
    events = read_times([seconds * scale for seconds in SECONDS] + [0])
    assert events.has_dates
    np.testing.assert_array_equal(events.timestamps, [*SECONDS, np.nan])


def test_typed_dates():
    assert read_times(pd.Series(DATES).dt.tz_convert("Asia/Tokyo")).timestamps.tolist() == SECONDS


def test_counters_are_not_dates(dataset_settings):
    for events in (
        read_times([0, 310199]),
        read_times([0, 310199], dataset_settings(time_format="number")),
    ):
        assert not events.has_dates
        assert events.timestamps.tolist() == [0, 310199]


def test_spreadsheet_serial_dates(write_file):
    events = read_events(write_file("user,item,InvoiceDate\n1,a,45304.4166666667\n"))
    assert (events.timestamps.tolist(), events.has_dates) == (SECONDS[:1], True)
    assert not read_times([45304]).has_dates


def test_separate_date_and_clock(write_file):
    path = write_file("user,item,date,time\n1,a,13/01/2024,10:00\n")
    assert read_events(path).timestamps.tolist() == SECONDS[:1]


def test_time_zone_offsets():
    events = read_times(["2024-01-01T10:00:00+02:00", "2024-01-01 09:00:00"])
    assert np.diff(events.timestamps) == [3600]


@pytest.mark.parametrize(
    ("cells", "time_format"),
    [(["01/02/2024", "02/01/2024"], "%d/%m/%Y"), (["01022024", "02012024"], "%d%m%Y")],
)
def test_ambiguous_day_and_month(cells, time_format, dataset_settings):
    with pytest.raises(DataError, match=rf"'{cells[0]}' in data row 1.*dataset\.time_format"):
        read_times(cells)
    assert np.diff(read_times(cells, dataset_settings(time_format=time_format)).timestamps) == [
        -30 * 86400
    ]


def test_invalid_time_names_the_row():
    with pytest.raises(DataError, match=r"'soon' in data row 1,201.*dataset\.time_column"):
        read_times(["2024-01-31"] * 1200 + ["soon"])
