"""Ranking features of a query and a candidate item, from the training graph.

Equation numbers are those of docs/lora-ncl-plus.md.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from graphcf.data.matrices import build_indptr, compute_column_degrees, compute_row_degrees
from graphcf.ops.cooccurrence import find_top_cooccurrences
from graphcf.ops.neighborhood_norms import compute_history_norms, compute_overlap_norms
from graphcf.ops.normalization import normalize_rows
from graphcf.ops.pair_products import compute_candidate_products
from graphcf.ops.sparse_term import compute_term_entries
from graphcf.ops.topk import TopK
from graphcf.ops.topk_types import SparseTerm
from graphcf.runtime.distributed import SINGLE_PROCESS, ProcessGroup
from graphcf.scorers.factors import Factors
from graphcf.scorers.protocol import check_shape

FEATURE_COUNT = 28
MAX_ITEM_USERS = 1024  # bounds the cost of Eq. 13 for a popular item
_NODE_FEATURE_COUNT = 4
_ITEM_FEATURE_COUNT = 8
_COOCCURRENCE_NEIGHBORS = 50
_COOCCURRENCE_SCALE = 100  # of a sum of squared cosines, before log1p
_CONTEXT_SCALE = 30  # of a softmax over the candidates, before the kernel term
# Of the users' degrees: each event counts equally, or nearly each user does.
_EXPOSURE_POWERS = (0, -0.8)
_NORM_EPSILON = 0.01  # added to a norm before its logarithm
_PADDING_LOGIT = np.float32(-1e30)  # unlike -inf, it gives no NaN in a row without candidates


@dataclass(frozen=True)
class GraphStatistics:
    """What the features need of the training graph. All float32, with degrees of at least 1.

    Attributes:
        item_users: The binary items × users matrix, with the users in a random order and each
            row cut to its first entries. The order is the same in every row, so that popular
            items keep the same users and still overlap.
        user_degrees: In the order of the columns of `item_users`.
        item_degrees: Of shape `(item_count,)`.
        item_features: Of shape `(item_count, 8)`: 4 node features, 2 of the item's neighbors in the
            retriever's kernel, and 2 of its exposure.
        cooccurrences: Items × items. Each row has the largest squared cosines of the item's users
            with another's.
    """

    item_users: csr_array
    user_degrees: np.ndarray
    item_degrees: np.ndarray
    item_features: np.ndarray
    cooccurrences: csr_array

    def check_shapes(self, item_count: int) -> None:
        """Raise `ValueError` unless the arrays describe one graph with `item_count` items."""
        check_shape("item_users", self.item_users, (item_count, len(self.user_degrees)))
        check_shape("item_degrees", self.item_degrees, (item_count,))
        check_shape("item_features", self.item_features, (item_count, _ITEM_FEATURE_COUNT))
        check_shape("cooccurrences", self.cooccurrences, (item_count, item_count))
        if not self.item_users.has_canonical_format:  # a kernel's buffer holds each user once
            raise ValueError("item_users has unsorted or duplicate entries")


def compute_graph_statistics(
    retriever: Factors,
    train: csr_array,
    first_pages: TopK,
    rng: np.random.Generator,
    max_item_users: int = MAX_ITEM_USERS,
    group: ProcessGroup = SINGLE_PROCESS,
) -> GraphStatistics:
    """Return the statistics of the users × items matrix `train`, which `retriever` has fitted.

    Args:
        first_pages: The retriever's candidates and scores, for each row of `train`.
        group: The processes that each hold some rows of `train`. Their `rng` must be equal.
    """
    user_degrees = _compute_clipped_degrees(train)
    node_features = _compute_node_features(
        csr_array(train.T),
        normalize_rows(retriever.items),
        normalize_rows(retriever.users),
        np.log(user_degrees),
        group,
    )
    item_degrees = np.maximum(group.sum(compute_column_degrees(train)), 1).astype(np.float32)
    probabilities, _ = _compute_softmax(first_pages, train.shape[1])
    item_features = np.column_stack(
        [
            node_features,
            *compute_neighbor_popularity(retriever.kernel, item_degrees),
            *(_compute_exposure(train, probabilities, x, group) for x in _EXPOSURE_POWERS),
        ]
    ).astype(np.float32)
    cosines, _ = find_top_cooccurrences(
        train, min(_COOCCURRENCE_NEIGHBORS, train.shape[1]), shrinkage=0, group=group
    )
    user_counts = group.gather_values(len(user_degrees))
    user_order = rng.permutation(sum(user_counts))
    local_order = user_order - sum(user_counts[: group.rank])
    local_columns = np.flatnonzero((local_order >= 0) & (local_order < len(user_degrees)))
    local_users = _truncate_rows(csr_array(train[local_order[local_columns]].T), max_item_users)
    indices = local_columns.astype(np.int32)[local_users.indices]
    item_users = csr_array((train.shape[1], len(user_order)), dtype=np.float32)
    for layout in zip(*map(group.iterate_arrays, (indices, local_users.indptr)), strict=True):
        part = csr_array((np.ones(len(layout[0]), np.float32), *layout), item_users.shape)
        item_users = _truncate_rows(item_users + part, max_item_users)
    user_degrees = group.concatenate(user_degrees)[user_order]
    return GraphStatistics(item_users, user_degrees, item_degrees, item_features, cosines.power(2))


def compute_neighbor_popularity(
    kernel: csr_array | None, item_degrees: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return m of Eq. 11, and log1p of its denominator. Both are 0 without a neighbor."""
    if kernel is None:
        return np.zeros(len(item_degrees)), np.zeros(len(item_degrees))
    degrees = np.maximum(item_degrees, 1)
    weight_sums = np.sqrt(degrees) @ kernel
    log_degree_sums = (np.sqrt(degrees) * np.log(degrees)) @ kernel
    return log_degree_sums / np.where(weight_sums > 0, weight_sums, 1), np.log1p(weight_sums)


