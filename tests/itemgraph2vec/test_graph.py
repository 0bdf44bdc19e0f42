from itertools import combinations

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphcf.data.events import Events
from graphcf.data.split import TRAIN, VALID, Split
from itemgraph2vec.graph import build_all_pairs_graph, build_window_graph, prune_graph

USER_COUNT = 25
ITEM_COUNT = 18


def to_dense(graph):
    return graph.compute_dense_rows(slice(None))


def generate_split(seed):
    """Return a split with a fifth of the events held out, and each user's training items."""
    rng = np.random.default_rng(seed)
    sequences = [rng.permutation(ITEM_COUNT - 1)[: rng.integers(9)] for _ in range(USER_COUNT)]
    users = np.repeat(np.arange(USER_COUNT, dtype=np.int32), [len(row) for row in sequences])
    items = np.concatenate(sequences).astype(np.int32)
    partitions = np.where(rng.random(len(items)) < 0.8, TRAIN, VALID).astype(np.int8)
    user_ids = [str(user) for user in range(USER_COUNT)]
    item_ids = [str(item) for item in range(ITEM_COUNT)]
    histories = [items[(users == user) & (partitions == TRAIN)] for user in range(USER_COUNT)]
    return Split(Events(users, items, user_ids, item_ids), partitions), histories


def count_pairs(histories, window=np.inf, user_power=0):
    weights = np.zeros((ITEM_COUNT, ITEM_COUNT))
    for items in histories:
        for first, second in combinations(range(len(items)), 2):
            if second - first <= window:
                weights[items[first], items[second]] += len(items) ** -user_power
    return weights + weights.T


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("user_power", [0, 0.5])
def test_all_pairs_graph_matches_pair_counts(seed, user_power):
    split, histories = generate_split(seed)
    graph = build_all_pairs_graph(split.train, user_power)
    expected = count_pairs(histories, user_power=user_power)
    np.testing.assert_allclose(to_dense(graph), expected, rtol=1e-5)
    assert graph.connected_mask.tolist() == expected.any(axis=1).tolist()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("user_power", [0, 0.5])
@pytest.mark.parametrize("window", [1, 3, 10**9])
def test_window_graph_matches_pair_counts(seed, user_power, window):
    split, histories = generate_split(seed)
    graph = build_window_graph(split.train_histories, window, user_power)
    expected = count_pairs(histories, window, user_power)
    np.testing.assert_allclose(to_dense(graph), expected, rtol=1e-5)


def test_window_graph_counts_repeated_item_once():
    items = np.array([0, 1, 1, 2], np.int32)
    events = Events(np.zeros(4, np.int32), items, ["user"], ["a", "b", "c"])
    graph = build_window_graph(Split(events, np.zeros(4, np.int8)).train_histories, window=1)
    assert to_dense(graph).tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("edges_per_item", [1, 3, 100])
def test_pruning_keeps_top_edges_of_either_endpoint(edges_per_item):
    split, histories = generate_split(0)
    item_scales = np.random.default_rng(0).uniform(0.1, 1, ITEM_COUNT)
    weights = count_pairs(histories) * np.outer(item_scales, item_scales)
    keep_mask = (-weights).argsort(axis=1).argsort(axis=1) < edges_per_item
    pruned = prune_graph(build_all_pairs_graph(split.train), item_scales, edges_per_item)
    np.testing.assert_allclose(to_dense(pruned), weights * (keep_mask | keep_mask.T), rtol=1e-5)


def test_all_pairs_graph_memory_is_linear_in_interactions():
    graph = build_all_pairs_graph(csr_array(np.ones((1, 30_000), np.float32)))
    assert sum(array.nbytes for array in graph) < 1e6
    assert graph.compute_dense_rows(slice(5, 6)).sum() == 29_999
