"""A cache of prepared splits for the jobs of one sweep. It holds arrays and JSON, and no pickle."""

import json
from pathlib import Path

import numpy as np
from filelock import FileLock

from graphcf.data.load import load_split
from graphcf.data.settings import DatasetSettings
from graphcf.data.split import Split
from graphcf.io.atomic import write_atomically
from graphcf.scorers.serialization import Arrays, decode_value, encode_value
from graphcf.sweeps.names import compute_digest


def load_cached_split(scratch_directory: Path, settings: DatasetSettings) -> Split:
    """Return `load_split(settings)`. The first job computes it, while the others wait."""
    path = scratch_directory / f"split-{compute_digest(settings.model_dump_json(), 32)}.npz"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            split = load_split(settings)
            _save_split(split, path)
            return split
    with np.load(path, allow_pickle=False) as archive:  # reading verifies each array's CRC
        arrays = dict(archive)
    return decode_value(json.loads(arrays["description"].tobytes()), arrays, Split)


def _save_split(split: Split, path: Path) -> None:
    arrays: Arrays = {}
    description = json.dumps(encode_value(split, "split", arrays, Split))
    arrays["description"] = np.frombuffer(description.encode(), np.uint8)
    with write_atomically(path) as partial_path, partial_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
