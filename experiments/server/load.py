"""A bounded HTTP load generator on 127.0.0.1, and the accounting of a server's processes."""

import os
import selectors
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import orjson
import psutil

HOST = "127.0.0.1"
TIMEOUT_SECONDS = 120


def build_request(target: str, body: Any = None, method: str | None = None) -> bytes:
    """Return a GET request for `target`, or a POST request if there is a JSON `body`."""
    content = b"" if body is None else orjson.dumps(body)
    head = f"{method or ('POST' if content else 'GET')} {target} HTTP/1.1\r\nHost: {HOST}\r\n"
    if content:
        head += f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n"
    return f"{head}\r\n".encode() + content


class Connection(socket.socket):
    """A keep-alive connection. `http.client` would cost more CPU time than the server."""

    def __init__(self, port: int) -> None:
        super().__init__()
        self.settimeout(TIMEOUT_SECONDS)
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connect((HOST, port))

    def read_response(self) -> bytes:
        """Return the next response's body. Raise `ConnectionError` unless its status is 2xx."""
        data = self._receive_chunk()
        while b"\r\n\r\n" not in data:
            data += self._receive_chunk()
        head, _, body = data.partition(b"\r\n\r\n")
        length = int(head.lower().partition(b"content-length:")[2].split()[0])
        while len(body) < length:
            body += self._receive_chunk()
        if not head.startswith(b"HTTP/1.1 2"):
            raise ConnectionError(f"{head.splitlines()[0]!r}: {body[:200]!r}")
        return body

    def send_request(self, request: bytes) -> bytes:
        """Send `request`, and return the body of its response."""
        self.sendall(request)
        return self.read_response()

    def _receive_chunk(self) -> bytes:
        if chunk := self.recv(2**16):
            return chunk
        raise ConnectionError("The server closed the connection.")


def send_requests(port: int, requests: Iterable[bytes], connection_count: int) -> None:
    """Send `requests`, with one in flight on each of `connection_count` connections."""
    pending = iter(requests)
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _, request in zip(range(connection_count), pending, strict=False):
            connection = stack.enter_context(Connection(port))
            connection.sendall(request)
            selector.register(connection, selectors.EVENT_READ, connection)
        while selector.get_map():
            ready = selector.select(TIMEOUT_SECONDS)
            if not ready:
                raise TimeoutError(f"No response within {TIMEOUT_SECONDS} s.")
            for key, _ in ready:
                key.data.read_response()
                if request := next(pending, b""):
                    key.data.sendall(request)
                else:
                    selector.unregister(key.data)


def find_free_port() -> int:
    """Return a port of 127.0.0.1 that the system considers unused."""
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def list_processes(pid: int) -> list[psutil.Process]:
    """Return the process `pid` and its descendants."""
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def measure_seconds(
    processes: list[psutil.Process], operation: Callable[[], object]
) -> tuple[float, float]:
    """Run `operation`. Return the CPU seconds of `processes`, and the elapsed seconds."""
    # Linux's clock_getcpuclockid(pid). psutil's times have a resolution of 10 ms.
    clock_ids = [~process.pid << 3 | 2 for process in processes]
    start_cpu_seconds = sum(map(time.clock_gettime, clock_ids))
    start_time = time.perf_counter()
    operation()
    elapsed_seconds = time.perf_counter() - start_time
    # The clock of another process lags by up to a scheduler tick until that process sleeps.
    while any(x.pid != os.getpid() and x.status() == psutil.STATUS_RUNNING for x in processes):
        time.sleep(0.0002)
    return sum(map(time.clock_gettime, clock_ids)) - start_cpu_seconds, elapsed_seconds


def measure_megabytes(pid: int) -> float:
    """Return the proportional set size of `list_processes(pid)`: a shared page counts once."""
    return sum(process.memory_full_info().pss for process in list_processes(pid)) / 1e6
