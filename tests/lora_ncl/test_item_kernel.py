"""Eq. 9 to 11 of docs/lora-ncl-plus.md."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphcf.config import compose_config
from graphcf.data.histories import Histories
from graphcf.data.split import Split
from graphcf.errors import ResourceError
from graphcf.ops.normalization import normalize_rows
from graphcf.runtime.run import Run, Selection
from graphcf.scorers import Factors, Queries
from lora_ncl.layers.item_kernel import KernelSettings, build_item_kernel, require_kernel_memory
from lora_ncl.reranking.score_weights import ScoreWeights, select_score_weights

CONFIG = compose_config(["model=lora_ncl_plus"])
SETTINGS = KernelSettings(neighbors=6, bandwidth=0.2)
USER_COUNT, ITEM_COUNT = 4000, 60
PLANTED_WEIGHTS = ScoreWeights(1.3, 0.9, -0.4, 0.8, 0.5)


def build_split(train, valid):
    matrices = [csr_array(mask, dtype=np.float32) for mask in (train, valid, valid & False)]
    user_ids, item_ids = (list(map(str, range(count))) for count in train.shape)
    return Split.from_matrices(*matrices, user_ids, item_ids)


@pytest.fixture(scope="module")
def train():
    """Active users prefer the last items. Item 0 has no user."""
    rng = np.random.default_rng(0)
    activity = rng.random((USER_COUNT, 1)) ** 2
    affinity = np.exp(-8 * np.abs(activity - np.linspace(0, 1, ITEM_COUNT)))
    probabilities = (0.05 + activity) * affinity * rng.uniform(0.1, 1, ITEM_COUNT) + 0.01
    return (rng.random(probabilities.shape) < probabilities) & (np.arange(ITEM_COUNT) > 0)


@pytest.fixture(scope="module")
def scorer(train):
    rng = np.random.default_rng(1)
    users = normalize_rows(rng.standard_normal((USER_COUNT, 5), np.float32))
    items = rng.standard_normal((ITEM_COUNT, 5), np.float32) * train.any(axis=0)[:, None]
    weights = rng.standard_normal((ITEM_COUNT,) * 2) * (rng.random((ITEM_COUNT,) * 2) < 0.05)
    links = csr_array(weights, dtype=np.float32)
    factors = Factors(users, items, np.ones(ITEM_COUNT, np.float32), items, links)
    kernel = build_item_kernel(factors, SETTINGS, build_split(train, train & False))
    return replace(factors, kernel=kernel)


def compute_dense_scores(scorer, train, weights):
    """Eq. 11 in float64, for the items from 1 on."""
    r = train.astype(float)
    kernel = scorer.kernel.toarray()[:, 1:]
    n = np.maximum(r.sum(axis=0), 1)
    log_user_degrees = np.log(np.maximum(r.sum(axis=1), 1))
    activity = log_user_degrees @ r / n - (log_user_degrees @ r).sum() / r.sum()
    terms = [
        (scorer.users @ scorer.items.T + r @ scorer.links.toarray())[:, 1:],
        np.log1p(r @ kernel),
        np.log(n[1:]),
        activity[1:],
        (n**0.5 * np.log(n)) @ kernel / (n**0.5 @ kernel),
    ]
    return sum(weight * term for weight, term in zip(weights, terms, strict=True))


def test_kernel_matches_dense_definition(scorer, train):
    r = train[:, 1:].astype(float)
    y = normalize_rows(normalize_rows(r.T @ scorer.users) + 0.6 * normalize_rows(scorer.items[1:]))
    cosines = y @ y.T - 9 * np.eye(len(y))
    is_neighbor = cosines >= np.sort(cosines, axis=0)[-6]
    g = is_neighbor * np.exp((cosines - 1) / 0.2)
    d = g.sum(axis=0)
    n = r.sum(axis=0)
    expected = 70 * g * (d**-0.25 * n**-0.5)[:, None] * d**-0.75 * n**0.25
    np.testing.assert_allclose(scorer.kernel.toarray(), np.pad(expected, (1, 0)), rtol=1e-4)


def test_indexed_search_finds_exact_neighbors(monkeypatch):
    rng = np.random.default_rng(0)
    items = rng.standard_normal((3000, 8), np.float32)
    factors = Factors(normalize_rows(items), items, np.zeros(3000, np.float32), items)
    split = build_split(np.eye(3000, dtype=bool), np.zeros((3000, 3000), bool))
    expected = build_item_kernel(factors, SETTINGS, split)
    monkeypatch.setattr("lora_ncl.layers.item_kernel.MIN_ITEM_COUNT", 3000)
    monkeypatch.setattr("graphcf.scorers.factors.select_top_products", None)  # the exact search
    actual = build_item_kernel(factors, SETTINGS, split)
    assert actual.multiply(expected).nnz > 0.99 * expected.nnz


def test_kernel_is_absent_without_neighbors(scorer, train):
    disabled = KernelSettings(neighbors=0, bandwidth=0.2)
    assert build_item_kernel(scorer, disabled, build_split(train, train & False)) is None
    factors = Factors(scorer.users, scorer.items[1:2], scorer.bias[:1], scorer.items[1:2])
    one_item_split = build_split(train[:, 1:2], train[:, :1])
    assert build_item_kernel(factors, SETTINGS, one_item_split) is None


def test_refit_applies_selected_weights(scorer, train):
    run = Run(CONFIG.run, prior_selection=Selection(hyperparameters=PLANTED_WEIGHTS._asdict()))
    weighted = select_score_weights(scorer, 0.6, build_split(train, train & False), run)
    queries = Queries(Histories.from_matrix(csr_array(train, dtype="f4")), np.arange(USER_COUNT))
    expected = compute_dense_scores(scorer, train, PLANTED_WEIGHTS)
    np.testing.assert_allclose(weighted.compute_scores(queries)[:, 1:], expected, atol=1e-4)
    signals = weighted.compute_signals(queries.select_rows(slice(7, 8)), np.arange(1, ITEM_COUNT))
    assert np.ptp(sum(signals.values()) - expected[7]) < 1e-4


@pytest.mark.parametrize("kernel_weight", [0.9, -0.5])
def test_validation_recovers_planted_weights(scorer, train, kernel_weight):
    planted = PLANTED_WEIGHTS._replace(kernel_weight=kernel_weight)
    scores = np.where(train[:, 1:], -np.inf, compute_dense_scores(scorer, train, planted))
    targets = 1 + np.argmax(scores + np.random.default_rng(2).gumbel(size=scores.shape), axis=1)
    valid = targets[:, None] == np.arange(ITEM_COUNT)
    run = Run(CONFIG.run)
    weighted = select_score_weights(scorer, 0.6, build_split(train, valid), run)
    if kernel_weight > 0:
        assert run.selection.hyperparameters == pytest.approx(planted._asdict(), abs=0.15)
    else:
        assert run.selection.hyperparameters["kernel_weight"] == 0
        assert weighted.kernel is None


def test_trained_score_is_kept_without_kernel_and_validation_set(scorer, train):
    factors = replace(scorer, kernel=None)
    split = build_split(train, train & False)
    weighted = select_score_weights(factors, 0.2, split, Run(CONFIG.run))
    np.testing.assert_array_equal(weighted.items, factors.items)
    np.testing.assert_allclose(weighted.bias[1:], 0.2 * np.log(train.sum(axis=0)[1:]), rtol=1e-6)


def test_oversized_kernel_is_rejected():
    with pytest.raises(ResourceError, match=r"Lower model\.kernel\.neighbors"):
        require_kernel_memory(SETTINGS, 10**12)
