"""The `graphcf` command, whose server also has `GET /empty`: the cost of the stack alone."""

from fastapi import Response

from graphcf.cli.main import main
from graphcf.server import app, supervisor
from graphcf.server.gateway import Gateway


async def return_nothing() -> Response:
    return Response(b"{}", media_type="application/json")


def create_app(*arguments) -> Gateway:
    """Return the server's application, with the empty route first."""
    gateway = app.create_app(*arguments)
    gateway.routes.get("/empty")(return_nothing)
    routes = gateway.routes.router.routes
    routes.insert(0, routes.pop())
    return gateway


if __name__ == "__main__":
    supervisor.create_app = create_app
    main()
