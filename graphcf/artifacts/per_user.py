"""Each user's test metrics, which significance tests need."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from graphcf.artifacts.run_directory import METRICS_FILE, read_metrics
from graphcf.errors import ArtifactError
from graphcf.io.atomic import write_atomically
from graphcf.io.versions import check_format_version

FORMAT_VERSION = 1
PER_USER_FILE = "per-user.safetensors"


def save_per_user(directory: Path, users: np.ndarray, metrics: dict[str, np.ndarray]) -> None:
    """Write the indices of the tested `users` and their `metrics`, all of shape `(user_count,)`."""
    arrays = {"format": np.array(FORMAT_VERSION), "user": users, **metrics}
    with write_atomically(directory / PER_USER_FILE) as partial_path:
        partial_path.write_bytes(safetensors.numpy.save(arrays))


def load_per_user(directory: Path) -> dict[str, np.ndarray]:
    """Return `user` and each test metric of a complete run, all of shape `(user_count,)`.

    Raises:
        ArtifactError: The file is missing or corrupt, or its means differ from metrics.json.
    """
    path = directory / PER_USER_FILE
    hint = f"Delete {METRICS_FILE} beside it, and repeat the training command."
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
        version = int(arrays.pop("format"))
    except (FileNotFoundError, SafetensorError, KeyError):
        raise ArtifactError(f"{path} is missing or corrupt. {hint}") from None
    check_format_version(path, version, FORMAT_VERSION)
    for name, expected_mean in read_metrics(directory)["test"].items():
        if name not in arrays or not np.isclose(arrays[name].mean(), expected_mean):
            raise ArtifactError(f"{path} is corrupt: {name} differs from {METRICS_FILE}. {hint}")
    return arrays
