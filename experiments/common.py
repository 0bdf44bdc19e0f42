"""Shared by the experiments: paths, recorded results, Markdown tables and runs of train.py."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from filelock import FileLock

from graphcf.artifacts.run_directory import is_complete, read_metrics, read_run_file
from graphcf.io.atomic import write_text
from graphcf.sweeps.names import build_job_name

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
DATA_DIRECTORY = Path(os.environ.get("GRAPHCF_DATA", REPOSITORY_ROOT / "data"))
RUNS_DIRECTORY = Path(
    os.environ.get("GRAPHCF_EXPERIMENT_RUNS", REPOSITORY_ROOT / "runs" / "experiments")
)
DEFAULT_PEERS_PYTHON = REPOSITORY_ROOT / ".venv-peers" / "bin" / "python"  # see `make peers`
RECORD_FORMAT_VERSION = 1
RECORD_DECIMALS = 4
Record = dict[str, Any]


def get_dataset_overrides(name: str) -> list[str]:
    """Return the overrides that select the data set `name`.

    anime-5k is not in the catalog, so it is read with `dataset=file`.
    """
    if name != "anime-5k":
        return [f"dataset={name}"]
    return [
        "dataset=file",
        f"dataset.path='{DATA_DIRECTORY}/anime-5k/anime_history.dat'",
        f"dataset.items_path='{DATA_DIRECTORY}/anime-5k/anime_info.dat'",
    ]


class ResultStore:
    """Measurements by key, in a JSON Lines file. Each is written at once, so experiments resume.

    Args:
        path: The file. It is created on the first write.
        remeasure: Whether `get_or_measure` measures each existing record again, once.
    """

    def __init__(self, path: Path, remeasure: bool = False) -> None:
        self._path = path
        self._stale_keys = set(self.read_records()) if remeasure else set()

    def read_records(self) -> dict[str, Record]:
        """Return every record by its key, in file order."""
        if not self._path.exists():
            return {}
        lines = self._path.read_text(encoding="utf-8").splitlines()
        return {record["run"]: record for record in map(json.loads, lines)}

    def get_or_measure(self, key: str, measure: Callable[[], Record]) -> Record:
        """Return the record `key`. If it is missing or stale, first store `measure()` as it."""
        if key not in self.read_records() or key in self._stale_keys:
            self.write_record(key, measure())
            self._stale_keys.discard(key)
        return self.read_records()[key]

    def write_record(self, key: str, values: Record) -> None:
        """Add or replace the record `key`, with floats rounded to `RECORD_DECIMALS` decimals."""
        serialized = json.dumps({"format": RECORD_FORMAT_VERSION, "run": key, **values})
        record = json.loads(
            serialized, parse_float=lambda text: round(float(text), RECORD_DECIMALS)
        )
        if self.read_records().get(key) == record:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._path.with_suffix(".lock")):
            records = self.read_records() | {key: record}
            write_text(self._path, "".join(json.dumps(row) + "\n" for row in records.values()))


def iterate_table_lines(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yield the lines of a Markdown table, consuming `rows` lazily."""
    yield f"| {' | '.join(header)} |"
    yield f"|{'---|' * len(header)}"
    for row in rows:
        yield f"| {' | '.join(map(str, row))} |"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table under `title`. Each row is printed as soon as it is computed."""
    print(f"\n{title}\n")
    for line in iterate_table_lines(header, rows):
        print(line, flush=True)


def measure_cpu_seconds[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """Return the CPU seconds and the result of `function()`."""
    start_time = time.process_time()
    result = function()
    return time.process_time() - start_time, result


def measure_command(command: Sequence[str | Path], working_directory: Path | None = None) -> Record:
    """Run `command` with its standard output discarded.

    Returns:
        `command_seconds` (wall clock), `command_cpu_seconds` and `peak_gb` (resident memory).

    Raises:
        subprocess.CalledProcessError: The exit status is not 0.
    """
    start_time = time.perf_counter()
    process = subprocess.Popen(command, cwd=working_directory, stdout=subprocess.DEVNULL)
    _, wait_status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    bytes_per_rss_unit = 1 if sys.platform == "darwin" else 1024
    return {
        "command_seconds": time.perf_counter() - start_time,
        "command_cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_gb": usage.ru_maxrss * bytes_per_rss_unit / 1e9,
    }


def run_training(overrides: Sequence[str], run_directory: Path | None = None) -> Record:
    """Run train.py in a subprocess, by default in a temporary run directory.

    Returns:
        The contents of metrics.json, and the keys of `measure_command`.
    """
    if run_directory is None:
        with TemporaryDirectory() as temporary_directory:
            return run_training(overrides, Path(temporary_directory))
    script = REPOSITORY_ROOT / "train.py"
    usage = measure_command(
        [sys.executable, script, *overrides, f"hydra.run.dir='{run_directory}'"]
    )
    return read_metrics(run_directory) | usage


RUN_RECORDS = ResultStore(REPOSITORY_ROOT / "experiments" / "results" / "runs.jsonl")


class Job(NamedTuple):
    """One run of train.py. Its directory has the name that a sweep would give it."""

    model: str
    dataset: str
    overrides: tuple[str, ...] = ()

    @property
    def arguments(self) -> list[str]:
        """The arguments of train.py."""
        return [f"model={self.model}", *get_dataset_overrides(self.dataset), *self.overrides]

    @property
    def run_directory(self) -> Path:
        """The run's directory under `RUNS_DIRECTORY`."""
        return RUNS_DIRECTORY / build_job_name(",".join(sorted(self.arguments)))

    @property
    def key(self) -> str:
        """The key of the run's record. It holds no local path."""
        return " ".join([f"model={self.model}", f"dataset={self.dataset}", *sorted(self.overrides)])

    def load_record(self, store: ResultStore = RUN_RECORDS) -> Record | None:
        """Return the run's record in `store`, or None. A complete run directory updates it."""
        if is_complete(self.run_directory):
            store.write_record(self.key, summarize_run(self.run_directory))
        return store.read_records().get(self.key)


