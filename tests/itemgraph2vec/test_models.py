import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import block_diag

from experiments.common import DATA_DIRECTORY, REPOSITORY_ROOT
from graphcf.config import compose_config
from graphcf.data.load import load_split
from graphcf.data.split import TEST, TRAIN, VALID
from graphcf.errors import DataError
from graphcf.evaluation.genres import compute_genre_precision
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from graphcf.ops.normalization import normalize_rows
from graphcf.runtime.run import Run

pytestmark = pytest.mark.slow

MODELS = ["item2vec", "item_graph2vec", "item_graph2vec_plus", "item_spectral"]


def find_items_without_vectors(scorer):
    return np.flatnonzero(~scorer.get_item_vectors().any(axis=1)).tolist()


@pytest.mark.parametrize(
    ("model", "overrides"),
    [
        ("item2vec", ["model.skipgram.subsample=0", "model.skipgram.epochs=20"]),
        ("item_graph2vec", ["model.q=1", "model.skipgram.subsample=0", "model.skipgram.window=2"]),
        ("item_graph2vec_plus", []),
        ("item_graph2vec_plus", ["model.graph.window=3"]),
        ("item_spectral", []),
    ],
)
def test_recovers_planted_genres(model, overrides, fit_model, planted_split):
    scorer, _ = fit_model(model, planted_split, "model.neighbours=15", *overrides)
    genre_metrics = compute_genre_precision(scorer.get_item_vectors(), planted_split.genres)
    assert genre_metrics["precision@5"] > 3 * genre_metrics["chance"]
    assert evaluate_scorer(scorer, planted_split, "test")["recall@20"] > 0.4  # random: 0.18


@pytest.mark.parametrize("model", MODELS)
def test_vectors_depend_only_on_seed_and_training_set(model, fit_model, planted_split):
    def fit_vectors(split, override):
        scorer, _ = fit_model(model, split, override)
        return scorer.get_item_vectors()

    swapped_partitions = np.array([TRAIN, TEST, VALID], np.int8)[planted_split.partitions]
    altered_split = replace(planted_split, partitions=swapped_partitions, genres=None, titles=None)
    expected = fit_vectors(planted_split, "threads=1")
    actual = fit_vectors(altered_split, "threads=2")
    # The SVD's summation order depends on the thread count.
    tolerance = 1e-4 if model == "item_spectral" else 0
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, rtol=0, atol=tolerance)
    assert not np.array_equal(fit_vectors(planted_split, "seed=1"), expected)


@pytest.mark.parametrize("model", MODELS)
def test_isolated_items_are_counted_without_vectors(model, fit_model, build_split, planted_split):
    # Item 0 has no user. Item 1 has 500 users, who have no other item.
    isolated_block = np.tile([0, 1], (500, 1))
    interactions = block_diag([isolated_block, planted_split.merge_all().train]).toarray()
    scorer, run = fit_model(model, build_split(interactions))
    assert find_items_without_vectors(scorer) == [0, 1]
    assert run.model_metadata["items_without_neighbours"] == 2
    assert run.model_metadata["items_without_vectors"] == 2
    assert scorer.weights[:2].nnz == scorer.weights[:, :2].nnz == 0


@pytest.mark.parametrize("model", MODELS)
def test_data_without_cooccurrence_is_rejected(model, fit_model, build_split):
    with pytest.raises(DataError, match="No user has two training items"):
        fit_model(model, build_split(np.eye(4)))


@pytest.mark.parametrize("model", MODELS)
def test_single_pair_gives_finite_vectors(model, fit_model, build_split):
    scorer, _ = fit_model(model, build_split([[1, 1]]))
    assert scorer.get_item_vectors().shape == (2, 16)
    assert np.isfinite(scorer.get_item_vectors()).all()


def test_weights_are_nearest_neighbor_cosines(fit_model, planted_split):
    scorer, _ = fit_model("item_spectral", planted_split, "model.neighbours=7")
    unit_vectors = normalize_rows(scorer.get_item_vectors().astype(float))
    cosines = unit_vectors @ unit_vectors.T
    np.fill_diagonal(cosines, -2)
    nearest_mask = (-cosines).argsort(axis=1).argsort(axis=1) < 7
    np.testing.assert_allclose(scorer.weights.toarray(), cosines * nearest_mask, atol=1e-5)


