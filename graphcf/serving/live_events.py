"""The events that were added to a loaded model, in columns, with an index by user."""

from array import array
from collections import defaultdict
from functools import partial

import numpy as np

RECORD_TYPE = np.dtype(
    [
        ("timestamp", np.float64),  # as given
        ("time", np.float64),  # on the model's clock
        ("value", np.float64),
        ("user", np.int32),
        ("item", np.int32),
        ("type_name", np.int32),  # the index of the name as given
        ("type", np.int16),  # the model's index
        ("is_positive", bool),
        ("is_consumed", bool),
    ]
)


def append_rows(buffer: np.ndarray, length: int, rows: np.ndarray | list) -> np.ndarray:
    """Write `rows` after the first `length` of `buffer`, in a larger copy if they do not fit."""
    if length + len(rows) > len(buffer):
        larger_buffer = np.empty((length + len(rows)) * 3 // 2, buffer.dtype)
        larger_buffer[:length] = buffer[:length]
        buffer = larger_buffer
    buffer[length : length + len(rows)] = rows
    return buffer


class LiveEvents:
    """`records` has `RECORD_TYPE` and is in order of arrival. Appending takes amortized O(1)."""

    def __init__(self) -> None:
        self.records = np.empty(0, RECORD_TYPE)
        self._buffer = self.records
        self._rows_by_user: dict[int, array] = defaultdict(partial(array, "i"))

    def __len__(self) -> int:
        return len(self.records)

    def append_records(self, records: np.ndarray) -> None:
        """Append `records`, which have `RECORD_TYPE`."""
        start = len(self)
        self._buffer = append_rows(self._buffer, start, records)
        self.records = self._buffer[: start + len(records)]
        for row, user in enumerate(records["user"].tolist(), start):
            self._rows_by_user[user].append(row)

    def find_active_users(self, users: np.ndarray) -> np.ndarray:
        """Return the boolean mask of the `users` who have a record."""
        return np.array([user in self._rows_by_user for user in users.tolist()], bool)

    def find_rows(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of `users`' records, user by user, and each one's index in `users`."""
        row_lists = [self._rows_by_user.get(user, b"") for user in users.tolist()]
        rows = np.frombuffer(b"".join(row_lists), np.intc)
        return rows, np.repeat(np.arange(len(users)), list(map(len, row_lists)))
