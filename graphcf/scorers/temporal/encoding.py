"""How an event's time, type and value become numbers."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from graphcf.data.histories import Histories

_MAX_HALVINGS = 60  # so that a float32 weight never underflows to zero


@dataclass(frozen=True)
class EventEncoding:
    """Constants of one fit.

    Attributes:
        horizon: The duration of a training window, in the unit of the timestamps. Every age and
            half-life is a multiple of it, so the timestamps need not be dates.
        target_type: The event type to predict; None for all types.
        tracked_types: The event types that have features of their own.
        value_mean: The mean of the compressed ratings or quantities; None if there are none.
        value_std: Their standard deviation.
    """

    horizon: float
    target_type: int | None = None
    tracked_types: tuple[int, ...] = ()
    value_mean: float | None = None
    value_std: float = 1.0

    def standardize_values(self, values: np.ndarray | None, event_count: int) -> np.ndarray:
        """Return float32 z-scores of shape `(event_count,)`; 0 where a value is absent."""
        if values is None or self.value_mean is None:
            return np.zeros(event_count, np.float32)
        z_scores = (compress_values(values) - self.value_mean) / self.value_std
        return np.where(np.isfinite(z_scores), z_scores, 0).astype(np.float32)

    def match_type(
        self, types: np.ndarray | None, event_type: int | None, event_count: int
    ) -> np.ndarray:
        """Return the mask of the events of `event_type`. Untyped events have the target type."""
        if types is None or event_type is None:
            return np.full(event_count, event_type == self.target_type)
        return np.where(types < 0, event_type == self.target_type, types == event_type)

    def find_consumed_items(self, histories: Histories) -> csr_array:
        """Return the binary histories × items matrix of the events of the target type."""
        if self.target_type is None:
            return histories.matrix
        is_target = self.match_type(histories.types, self.target_type, len(histories.items))
        return histories.filter_entries(is_target).matrix


def compress_values(values: np.ndarray) -> np.ndarray:
    """Return a logarithm of ratings or quantities that is defined for any sign."""
    return np.arcsinh(values)


def compute_decays(ages: np.ndarray, half_lives: np.ndarray | float) -> np.ndarray:
    """Return float32 2^(−ages / half_lives), broadcast. An infinite half-life gives 1."""
    halvings = ages.astype(np.float32, copy=False) / np.asarray(half_lives, np.float32)
    return np.exp2(-np.minimum(halvings, _MAX_HALVINGS))