class GraphFeatures:
    """Computes the features of the candidates of `retriever`, for known and new users alike."""

    def __init__(self, retriever: Factors, graph: GraphStatistics) -> None:
        self._retriever = retriever
        self._graph = graph
        self._unit_items = normalize_rows(retriever.items)
        self._log_item_degrees = np.log(graph.item_degrees)
        self._item_scales = graph.item_degrees**-0.5
        self._user_scales = graph.user_degrees**-0.5

    def compute_features(
        self,
        histories: csr_array,
        user_vectors: np.ndarray,
        candidates: np.ndarray,
        scores: np.ndarray,
        context: TopK | None = None,
    ) -> np.ndarray:
        """Return float32 features of shape `(query_count, candidate_count, 28)`.

        They are 8 pair features, the logarithms of Eq. 12 and 13, the user's 4 node features and
        `GraphStatistics.item_features`. Entries where `candidates` is -1 are padding.

        Args:
            histories: The binary queries × items matrix.
            user_vectors: The retriever's, of shape `(query_count, dim)`.
            candidates: Item indices of shape `(query_count, candidate_count)`, best first.
            scores: The retriever's scores of `candidates`; -inf for padding.
            context: The unfiltered first page, with which each candidate is compared. None
                means that `candidates` and `scores` are that page.
        """
        graph = self._graph
        items = np.maximum(candidates, 0)
        context_items, context_scores = context or (candidates, scores)
        retriever = self._retriever
        probabilities, log_normalizers = _compute_softmax(
            (context_items, context_scores), retriever.item_count
        )
        centroids = probabilities @ self._unit_items
        history_scales = _compute_clipped_degrees(histories) ** -0.5
        cooccurrence_sums = compute_term_entries(
            SparseTerm(histories, graph.cooccurrences), items, retriever.item_count
        )
        best_scores = np.where(context_items[:, :1] >= 0, context_scores[:, :1], 0)
        scores = np.where(candidates >= 0, scores, 0)
        dot_products = compute_candidate_products(items, user_vectors, retriever.items)
        history_norms = compute_history_norms(histories, items, self._unit_items, self._item_scales)
        overlap_norms = compute_overlap_norms(histories, items, graph.item_users, self._user_scales)
        user_features = _compute_node_features(
            histories, normalize_rows(user_vectors), self._unit_items, self._log_item_degrees
        )

        features = np.empty((*items.shape, FEATURE_COUNT), np.float32)
        features[..., 0] = scores
        features[..., 1] = scores - best_scores
        features[..., 2] = scores - log_normalizers
        features[..., 3] = scores - dot_products - retriever.bias[items]  # both sparse terms
        features[..., 4] = retriever.compute_kernel_term(histories, items)
        features[..., 5] = np.log1p(
            _COOCCURRENCE_SCALE * history_scales[:, None] * cooccurrence_sums
        )
        features[..., 6] = compute_candidate_products(items, centroids, self._unit_items)
        probabilities.data *= _CONTEXT_SCALE
        features[..., 7] = retriever.compute_kernel_term(probabilities, items)
        features[..., 8:12] = np.log(_NORM_EPSILON + history_norms)  # Eq. 12
        features[..., 12:16] = np.log(_NORM_EPSILON + overlap_norms)  # Eq. 13
        features[..., 16:20] = user_features[:, None]
        features[..., 20:] = graph.item_features[items]
        return features


