"""A worker process: uvicorn on a socket that it inherits from the supervisor."""

import asyncio
import os
import signal
import socket

import uvicorn
from starlette.types import ASGIApp

RETIRE_SIGNAL = signal.SIGUSR1
# The supervisor blocks them across a fork, until the worker has handlers of its own.
WORKER_SIGNALS = (signal.SIGINT, signal.SIGTERM, RETIRE_SIGNAL)
KEEP_ALIVE_SECONDS = 5
SHUTDOWN_TIMEOUT_SECONDS = 40  # longer than a write waits for the store's lock


class Worker(uvicorn.Server):
    """Exits on SIGTERM, or when its supervisor is gone, after the requests in progress.

    On `RETIRE_SIGNAL` it also leaves its idle connections open for one more request, because a
    client may be sending one at that moment.
    """

    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="on",
            log_level="warning",
            access_log=False,  # a URL holds a user's id
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        config.load()
        super().__init__(config)
        self._supervisor_pid = os.getpid()
        self._is_retiring = False

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        signal.signal(RETIRE_SIGNAL, self._start_retiring)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, WORKER_SIGNALS)
        await super().startup(sockets)

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or os.getppid() != self._supervisor_pid

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        await asyncio.sleep(0.05)  # a connection that was just accepted is not yet registered
        if self._is_retiring and self.server_state.connections:
            self.config.timeout_lame_duck = KEEP_ALIVE_SECONDS + 1
        await super().shutdown(sockets)

    def _start_retiring(self, *_: object) -> None:
        self._is_retiring = True
        self.should_exit = True
