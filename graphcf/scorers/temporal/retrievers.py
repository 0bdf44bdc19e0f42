"""Retrievers: each proposes candidates for a query, and scores the candidates of all of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array, diags_array

from graphcf.data.matrices import build_indptr, expand_indptr
from graphcf.ops.channel_products import (
    ChannelMatrix,
    compute_dots_at_columns,
    compute_products_at_columns,
    compute_sparse_dots_at_rows,
    multiply_dense,
    select_top_products,
)
from graphcf.ops.normalization import normalize_rows
from graphcf.ops.topk import TopKRequest
from graphcf.scorers.protocol import check_shape
from graphcf.scorers.temporal.history_summary import HistorySummary


@dataclass(frozen=True)
class Retriever(ABC):
    """Base class. The time of a query is bounded, whatever the numbers of users and items."""

    @abstractmethod
    def encode_queries(self, summary: HistorySummary) -> Any:
        """Return the representation of the queries that the other methods take as `encoded`."""

    @abstractmethod
    def retrieve_items(
        self, encoded: Any, item_scales: np.ndarray, request: TopKRequest
    ) -> np.ndarray:
        """Return the items with the best scores × `item_scales`: `(query_count, k)`, -1 padded."""

    @abstractmethod
    def score_candidates(self, encoded: Any, candidates: np.ndarray) -> np.ndarray:
        """Return float32 scores of shape `(*candidates.shape, score_count)`, the main one first."""

    @abstractmethod
    def pad_items(self, added_count: int) -> "Retriever":
        """Return the retriever with `added_count` more items, about which it knows nothing."""

    @abstractmethod
    def check_shapes(self, item_count: int) -> None:
        """Raise `ValueError` if the fields do not describe `item_count` items."""


@dataclass(frozen=True)
class ItemRetriever(Retriever):
    """Sparse item-item `weights`: a score is a profile times a channel of the weights."""

    weights: ChannelMatrix

    def encode_queries(self, summary: HistorySummary) -> ChannelMatrix:
        return summary.profiles

    def retrieve_items(
        self, encoded: ChannelMatrix, item_scales: np.ndarray, request: TopKRequest
    ) -> np.ndarray:
        return select_top_products(encoded, self.weights, item_scales, request)[0]

    def score_candidates(self, encoded: ChannelMatrix, candidates: np.ndarray) -> np.ndarray:
        return compute_products_at_columns(encoded, self.weights, candidates)

    def pad_items(self, added_count: int) -> "ItemRetriever":
        return replace(self, weights=self.weights.pad_shape(added_count, added_count))

    def check_shapes(self, item_count: int) -> None:
        self.weights.check_format()
        check_shape("weights", self.weights, (item_count, item_count))


@dataclass(frozen=True)
class TwoHopRetriever(ItemRetriever):
    """From a profile to its nearest nodes, which are other users, and on to their items.

    Attributes:
        weights: Nodes × items.
        item_nodes: Items × nodes, with one channel.
        node_count: The number of nearest nodes that a query keeps.
        exponent: The power of a node's similarity that is its weight.
    """

    item_nodes: ChannelMatrix
    node_count: int
    exponent: float
    nodes_are_users: ClassVar[bool] = True  # so a query's own user is not among its nodes

    @cached_property
    def _unit_scales(self) -> np.ndarray:
        return np.ones(self.item_nodes.column_count, np.float32)

    @cached_property
    def _all_nodes(self) -> np.ndarray:
        return np.ones(self.item_nodes.column_count, bool)

    def encode_queries(self, summary: HistorySummary) -> ChannelMatrix:
        shape = len(summary.users), self.item_nodes.column_count
        is_node = (summary.users >= 0) & (summary.users < shape[1]) & self.nodes_are_users
        own_nodes = summary.users[is_node].astype(np.int32)
        exclude = csr_array((is_node[is_node], own_nodes, build_indptr(is_node)), shape)
        request = TopKRequest(self.node_count, exclude, np.zeros(shape[0]), self._all_nodes)
        profiles = summary.profiles.select_channels(slice(0, 3, 2))  # slow decay, and position
        nodes, _ = select_top_products(profiles, self.item_nodes, self._unit_scales, request)
        similarities = compute_products_at_columns(profiles, self.item_nodes, nodes)
        node_weights = np.maximum(similarities, 0) ** np.float32(self.exponent)
        return ChannelMatrix.from_padded(nodes, node_weights, shape[1])

    def pad_items(self, added_count: int) -> Self:
        item_nodes = self.item_nodes.pad_shape(added_count, 0)
        return replace(self, weights=self.weights.pad_shape(0, added_count), item_nodes=item_nodes)

    def check_shapes(self, item_count: int) -> None:
        self.weights.check_format()
        self.item_nodes.check_format()
        check_shape("item_nodes", self.item_nodes, (item_count, self.weights.shape[0]))
        check_shape("weights", self.weights, (self.item_nodes.column_count, item_count))


@dataclass(frozen=True)
class ContentRetriever(TwoHopRetriever):
    """The nodes are content features. `weights` may omit entries, so it only retrieves."""

    nodes_are_users: ClassVar[bool] = False

    def score_candidates(self, encoded: ChannelMatrix, candidates: np.ndarray) -> np.ndarray:
        return compute_sparse_dots_at_rows(encoded, self.item_nodes, candidates)

    def replace_features(self, features: csr_array, is_replaced: np.ndarray) -> "ContentRetriever":
        """Return the retriever with the rows of `features` that the mask `is_replaced` selects."""
        new_rows = diags_array(is_replaced.astype(np.float32)) @ features
        keep_matrix = diags_array((~is_replaced).astype(np.float32))
        weights = csr_array(self.weights.to_csr() @ keep_matrix + new_rows.T)
        item_nodes = csr_array(keep_matrix @ self.item_nodes.to_csr() + new_rows)
        return replace(
            self,
            weights=ChannelMatrix.from_matrices(weights),
            item_nodes=ChannelMatrix.from_matrices(item_nodes),
        )

    def impute_vectors(self, vectors: np.ndarray, is_cold: np.ndarray) -> np.ndarray:
        """Return `vectors`, where a cold item's is the mean direction of its features' items."""
        features = self.item_nodes.to_csr()
        cold_features = features[is_cold]
        warm_vectors = vectors * ~is_cold[:, None]
        used_columns = np.unique(cold_features.indices)
        feature_vectors = normalize_rows(features[:, used_columns].T @ warm_vectors)
        imputed = vectors.copy()
        imputed[is_cold] = normalize_rows(cold_features[:, used_columns] @ feature_vectors)
        return imputed


@dataclass(frozen=True)
class FactorRetriever(Retriever):
    """A score is the dot product of a profile's sum of `input_vectors` with an output vector.

    Attributes:
        input_vectors: float32, of shape `(item_count, dim)`.
        output_vectors: float32, of shape `(item_count, channel_count, dim)`.
        searched_items: The sorted items among which it retrieves. It scores any item.
    """

    input_vectors: np.ndarray
    output_vectors: np.ndarray
    searched_items: np.ndarray

    @cached_property
    def _searched_vectors(self) -> np.ndarray:
        return np.ascontiguousarray(self.output_vectors[self.searched_items, 0].T)

    @cached_property
    def _searched_columns(self) -> np.ndarray:
        """Each item's index in `searched_items`, or -1."""
        columns = np.full(len(self.input_vectors), -1, np.int32)
        columns[self.searched_items] = np.arange(len(self.searched_items))
        return columns

    def encode_queries(self, summary: HistorySummary) -> np.ndarray:
        return multiply_dense(summary.profiles, self.input_vectors, channel_count=3)

    def retrieve_items(
        self, encoded: np.ndarray, item_scales: np.ndarray, request: TopKRequest
    ) -> np.ndarray:
        items = self.searched_items
        costs = encoded[:, 0] @ self._searched_vectors
        costs *= -item_scales[items] * request.allowed[items]
        excluded_columns = self._searched_columns[request.exclude.indices]
        is_searched = excluded_columns >= 0
        excluded_rows = expand_indptr(request.exclude.indptr)
        costs[excluded_rows[is_searched], excluded_columns[is_searched]] = 0
        rows = np.arange(len(costs))[:, None]
        k = min(request.k, len(items))
        columns = np.argpartition(costs, k - 1, axis=1)[:, :k]
        columns = columns[rows, np.argsort(costs[rows, columns], axis=1)]
        return np.where(costs[rows, columns] < 0, items[columns], np.int32(-1))

    def score_candidates(self, encoded: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return compute_dots_at_columns(encoded, self.output_vectors, candidates)

    def pad_items(self, added_count: int) -> "FactorRetriever":
        return replace(
            self,
            input_vectors=np.pad(self.input_vectors, ((0, added_count), (0, 0))),
            output_vectors=np.pad(self.output_vectors, ((0, added_count), (0, 0), (0, 0))),
        )

    def check_shapes(self, item_count: int) -> None:
        _, channel_count, dim = self.output_vectors.shape
        check_shape("input_vectors", self.input_vectors, (item_count, dim))
        check_shape("output_vectors", self.output_vectors, (item_count, channel_count, dim))
