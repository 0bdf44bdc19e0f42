"""Export of a model's vectors and of its split, in formats that other tools read."""

import filecmp
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import orjson

from graphcf.artifacts.model_store import SavedModel
from graphcf.data.events import Events
from graphcf.data.split import PARTITION_NAMES, Split
from graphcf.errors import ConfigError, OutputError, TrainingError
from graphcf.io.atomic import write_atomically
from graphcf.io.escaping import escape_for_word2vec
from graphcf.io.tables import Table, write_parquet, write_table
from graphcf.serving.coverage import (
    build_no_vectors_error,
    pad_mask,
    warn_about_omitted_ids,
)
from graphcf.serving.guard import check_replaceable
from graphcf.serving.vectors import VectorSource

VECTOR_SUFFIXES = (".npz", ".parquet", ".txt", ".vec", ".w2v")
_NPZ_NAMES = {"id": "ids", "vector": "vectors", "bias": "bias", "title": "titles"}


def build_vector_table(model: SavedModel, source: VectorSource, of: str) -> Table:
    """Return the columns `id` and `vector` of the learned "items" or "users", as `of` selects.

    Items also have `bias` and `title`, where those exist.
    """
    if of not in ("items", "users"):
        raise ConfigError(f"of must be 'items' or 'users', not {of!r}.")
    split = model.split
    vectors = source.item_vectors
    if vectors is None:
        raise build_no_vectors_error(model.name, of.removesuffix("s"))
    matrix = vectors.items if of == "items" else source.user_vectors
    if matrix is None:
        raise build_no_vectors_error(model.name, "user")
    ids = np.array(split.item_ids if of == "items" else split.user_ids, object)
    is_exported = pad_mask(matrix.any(axis=1), len(ids))
    table = {"id": ids, "vector": matrix}
    if of == "items":
        if vectors.bias is not None:
            table["bias"] = vectors.bias
            is_exported |= pad_mask(vectors.bias != 0, len(ids))
        if split.titles:
            table["title"] = np.array(split.titles, object)
        is_exported &= source.coverage.learned_items
    warn_about_omitted_ids(of, ids[~is_exported])
    rows = np.flatnonzero(is_exported)
    return {name: column[rows] for name, column in table.items()}


def write_vectors(model: SavedModel, source: VectorSource, of: str, path: Path) -> None:
    """Write `build_vector_table` in the format of the suffix of `path`."""
    check_replaceable(path, model.dataset, VECTOR_SUFFIXES)
    table = build_vector_table(model, source, of)
    vectors = source.item_vectors
    overlap = None if vectors is None else vectors.overlap
    metadata = {} if overlap is None else {"overlap": overlap}
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as partial_path:
        if path.suffix.lower() == ".parquet":
            write_parquet(table, partial_path, {key: str(x) for key, x in metadata.items()})
        elif path.suffix.lower() == ".npz":
            _write_npz(table, metadata, partial_path)
        else:
            matrix = table["vector"]
            if vectors is not None and vectors.bias is not None:
                # The format has no bias field. With these components, a dot product includes it.
                last_component = table.get("bias", np.ones(len(matrix), np.float32))
                matrix = np.column_stack([matrix, last_component])
            _write_word2vec(table["id"], matrix, partial_path)


def write_split(split: Split, directory: Path) -> None:
    """Write each partition's events to train.csv, valid.csv and test.csv in `directory`.

    Input files have those names too, so an existing file with other contents is an error.
    """
    file_names = [f"{name}.csv" for name in PARTITION_NAMES]
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=directory) as staging_directory:
        for partition, file_name in enumerate(file_names):
            staged_path = Path(staging_directory, file_name)
            path = directory / file_name
            events = split.events.select_rows(split.partitions == partition)
            write_table(_build_event_table(events), staged_path)
            if path.exists() and not filecmp.cmp(staged_path, path, shallow=False):
                raise OutputError(f"{path} exists and holds other data. Choose another directory.")
        for file_name in file_names:
            Path(staging_directory, file_name).replace(directory / file_name)


def _build_event_table(events: Events) -> Table:
    table = {
        "user": np.array(events.user_ids, object)[events.users],
        "item": np.array(events.item_ids, object)[events.items],
    }
    if events.timestamps is not None:
        table["timestamp"] = events.timestamps
    if events.values is not None:
        table["value"] = events.values
    if events.types is not None:
        table["type"] = np.array(events.type_names, object)[events.types]
    return table


def _write_npz(table: Table, metadata: dict[str, float], path: Path) -> None:
    # NumPy would pickle a column of objects.
    arrays = {
        _NPZ_NAMES[name]: column.astype(str) if column.dtype == object else column
        for name, column in table.items()
    }
    with path.open("wb") as file:
        np.savez(file, **arrays, **metadata)  # type: ignore[arg-type]


def _write_word2vec(ids: np.ndarray, vectors: np.ndarray, path: Path) -> None:
    if not np.isfinite(vectors).all():
        raise TrainingError("The model's vectors hold NaN or infinite values.")
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("{} {}\n".format(*vectors.shape))
        for id_, vector in zip(ids, np.ascontiguousarray(vectors), strict=True):
            # orjson writes the shortest round-trip digits of a float32, much faster than repr.
            components = orjson.dumps(vector, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].decode()
            file.write(f"{escape_for_word2vec(id_)} {components.replace(',', ' ')}\n")
