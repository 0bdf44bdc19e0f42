"""Provide a catalogue data set's files: download, extract and convert what is missing."""

import logging
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO

from rich.console import Console
from rich.progress import DownloadColumn, Progress

from graphcf.data.converters import CONVERTERS
from graphcf.data.settings import Source
from graphcf.errors import DataError

logger = logging.getLogger(__name__)

_ARCHIVE_SUFFIXES = (".zip", ".tar.gz")


def get_data_root() -> Path:
    """Return $GRAPHCF_DATA; else data/ in a checkout; else the user's cache directory."""
    if configured_root := os.environ.get("GRAPHCF_DATA"):
        return Path(configured_root).expanduser()
    checkout = Path(__file__).resolve().parents[2]
    if (checkout / "conf" / "dataset").is_dir():
        return checkout / "data"
    import pooch

    return Path(pooch.os_cache("graphcf"))


def ensure_files(directory: Path, file_names: list[str], source: Source) -> None:
    """Create those of `file_names` that `directory` lacks. Existing files are never replaced.

    Archives and raw files in `directory` are used first, then each download in turn, so a later
    URL serves as a mirror. A file appears under its name only once it is complete.

    Raises:
        DataError: A file is still missing. The message gives the manual steps.
    """
    if not _list_missing(directory, file_names):
        return
    failures = []
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=directory, prefix=".partial-") as staging_directory:
            installer = _Installer(directory, Path(staging_directory), file_names, source)
            failures = installer.install_files()
    except OSError as error:
        failures.append(f"{error}.")
    if missing_names := _list_missing(directory, file_names):
        problem = " ".join(failures) or f"The data set {directory.name} has no download."
        steps = source.by_hand or f"Its URLs are {', '.join(source.downloads)}"
        raise DataError(
            f"{problem} Put {' and '.join(missing_names)} in {directory}, or an archive or the raw "
            f"files to create them from. {steps}"
        )


def _list_missing(directory: Path, file_names: list[str]) -> list[str]:
    return [name for name in file_names if not (directory / name).exists()]


class _Installer:
    """Writes each file in `staging_directory`, then renames it into `directory`."""

    def __init__(
        self, directory: Path, staging_directory: Path, file_names: list[str], source: Source
    ) -> None:
        self.directory = directory
        self.staging_directory = staging_directory
        self.file_names = file_names
        self.source = source

    def install_files(self) -> list[str]:
        """Try each archive and URL until nothing is missing, and return the failures' messages."""
        self._convert_files()
        archives = [x for x in self.directory.iterdir() if x.name.endswith(_ARCHIVE_SUFFIXES)]
        failures = []
        origins: list[Path | str] = [*sorted(archives), *self.source.downloads]
        for origin in origins:
            try:
                self._install_from(origin)
            except DataError as error:
                failures.append(str(error))
            self._convert_files()
        return failures

    def _list_needed(self) -> list[str]:
        """Return the missing files, and the missing inputs of their conversions."""
        missing_names = _list_missing(self.directory, self.file_names)
        conversions = filter(None, map(self.source.conversions.get, missing_names))
        input_names = [name for conversion in conversions for name in conversion.inputs]
        return missing_names + _list_missing(self.directory, input_names)

    def _install_from(self, origin: Path | str) -> None:
        needed_names = self._list_needed()
        name = origin.name if isinstance(origin, Path) else PurePosixPath(origin).name
        is_archive = name.endswith(_ARCHIVE_SUFFIXES)
        if name not in needed_names and not (is_archive and needed_names):
            return
        if isinstance(origin, str):
            path = self.staging_directory / name
            path.unlink(missing_ok=True)
            _download_file(origin, self.source.downloads[origin], path)
            origin = path
        if not is_archive:
            self._publish_file(name)
            return
        try:
            for member_name, content in _iterate_members(origin, needed_names):
                # Only needed base names are written, never the archive's own paths.
                if member_name in self._list_needed():
                    with (self.staging_directory / member_name).open("wb") as file:
                        shutil.copyfileobj(content, file)
                    self._publish_file(member_name)
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError):
            raise DataError(f"{name} is corrupt or truncated.") from None
        if self._list_needed() == needed_names:
            raise DataError(f"{name} does not contain {' or '.join(needed_names)}.")

    def _convert_files(self) -> None:
        for name in _list_missing(self.directory, self.file_names):
            conversion = self.source.conversions.get(name)
            if conversion and not _list_missing(self.directory, conversion.inputs):
                logger.info("Creating %s from %s", name, " and ".join(conversion.inputs))
                input_paths = [self.directory / input_name for input_name in conversion.inputs]
                CONVERTERS[conversion.converter](*input_paths, self.staging_directory / name)
                self._publish_file(name)

    def _publish_file(self, name: str) -> None:
        (self.staging_directory / name).replace(self.directory / name)


def _iterate_members(archive: Path, needed_names: list[str]) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the base name and the content of each file in `archive`."""
    if archive.suffix != ".zip":
        with tarfile.open(archive) as tar_file:
            for entry in tar_file:
                if entry.isfile() and (stream := tar_file.extractfile(entry)):
                    yield PurePosixPath(entry.name).name, stream
        return
    with zipfile.ZipFile(archive) as zip_file:
        members = [member for member in zip_file.namelist() if not member.startswith("__MACOSX/")]
        inter_members = [member for member in members if member.endswith(".inter")]
        for member in members:
            # A RecBole archive has one .inter file, whose name varies between releases.
            is_renamed = inter_members == [member] and needed_names[0].endswith(".inter")
            with zip_file.open(member) as content:
                yield needed_names[0] if is_renamed else PurePosixPath(member).name, content


class _ProgressAdapter:
    """A rich progress bar with the interface that pooch calls."""

    total = 0  # set by pooch

    def __init__(self, progress: Progress, description: str) -> None:
        self.progress = progress
        self.task = progress.add_task(description, total=None)

    def update(self, byte_count: int) -> None:
        self.progress.update(self.task, advance=byte_count, total=self.total or None)

    def reset(self) -> None:
        self.progress.reset(self.task)

    def close(self) -> None:
        self.progress.remove_task(self.task)


def _download_file(url: str, checksum: str | None, path: Path) -> None:
    import pooch

    logger.info("Downloading %s%s", url, "" if checksum else " (no checksum is known)")
    columns = (*Progress.get_default_columns(), DownloadColumn())
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
            downloader = pooch.HTTPDownloader(progressbar=_ProgressAdapter(progress, path.name))
            pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader)
    except OSError as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else error.strerror or type(error).__name__
        raise DataError(f"{url} could not be downloaded ({cause}).") from None
    except ValueError:
        raise DataError(f"{url} did not match its checksum, and was discarded.") from None
