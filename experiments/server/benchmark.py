"""Throughput, latency and memory: `python -m experiments.server.benchmark [DATASET...]`.

It needs Linux and `make peers`. A rate is given per second of the server's CPU time, which other
jobs on the machine hardly change, and per elapsed second.
"""

import argparse
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from experiments.common import DEFAULT_PEERS_PYTHON, RUNS_DIRECTORY, Record, print_table
from experiments.server import load
from experiments.server.common import (
    RESULTS,
    Server,
    get_or_train_run,
    start_graphcf,
    start_process,
)
from experiments.server.load import Connection, build_request
from graphcf.artifacts.model_store import load_model

ROUND_COUNT = 3
CONNECTION_COUNT = 16
USERS_PER_ROUND = 300
CHEAP_REQUESTS_PER_USER = 10
BATCHES_PER_ROUND = 200
BATCH_SIZE = 100
LATENCY_SAMPLES = 300
EMPTY_REQUEST = build_request("/empty")


class Workload:
    """Seeded requests for the users and items of a run."""

    def __init__(self, run: Path, peer_data_path: Path) -> None:
        events = load_model(run).split.drop_test().events
        self._rng = np.random.default_rng(0)
        self._user_ids = np.array(events.user_ids)
        self._item_ids = np.array(events.item_ids)
        self._unused_users = iter(np.resize(self._rng.permutation(self._user_ids), 10_000).tolist())
        matrix = events.to_matrix()
        ids = {"user_ids": self._user_ids, "item_ids": self._item_ids}
        np.savez(peer_data_path, indptr=matrix.indptr, indices=matrix.indices, **ids)

    def build_list_requests(self, count: int) -> list[bytes]:
        """Return requests for the top 10 of the next `count` users."""
        return [
            build_request(f"/recommend?user={next(self._unused_users)}&k=10") for _ in range(count)
        ]

    def generate_events(self, count: int) -> list[dict[str, str]]:
        """Return events of random known users and items."""
        users = self._rng.choice(self._user_ids, count).tolist()
        items = self._rng.choice(self._item_ids, count).tolist()
        return [{"user": user, "item": item} for user, item in zip(users, items, strict=True)]


def measure_rate(pid: int, count: int, operation: Callable[[], object]) -> Record:
    """Return `count` per CPU second of the process tree `pid`, and per elapsed second."""
    cpu_seconds, elapsed_seconds = load.measure_seconds(load.list_processes(pid), operation)
    return {"cpu": count / cpu_seconds, "elapsed": count / elapsed_seconds}


def measure_request_rate(server: Server, requests: list[bytes]) -> Record:
    """Return the rates at which `server` answers `requests`."""
    send = partial(load.send_requests, server.port, requests, CONNECTION_COUNT)
    return measure_rate(server.pid, len(requests), send)


