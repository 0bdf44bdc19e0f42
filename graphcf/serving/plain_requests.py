"""One list without options, by a shortcut: building a batch of one takes longer than ranking it."""

from functools import cached_property

import numpy as np

from graphcf.io.tables import Table
from graphcf.ops.topk import TopK
from graphcf.scorers import Factors
from graphcf.serving.live_model import LiveModel
from graphcf.serving.new_histories import NEW_USER_ID
from graphcf.serving.similarity import SimilaritySearch

MAX_K = 1000
_RANKS = np.arange(1, MAX_K + 1)


class PlainRequests:
    """Returns the table of the general path, or None for any request that must take that path.

    That is each request that fails or warns, and each after events or items have been added.
    """

    def __init__(self, model: LiveModel) -> None:
        self._model = model
        self._catalog = model.catalog

    def recommend_to_user(self, user_id: str, k: int) -> Table | None:
        """Return the table of `Recommender.recommend(user_id, k)`, or None."""
        model = self._model
        if not self._is_applicable(k) or self._factors is None:
            return None
        user = model.users.find_index(user_id)
        if user < 0 or not self._is_learned_user[user]:
            return None
        result = self._factors.screened_items.select_top_k(
            self._factors.users[user],
            min(k, self._factors.item_count),
            model.store.get_consumed_items(user),
            model.scorer.get_coverage().learned_items,
            user,
        )
        return self._build_table("user", "item", user_id, *result)

    def recommend_for_history(self, item_ids: list, k: int) -> Table | None:
        """Return the table of `Recommender.recommend_for(item_ids, k)`, or None."""
        if not self._is_applicable(k) or self._factors is None or {*map(type, item_ids)} != {str}:
            return None
        items = self._catalog.ids.find_indices({*item_ids})
        items.sort()
        coverage = self._model.scorer.get_coverage()
        if items[0] < 0 or np.count_nonzero(coverage.informative_items[items]) < len(items):
            return None
        result = self._factors.screened_items.select_top_k(
            self._factors.fold_in_items(items),
            min(k, self._factors.item_count),
            items,
            coverage.learned_items,
            len(items),
        )
        return self._build_table("user", "item", NEW_USER_ID, *result)

    def find_similar(self, search: SimilaritySearch, item_id: str, k: int) -> Table | None:
        """Return the table of `Recommender.similar(item_id, k)`, or None."""
        if not (self._is_applicable(k) and search.index.is_exact):
            return None
        item = self._catalog.ids.find_index(item_id)
        if item < 0 or not search.is_searchable[item]:
            return None
        result = search.index.find_nearest_to_item(item, k, search.is_searchable)
        return self._build_table("item", "similar", item_id, *result)

    @cached_property
    def _factors(self) -> Factors | None:
        """The scorer, if it is exact and ranks by embeddings alone."""
        saved = self._model.saved
        scorer = saved.scorer
        if type(scorer) is not Factors or scorer.has_sparse_term or not scorer.users.size:
            return None
        is_complete = scorer.item_count == saved.split.item_count
        return scorer if is_complete and saved.indexes.recommend is None else None

    @cached_property
    def _is_learned_user(self) -> np.ndarray:
        users = np.arange(len(self._model.users))
        is_learned = self._model.scorer.get_coverage().find_learned_users(users)
        assert is_learned is not None  # `_factors` has user embeddings
        return is_learned & (self._model.store.count_history_events() > 0)

    def _is_applicable(self, k: int) -> bool:
        return type(k) is int and 0 < k <= MAX_K and self._model.is_unchanged

    def _build_table(
        self, query_column: str, item_column: str, query_id: str, top_k: TopK, length: int
    ) -> Table:
        """Return `results.build_table` of one row, whose first `length` entries are no padding."""
        items = top_k[0][0, :length]
        query_ids = np.empty(length, object)
        query_ids.fill(query_id)
        table = {
            query_column: query_ids,
            item_column: self._catalog.ids.ids.take(items),
            "rank": _RANKS[:length].copy(),
            "score": top_k[1][0, :length],
        }
        if self._catalog.titles is not None:
            table["title"] = self._catalog.titles.take(items)
        return table
