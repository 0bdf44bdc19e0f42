"""Shared by the server experiments: their models, their results, and a server process."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from experiments.common import (
    DATA_DIRECTORY,
    REPOSITORY_ROOT,
    RUNS_DIRECTORY,
    ResultStore,
    run_training,
)
from experiments.server.load import TIMEOUT_SECONDS, Connection, build_request, find_free_port
from graphcf.artifacts.run_directory import is_complete

RESULTS = ResultStore(Path(__file__).parent / "results" / "measurements.jsonl")
OVERRIDES = {
    "online-retail": ["dataset=online-retail"],
    "retailrocket-sample": [
        "dataset=file",
        f"dataset.path='{DATA_DIRECTORY}/retailrocket-sample/events.csv'",
    ],
    # Generated events. The ranker's training is shortened, which does not change its serving cost.
    "ml-25m-shape": [
        "dataset=shop",
        "dataset.synthetic.users=162541",
        "dataset.synthetic.items=59047",
        "dataset.synthetic.interactions=25000095",
        "dataset.valid_share=0",
        "dataset.test_share=0",
        "model.temporal.windows=1",
        "model.temporal.queries=3000",
    ],
}


class Server(NamedTuple):
    """A running server on 127.0.0.1."""

    pid: int
    port: int


def get_or_train_run(dataset: str) -> Path:
    """Return the run of `model=auto` on a key of `OVERRIDES`. It never saw its test window."""
    run_directory = RUNS_DIRECTORY / f"server-{dataset}"
    if not is_complete(run_directory):
        run_training(["model=auto", "refit=false", *OVERRIDES[dataset]], run_directory)
    return run_directory


def wait_until_ready(port: int) -> None:
    """Return when `GET /health` succeeds, or raise `ConnectionRefusedError` after the timeout."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            with Connection(port) as connection:
                connection.send_request(build_request("/health"))
            return
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


@contextmanager
def start_process(command: Sequence[str | Path]) -> Iterator[Server]:
    """Run a server whose `command` takes `--port`, and stop it after the block."""
    port = find_free_port()
    process = subprocess.Popen([*command, "--port", str(port)], cwd=REPOSITORY_ROOT)
    try:
        wait_until_ready(port)
        yield Server(process.pid, port)
    finally:
        process.terminate()
        process.wait()


@contextmanager
def start_graphcf(run: Path, worker_count: int = 1, module: str = "graphcf") -> Iterator[Server]:
    """Run `python -m module serve` on `run`, with a temporary events store under `runs/`."""
    with TemporaryDirectory(dir=RUNS_DIRECTORY) as directory:
        options = ["--workers", str(worker_count), "--events-store", f"{directory}/events.sqlite"]
        with start_process([sys.executable, "-m", module, "serve", run, *options]) as server:
            yield server