def measure_event_rates(server: Server, workload: Workload, database_path: Path) -> Record:
    """Return the rates of `POST /events`, up to the next list, and of bare SQLite inserts."""
    batches = [workload.generate_events(BATCH_SIZE) for _ in range(BATCHES_PER_ROUND)]
    requests = [build_request("/events", {"events": batch}) for batch in batches]
    row_batches = [[(x["user"], x["item"], time.time()) for x in batch] for batch in batches]

    def post_events() -> None:
        load.send_requests(server.port, requests, CONNECTION_COUNT)
        load.send_requests(server.port, workload.build_list_requests(1), 1)

    def insert_rows() -> None:
        for rows in row_batches:
            with database:
                database.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)

    with closing(sqlite3.connect(database_path)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute("CREATE TABLE IF NOT EXISTS events (user TEXT, item TEXT, timestamp REAL)")
        event_count = BATCH_SIZE * BATCHES_PER_ROUND
        own_process = load.list_processes(os.getpid())[:1]
        cpu_seconds, elapsed_seconds = load.measure_seconds(own_process, insert_rows)
    return {
        "events": measure_rate(server.pid, event_count, post_events),
        "sqlite": {"cpu": event_count / cpu_seconds, "elapsed": event_count / elapsed_seconds},
    }


def measure_latencies(server: Server, workload: Workload) -> Record:
    """Return percentiles in ms of a list right after its user's event, and of an empty request."""
    seconds = defaultdict(list)
    processes = load.list_processes(server.pid)[1:]
    with Connection(server.port) as connection:
        for event in workload.generate_events(LATENCY_SAMPLES):
            connection.send_request(build_request("/events", {"events": [event]}))
            list_request = build_request(f"/recommend?user={event['user']}&k=10")
            for name, request in (("fresh", list_request), ("empty", EMPTY_REQUEST)):
                send = partial(connection.send_request, request)
                seconds[name].append(load.measure_seconds(processes, send))
    return {
        f"{name}_p{percentile}": dict(
            zip(("cpu", "elapsed"), 1000 * np.percentile(values, percentile, axis=0), strict=True)
        )
        for name, values in seconds.items()
        for percentile in (50, 99)
    }


def measure_memory(server: Server, workload: Workload) -> float:
    """Return the megabytes of `server` after lists and events on many connections."""
    for _ in range(10):
        event_request = build_request("/events", {"events": workload.generate_events(10)})
        requests = [event_request, *workload.build_list_requests(CONNECTION_COUNT)]
        load.send_requests(server.port, requests, CONNECTION_COUNT)
    return load.measure_megabytes(server.pid)


def run_benchmark(dataset: str, peers_python: Path) -> Record:
    """Return the medians over the rounds, in each of which the servers take turns."""
    run = get_or_train_run(dataset)
    rates = defaultdict(list)
    record: Record = {"load_average": os.getloadavg()[0]}
    with TemporaryDirectory(dir=RUNS_DIRECTORY) as directory:
        peer_data_path = Path(directory, "pairs.npz")
        workload = Workload(run, peer_data_path)
        with start_graphcf(run, 2) as server:
            record["two_workers_mb"] = measure_memory(server, workload)
        peer_command = [
            peers_python,
            Path(__file__).with_name("implicit_server.py"),
            peer_data_path,
        ]
        with start_graphcf(run, 1, "experiments.server.with_empty_route") as server:
            record["one_worker_mb"] = measure_memory(server, workload)
            with start_process(peer_command) as peer:
                for _ in range(ROUND_COUNT):
                    requests = workload.build_list_requests(USERS_PER_ROUND)
                    repeats = requests * CHEAP_REQUESTS_PER_USER
                    rates["implicit"].append(measure_request_rate(peer, requests * 2))
                    rates["uncached"].append(measure_request_rate(server, requests))
                    rates["cached"].append(measure_request_rate(server, repeats))
                    rates["empty"].append(
                        measure_request_rate(server, [EMPTY_REQUEST] * len(repeats))
                    )
            record |= measure_latencies(server, workload)
            for _ in range(ROUND_COUNT):
                for name, rate in measure_event_rates(
                    server, workload, Path(directory, "bare.sqlite")
                ).items():
                    rates[name].append(rate)
    for name, rounds in rates.items():
        record[name] = {clock: np.median([x[clock] for x in rounds]) for clock in rounds[0]}
    return record


def print_record(dataset: str, record: Record) -> None:
    """Print each measure beside its reference."""
    rows = []
    for label, name, reference, digits in (
        ("cached lists/s, over implicit", "cached", "implicit", 0),
        ("cached lists/s, over the empty handler", "cached", "empty", 0),
        ("uncached lists/s, over implicit", "uncached", "implicit", 0),
        ("uncached lists/s, over the empty handler", "uncached", "empty", 0),
        ("ms for a fresh list, median, over an empty request", "fresh_p50", "empty_p50", 2),
        ("the same, 99th percentile", "fresh_p99", "empty_p99", 2),
        ("events/s, over bare SQLite", "events", "sqlite", 0),
    ):
        pairs = [(record[name][clock], record[reference][clock]) for clock in ("cpu", "elapsed")]
        rows.append(
            [label, *(f"{a:,.{digits}f} / {b:,.{digits}f} = {a / b:.2f}×" for a, b in pairs)]
        )
    two, one = record["two_workers_mb"], record["one_worker_mb"]
    rows.append(
        ["MB with two workers, over one", f"{two:,.0f} / {one:,.0f} = {two / one:.2f}×", ""]
    )
    print_table(dataset, ["measure", "by CPU time", "by elapsed time"], rows)


def run_benchmarks() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=["online-retail", "ml-25m-shape"])
    parser.add_argument("--peers-python", type=Path, default=DEFAULT_PEERS_PYTHON)
    arguments = parser.parse_args()
    for dataset in arguments.datasets:
        record = run_benchmark(dataset, arguments.peers_python)
        RESULTS.write_record(f"benchmark {dataset}", record)
        print_record(dataset, record)


if __name__ == "__main__":
    run_benchmarks()
