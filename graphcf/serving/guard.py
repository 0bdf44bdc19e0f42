"""Protection of input files: an output replaces an earlier output, and no other data."""

import glob
import re
import zipfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from graphcf.errors import OutputError
from graphcf.io.tables import check_suffix

_HEAD_BYTES = 2**16
# The leading columns or arrays of recommendations, similar items and vectors.
_OUTPUT_COLUMNS = re.compile(r"(user,item|item,similar),rank,score|ids?(\.npy)?,vectors?")


def check_output(
    output: Path, dataset_settings: Mapping[str, Any], inputs: Iterable[Path] = ()
) -> None:
    """Raise `OutputError` if `output` is a directory, a data set file, or one of `inputs`.

    Data set files are matched by name, because a saved model does not keep their directories.
    """
    if output.is_dir():
        raise OutputError(f"{output} is a directory. Expected a file name.")
    dataset_names = [value for key, value in dataset_settings.items() if key.endswith("path")]
    if output.exists() and (output.name in dataset_names or any(map(output.samefile, inputs))):
        raise OutputError(
            f"{output} is an input, and writing would destroy it. Choose another name."
        )
    parent = output.resolve().parent
    if output.suffix.lower() == ".parquet" and parent.name in dataset_names:
        raise OutputError(f"{parent} is an input, and {output.name} would become part of it.")


def check_replaceable(
    output: Path, dataset_settings: Mapping[str, Any], suffixes: Collection[str]
) -> None:
    """Apply `check_output`, and reject an existing file that holds data but is no earlier output.

    The second check protects inputs whose name the model does not know, such as a link's target
    or the file from which the caller read a data frame.

    Args:
        suffixes: The file name suffixes of the supported formats.
    """
    check_output(output, dataset_settings)
    check_suffix(output, suffixes)
    if output.is_file() and not _is_disposable(output):
        raise OutputError(
            f"{output} holds data that is not an earlier output of graphcf, and may be an input. "
            "Choose another name, or delete the file."
        )


def _is_disposable(path: Path) -> bool:
    """Return whether `path` is an earlier output, or a placeholder of at most one line."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    lines = head.splitlines()
    if head.startswith(b"PAR1"):
        columns = ",".join(_read_parquet_columns(path))
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            columns = ",".join(archive.namelist())
    elif len(lines) <= 1:
        return len(head) < _HEAD_BYTES
    elif word2vec_header := re.fullmatch(rb"(\d+) (\d+)", lines[0]):
        with path.open("rb") as file:
            vector_count = sum(1 for _ in file) - 1
        return vector_count == int(word2vec_header[1]) and b" " in lines[1]
    else:
        columns = lines[0].replace(b"\t", b",").decode("latin-1")
    return bool(_OUTPUT_COLUMNS.match(columns))


def _read_parquet_columns(path: Path) -> list[str]:
    import duckdb

    try:
        with duckdb.connect() as database:
            return database.read_parquet(glob.escape(str(path.resolve()))).columns
    except duckdb.Error:
        return []
