from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from graphcf.config import compose_config
from graphcf.data.histories import Histories
from graphcf.data.split import TEST, TRAIN, Split
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from graphcf.ops.adam import Adam
from graphcf.ops.normalization import normalize_rows
from graphcf.ranking.top_k import rank_items
from graphcf.runtime.run import Run
from graphcf.scorers import Factors, Queries
from graphcf.scorers.graph_features import FEATURE_COUNT
from graphcf.scorers.reranker import ResidualReranker
from lora_ncl.reranking.fitting import fit_reranker
from lora_ncl.reranking.network import ResidualNetwork

CONFIG = compose_config(["model=lora_ncl_plus", "model.reranker.hidden_dim=16"])


def build_split(train, valid, test):
    matrices = [csr_array(mask, dtype=np.float32) for mask in (train, valid, test)]
    user_ids, item_ids = (list(map(str, range(count))) for count in matrices[0].shape)
    return Split.from_matrices(*matrices, user_ids, item_ids)


def partition_randomly(interactions, rng):
    partitions = rng.choice(3, interactions.shape, p=[0.8, 0.1, 0.1])
    return [interactions & (partitions == partition) for partition in range(3)]


def build_random_retriever(paired_split, rng):
    users = normalize_rows(rng.standard_normal((paired_split.user_count, 8), np.float32))
    items = normalize_rows(rng.standard_normal((paired_split.item_count, 8), np.float32))
    return Factors(users, items, np.zeros(len(items), np.float32), items)


def fit_second_stage(random_retriever, paired_split, candidate_count=100, **run_fields):
    run = Run(CONFIG.run, **run_fields)
    settings = CONFIG.model.model_copy(update={"shortlist": candidate_count})
    run.selection.scorer = fit_reranker(random_retriever, settings, paired_split, run)
    return run.selection


def rank_all_users(scorer, paired_split, k, is_known=True, allowed=True):
    users = np.arange(paired_split.user_count) if is_known else None
    queries = Queries(Histories.from_matrix(paired_split.train), users)
    return rank_items(scorer, queries, paired_split.train, k, paired_split.trained_items & allowed)


@pytest.fixture(scope="module")
def paired_split():
    """Each user has a duplicate with the same random items, which only Eq. 13 can detect."""
    rng = np.random.default_rng(0)
    interactions = np.repeat(rng.random((300, 100)) < 0.15, 2, axis=0)
    return build_split(*partition_randomly(interactions, rng))


@pytest.fixture(scope="module")
def random_retriever(paired_split):
    return build_random_retriever(paired_split, np.random.default_rng(1))


@pytest.fixture(scope="module")
def fitted_selection(random_retriever, paired_split):
    return fit_second_stage(random_retriever, paired_split)


def test_reranker_recovers_items_of_duplicate_user(
    random_retriever, paired_split, fitted_selection
):
    assert fitted_selection.hyperparameters["reranking_weight"] > 0
    assert evaluate_scorer(random_retriever, paired_split, "test")["recall@10"] < 0.2
    # The duplicate has 80% of a user's test items in the training set.
    assert evaluate_scorer(fitted_selection.scorer, paired_split, "test")["recall@10"] > 0.7


@pytest.mark.parametrize(("is_known", "item_stride"), [(False, 1), (True, 2)])
def test_new_users_and_filtered_lists_are_reranked(
    paired_split, fitted_selection, is_known, item_stride
):
    allowed = np.arange(paired_split.item_count) % item_stride == 0
    targets = paired_split.test.toarray() * allowed

    def compute_recall(scorer):
        items, _ = rank_all_users(scorer, paired_split, 5, is_known, allowed)
        return np.take_along_axis(targets, items, axis=1).sum() / targets.sum()

    assert (
        compute_recall(fitted_selection.scorer.retriever)
        < 0.2
        < 0.55
        < compute_recall(fitted_selection.scorer)
    )


def test_cache_equals_computed_lists(random_retriever, paired_split, fitted_selection, monkeypatch):
    monkeypatch.setattr("lora_ncl.reranking.fitting._STATISTICS_USERS", 50)
    scorer = fit_second_stage(
        random_retriever, paired_split, prior_selection=fitted_selection
    ).scorer
    items, scores = rank_all_users(replace(scorer, cache=None), paired_split, 100)
    np.testing.assert_allclose(scorer.cache.scores, scores, atol=1e-4)
    assert (scorer.cache.items == items).mean() > 0.999  # near-ties may swap


