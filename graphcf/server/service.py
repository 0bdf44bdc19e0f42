"""A recommender that follows an events store."""

from contextlib import closing, suppress
from itertools import compress
from pathlib import Path
from typing import Any, Self

import orjson

from graphcf.artifacts.model_store import SavedModel
from graphcf.data.live.store import EventStore, StorePosition
from graphcf.errors import ConfigError, UnknownIdError
from graphcf.server.cache import ResponseCache
from graphcf.serving.recommendations import Recommendations
from graphcf.serving.recommender import Recommender

_RESPONSE_COLUMNS = ("score", "title", "history_items", "signals")


class Service:
    """The state of one process. The store is the only channel between processes.

    Attributes:
        cache: Responses that are valid until the store changes.
    """

    def __init__(self, model: SavedModel, store_path: Path) -> None:
        self.recommender = Recommender(model, {})
        self.model_version = f"{model.name}-{model.checksum or 0:08x}"
        self.store_path = store_path
        self.cache = ResponseCache()
        self._split = model.split
        self._position = StorePosition()

    def open_store(self) -> "closing[Self]":
        """Connect to the store. Close the connection before a fork, which it must not cross."""
        self._store = EventStore(self.store_path)
        self._data_version: int | None = None
        return closing(self)

    def close(self) -> None:
        """Close the connection to the store."""
        self._store.close()

    def apply_changes(self) -> None:
        """Apply all that any process has committed, except the events that training included."""
        data_version = self._store.get_data_version()
        if data_version == self._data_version:
            return
        changes = self._store.read_changes(
            self._position, self._split.events.has_dates, self._split.stored_event_digests
        )
        live = self.recommender.live
        if changes.position != self._position:
            self.cache.clear()
        if changes.erased_digests:
            user_ids = live.users.id_list
            live.erase_users(list(compress(user_ids, changes.find_erased_users(user_ids))))
        if changes.items:
            live.add_items(changes.items)
        if len(changes.events):
            live.add_events(changes.events)
        self._position = changes.position
        self._data_version = data_version
        live.scorer.get_coverage()  # updates the scorer now, so that no backlog builds up

    def warm_up(self) -> None:
        """Run each kind of request once, to load its kernels and indexes, or to fail now."""
        recommender = self.recommender
        recommender.live.prepare_for_events()
        item_ids = recommender.recommend_for([], fallback=True)["item"]
        recommender.recommend(recommender.user_ids[0], fallback=True)
        recommender.recommend_for(item_ids, fallback=True)
        with suppress(ConfigError, UnknownIdError):  # the model has no such vector
            recommender.similar(item_ids[:1])

    def encode_list(self, entries: list[dict[str, Any]], is_fallback: bool = False) -> bytes:
        """Return the JSON of a `ListResponse`. A score of -inf becomes null."""
        response = {"items": entries, "fallback": is_fallback, "model_version": self.model_version}
        return orjson.dumps(response)


def build_entries(
    recommendations: Recommendations, item_column: str = "item"
) -> list[dict[str, Any]]:
    """Return a `RankedItem` for each row of `recommendations`."""
    table = recommendations.table
    columns = {"item": table[item_column].tolist()}
    columns |= {name: table[name].tolist() for name in _RESPONSE_COLUMNS if name in table}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
