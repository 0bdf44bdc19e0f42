"""Ten minutes of mixed load at a fixed rate: `python -m experiments.server.soak`.

In the second half the requests are the same, but a batch has one event. Memory that is not held
by events would go on growing there.
"""

import time

import numpy as np

from experiments.common import print_table
from experiments.server.common import RESULTS, get_or_train_run, start_graphcf
from experiments.server.load import Connection, build_request, list_processes
from graphcf.artifacts.model_store import load_model

MINUTE_COUNT = 10
# In each second.
EVENT_COUNT = 50
USER_COUNT = 4
REQUESTS_PER_USER = 10


def run_soak() -> None:
    run = get_or_train_run("online-retail")
    split = load_model(run).split
    rng = np.random.default_rng(0)
    request_count = 0
    event_count = 0
    megabytes = []
    with start_graphcf(run) as server:
        _, worker = list_processes(server.pid)
        start_time = time.monotonic()
        for second in range(1, 60 * MINUTE_COUNT + 1):
            users = [split.user_ids[x] for x in rng.integers(split.user_count, size=EVENT_COUNT)]
            items = [split.item_ids[x] for x in rng.integers(split.item_count, size=EVENT_COUNT)]
            events = [{"user": user, "item": item} for user, item in zip(users, items, strict=True)]
            events = events[:1] if second > 30 * MINUTE_COUNT else events
            event_count += len(events)
            requests = [
                build_request("/events", {"events": events}),
                build_request("/items", {"items": [{"item": items[0], "available": True}]}),
                build_request("/recommend", {"history": items[:5], "block": items[5:]}),
                build_request("/metrics"),
                *[build_request(f"/recommend?user={x}") for x in users[:USER_COUNT]]
                * REQUESTS_PER_USER,
            ]
            with Connection(server.port) as connection:
                for request in requests:
                    connection.send_request(request)
            request_count += len(requests)
            if second % 60 == 0:
                megabytes.append(worker.memory_info().rss / 1e6)
            time.sleep(max(0, start_time + second - time.monotonic()))
    RESULTS.write_record(
        "soak", {"requests": request_count, "events": event_count, "mb": megabytes}
    )
    title = f"{request_count:,} requests, {event_count:,} events"
    print_table(title, ["minute", "worker's resident MB"], enumerate(np.round(megabytes, 1), 1))


if __name__ == "__main__":
    run_soak()
