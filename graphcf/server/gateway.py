"""The ASGI layer in front of the routes: access, the body limit, cached lists and metrics."""

import sqlite3
import time
from contextlib import suppress

import orjson
from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send

from graphcf.server.access import ApiKeys
from graphcf.server.cache import get_cache_key
from graphcf.server.metrics import Metrics
from graphcf.server.schemas import MAX_BODY_BYTES
from graphcf.server.service import Service

_BODY_LIMIT_MESSAGE = f"The request body exceeds {MAX_BODY_BYTES:,} bytes. Send smaller batches."
_JSON_HEADER = (b"content-type", b"application/json")


class Gateway:
    """Answers rejected and cached requests itself, which takes a fraction of FastAPI's time."""

    def __init__(self, routes: FastAPI, service: Service, keys: ApiKeys, metrics: Metrics) -> None:
        self.routes = routes
        self._service = service
        self._keys = keys
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.routes(scope, receive, send)
        start_time = time.perf_counter()
        status = 500
        try:
            if rejection := self._check_request(scope):
                status, message = rejection
                await _send_json(send, status, orjson.dumps({"detail": message}))
            elif body := self._find_cached_body(scope):
                status = 200
                self._metrics.add_count("cache_hits")
                await _send_json(send, status, body)
            else:
                status = await self._call_routes(scope, receive, send)
        finally:
            self._metrics.record_request(scope["path"], status, time.perf_counter() - start_time)

    def _check_request(self, scope: Scope) -> tuple[int, str] | None:
        headers = dict(scope["headers"])
        if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            return 413, _BODY_LIMIT_MESSAGE
        return self._keys.check_request(scope["path"], headers)

    def _find_cached_body(self, scope: Scope) -> bytes | None:
        key = get_cache_key(scope)
        if scope["method"] == "GET" and self._service.cache.get_body(key):
            with suppress(sqlite3.Error):  # the route reports it
                self._service.apply_changes()
                return self._service.cache.get_body(key)
        return None

    async def _call_routes(self, scope: Scope, receive: Receive, send: Send) -> int:
        """Return the status of the response. A chunked body has no length to check in advance."""
        status = 500
        body_bytes = 0

        async def receive_within_limit() -> Message:
            nonlocal body_bytes
            message = await receive()
            body_bytes += len(message.get("body", b""))
            if body_bytes > MAX_BODY_BYTES:
                raise HTTPException(413, _BODY_LIMIT_MESSAGE)
            return message

        async def send_and_record(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        await self.routes(scope, receive_within_limit, send_and_record)
        return status


async def _send_json(send: Send, status: int, body: bytes) -> None:
    headers = [_JSON_HEADER, (b"content-length", b"%d" % len(body))]
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
