"""The routes that change the events store. Each responds after its commit is on disk."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Response
from fastapi.responses import JSONResponse

from graphcf.data.live.rows import EventRow
from graphcf.data.live.store import EventStore
from graphcf.server.metrics import Metrics
from graphcf.server.schemas import (
    ErasureResponse,
    Event,
    EventsRequest,
    EventsResponse,
    ItemsRequest,
    ItemsResponse,
    Name,
)
from graphcf.server.service import Service
from graphcf.serving.event_inputs import check_event_rows, convert_timestamp
from graphcf.serving.item_inputs import convert_items, find_ignored_fields


class StoreWriter:
    """Writes on a thread of its own, so that reads go on while a commit waits for the disk."""

    def __init__(self, path: Path) -> None:
        self.store = EventStore(path)
        self._inode = path.stat().st_ino
        self._executor = ThreadPoolExecutor(1)

    async def run_write[T](self, write: Callable[..., T], *arguments: Any) -> T:
        """Return `write(store, *arguments)`, where `write` is a method of `EventStore`."""
        path = self.store.path
        if not path.exists() or path.stat().st_ino != self._inode:  # a write would be lost
            raise sqlite3.OperationalError("its file was moved or deleted")
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._executor, write, self.store, *arguments)

    def close(self) -> None:
        """Wait for the queued writes, and close the store."""
        self._executor.shutdown()
        self.store.close()


def add_write_routes(app: FastAPI, service: Service, metrics: Metrics) -> None:
    """Add the routes to `app`, whose `state.writer` is a `StoreWriter` while it runs."""
    model = service.recommender.live
    split = model.saved.split

    @app.post("/events", response_model=EventsResponse)
    async def add_events(body: EventsRequest) -> Response:
        """Store events. Every later list reflects them."""
        now = time.time()
        rows = [_convert_event(event, split.events.has_dates) for event in body.events]
        check_event_rows(rows, model, now)
        event_ids = [
            None if (id_ := event.get("id")) is None else str(id_) for event in body.events
        ]
        accepted_count = await app.state.writer.run_write(
            EventStore.add_events, rows, event_ids, now
        )
        metrics.add_count("events", accepted_count)
        metrics.add_count("duplicate_events", len(rows) - accepted_count)
        return JSONResponse({"accepted": accepted_count, "duplicates": len(rows) - accepted_count})

    @app.post("/items")
    async def add_items(body: ItemsRequest) -> ItemsResponse:
        """Store new or changed items, and their availability."""
        updates = convert_items([dict(item) for item in body.items], model)
        model.catalog.encode_features(updates)  # what cannot be applied must not be stored
        await app.state.writer.run_write(EventStore.update_items, updates)
        return {"accepted": len(updates), "ignored_fields": find_ignored_fields(updates, split)}

    @app.delete("/users")
    async def erase_user(user: Annotated[Name, Query()]) -> ErasureResponse:
        """Remove a user from the store, from every later list, and from the next training."""
        return {"erased_events": await app.state.writer.run_write(EventStore.erase_user, user)}


def _convert_event(event: Event, has_dates: bool) -> EventRow:
    timestamp = event.get("timestamp")
    if isinstance(timestamp, str):
        timestamp = convert_timestamp(timestamp, has_dates)
    return str(event["user"]), str(event["item"]), timestamp, event.get("type"), event.get("value")
