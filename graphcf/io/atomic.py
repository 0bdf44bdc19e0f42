"""Atomic writes: a kill at any moment leaves the complete old contents or the complete new ones."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

PARTIAL_SUFFIX = ".partial"
# Holds the files of a committed transaction that have not yet been moved to their final paths.
COMMITTED_DIRECTORY = "committed"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. If the block succeeds, that file replaces `path`."""
    partial_path = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        yield partial_path
        _sync_file(partial_path)
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Atomically write `text` as UTF-8."""
    with write_atomically(path) as partial_path:
        partial_path.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Atomically write `value` as indented JSON."""
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


@contextmanager
def write_transaction(directory: Path) -> Iterator[Path]:
    """Yield a staging directory whose files then replace those in `directory`, all or none.

    One rename commits the staging directory, and then its files are moved. `read_snapshot` finds
    them in between, and the next transaction completes an interrupted move. Of two concurrent
    transactions, one may fail with `OSError`; their files are never mixed.
    """
    directory.mkdir(parents=True, exist_ok=True)
    staging_directory = directory / f"{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    for stale_directory in list(directory.glob(f"*{PARTIAL_SUFFIX}/")):
        # Rename it first, so that a live writer cannot commit a partly deleted directory.
        with suppress(FileNotFoundError):
            shutil.rmtree(stale_directory.replace(staging_directory))
    staging_directory.mkdir()
    try:
        yield staging_directory
        for path in staging_directory.iterdir():
            _sync_file(path)
        _move_committed_files(directory)
        staging_directory.replace(directory / COMMITTED_DIRECTORY)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    _move_committed_files(directory)


def _locate_file(directory: Path, name: str) -> Path:
    """Return the path of the latest committed version of the file `name`, which may be absent."""
    committed_path = directory / COMMITTED_DIRECTORY / name
    return committed_path if committed_path.exists() else directory / name


def read_snapshot[T](directory: Path, names: Sequence[str], read_files: Callable[..., T]) -> T:
    """Return `read_files(*paths)` for the files `names`, retrying if a transaction changes them."""
    while True:
        versions = get_file_versions(directory, names)
        try:
            result = read_files(*versions)
        except Exception:
            if get_file_versions(directory, names) == versions:
                raise
        else:
            if get_file_versions(directory, names) == versions:
                return result


def get_file_versions(directory: Path, names: Sequence[str]) -> dict[Path, tuple[int, int] | None]:
    """Return each file's path, with its inode and modification time if it exists."""
    versions: dict[Path, tuple[int, int] | None] = {}
    for name in names:
        path = _locate_file(directory, name)
        try:
            status = path.stat()
            versions[path] = status.st_ino, status.st_mtime_ns
        except FileNotFoundError:
            versions[path] = None
    return versions


def _move_committed_files(directory: Path) -> None:
    with suppress(FileNotFoundError):
        for path in (directory / COMMITTED_DIRECTORY).iterdir():
            path.replace(directory / path.name)
        (directory / COMMITTED_DIRECTORY).rmdir()


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
