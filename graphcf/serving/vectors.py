"""The vectors that a model exports, fitted to its lists if the stored ones give other scores."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from graphcf.scorers import ExportVectors
from graphcf.serving.live_model import LiveModel
from graphcf.serving.queries import QueryBuilder

_OVERLAP_USER_COUNT = 500


class VectorSource:
    """Computes the exported vectors on first use. Only the user vectors need every user's list."""

    def __init__(self, model: LiveModel) -> None:
        self.coverage = model.scorer.get_coverage()
        self._model = model.saved
        self._query_builder = QueryBuilder(model)

    @cached_property
    def item_vectors(self) -> ExportVectors | None:
        """The item vectors and the bias, with the overlap of a fixed sample of the users."""
        vectors = self._model.scorer.get_export_vectors()
        if vectors is None or not vectors.needs_fit:
            return vectors
        users = np.random.default_rng(0).permutation(self._query_builder.find_servable_users())
        return replace(self._fit_vectors(vectors, np.sort(users[:_OVERLAP_USER_COUNT])), users=None)

    @cached_property
    def user_vectors(self) -> np.ndarray | None:
        """A row for each user index; zero for a user who cannot be served."""
        vectors = self._model.scorer.get_export_vectors()
        if vectors is None or not vectors.needs_fit:
            return None if vectors is None else vectors.users
        users = self._query_builder.find_servable_users()
        matrix = np.zeros((self._model.split.user_count, vectors.items.shape[1]), np.float32)
        matrix[users] = self._fit_vectors(vectors, users).users
        return matrix

    def _fit_vectors(self, initial: ExportVectors, users: np.ndarray) -> ExportVectors:
        """Fit `initial` to the default lists of `users`."""
        from graphcf.ranking.vector_fit import fit_export_vectors  # other commands start sooner

        user_ids = np.array(self._model.split.user_ids, object)[users]
        batch = self._query_builder.build_for_users(user_ids, users, "all")
        allowed = self.coverage.learned_items
        return fit_export_vectors(
            self._model.scorer, initial, batch.queries, batch.exclude, allowed
        )
