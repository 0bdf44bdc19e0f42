import numpy as np
import pytest

from graphcf.data.feedback import find_negative_feedback
from graphcf.data.readers.events import read_events
from graphcf.data.readers.roles import assign_roles
from graphcf.data.readers.tables import open_table
from graphcf.data.settings import AUTOMATIC
from graphcf.errors import DataError
from tests.data.readers.samples import list_pairs


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            "InvoiceNo,StockCode,Quantity,InvoiceDate,CustomerID\n1,a,2,2024-01-31 10:00,7",
            {"item": 1, "quantity": 2, "time": 3, "user": 4},
        ),
        (
            "event_date,event_timestamp,user_id,item_id\n20240131,1706695200000000,1,2",
            {"time": 1, "user": 2, "item": 3},
        ),
        ("user,item,time,date\n1,2,35,2024-01-31", {"user": 0, "item": 1, "time": 3}),
        ("user,item,date,time\n1,2,2024-01-31,9:30", {"user": 0, "item": 1, "time": 2, "clock": 3}),
        ("user,item,action_type\n1,2,3", {"user": 0, "item": 1, "event": 2}),
        ("user,item,status\n1,2,Cancelled", {"user": 0, "item": 1, "event": 2}),
        ("user,item,type,label,rating\n1,2,TV,Motown,PG-13", {"user": 0, "item": 1}),
        ("user,item,order_purchase_timestamp\n1,2,2024-01-31", {"user": 0, "item": 1, "time": 2}),
        ("user,item,played_at\n1,2,2024-01-31", {"user": 0, "item": 1, "time": 2}),
        ("order_id,item,customer_city\n1,2,Oslo", {"user": 0, "item": 1}),
        ("1,2,41,pv,1706695200", {"user": 0, "item": 1, "event": 3, "time": 4}),
        ("1,2,5,3\n1,3,4,2", {"user": 0, "item": 1, "rating": 2}),
    ],
)
def test_inferred_roles(content, expected, write_file):
    with open_table(write_file(content), AUTOMATIC) as table:
        assert assign_roles(table, AUTOMATIC) == expected


@pytest.mark.parametrize("time", ["2024-01-31T10:00:00.120Z", "1706695200"])
def test_headerless_time_in_item_position(time, write_file, dataset_settings):
    path = write_file(f"1,{time},900,1250,2\n")
    with pytest.raises(DataError, match=r"dataset\.item_column=POSITION"):
        read_events(path)
    events = read_events(path, dataset_settings(item_column=3))
    assert list_pairs(events) == [("1", "900")]
    assert events.has_dates


def test_mostly_blank_user_column(write_file, dataset_settings):
    path = write_file("user_id,device,item_id\n1,a,7\n,b,7\n,c,8\n")
    with pytest.raises(DataError, match=r"blank in 2 of 3 rows.*dataset\.user_column"):
        read_events(path)
    assert (
        read_events(path, dataset_settings(user_column="user_id")).counts["dropped_blank_id"] == 2
    )


@pytest.mark.parametrize("name", ["customer_unique_id", "Email", "cust_id", "user_hash"])
def test_order_id_is_not_the_user_beside_a_person_column(name, write_file):
    with pytest.raises(DataError, match=rf"'order_id', '{name}'.*dataset\.user_column"):
        read_events(write_file(f"order_id,{name},sku\n1,a,7\n"))


@pytest.mark.parametrize("marker", ["None", "nan", "null", "<NA>"])
def test_missing_marker_among_integer_ids_is_blank(marker, write_file):
    assert read_events(write_file(f"user,item\n1,a\n2,a\n{marker},a\n")).user_ids == ["1", "2"]


def test_zero_quantity_is_negative_except_for_browsing_events(write_file):
    rows = ["view_item,0", "add_to_cart,0", "purchase,2", "purchase,0", "add_to_cart,-1"]
    lines = ["user,item,event_name,quantity", *(f"1,a,{row}" for row in rows)]
    events = read_events(write_file("\n".join(lines)))
    assert find_negative_feedback(events).tolist() == [False, False, False, True, True]


def test_event_types(write_file, dataset_settings):
    path = write_file("user,item,what\n1,a,look\n1,a,Refund\n2,a,\n")
    assert read_events(path).types is None
    events = read_events(path, dataset_settings(event_column="what"))
    assert [events.type_names[index] for index in events.types] == ["look", "Refund", ""]
    assert events.types.dtype == np.int16
    assert find_negative_feedback(events).tolist() == [False, True, False]


def test_event_types_ignore_case(write_file):
    events = read_events(write_file("user,item,event\n1,a,Buy\n1,b,buy\n1,c,buy\n1,d,View\n"))
    assert (events.type_names, events.types.tolist()) == (("buy", "View"), [0, 0, 0, 1])


@pytest.mark.parametrize("position", [0, True])
def test_invalid_column_position(position, dataset_settings):
    with pytest.raises(ValueError, match="position from 1"):
        dataset_settings(time_column=position)


def test_disabled_columns(write_file, dataset_settings):
    path = write_file("user,item,label,date,event\n1,a,0,soon,return\n")
    events = read_events(
        path, dataset_settings(rating_column=False, time_column=False, event_column=False)
    )
    assert (events.values, events.timestamps, events.types) == (None, None, None)


@pytest.mark.parametrize("rating", ["1,234", "good", "inf"])
def test_invalid_rating_names_the_row(rating, write_file):
    with pytest.raises(DataError, match=f"'{rating}' in data row 2.*rating_column"):
        read_events(write_file(f"user;item;rating\n1;a;3\n1;b;{rating}\n"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "cells", "kind", "negative_rows"),
    [
        ("label:float", "1 0 -1", "label", [1, 2]),
        ("clicked", "true false", "label", [1]),
        ("Qty", "3 0 -2", "quantity", [1, 2]),
        ("rating", "1 0", "label", [1]),
        ("rating", "1 1", "rating", []),
        ("rating", "0 7 10", "rating", []),
        ("rating", "-1 6 7 8 9 10", "rating", []),
        ("rating", "-9.5 -1 0 7", "rating", [0, 1]),
        ("rating,quantity", "5,1 4,-1", "rating", [1]),
        ("feedback", "like dislike", "rating", [1]),
    ],
)
def test_value_kinds_and_negative_feedback(names, cells, kind, negative_rows, write_file):
    lines = [f"user,item,{names}", *(f"1,2,{cell}" for cell in cells.split())]
    events = read_events(write_file("\n".join(lines)))
    assert events.value_kind == kind
    assert np.flatnonzero(find_negative_feedback(events)).tolist() == negative_rows