def get_or_train(
    model: str, dataset: str, *overrides: str, store: ResultStore = RUN_RECORDS
) -> Record:
    """Return a run's record (see `summarize_run`). A run without one is trained or resumed."""
    job = Job(model, dataset, overrides)

    def train_and_summarize() -> Record:
        run_training(job.arguments, job.run_directory)
        return summarize_run(job.run_directory)

    job.load_record(store)
    return store.get_or_measure(job.key, train_and_summarize)


def summarize_run(run_directory: Path) -> Record:
    """Return the record of a complete run.

    Returns:
        `split` (its fingerprint), `threads`, `sizes` (users, items, interactions), `seconds`,
        `curve` (validation NDCG@10 by epoch), `activity` (minimum degree, maximum degree and
        Recall@10 of each user group), and metrics.json's `model`, `valid`, `test`, `genre`,
        `exposure` and `best_epoch`.
    """
    run_file = read_run_file(run_directory)
    metrics = read_metrics(run_directory)
    copied_keys = ("model", "valid", "test", "genre", "exposure", "best_epoch")
    activity_groups = metrics.get("activity", [])
    return {
        "split": run_file["split"],
        "threads": run_file["machine"]["threads"],
        "sizes": [metrics["dataset"][key] for key in ("users", "items", "interactions")],
        **{key: metrics[key] for key in copied_keys if key in metrics},
        "activity": [
            [group["fewest"], group["most"], group["recall@10"]] for group in activity_groups
        ],
        "seconds": {
            name: value for name, value in metrics["seconds"].items() if isinstance(value, float)
        },
        "curve": [epoch.get("valid/ndcg@10") for epoch in metrics["history"]],
    }
