"""uvicorn against granian, without a model: `python -m experiments.server.stacks`."""

import sys
from contextlib import ExitStack
from itertools import product

import numpy as np

from experiments.common import print_table
from experiments.server.benchmark import measure_request_rate
from experiments.server.common import RESULTS, start_process
from experiments.server.load import HOST, build_request

APPLICATION = "experiments.server.stack_app:handle_request"
OPTIONS = {
    "uvicorn": ["--lifespan", "off", "--no-access-log", "--no-proxy-headers"],
    "granian": ["--interface", "asginl"],
}
PATHS = {"cached list (plain ASGI)": "/cached", "FastAPI route": "/health"}
ROUND_COUNT = 3
REQUEST_COUNT = 3000


def compare_stacks() -> None:
    rates: dict[str, dict[str, list[float]]] = {label: {x: [] for x in OPTIONS} for label in PATHS}
    with ExitStack() as stack:
        servers = {}
        for name, options in OPTIONS.items():
            command = [sys.executable, "-m", name, APPLICATION, "--host", HOST, *options]
            servers[name] = stack.enter_context(start_process([*command, "--log-level", "error"]))
        for _, label, name in product(range(ROUND_COUNT), PATHS, servers):
            requests = [build_request(PATHS[label])] * REQUEST_COUNT
            rates[label][name].append(measure_request_rate(servers[name], requests)["cpu"])
    record = {label: {x: round(np.median(rates[label][x])) for x in OPTIONS} for label in PATHS}
    RESULTS.write_record("stacks", record)
    rows = [[label, *values.values()] for label, values in record.items()]
    print_table("Requests per CPU second", ["handler", *OPTIONS], rows)


if __name__ == "__main__":
    compare_stacks()
