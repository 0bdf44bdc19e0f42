"""Users' stored events together with those that were added after loading."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from graphcf.data.histories import Histories
from graphcf.data.matrices import build_binary_matrix, build_indptr, expand_indptr
from graphcf.ranking.single_row import SingleHistory, build_row_matrix
from graphcf.serving.history_store import HistoryStore
from graphcf.serving.live_events import LiveEvents

_FIELD_BY_COLUMN = {"items": "item", "timestamps": "time", "values": "value", "types": "type"}


class LiveHistories:
    """Histories by user index, where -1 is a user without events.

    Attributes:
        erased_users: The users whose stored events are hidden.
    """

    def __init__(self, store: HistoryStore) -> None:
        self.events = LiveEvents()
        self.erased_users: set[int] = set()
        self._store = store

    def find_stored_users(self, users: np.ndarray) -> np.ndarray:
        """Return `users` with -1 for those who are erased or were added after loading."""
        is_stored = users < self._store.user_count
        if self.erased_users:
            is_stored &= np.array([user not in self.erased_users for user in users.tolist()], bool)
        return (
            users if np.count_nonzero(is_stored) == len(users) else np.where(is_stored, users, -1)
        )

    def find_changed_users(self, users: np.ndarray, item_mask: np.ndarray) -> np.ndarray:
        """Return the mask of the `users` with an added positive event in `item_mask`."""
        records, record_rows = self._select_records(users, "is_positive")
        return np.bincount(record_rows[item_mask[records["item"]]], minlength=len(users)) > 0

    def get_histories(self, users: np.ndarray, item_count: int) -> Histories:
        """Return the positive events of `users`, oldest first, over `item_count` items."""
        stored = self._store.get_histories(self.find_stored_users(users))
        if stored.item_count != item_count:
            stored = replace(stored, item_count=item_count)
        records, record_rows = self._select_records(users, "is_positive")
        if not len(records):
            return stored
        columns = {
            name: np.concatenate([getattr(stored, name), records[field]])
            for name, field in _FIELD_BY_COLUMN.items()
            if getattr(stored, name) is not None
        }
        rows = np.concatenate([expand_indptr(stored.indptr), record_rows])
        order = np.lexsort((columns["timestamps"], rows) if "timestamps" in columns else (rows,))
        indptr = build_indptr(np.bincount(rows, minlength=len(users)))
        columns = {name: column[order] for name, column in columns.items()}
        history_class = SingleHistory if len(users) == 1 else Histories
        return history_class(indptr, item_count=item_count, **columns)

    def build_consumed(self, users: np.ndarray, item_count: int) -> csr_array:
        """Return the binary `users` × `item_count` matrix of the consumed and disliked items."""
        stored = self._store.build_consumed(self.find_stored_users(users))
        records, record_rows = self._select_records(users, "is_consumed")
        if not len(records) and stored.shape[1] == item_count:
            return stored
        items = np.concatenate([stored.indices, records["item"]])
        if len(users) == 1:
            return build_row_matrix(items, item_count)
        rows = np.concatenate([expand_indptr(stored.indptr), record_rows])
        return build_binary_matrix(rows, items, (len(users), item_count))

    def get_new_events(self, start: int, item_count: int) -> tuple[Histories, np.ndarray]:
        """Return the arguments of `Scorer.add_events` for the records from `start` on."""
        new = self.events.records[start:]
        new = new[new["is_positive"] & (new["item"] < item_count)]
        rows, _ = self.events.find_rows(np.unique(new["user"]))
        earlier = self.events.records[rows[rows < start]]
        earlier = earlier[earlier["is_positive"]]
        keys = np.concatenate(
            [x["user"].astype(np.int64) << 32 | x["item"] for x in (earlier, new)]
        )
        is_first = np.zeros(len(keys), bool)
        is_first[np.unique(keys, return_index=True)[1]] = True
        is_stored = self._store.contains_pairs(self.find_stored_users(new["user"]), new["item"])
        stored = self._store.get_histories(np.array([-1]))  # for its set of columns
        columns = {
            name: new[field].copy()
            for name, field in _FIELD_BY_COLUMN.items()
            if getattr(stored, name) is not None
        }
        histories = Histories(np.array([0, len(new)], np.int32), item_count=item_count, **columns)
        return histories, is_first[len(earlier) :] & ~is_stored

    def _select_records(self, users: np.ndarray, flag: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the records of `users` in which `flag` is set, and their indices in `users`."""
        if not len(self.events):
            return self.events.records, users[:0]
        rows, user_indices = self.events.find_rows(users)
        records = self.events.records[rows]
        return records[records[flag]], user_indices[records[flag]]
