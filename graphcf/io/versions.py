"""The format-version check that every stored file shares."""

from pathlib import Path

from graphcf.errors import ArtifactError


def check_format_version(path: Path, version: int, max_version: int) -> None:
    """Raise `ArtifactError` if `path` has a format `version` above `max_version`."""
    if version > max_version:
        raise ArtifactError(
            f"{path} was written by a newer graphcf: format={version}, expected at most "
            f"{max_version}. Upgrade graphcf."
        )
