"""The scorer of repeat purchases."""

from dataclasses import dataclass

import numpy as np

from graphcf.data.decay import build_decayed_matrix
from graphcf.scorers.protocol import Queries, Scorer

_TIE_BREAK_WEIGHT = 0.01


@dataclass(frozen=True)
class PersonalFrequency(Scorer):
    """An item of the history scores its decayed number of events.

    Attributes:
        other_scores: The scores of all other items: in [-1, 0], of shape `(item_count,)`. They also
            order the items of a history that have equal frequencies.
        half_life_days: None for no decay.
    """

    other_scores: np.ndarray
    half_life_days: float | None = None

    @property
    def item_count(self) -> int:
        return len(self.other_scores)

    def compute_scores(self, queries: Queries) -> np.ndarray:
        scores = np.tile(self.other_scores, (len(queries), 1))
        frequencies = build_decayed_matrix(queries.histories, self.half_life_days).tocoo()
        scores[frequencies.coords] = frequencies.data * (
            1 + _TIE_BREAK_WEIGHT * self.other_scores[frequencies.col]
        )
        return scores
