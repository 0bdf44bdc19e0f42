"""The scorer of `trending`, `popularity` and the fallback: the same list for every user."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from graphcf.data.decay import compute_decay_weights
from graphcf.data.histories import Histories
from graphcf.scorers.factors import Factors
from graphcf.scorers.protocol import check_shape


@dataclass(frozen=True, kw_only=True)
class Trending(Factors):
    """A factor model without factors, whose bias is a count that new events update.

    Attributes:
        counts: float64, of shape `(item_count,)`. Each item's events, decayed to `time`; or its
            users, if `time` is None.
    """

    counts: np.ndarray
    time: float | None = None
    half_life_days: float = np.inf

    @classmethod
    def from_counts(
        cls, counts: np.ndarray, time: float | None = None, half_life_days: float = np.inf
    ) -> "Trending":
        """Return the scorer whose scores are `counts`."""
        vectors = np.zeros((len(counts), 0), np.float32)
        return cls(
            users=vectors[:0],
            items=vectors,
            bias=counts.astype(np.float32),
            history=vectors,
            counts=counts.astype(np.float64, copy=False),
            time=time,
            half_life_days=half_life_days,
        )

    def add_events(self, histories: Histories, is_first: np.ndarray) -> "Trending":
        if self.time is None or histories.timestamps is None:
            counts = self.counts + np.bincount(histories.items, is_first, self.item_count)
            return replace(self, counts=counts, bias=counts.astype(np.float32))
        time = float(histories.timestamps.max(initial=self.time))
        weights = compute_decay_weights(time - histories.timestamps, self.half_life_days)
        counts = self.counts * compute_decay_weights(
            np.array(time - self.time), self.half_life_days
        )
        counts += np.bincount(histories.items, weights, self.item_count)
        return replace(self, counts=counts, bias=counts.astype(np.float32), time=time)

    def add_items(self, features: csr_array, items: np.ndarray) -> "Trending":
        counts = np.pad(self.counts, (0, features.shape[0] - self.item_count))
        return self.from_counts(counts, self.time, self.half_life_days)

    def find_scorable_items(self, trained_items: np.ndarray) -> np.ndarray:
        return trained_items | (self.counts > 0)

    def find_learned_items(self, trained_items: np.ndarray) -> np.ndarray:
        return self.find_scorable_items(trained_items)

    def check_shapes(self) -> None:
        super().check_shapes()
        check_shape("counts", self.counts, (self.item_count,))
