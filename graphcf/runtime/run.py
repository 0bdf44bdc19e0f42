"""The context that a model's `fit` receives besides the data and its own settings."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphcf.runtime.console import show_progress
from graphcf.settings import RunSettings

logger = logging.getLogger(__name__)


@dataclass
class Timer:
    """Wall-clock time of one fit, and of its named stages."""

    stage_seconds: dict[str, float] = field(default_factory=dict)
    resumed_seconds: float = 0.0  # spent before an interruption
    start_time: float = field(default_factory=time.perf_counter)

    @property
    def elapsed_seconds(self) -> float:
        """Seconds since the fit began, including `resumed_seconds`."""
        return self.resumed_seconds + time.perf_counter() - self.start_time

    @contextmanager
    def time_stage(self, name: str, total: float | None = None) -> Iterator[Callable]:
        """Time and log the stage `name`. Yields a function that advances its bar toward `total`."""
        start_time = time.perf_counter()
        with show_progress(name, total) as advance_progress:
            yield advance_progress
        self.stage_seconds[name] = time.perf_counter() - start_time
        logger.info("%s: %.1f s", name, self.stage_seconds[name])


@dataclass
class EpochHistory:
    """Each epoch's losses and metrics. `on_epoch(values, epoch)` is called for every new entry."""

    on_epoch: Callable[[dict[str, float], int], None] | None = None
    epochs: list[dict[str, float]] = field(default_factory=list)

    def record_epoch(self, values: dict[str, float]) -> None:
        """Append the next epoch's `values`."""
        self.epochs.append(values)
        if self.on_epoch:
            self.on_epoch(values, len(self.epochs))


@dataclass
class Selection:
    """What a fit chose on the validation set, for a refit to repeat.

    Attributes:
        best_epoch: The selected epoch, from 1.
        hyperparameters: Selected values by name. They are copied to metrics.json, under `model`.
        scorer: The scorer that the fit returned, from which a refit may reuse fitted parts.
    """

    best_epoch: int = 1
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    scorer: Any = None


@dataclass
class Run:
    """The settings and the recorders of one fit. `Run(settings)` writes no file.

    Attributes:
        settings: The seed, device, embedding and trainer settings.
        checkpoint: The file that the fit may write and resume from.
        prior_selection: In a refit, which has no validation set, the choices to repeat.
        selection: The choices of this fit.
        model_metadata: Counts and other facts for metrics.json, under `model`.
    """

    settings: RunSettings
    checkpoint: Path | None = None
    prior_selection: Selection | None = None
    selection: Selection = field(default_factory=Selection)
    history: EpochHistory = field(default_factory=EpochHistory)
    timer: Timer = field(default_factory=Timer)
    model_metadata: dict[str, Any] = field(default_factory=dict)
