"""Shards against the whole split: the data, the item side's statistics, and the test report."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from graphcf.assessment import measure_test_metrics
from graphcf.config import compose_config
from graphcf.data.load import load_split
from graphcf.data.split_shards import gather_split, select_split_shard
from graphcf.data.synthetic import synthetic_split
from graphcf.errors import DataError
from graphcf.ops.cooccurrence import find_top_cooccurrences
from graphcf.ops.svd import compute_randomized_svd, normalize_by_degree
from graphcf.runtime.run import Run
from graphcf.scorers import Factors
from graphcf.scorers.graph_features import compute_graph_statistics
from graphcf.scorers.sharding import gather_scorer
from graphcf.settings import flatten_dict
from lora_ncl.layers.item_kernel import KernelSettings, build_item_kernel
from lora_ncl.reranking.fitting import retrieve_candidates
from lora_ncl.reranking.score_weights import select_score_weights
from lora_ncl.training.fold_in import fit_history_embeddings
from tests.thread_group import run_in_threads

SPLIT = synthetic_split(90, 70, 1200)
SIZES = ["dataset.synthetic.users=120", "dataset.synthetic.items=60"]


@cache
def load_shop(method):
    sizes = [*SIZES, "dataset.synthetic.interactions=2500"]
    config = compose_config(["model=popularity", "dataset=shop", f"dataset.split={method}", *sizes])
    return config, load_split(config.dataset)


def build_factors(split):
    """Its scores are small integers, so most ranks are decided by the tie-breaking rule."""
    rng = np.random.default_rng(0)
    users, items = (rng.integers(2, size=(n, 4)).astype(np.float32) for n in split.train.shape)
    return Factors(users, items, np.zeros(len(items), np.float32), items)


def select_users(scorer, shard):
    return replace(scorer, users=scorer.users[shard.events.global_users])


@pytest.mark.parametrize("method", ["random", "leave_last", "global_time"])
def test_gathered_shards_equal_whole_split(method):
    config, split = load_shop(method)
    split = replace(split, filtered=split.test)

    def gather_shards(group):
        shard = load_split(config.dataset, group=group)
        shard = replace(shard, filtered=shard.test)
        assert shard.user_count < split.user_count / 2
        assert shard.describe_protocol() == split.describe_protocol()
        training_split = gather_split(shard.drop_test().sample_validation_users(5))
        return gather_split(shard, leader_only=True), training_split

    results = run_in_threads(3, gather_shards)
    assert [whole is None for whole, _ in results] == [False, True, True]
    expected_splits = split, split.drop_test().sample_validation_users(5)
    for actual, expected in zip((results[0][0], results[2][1]), expected_splits, strict=True):
        assert actual.compute_fingerprint() == expected.compute_fingerprint()
        assert actual.compute_event_fingerprint() == expected.compute_event_fingerprint()


@pytest.mark.parametrize("method", ["random", "leave_last", "global_time"])
@pytest.mark.parametrize("is_sharded", [True, False])
def test_report_of_three_processes_equals_that_of_one(method, is_sharded):
    config, split = load_shop(method)
    scorer = build_factors(split.drop_test())
    expected = measure_test_metrics(scorer, split, config.run.evaluation)

    def measure_metrics(group):
        if not is_sharded:
            return measure_test_metrics(scorer, split, config.run.evaluation)
        shard = load_split(config.dataset, group=group)
        local_scorer = select_users(scorer, shard.drop_test())
        np.testing.assert_array_equal(gather_scorer(local_scorer, shard).users, scorer.users)
        return measure_test_metrics(local_scorer, shard, config.run.evaluation)

    for actual in run_in_threads(3, measure_metrics):
        assert flatten_dict(actual.metrics) == flatten_dict(expected.metrics)
        np.testing.assert_equal(actual[1:], expected[1:])


def test_process_without_tested_users_gets_the_metrics():
    config, _ = load_shop("random")
    split = replace(SPLIT, partitions=SPLIT.partitions * (SPLIT.events.users == 4))
    scorer = build_factors(split)
    expected = measure_test_metrics(scorer, split, config.run.evaluation)

    def measure_metrics(group):
        shard = select_split_shard(split, group)
        return measure_test_metrics(select_users(scorer, shard), shard, config.run.evaluation)

    assert len(expected.users) == 1
    assert [report.metrics for report in run_in_threads(2, measure_metrics)] == [
        expected.metrics
    ] * 2


def test_item_side_of_shards_equals_that_of_whole_split():
    scorer = build_factors(SPLIT)

    def compute_item_side(split, scorer):
        group = split.group
        rng = np.random.default_rng(0)
        matrix = normalize_by_degree(split.train, group=group)
        _, values, right = compute_randomized_svd(matrix, 5, rng, group=group)
        neighbors = find_top_cooccurrences(split.train, 4, 5.0, 2, True, group)
        kernel = build_item_kernel(scorer, KernelSettings(neighbors=5, bandwidth=0.1), split)
        scorer = select_score_weights(
            replace(scorer, kernel=kernel), 0.6, split, Run(compose_config([]).run)
        )
        pages = retrieve_candidates(scorer, split, np.arange(split.user_count), 10)
        graph = compute_graph_statistics(scorer, split.train, pages, rng, group=group)
        overlaps = (graph.item_users / graph.user_degrees) @ graph.item_users.T
        truncated = compute_graph_statistics(scorer, split.train, pages, rng, 6, group).item_users
        history = fit_history_embeddings(split.train, scorer.users, group=group)
        arrays = [values, right @ right.T, graph.item_features, graph.item_degrees, history]
        matrices = *neighbors, overlaps, kernel, graph.cooccurrences
        return [*arrays, scorer.bias, truncated.sum(axis=1), *(x.toarray() for x in matrices)]

    def compute_on_shard(group):
        shard = select_split_shard(SPLIT, group)
        return compute_item_side(shard, select_users(scorer, shard))

    expected_arrays = compute_item_side(SPLIT, scorer)
    for arrays in run_in_threads(3, compute_on_shard):
        for actual, expected in zip(arrays, expected_arrays, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_more_processes_than_users_is_rejected():
    split = synthetic_split(2, 10, 12)
    with pytest.raises(DataError, match="has 2 users, expected at least one for each of the 3"):
        run_in_threads(3, lambda group: select_split_shard(split, group))
