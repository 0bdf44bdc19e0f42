"""Item-item scores from a history in which older events count for less."""

from dataclasses import dataclass, replace

import numpy as np

from graphcf.data.decay import build_decayed_matrix
from graphcf.data.histories import Histories
from graphcf.ops.topk import TopK, TopKRequest
from graphcf.scorers.item_weights import ItemWeights
from graphcf.scorers.protocol import Queries, Scorer


@dataclass(frozen=True)
class TimeDecay(Scorer):
    """score = √X_h · W, where X_h is the decayed history and W is `item_weights`."""

    item_weights: ItemWeights
    half_life_days: float

    @property
    def item_count(self) -> int:
        return self.item_weights.item_count

    def compute_scores(self, queries: Queries) -> np.ndarray:
        return self.item_weights.compute_scores(self._weight_queries(queries))

    def select_top_k(self, queries: Queries, request: TopKRequest) -> TopK:
        return self.item_weights.select_top_k(self._weight_queries(queries), request)

    def _weight_queries(self, queries: Queries) -> Queries:
        matrix = build_decayed_matrix(queries.histories, self.half_life_days).sqrt()
        return replace(queries, histories=Histories.from_matrix(matrix))
