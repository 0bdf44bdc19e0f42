import numpy as np
import pytest
from scipy import stats
from scipy.sparse import csr_array

from graphcf.config import compose_config
from graphcf.runtime.run import Run
from itemgraph2vec.graph import build_all_pairs_graph, build_edge_graph
from itemgraph2vec.trainer import build_walk_corpus
from itemgraph2vec.walks import sampling
from itemgraph2vec.walks.sampling import (
    build_walk_kernel,
    count_walks_per_root,
    sample_walks,
    select_walk_method,
)

BIASES = [(1, 0.001), (1, 1), (0.001, 1), (4, 0.25), (0.05, 0.25), (1000, 50)]
METHODS = ["planes", "bitmap", "lists"]
SIGNIFICANCE_LEVEL = 1e-4


def sample_from_each_root(graph, p, q, method, walks_per_root=3000, walk_length=6, seed=0):
    roots = np.repeat(np.flatnonzero(graph.connected_mask), walks_per_root)
    kernel = build_walk_kernel(graph, p, q, method, lambda _: None)
    return sample_walks(kernel, roots, walk_length, seed, lambda _: None)


def build_cooccurrence_case(interactions):
    """Return the all-pairs graph of a dense matrix, and its dense edge weights."""
    interactions = np.asarray(interactions, float)
    weights = interactions.T @ interactions
    np.fill_diagonal(weights, 0)
    return build_all_pairs_graph(csr_array(interactions)), weights


def build_weighted_case(is_fractional=False):
    """Nine connected nodes, one a leaf, spread among isolated ones over three 64-bit words."""
    rng = np.random.default_rng(1)
    upper = np.triu(rng.integers(1, 40, (9, 9)) * (rng.random((9, 9)) < 0.6), 1).astype(float)
    upper[:, 8] = 0
    upper[0, 8] = 3
    if is_fractional:
        upper = upper**1.5 / 77
    nodes = [0, 1, 31, 63, 64, 65, 127, 128, 130]
    weights = np.zeros((132, 132))
    weights[np.ix_(nodes, nodes)] = upper + upper.T
    return build_edge_graph(csr_array(weights)), weights


def build_sparse_case():
    return build_cooccurrence_case(np.random.default_rng(2).random((14, 10)) < 0.25)


def build_dense_cluster_case():
    """Many parallel edges and few outward ones, which causes long runs of rejections."""
    interactions = np.zeros((403, 8), bool)
    interactions[:400, :6] = np.random.default_rng(3).random((400, 6)) < 0.7
    interactions[400, [0, 6]] = True
    interactions[401, [1, 6, 7]] = True
    interactions[402, 7] = True
    return build_cooccurrence_case(interactions)


def compute_p_value(walks, weights, p, q):
    """Return the p-value of a χ² test against node2vec's dense transition probabilities."""
    assert (weights[walks[:, :-1], walks[:, 1:]] > 0).all(), "a step followed a non-edge"
    nodes = np.flatnonzero(weights.any(axis=1))
    node_count = len(nodes)
    weights = weights[np.ix_(nodes, nodes)]
    bias = np.where(np.eye(node_count, dtype=bool), 1 / p, np.where(weights > 0, 1, 1 / q))
    # Indexed [t, v, x]. The additional t = node_count is the first step, which has no bias.
    probabilities = np.vstack([bias, np.ones(node_count)])[:, None, :] * weights
    probabilities /= probabilities.sum(axis=2, keepdims=True)
    padded_walks = np.column_stack([np.full(len(walks), node_count), nodes.searchsorted(walks)])
    observed = np.zeros_like(probabilities)
    np.add.at(observed, (padded_walks[:, :-2], padded_walks[:, 1:-1], padded_walks[:, 2:]), 1)
    expected = probabilities * observed.sum(axis=2, keepdims=True)
    # Rare transitions are pooled over all (t, v), so that an error in them is still detected.
    is_frequent = expected >= 5
    observed_bins = np.append(observed[is_frequent], observed[~is_frequent].sum() + 5)
    expected_bins = np.append(expected[is_frequent], expected[~is_frequent].sum() + 5)
    degrees_of_freedom = is_frequent.sum() - is_frequent.any(axis=2).sum() + 1
    statistic = ((observed_bins - expected_bins) ** 2 / expected_bins).sum()
    return stats.chi2.sf(statistic, degrees_of_freedom)


def build_default_corpus(split, *overrides):
    config = compose_config(["model=item_graph2vec", *overrides])
    return build_walk_corpus(split, config.model, Run(config.run))


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("p", "q"), BIASES)
@pytest.mark.parametrize(
    "build_case", [build_weighted_case, build_sparse_case, build_dense_cluster_case]
)
def test_transitions_match_node2vec(build_case, p, q, method):
    graph, weights = build_case()
    walks = sample_from_each_root(graph, p, q, method)
    assert compute_p_value(walks, weights, p, q) > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("method", ["bitmap", "lists"])
@pytest.mark.parametrize(("p", "q"), BIASES)
def test_transitions_match_node2vec_with_fractional_weights(p, q, method):
    graph, weights = build_weighted_case(is_fractional=True)
    walks = sample_from_each_root(graph, p, q, method)
    assert compute_p_value(walks, weights, p, q) > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize(("p", "q"), [(5, 0.25), (4, 0.28)])
