"""The SQLite file in which a server keeps events, item updates and erasures."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from xxhash import xxh3_64_intdigest

from graphcf.data.events import Events
from graphcf.data.live.rows import EventRow, build_events
from graphcf.errors import ArtifactError
from graphcf.io.versions import check_format_version

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"GCFE")
_LOCK_TIMEOUT_SECONDS = 30
# AUTOINCREMENT never reuses the sequence number of a deleted row, which a reader would skip.
_TABLES = (
    """events (sequence INTEGER PRIMARY KEY AUTOINCREMENT, digest INTEGER NOT NULL, id TEXT,
        user TEXT NOT NULL, item TEXT NOT NULL, timestamp REAL, type TEXT, value REAL,
        received_at REAL NOT NULL)""",
    """items (sequence INTEGER PRIMARY KEY AUTOINCREMENT, item TEXT NOT NULL UNIQUE,
        fields TEXT NOT NULL)""",
    "erasures (sequence INTEGER PRIMARY KEY AUTOINCREMENT, user_digest INTEGER NOT NULL UNIQUE)",
)


class StorePosition(NamedTuple):
    """The last sequence number of each table that a reader has seen."""

    events: int = 0
    items: int = 0
    erasures: int = 0


@dataclass(frozen=True)
class StoreChanges:
    """The changes between two positions. The erasures precede every remaining event of a user.

    Attributes:
        events: In order of arrival, with every optional column.
        event_digests: int64, of shape `(event_count,)`. They identify the events.
        items: All fields so far of each changed item.
        erased_digests: `compute_digest` of each erased user's id.
    """

    events: Events
    event_digests: np.ndarray
    items: dict[str, dict[str, Any]]
    erased_digests: set[int]
    position: StorePosition

    def find_erased_users(self, user_ids: Sequence[str]) -> np.ndarray:
        """Return the boolean mask of the erased users among `user_ids`."""
        if not self.erased_digests:
            return np.zeros(len(user_ids), bool)
        return np.array([compute_digest(id_) in self.erased_digests for id_ in user_ids], bool)


def compute_digest(id_: str) -> int:
    """Return a signed 64-bit hash of `id_`."""
    return xxh3_64_intdigest(id_.encode()) - 2**63


class EventStore:
    """One connection, for one thread at a time. A write is on disk when its method returns.

    Args:
        create: Whether to create the file if it is absent. Otherwise that is an error.

    Raises:
        ArtifactError: The file is not an events store, or has a newer format.
    """

    def __init__(self, path: Path, create: bool = False) -> None:
        self.path = path
        try:
            self._connection = sqlite3.connect(
                f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}",
                timeout=_LOCK_TIMEOUT_SECONDS,
                autocommit=True,
                check_same_thread=False,
                uri=True,
            )
        except sqlite3.Error as error:
            raise ArtifactError(f"Cannot open the events store {path}: {error}.") from None
        try:
            self._initialize_connection(create)
        except (sqlite3.Error, ArtifactError) as error:
            self.close()
            raise ArtifactError(f"Cannot open the events store {path}: {error}") from None

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

    def add_events(
        self, rows: Sequence[EventRow], event_ids: Sequence[str | None], received_at: float
    ) -> int:
        """Store up to 4,000 `rows`, all or none, except stored ids. Return the number added."""
        if not rows:
            return 0
        digests = [id_ and compute_digest(id_) for id_ in event_ids]
        names = "digest", "id", "user", "item", "timestamp", "type", "value"
        columns = zip(names, [digests, event_ids, *zip(*rows, strict=True)], strict=True)
        # Binding None is slow, and so is `executemany`, which waits for the GIL after every row.
        bound = {name: cells for name, cells in columns if cells.count(None) < len(rows)}
        sources = dict.fromkeys(names, "NULL")
        sources |= {name: f"column{number}" for number, name in enumerate(bound, 1)}
        sources["digest"] = f"coalesce({sources['digest']}, random())"
        placeholders = ", ".join([f"({', '.join('?' * len(bound))})"] * len(rows))
        return self._connection.execute(
            f"INSERT OR IGNORE INTO events SELECT NULL, {', '.join(sources.values())}, ? "
            f"FROM (VALUES {placeholders})",
            [received_at, *chain.from_iterable(zip(*bound.values(), strict=True))],
        ).rowcount

    def update_items(self, items: Mapping[str, Mapping[str, Any]]) -> None:
        """Store the fields of `items`. A field that is not given keeps its stored value."""
        with self._begin_transaction("IMMEDIATE"):
            self._connection.executemany(
                "REPLACE INTO items VALUES (NULL, :item, json_patch("
                "coalesce((SELECT fields FROM items WHERE item = :item), '{}'), :fields))",
                [{"item": id_, "fields": orjson.dumps(x).decode()} for id_, x in items.items()],
            )

    def erase_user(self, user_id: str) -> int:
        """Overwrite the user's events, and record a digest of the id. Return the event count."""
        execute = self._connection.execute
        with self._begin_transaction("IMMEDIATE"):
            event_count = execute("DELETE FROM events WHERE user = ?", [user_id]).rowcount
            execute("REPLACE INTO erasures VALUES (NULL, ?)", [compute_digest(user_id)])
        is_blocked, _, _ = execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if is_blocked:
            raise sqlite3.OperationalError("a reader keeps erased pages in the write-ahead log")
        return event_count

    def get_data_version(self) -> int:
        """Return a number that changes whenever another connection commits."""
        return self._fetch_value("PRAGMA data_version")

    def read_changes(
        self, start: StorePosition, has_dates: bool, skipped_digests: np.ndarray | None = None
    ) -> StoreChanges:
        """Return the changes after `start`, from one snapshot.

        Args:
            has_dates: Whether an event without a timestamp gets the time at which it was received.
            skipped_digests: The sorted digests of the events to omit.
        """
        execute = self._connection.execute
        with self._begin_transaction("DEFERRED"):
            sequences = dict(execute("SELECT name, seq FROM sqlite_sequence"))
            selection = "SELECT sequence, digest FROM events WHERE sequence > ? ORDER BY sequence"
            keys = _fetch_integers(execute(selection, [start.events])).reshape(-1, 2)
            if skipped_digests is not None and len(skipped_digests):
                indices = np.searchsorted(skipped_digests, keys[:, 1])
                keys = keys[skipped_digests.take(indices, mode="clip") != keys[:, 1]]
            selected_sequences = orjson.dumps(keys[:, 0].tolist()).decode()
            rows = execute(
                "SELECT user, item, coalesce(timestamp, iif(?, received_at, NULL)), type, value "
                "FROM events WHERE sequence IN (SELECT value FROM json_each(?)) ORDER BY sequence",
                [has_dates, selected_sequences],
            ).fetchall()
            selection = "SELECT item, fields FROM items WHERE sequence > ? ORDER BY sequence"
            items = {id_: orjson.loads(fields) for id_, fields in execute(selection, [start.items])}
            selection = "SELECT user_digest FROM erasures WHERE sequence > ?"
            erased_digests = set(chain.from_iterable(execute(selection, [start.erasures])))
        position = StorePosition(*(sequences.get(name, 0) for name in StorePosition._fields))
        return StoreChanges(build_events(rows), keys[:, 1], items, erased_digests, position)

    def _initialize_connection(self, create: bool) -> None:
        execute = self._connection.execute
        for setting in ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
            execute(f"PRAGMA {setting}")
        if create and not self._fetch_value("SELECT count(*) FROM sqlite_schema"):
            execute("PRAGMA journal_mode = WAL")
            with self._begin_transaction("IMMEDIATE"):
                for table in _TABLES:
                    execute(f"CREATE TABLE IF NOT EXISTS {table}")
                execute("CREATE UNIQUE INDEX IF NOT EXISTS ids ON events (id) WHERE id IS NOT NULL")
                execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        if self._fetch_value("PRAGMA application_id") != _APPLICATION_ID:
            raise ArtifactError("`graphcf serve` did not write that file.")
        check_format_version(self.path, self._fetch_value("PRAGMA user_version"), FORMAT_VERSION)

    def _fetch_value(self, statement: str) -> Any:
        return self._connection.execute(statement).fetchall()[0][0]

    @contextmanager
    def _begin_transaction(self, mode: str) -> Iterator[None]:
        self._connection.execute(f"BEGIN {mode}")
        try:
            yield
            self._connection.execute("COMMIT")
        finally:
            if self._connection.in_transaction:
                self._connection.execute("ROLLBACK")


def _fetch_integers(rows: Iterable[tuple[int, ...]]) -> np.ndarray:
    return np.fromiter(chain.from_iterable(rows), np.int64)