def test_item2vec_keeps_singleton_item(fit_model, build_split, planted_split):
    interactions = np.pad(planted_split.train.toarray(), [(0, 0), (0, 1)])
    interactions[interactions.sum(axis=1).argmax(), -1] = 1
    scorer, _ = fit_model("item2vec", build_split(interactions))
    assert scorer.get_item_vectors()[-1].any()


def test_undertrained_vectors_are_zero(fit_model, build_split, planted_split):
    split = build_split(planted_split.train[:40])
    _, run = fit_model("item2vec", split, "model.skipgram.min_tokens=0")
    assert run.model_metadata["items_without_vectors"] == split.item_count


def test_spectral_vectors_match_dense_svd(fit_model, planted_split):
    interactions = planted_split.train.toarray().astype(float)
    interactions = interactions[interactions.sum(axis=1) > 1]
    user_scales = interactions.sum(axis=1, keepdims=True) ** -0.35
    item_scales = (interactions.sum(axis=0) + 75) ** -0.6
    _, singular_values, right_vectors = np.linalg.svd(interactions * user_scales * item_scales)
    expected = right_vectors[:16].T * (singular_values[:16] / singular_values[0]) ** 1.25
    scorer, _ = fit_model("item_spectral", planted_split, "model.iterations=40")
    actual = scorer.get_item_vectors()
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-4)


def test_spectral_zeroes_component_without_singular_vector(fit_model, build_split, planted_split):
    interactions = block_diag([[[1, 1]], planted_split.merge_all().train])
    scorer, run = fit_model("item_spectral", build_split(interactions))
    assert find_items_without_vectors(scorer) == [0, 1]
    assert run.model_metadata["items_without_neighbours"] == 0
    assert run.model_metadata["items_without_vectors"] == 2


@pytest.mark.parametrize("model", MODELS)
def test_defaults_recover_clusters_from_fifty_users(model, fit_model, build_split):
    item_clusters = np.arange(80) % 4
    user_clusters = np.arange(50) % 4
    probabilities = 0.5 * (user_clusters[:, None] == item_clusters)
    interactions = np.random.default_rng(0).random(probabilities.shape) < probabilities
    scorer, _ = fit_model(model, build_split(interactions))
    genres = [(str(cluster),) for cluster in item_clusters]
    assert compute_genre_precision(scorer.get_item_vectors(), genres)["precision@10"] > 0.95


def test_all_data_run_imports_neither_torch_nor_gensim(tmp_path):
    script = (
        "import sys; from graphcf.cli.train import main; main(); "
        "assert not {'torch', 'gensim'} & sys.modules.keys()"
    )
    overrides = ["model=item_graph2vec_plus", "experiment=item_all_data", "embedding=d32"]
    command = [sys.executable, "-c", script, *overrides, f"hydra.run.dir='{tmp_path}'"]
    subprocess.run(command, check=True, cwd=REPOSITORY_ROOT)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert not metrics["test"]
    assert metrics["genre"]["precision@10"] > 3 * metrics["genre"]["chance"]
    assert {"graph", "walks", "skip-gram"} <= metrics["seconds"]["stages"].keys()
    assert np.loadtxt(tmp_path / "tensorboard" / "item-vectors.tsv").shape == (1000, 32)


@pytest.mark.skipif(
    not (DATA_DIRECTORY / "ml-1m" / "ratings.dat").exists(),
    reason="ml-1m is not in the data directory",
)
@pytest.mark.parametrize(
    ("model", "min_precision", "min_recall"),
    # The first pair of thresholds is just above Item2vec's metrics.
    [("item_graph2vec_plus", 0.78, 0.11), ("item_spectral", 0.85, 0.22)],
)
def test_default_accuracy_on_ml_1m(model, min_precision, min_recall):
    config = compose_config([f"model={model}", "dataset=ml-1m"])
    split = load_split(config.dataset)
    scorer = config.fit(split.drop_test(), config.model, Run(config.run))
    genre_metrics = compute_genre_precision(scorer.get_item_vectors(), split.genres)
    assert genre_metrics["precision@10"] >= min_precision
    assert evaluate_scorer(scorer, split, "test")["recall@20"] >= min_recall
