"""The application of `stacks.py`: a fixed response, from plain ASGI or from a FastAPI route."""

from fastapi import FastAPI, Response
from starlette.types import Receive, Scope, Send

RESPONSE = Response(b"{}", media_type="application/json")
routes = FastAPI()


@routes.get("/health")
async def get_health() -> Response:
    return Response(b"{}", media_type="application/json")


async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
    await (RESPONSE if scope["path"] == "/cached" else routes)(scope, receive, send)
