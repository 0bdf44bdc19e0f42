"""`graphcf.train`: the training pipeline, configured by Python arguments."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import date
from functools import partial
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from graphcf.config import compose_config, quote_value
from graphcf.data.load import load_split
from graphcf.errors import ConfigError
from graphcf.pipeline import run_pipeline
from graphcf.serving.recommender import Recommender, load
from graphcf.settings import flatten_dict


def train(
    model: str | None = None,
    data: Any = None,
    *,
    embedding: int | None = None,
    folder: str | os.PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    **overrides: Any,
) -> Recommender:
    """Train a model and evaluate it, as `graphcf train` does.

    Args:
        model: A name in conf/model/. None selects the command line's default.
        data: The interactions: a pandas or Polars frame, a SciPy matrix, or a file's path.
        embedding: The embedding dimension, `embedding.size`.
        folder: The run directory, in which an interrupted run resumes. If None, no file is kept.
        settings: Settings with dotted keys, such as `{"trainer.max_epochs": 5}`.
        **overrides: Settings with plain keys, such as `seed=1` or `dataset="ml-1m"`.

    Returns:
        The trained model. Its `metrics` are the contents of metrics.json.

    Raises:
        UserError: A setting or the data is invalid, or `folder` holds another run.
    """
    values: dict[str, Any] = {} if model is None else {"model": model}
    values |= flatten_dict(overrides) | flatten_dict(dict(settings or {}))
    if embedding is not None:
        values["embedding" if isinstance(embedding, str) else "embedding.size"] = embedding
    if data is not None and values.setdefault("dataset", "file") != "file":
        raise ConfigError(f"Pass either data or dataset={values['dataset']!r}, not both.")
    if isinstance(data, str | os.PathLike):
        values["dataset.path"] = os.fspath(data)
        data = None
    config = compose_config([f"{key}={_format_value(key, value)}" for key, value in values.items()])
    with ExitStack() as stack:
        if folder is None:
            folder = stack.enter_context(TemporaryDirectory(prefix="graphcf-"))
        run_pipeline(config, Path(folder), partial(load_split, data=data))
        return load(folder)


def _format_value(key: str, value: Any) -> str:
    """Return `value` in Hydra's override grammar. Text stays literal."""
    if isinstance(value, str | os.PathLike):
        return quote_value(os.fspath(value))
    if isinstance(value, date):  # such as a cutoff; a datetime is a date too
        return quote_value(value.isoformat())
    if isinstance(value, list | tuple):
        return f"[{','.join(_format_value(key, entry) for entry in value)}]"
    if value is not None and not isinstance(value, Real | np.bool_):
        raise ConfigError(
            f"{key}: expected text or a number, got a {type(value).__name__}. "
            "Only `data` may be a frame or a matrix: graphcf.train(MODEL, data=...)."
        )
    return "null" if value is None else str(value)
