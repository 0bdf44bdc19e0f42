"""Dense item features: the user's own vectors, and those of a pretrained sentence encoder."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from graphcf.errors import ConfigError, DataError, MissingDependencyError

VECTOR_COLUMN_NAMES = ("vector", "embedding")


def parse_vectors(cells: Sequence[str], ids: Sequence[str], dim: int | None = None) -> np.ndarray:
    """Return the float32 vectors in `cells`, of shape `(len(cells), dim)`; zero where blank.

    Args:
        cells: Numbers separated by commas, bars or spaces, optionally in brackets.
        ids: Each cell's item id, for error messages.
        dim: The expected length; by default that of the first vector.
    """
    rows = [re.findall(r"[^\s,|\[\]]+", cell) for cell in cells]
    if dim is None:
        dim = next((len(row) for row in rows if row), 0)
    vectors = np.zeros((len(rows), dim), np.float32)
    for vector, row, id_ in zip(vectors, rows, ids, strict=True):
        if row and len(row) != dim:
            raise DataError(f"The vector of item {id_!r} has {len(row)} numbers; expected {dim}.")
        try:
            vector[: len(row)] = row
        except ValueError as error:
            raise DataError(f"The vector of item {id_!r} is not numeric: {error}") from None
    _require_finite(vectors, ids)
    return vectors


def load_vector_file(path: Path) -> tuple[list[str], np.ndarray]:
    """Return the `ids` and the float32 `vectors` of a .npz file."""
    try:
        with np.load(path.expanduser()) as arrays:
            ids = arrays["ids"].astype(str)
            vectors = arrays["vectors"].astype(np.float32)
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise DataError(
            f"{path}: expected a .npz file with the arrays `ids` (text or integers) and `vectors` "
            f"(a row for each id). {error}"
        ) from None
    if ids.ndim != 1 or vectors.ndim != 2 or len(vectors) != len(ids):
        raise DataError(
            f"{path}: ids.shape={ids.shape} and vectors.shape={vectors.shape}; expected "
            "(item_count,) and (item_count, dim)."
        )
    if len(np.unique(ids)) < len(ids):
        raise DataError(f"{path}: {len(ids) - len(np.unique(ids)):,} of its ids are duplicates.")
    _require_finite(vectors, ids.tolist())
    return ids.tolist(), vectors


def encode_sentences(texts: list[str], model_name: str) -> np.ndarray:
    """Return the float32 embeddings of `texts`, of shape `(len(texts), dim)`; zero where blank."""
    model = _load_sentence_encoder(model_name)
    embeddings = model.encode(texts, show_progress_bar=False).astype(np.float32)
    return embeddings * np.array([bool(text.strip()) for text in texts])[:, None]


@cache
def _load_sentence_encoder(model_name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise MissingDependencyError(
            "dataset.text_encoder requires an extra: pip install 'graphcf[text]'"
        ) from None
    try:
        return SentenceTransformer(model_name)
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"dataset.text_encoder={model_name} could not be loaded; expected a model on the "
            f"Hugging Face Hub, or a directory. {str(error).splitlines()[0]}"
        ) from None


def _require_finite(vectors: np.ndarray, ids: Sequence[str]) -> None:
    invalid_rows = np.flatnonzero(~np.isfinite(vectors).all(axis=1))
    if len(invalid_rows):
        raise DataError(f"The vector of item {ids[invalid_rows[0]]!r} holds NaN or infinity.")
