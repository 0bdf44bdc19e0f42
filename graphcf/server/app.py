"""The ASGI application: its routes, its error responses and its life cycle."""

import asyncio
import json
import logging
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from graphcf.errors import UnknownIdError, UserError
from graphcf.server.access import ApiKeys
from graphcf.server.gateway import Gateway
from graphcf.server.metrics import Metrics
from graphcf.server.reads import add_read_routes
from graphcf.server.schemas import ErrorResponse
from graphcf.server.service import Service
from graphcf.server.writes import StoreWriter, add_write_routes

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_MAX_ERROR_COUNT = 3
_MAX_MESSAGE_LENGTH = 2000
_ERROR_DESCRIPTIONS = {
    400: "The body cannot be parsed.",
    401: "The API key is absent or invalid.",
    403: "The API key or the Host header does not permit the request.",
    404: "The user, item or category is unknown.",
    413: "The body is too large.",
    422: "A parameter is invalid or exceeds its limit.",
    503: "The events store failed, as on a full disk. The request can be retried.",
}


def create_app(service: Service, keys: ApiKeys, metrics: Metrics) -> Gateway:
    """Return the application. It connects to the store when it starts, which may follow a fork."""

    @asynccontextmanager
    async def manage_store(app: FastAPI) -> AsyncIterator[None]:
        metrics.model_version = service.model_version
        with service.open_store(), closing(StoreWriter(service.store_path)) as app.state.writer:
            task = asyncio.create_task(_poll_store(service))
            yield
            task.cancel()

    responses: dict[int | str, dict[str, Any]] = {
        status: {"model": ErrorResponse, "description": description}
        for status, description in _ERROR_DESCRIPTIONS.items()
    }
    app = FastAPI(
        title="graphcf", version="1", lifespan=manage_store, responses=responses, redoc_url=None
    )
    add_read_routes(app, service, metrics)
    add_write_routes(app, service, metrics)
    for error_class in (RequestValidationError, UserError, sqlite3.Error):
        app.add_exception_handler(error_class, _build_error_response)
    if keys != ApiKeys():
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"key": []}]
    return Gateway(app, service, keys, metrics)


async def _poll_store(service: Service) -> None:
    """Apply changes between requests, so that a list never waits for a long backlog."""
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        with suppress(sqlite3.Error):  # the next request reports it
            service.apply_changes()


async def _build_error_response(request: Request, error: Exception) -> Response:
    status = 404 if isinstance(error, UnknownIdError) else 422
    message = str(error)
    if isinstance(error, RequestValidationError):
        details = error.errors()[:_MAX_ERROR_COUNT]
        message = "; ".join(f"{'.'.join(map(str, x['loc']))}: {x['msg']}" for x in details)
    elif isinstance(error, sqlite3.Error):
        status = 503
        message = f"The events store failed: {error}. Retry the request."
        logger.error("%s", message)
    body = json.dumps({"detail": message[:_MAX_MESSAGE_LENGTH]})  # it escapes a lone surrogate
    return Response(body, status, media_type="application/json")
