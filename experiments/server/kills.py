"""SIGKILL a server under write load, 100 times: `python -m experiments.server.kills`.

Every event names one item at one time, so that item's `trending` score is the number of events
that the server knows. After each restart it must cover every acknowledged batch, and a retry of
the interrupted batch must make it exact. A fork of this process skips the imports of a restart.
"""

import multiprocessing
import os
import signal
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer

import numpy as np
import orjson

import graphcf
from experiments.common import run_training
from experiments.server.common import RESULTS, wait_until_ready
from experiments.server.load import HOST, Connection, build_request, find_free_port
from graphcf.server.supervisor import run_server

KILL_COUNT = 100
BATCH_SIZE = 10
MAX_LOAD_SECONDS = 0.2
COUNT_REQUEST = build_request("/recommend", {"candidates": ["probe"]})


def run_process_group(run: Path, port: int) -> None:
    """Serve `run` with two workers, in a new process group."""
    os.setpgid(0, 0)
    run_server(run, HOST, port, worker_count=2)


def count_served_events(connection: Connection) -> int:
    """Return the number of events that the server's list reflects."""
    return round(orjson.loads(connection.send_request(COUNT_REQUEST))["items"][0]["score"] or 0)


def post_batch(connection: Connection, batch_index: int, timestamp: float) -> None:
    """Send the batch `batch_index`, whose events always have the same ids."""
    event_ids = range(batch_index * BATCH_SIZE, (batch_index + 1) * BATCH_SIZE)
    events = [{"user": x % 50, "item": "probe", "timestamp": timestamp, "id": x} for x in event_ids]
    connection.send_request(build_request("/events", {"events": events}))


def run_kills(run: Path) -> dict[str, int]:
    """Return the numbers of kills, of acknowledged events, and of each kind of outcome."""
    model = graphcf.load(run)
    model.recommend_for([], fallback=True)  # loads the kernels that every fork needs
    timestamp = model.live.latest_time
    batch_count = 0
    record = {"kills": KILL_COUNT, "lost": 0, "miscounted": 0, "stored_before_response": 0}
    for seconds in [*np.random.default_rng(0).uniform(0, MAX_LOAD_SECONDS, KILL_COUNT), 0]:
        port = find_free_port()
        process = multiprocessing.get_context("fork").Process(
            target=run_process_group, args=(run, port)
        )
        process.start()
        try:
            wait_until_ready(port)
            with Connection(port) as connection:
                excess = count_served_events(connection) - batch_count * BATCH_SIZE
                record["lost"] += max(-excess, 0)
                record["stored_before_response"] += excess == BATCH_SIZE
                post_batch(connection, batch_count, timestamp)
                batch_count += 1
                is_exact = count_served_events(connection) == batch_count * BATCH_SIZE
                record["miscounted"] += not is_exact or excess % BATCH_SIZE != 0
                timer = Timer(seconds, os.killpg, (process.pid, signal.SIGKILL))
                timer.start()
                with suppress(ConnectionError):
                    for _ in range(10_000):
                        post_batch(connection, batch_count, timestamp)
                        batch_count += 1
                timer.join()
        finally:
            process.kill()
            process.join()
    return record | {"acknowledged": batch_count * BATCH_SIZE}


def check_durability() -> None:
    with TemporaryDirectory() as directory:
        run_training(["model=trending", "dataset=shop"], Path(directory))
        record = run_kills(Path(directory))
    RESULTS.write_record("kills", record)
    print(record)
    raise SystemExit(bool(record["lost"] or record["miscounted"]))


if __name__ == "__main__":
    check_durability()
