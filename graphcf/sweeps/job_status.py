"""The status of each job of a sweep, for the process that started it.

Jobs may run on other machines, so the statuses are files in the sweep's scratch directory.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock, Timeout

from graphcf.io.atomic import write_json

JobState = Literal["finished", "skipped", "failed"]


class JobStatus(NamedTuple):
    """The outcome of one job. `name` is its run directory's, and `error` explains a failure."""

    number: int
    name: str
    state: JobState
    error: str = ""


def record_job_status(scratch_directory: Path, status: JobStatus) -> None:
    """Write `status` over any earlier status of the same job."""
    scratch_directory.mkdir(parents=True, exist_ok=True)
    write_json(scratch_directory / f"job-{status.number}.json", status._asdict())


class JobStatusStore:
    """Owns the scratch directory of one start of a sweep, from its creation until `close`."""

    def __init__(self, scratch_directory: Path) -> None:
        self.scratch_directory = scratch_directory
        for lock_path in scratch_directory.parent.glob(".start-*/lock"):
            with suppress(Timeout):  # a lock that is free belongs to a start that was killed
                FileLock(lock_path).acquire(timeout=0).lock.release()
                shutil.rmtree(lock_path.parent, ignore_errors=True)
        scratch_directory.mkdir(parents=True)  # an existing directory could hold a stale split
        self._lock = FileLock(scratch_directory / "lock")
        self._lock.acquire()

    def close(self) -> list[JobStatus]:
        """Delete the scratch directory, and return the status of each started job, by number."""
        paths = self.scratch_directory.glob("job-*.json")
        statuses = sorted(JobStatus(**json.loads(path.read_bytes())) for path in paths)
        self._lock.release()
        shutil.rmtree(self.scratch_directory, ignore_errors=True)
        return statuses