def _compute_softmax(pages: TopK, item_count: int) -> tuple[csr_array, np.ndarray]:
    """Return each row's softmax as a matrix over the items, and its log-sum-exp as a column."""
    items, scores = pages
    logits = np.maximum(scores, _PADDING_LOGIT)
    max_logits = logits.max(axis=1, keepdims=True)
    probabilities = np.exp(logits - max_logits)
    sums = probabilities.sum(axis=1, keepdims=True)
    probabilities *= (items >= 0) / sums
    indptr = build_indptr(np.full(len(items), items.shape[1]))
    layout = probabilities.ravel(), np.maximum(items, 0).ravel(), indptr
    log_normalizers = np.where(items[:, :1] >= 0, max_logits + np.log(sums), 0)
    return csr_array(layout, (len(items), item_count)), log_normalizers


def _compute_exposure(
    train: csr_array, probabilities: csr_array, degree_power: float, group: ProcessGroup
) -> np.ndarray:
    """Return the log ratio of each item's predicted number of users to its actual one.

    Users are weighted by their degree to `degree_power`. Each has a prediction for each event.
    """
    degrees = compute_row_degrees(train)
    weights = np.maximum(degrees, 1.0) ** degree_power
    predicted = group.sum((weights * degrees) @ probabilities)
    actual = group.sum(weights @ train)
    return np.log(_NORM_EPSILON + predicted / np.where(actual > 0, actual, 1))


def _truncate_rows(matrix: csr_array, max_length: int) -> csr_array:
    """Return the first `max_length` entries of each row of `matrix`."""
    lengths = np.minimum(compute_row_degrees(matrix), max_length)
    indptr = build_indptr(lengths)
    offsets = np.repeat(matrix.indptr[:-1] - indptr[:-1], lengths)
    offsets += np.arange(len(offsets), dtype=np.int32)
    return csr_array((matrix.data[offsets], matrix.indices[offsets], indptr), matrix.shape)


def _compute_clipped_degrees(
    adjacency: csr_array, group: ProcessGroup = SINGLE_PROCESS
) -> np.ndarray:
    return np.maximum(group.sum(compute_row_degrees(adjacency)), 1).astype(np.float32)


def _compute_node_features(
    adjacency: csr_array,
    vectors: np.ndarray,
    neighbor_vectors: np.ndarray,
    neighbor_log_degrees: np.ndarray,
    group: ProcessGroup = SINGLE_PROCESS,
) -> np.ndarray:
    """Return 4 features for each row of `adjacency`, whose columns are divided among `group`.

    They are the node's log degree, its neighbors' mean log degree, and the mean cosine of its
    neighbors with the node and with each other.
    """
    degrees = _compute_clipped_degrees(adjacency, group)
    centroids = group.sum(adjacency @ neighbor_vectors) / degrees[:, None]
    features = np.empty((len(degrees), _NODE_FEATURE_COUNT), np.float32)
    features[:, 0] = np.log(degrees)
    features[:, 1] = group.sum(adjacency @ neighbor_log_degrees) / degrees
    features[:, 2] = np.einsum("ij,ij->i", centroids, vectors)
    features[:, 3] = np.einsum("ij,ij->i", centroids, centroids)
    return features