def test_chi_squared_detects_small_bias_error(p, q):
    graph, weights = build_weighted_case()
    walks = sample_from_each_root(graph, p, q, "planes")
    assert compute_p_value(walks, weights, p=4, q=0.25) < SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("p", "q"), [(1, 0.001), (1e12, 1e-12), (1e-12, 1e12), (1e12, 1e12)])
def test_steps_follow_edges_at_high_degree_and_extreme_bias(p, q, method):
    interactions = np.random.default_rng(0).random((60, 700)) < 0.1
    interactions[0, :500] = True
    graph, weights = build_cooccurrence_case(interactions)
    walks = sample_from_each_root(graph, p, q, method, walks_per_root=1, walk_length=20)
    assert (weights[walks[:, :-1], walks[:, 1:]] > 0).all()


@pytest.mark.parametrize("method", METHODS)
def test_walks_depend_on_seed_but_not_thread_count(method, monkeypatch):
    graph, _ = build_sparse_case()

    def sample_on_threads(thread_count, seed):
        monkeypatch.setattr("itemgraph2vec.parallel.get_thread_count", lambda: thread_count)
        return sample_from_each_root(graph, 4, 0.25, method, walks_per_root=600, seed=seed)

    walks = sample_on_threads(1, seed=7)
    assert np.array_equal(walks, sample_on_threads(2, seed=7))
    assert np.array_equal(walks, sample_on_threads(5, seed=7))
    assert not np.array_equal(walks, sample_on_threads(1, seed=8))
    # The first two chunks have the same root, and different random streams.
    assert np.array_equal(walks[:256, 0], walks[256:512, 0])
    assert not np.array_equal(walks[:256], walks[256:512])


def test_method_selection_by_table_size(monkeypatch):
    graph, _ = build_weighted_case()
    fractional_graph, _ = build_weighted_case(is_fractional=True)
    assert select_walk_method(graph, 1, 0.001) == "planes"
    assert select_walk_method(fractional_graph, 1, 0.001) == "bitmap"
    assert select_walk_method(graph, 1, 1) == "lists"
    bitmap_bytes = 132 * 3 * 8
    monkeypatch.setattr(sampling, "_MAX_TABLE_BYTES", bitmap_bytes)
    assert select_walk_method(graph, 1, 0.001) == "bitmap"
    monkeypatch.setattr(sampling, "_MAX_TABLE_BYTES", bitmap_bytes - 1)
    assert select_walk_method(graph, 1, 0.001) == "lists"


def test_root_counts_match_paper_example():
    """Section 3.2.2: an item with 1 of 25 occurrences starts 8 of 200 walks."""
    assert count_walks_per_root(np.array([1, 3, 21]), 200).tolist() == [8, 24, 168]


def test_root_count_minimum_applies_to_nonzero_frequencies():
    assert count_walks_per_root(np.array([1, 0, 999]), 10).tolist() == [1, 0, 9]


@pytest.mark.parametrize("method", METHODS)
def test_edges_and_first_step_match_paper_example(method):
    """Section 3.2: two users have a and b, and a step from a reaches b with probability 2/3."""
    graph, _ = build_cooccurrence_case([[1, 1, 0], [1, 1, 0], [1, 0, 1]])
    assert graph.compute_dense_rows(slice(0, 1)).tolist() == [[0, 2, 1]]
    walks = sample_from_each_root(graph, 1, 0.001, method, walks_per_root=30_000, walk_length=2)
    assert (walks[walks[:, 0] == 0, 1] == 1).mean() == pytest.approx(2 / 3, abs=0.01)


def test_default_corpus_matches_paper(build_split):
    walks = build_default_corpus(build_split([[1, 1, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0]]))
    assert walks.shape == (30, 80)
    assert np.bincount(walks[:, 0]).tolist() == [15, 10, 5]


@pytest.mark.slow
@pytest.mark.usefixtures("pecanpy_package")
def test_pecanpy_transitions_match_builtin_walker(build_split):
    split = build_split(np.random.default_rng(2).random((14, 10)) < 0.25)
    overrides = ["model.p=4", "model.q=0.25", "model.walks_per_item=400"]
    builtin_walks = build_default_corpus(split, *overrides)
    pecanpy_walks = build_default_corpus(split, *overrides, "model.walker=pecanpy")
    unbiased_walks = build_default_corpus(split, *overrides, "model.q=1")

    def compute_trigram_frequencies(walks):
        codes = 100 * walks[:, :-2] + 10 * walks[:, 1:-1] + walks[:, 2:]
        return np.bincount(codes.ravel(), minlength=1000) / codes.size

    assert pecanpy_walks.shape == builtin_walks.shape
    assert np.array_equal(pecanpy_walks[:, 0], builtin_walks[:, 0])
    expected = compute_trigram_frequencies(builtin_walks)
    assert np.abs(compute_trigram_frequencies(pecanpy_walks) - expected).sum() < 0.05
    assert np.abs(compute_trigram_frequencies(unbiased_walks) - expected).sum() > 0.1
