"""Schemathesis against the OpenAPI schema: `python -m experiments.server.fuzz`.

It runs on `auto`, and on a model with item features. A 5xx, or a response that violates the
schema, fails.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from prometheus_client.parser import text_string_to_metric_families

from experiments.common import run_training
from experiments.server.common import RESULTS, get_or_train_run, start_graphcf
from experiments.server.load import HOST, Connection, build_request

CHECKS = "not_a_server_error,response_schema_conformance,status_code_conformance"
OPTIONS = [
    "--checks",
    CHECKS,
    "--phases",
    "coverage,fuzzing",
    "--max-examples",
    "50",
    "--seed",
    "0",
]


def fuzz_run(name: str, run: Path, directory: str) -> int:
    """Record the server's count of each class of status, and return Schemathesis' exit status."""
    with start_graphcf(run) as server:
        url = f"http://{HOST}:{server.port}/openapi.json"
        command = [Path(sys.executable).with_name("schemathesis"), "run", url, *OPTIONS]
        exit_status = subprocess.run(command, cwd=directory, check=False, timeout=1200).returncode
        with Connection(server.port) as connection:
            text = connection.send_request(build_request("/metrics")).decode()
    record = {"exit_status": exit_status}
    for sample in next(text_string_to_metric_families(text)).samples:
        status_class = sample.labels["status"]
        record[status_class] = record.get(status_class, 0) + int(sample.value)
    RESULTS.write_record(f"fuzz {name}", record)
    print(name, record)
    return exit_status


def fuzz_servers() -> None:
    with TemporaryDirectory() as directory:
        content_run = Path(directory, "run")
        run_training(["model=content_knn", "dataset=ml-latest-small"], content_run)
        runs = {"auto": get_or_train_run("online-retail"), "content_knn": content_run}
        raise SystemExit(max(fuzz_run(name, run, directory) for name, run in runs.items()))


if __name__ == "__main__":
    fuzz_servers()