def test_refit_reuses_networks_without_validation_set(
    random_retriever, paired_split, fitted_selection
):
    merged_split = paired_split.merge_validation()
    scorer = fit_second_stage(
        random_retriever, merged_split, prior_selection=fitted_selection
    ).scorer
    assert scorer.reranker.hidden_weights is fitted_selection.scorer.reranker.hidden_weights
    features = np.random.default_rng(0).standard_normal((2, 5, FEATURE_COUNT), np.float32)
    folds = np.arange(2)
    cross_fitted = replace(scorer.reranker, is_cross_fitted=True)
    expected = sum(cross_fitted.compute_corrections(features, x) for x in (folds, 1 - folds)) / 2
    np.testing.assert_allclose(scorer.reranker.compute_corrections(features, folds), expected, 1e-5)
    assert evaluate_scorer(scorer, merged_split, "test")["recall@10"] > 0.8


@pytest.mark.slow
def test_test_set_has_no_influence(random_retriever, paired_split, fitted_selection):
    assert (paired_split.partitions == TEST).any()
    scorer = fit_second_stage(random_retriever, paired_split.drop_test()).scorer
    np.testing.assert_array_equal(scorer.cache.scores, fitted_selection.scorer.cache.scores)


@pytest.mark.slow
def test_lists_are_independent_of_own_validation_items(
    random_retriever, paired_split, fitted_selection
):
    valid = paired_split.valid.toarray()
    user = np.flatnonzero(valid.any(axis=1))[0]
    valid[user] = (paired_split.train + paired_split.valid + paired_split.test).toarray()[user] == 0
    other_selection = fit_second_stage(
        random_retriever, build_split(paired_split.train, valid, paired_split.test)
    )
    assert other_selection.hyperparameters == fitted_selection.hyperparameters
    is_equal = (other_selection.scorer.cache.scores == fitted_selection.scorer.cache.scores).all(
        axis=1
    )
    assert is_equal[user % 2 :: 2].all()
    assert not is_equal[1 - user % 2 :: 2].any()


def test_items_stay_within_their_page(random_retriever, paired_split, fitted_selection):
    scorer = fit_second_stage(
        random_retriever, paired_split, 30, prior_selection=fitted_selection
    ).scorer
    retrieved, _ = rank_all_users(random_retriever, paired_split, 60)
    reranked, scores = rank_all_users(scorer, paired_split, 60)
    for page in (slice(30), slice(30, 60)):
        np.testing.assert_array_equal(np.sort(reranked[:, page]), np.sort(retrieved[:, page]))
        assert (reranked[:, page] != retrieved[:, page]).any(axis=1).all()
    assert (np.diff(scores) <= 0).all()


@pytest.mark.parametrize("seed", range(12))
def test_small_data_gets_finite_lists_of_all_unseen_items(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 12, size=2)
    train, valid, test = partition_randomly(
        rng.random(shape) < rng.random((shape[0], 1)) * 1.5, rng
    )
    train[: [0, 1, len(train)][seed % 3]] = train.any(axis=0)  # these users have no candidate
    paired_split = build_split(train, valid & ~train, test & ~train)
    scorer = fit_second_stage(build_random_retriever(paired_split, rng), paired_split).scorer
    items, scores = rank_all_users(scorer, paired_split, 20)
    assert (np.isfinite(scores) == (items >= 0)).all()
    for user, row in enumerate(items):
        assert set(row) - {-1} == set(np.flatnonzero(paired_split.trained_items & ~train[user]))


def test_viewed_items_are_candidates_for_a_target_type(
    random_retriever, paired_split, fitted_selection
):
    is_view = (paired_split.partitions == TRAIN) & (np.arange(len(paired_split.events)) % 2 == 0)
    types = np.where(is_view, 0, 1).astype(np.int8)
    events = replace(paired_split.events, types=types, type_names=["view", "purchase"])
    typed_split = replace(paired_split, events=events, target_type=1)
    cache = fit_second_stage(
        random_retriever, typed_split, prior_selection=fitted_selection
    ).scorer.cache
    for user, row in enumerate(typed_split.train_consumed.toarray()):
        assert set(cache.items[user]) - {-1} == set(np.flatnonzero(row == 0))


def test_learning_rate_decays_linearly(random_retriever, paired_split, monkeypatch):
    rates = []
    monkeypatch.setattr(Adam, "step", lambda optimizer: rates.append(optimizer.learning_rate))
    fit_second_stage(random_retriever, paired_split, 5)
    assert rates == pytest.approx(2 * list(0.03 * (1 - np.arange(40) / 40)))


def test_numpy_forward_pass_matches_torch():
    rng = np.random.default_rng(0)
    network = ResidualNetwork(7, 5, rng)
    shapes = {name: parameter.shape for name, parameter in network.named_parameters()}
    arrays = {name: rng.standard_normal((2, *shape), np.float32) for name, shape in shapes.items()}
    network.load_state_dict({name: torch.from_numpy(array[1]) for name, array in arrays.items()})
    reranker = ResidualReranker(np.zeros(7, np.float32), np.full(7, 0.999, np.float32), **arrays)
    features = rng.standard_normal((3, 4, 7), np.float32)
    expected = network(torch.from_numpy(features)).detach()
    actual = reranker.compute_corrections(features, np.ones(3, int))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
