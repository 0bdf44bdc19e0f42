import sqlite3
from contextlib import closing

import numpy as np
import pytest

from graphcf import ArtifactError
from graphcf.config import compose_config
from graphcf.data.live.store import EventStore, StorePosition
from graphcf.data.load import load_split

DAY = 86_400
START = 1_700_000_000


@pytest.fixture(name="store")
def open_store(tmp_path):
    with closing(EventStore(tmp_path / "events ?#.sqlite", create=True)) as store:
        yield store


def add_rows(store, *rows, ids=None):
    rows = [(*row, None, None, None)[:5] for row in rows]
    return store.add_events(rows, ids or [None] * len(rows), START + 400 * DAY)


def list_pairs(events):
    pairs = zip(events.users, events.items, strict=True)
    return [(events.user_ids[user], events.item_ids[item]) for user, item in pairs]


def load_with_store(store, *overrides):
    path = store.path.with_name("log.csv")
    rows = [f"{user},{item},{START},{kind}\n" for user, item, kind in ("uaB", "ubV", "vaB", "vbB")]
    path.write_text("user,item,timestamp,kind\n" + "".join(rows))
    settings = [f"path={path}", f"events_store='{store.path}'", "event_column=kind", *overrides]
    settings += ["valid_share=0", "test_share=0", "target_event=B"]
    config = compose_config(
        ["model=popularity", "dataset=file", *(f"dataset.{x}" for x in settings)]
    )
    return load_split(config.dataset)


def test_event_id_makes_retry_harmless(store):
    assert add_rows(store, ("u", "a"), ("u", "b"), ("u", "c"), ids=["1", "1", None]) == 2
    assert add_rows(store, ("u", "a"), ("u", "c"), ids=["1", None]) == 1
    events = store.read_changes(StorePosition(), True).events
    assert list_pairs(events) == [("u", "a"), ("u", "c"), ("u", "c")]
    assert set(events.timestamps) == {START + 400 * DAY}
    assert np.isnan(store.read_changes(StorePosition(), False).events.timestamps).all()


def test_ids_stay_text(store):
    pairs = [("007", "1e3"), ("'); DROP TABLE events; --", "\0\n😀")]
    add_rows(store, *pairs)
    assert list_pairs(store.read_changes(StorePosition(), True).events) == pairs


def test_item_fields_merge(store):
    store.update_items({"a": {"title": "A", "available": False}, "b": {}})
    position = store.read_changes(StorePosition(), True).position
    store.update_items({"a": {"available": True}})
    assert store.read_changes(position, True).items == {"a": {"title": "A", "available": True}}


def test_erasure_leaves_no_bytes_and_reuses_no_sequence(store):
    add_rows(store, ("u", "a"), *[("secret-user", "secret-item")] * 500)
    position = store.read_changes(StorePosition(), True).position
    assert store.erase_user("secret-user") == 500
    assert all(b"secret" not in path.read_bytes() for path in store.path.parent.iterdir())
    add_rows(store, ("v", "b"))
    changes = store.read_changes(position, True)
    assert list_pairs(changes.events) == [("v", "b")]
    assert changes.find_erased_users(["u", "secret-user"]).tolist() == [False, True]


def test_absent_foreign_and_newer_files_are_rejected(store, tmp_path):
    with pytest.raises(ArtifactError, match="Cannot open"):
        EventStore(tmp_path / "absent")
    (tmp_path / "text").write_text("user,item\n" * 100)
    with pytest.raises(ArtifactError, match="not a database"):
        EventStore(tmp_path / "text", create=True)
    for path, statement, message in (
        (tmp_path / "other", "CREATE TABLE orders (id)", "did not write"),
        (store.path, "PRAGMA user_version = 2", "newer graphcf"),
    ):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(statement)
        with pytest.raises(ArtifactError, match=message):
            EventStore(path, create=True)


def test_training_appends_store_and_drops_erased_users(store):
    add_rows(store, ("v", "c"), ("w", "a", None, "v"), ("w", "b", None, "return"), ("u", "c"))
    store.erase_user("u")
    add_rows(store, ("u", "d"))
    split = load_with_store(store)
    events = split.events
    assert list_pairs(events) == [("v", "a"), ("v", "b"), ("v", "c"), ("w", "a")]
    assert (split.user_ids, split.item_ids) == (["v", "w"], ["a", "b", "c"])
    assert [events.type_names[index] for index in events.types] == list("BBBV")
    assert (events.timestamps - START).tolist() == [0, 0, DAY, DAY]
    assert split.filtered.toarray().tolist() == [[0, 0, 0], [0, 1, 0]]
    assert split.counts["dropped_erased_user"] == split.counts["stored_events"] == 2
    remaining = store.read_changes(StorePosition(), True, split.stored_event_digests)
    assert list_pairs(remaining.events) == [("w", "b"), ("u", "d")]


def test_events_outside_k_core_are_not_marked_as_included(store):
    add_rows(store, ("v", "a"), ("w", "a"))
    digests = load_with_store(store, "k_core=2").stored_event_digests
    assert list_pairs(store.read_changes(StorePosition(), True, digests).events) == [("w", "a")]
