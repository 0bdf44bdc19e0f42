import copy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array

import graphcf
from graphcf.artifacts.model_store import load_model
from graphcf.config import compose_config
from graphcf.data.synthetic import synthetic_split
from graphcf.errors import DataError, UserError
from graphcf.ops.backend import use_backend
from graphcf.ops.generators import sample_mask
from graphcf.runtime.run import Run
from graphcf.scorers.serialization import encode_value
from lora_ncl.models.lora_ncl_plus import LoRANCLPlus

SPLIT = synthetic_split(700, 90, 7000)
SMALL_MODEL = {"embedding.size": 16, "model.steps_per_epoch": 3, "model.reranker.hidden_dim": 8}
OVERRIDES = ["model=lora_ncl_plus", *(f"{key}={value}" for key, value in SMALL_MODEL.items())]


def build_model(*overrides):
    config = compose_config([*OVERRIDES, "device=cpu", *overrides])
    return LoRANCLPlus(SPLIT, config.model, Run(config.run))


def fit_model(*overrides, split=SPLIT, **run_fields):
    config = compose_config([*OVERRIDES, "device=cpu", *overrides])
    run = Run(config.run, **run_fields)
    run.selection.scorer = config.fit(split, config.model, run)
    return run


def train_recommender(data, **settings):
    settings = SMALL_MODEL | {"trainer.max_epochs": 2} | settings
    return graphcf.train("lora_ncl_plus", data, settings=settings)


def generate_sequels():
    """150 films that users pick at random. Four in five users also have a film's sequel."""
    rng = np.random.default_rng(0)
    films = rng.random((1500, 150)) < 0.06
    return csr_array(np.hstack([films, films & (rng.random(films.shape) < 0.8)]))


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_loss_and_gradient_match_equations(backend):
    with use_backend(backend):
        model = build_model()
        generator = model.batches(np.random.default_rng(5))[0]
        is_masked = sample_mask(model.edge_values, 0.4, copy.deepcopy(generator))
        model.links.scaled.data.normal_(0, 0.02, generator=torch.Generator().manual_seed(0))
        loss = sum(model.losses(generator).values())
    assert is_masked.double().mean() == pytest.approx(0.4, abs=0.03)
    s = model.settings
    user_order = model.user_order.tolist()
    assert sorted(user_order) == list(range(700)) != user_order

    r = torch.tensor(SPLIT.train[user_order].toarray(), dtype=torch.float64)
    masked = torch.zeros_like(r)
    masked[r > 0] = is_masked.double()
    n_u = r.sum(1, keepdim=True)
    n_i = r.sum(0)
    a = (r - masked) / (1 - s.hidden_share) * (n_u * n_i) ** -s.degree_power
    e_u = model.users.detach().double().requires_grad_()
    e_i = model.items.detach().double().requires_grad_()
    z_u = e_u + a @ e_i + a @ a.T @ e_u
    z_i = e_i + a.T @ e_u + a.T @ a @ e_i
    tau = s.temperature_scale / np.log(1 + 1 / r.mean().item())
    w = model.links.compute_weights().double()
    pattern = torch.tensor(model.links.pattern.toarray() > 0)
    logits = F.normalize(z_u) @ F.normalize(z_i).T / tau + s.popularity_weight * n_i.log()
    exp_logits = (logits + r @ torch.zeros(pattern.shape).double().masked_scatter(pattern, w)).exp()
    delta = s.link_evidence * (r.T @ r)[pattern].sqrt() / s.link_penalty
    huber = torch.where(w.abs() < delta, w**2 / 2, delta * (w.abs() - delta / 2))
    assert 0.05 < (w.abs() < delta).double().mean() < 0.95
    terms = -(exp_logits / (exp_logits + (exp_logits * (1 - r)).sum(1, keepdim=True))).log()
    weights = r * n_u**-s.user_power
    expected = (masked * weights * terms).sum() / (s.hidden_share * weights.sum())
    expected = expected + s.link_penalty * huber.sum() / r.sum()

    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    gradients = torch.autograd.grad(loss, (model.users, model.items, model.links.scaled))
    references = torch.autograd.grad(expected, (e_u, e_i, model.links.scaled))
    for actual, reference in zip(gradients, references, strict=True):
        assert (actual - reference).norm() < 1e-4 * reference.norm()


@pytest.mark.slow
def test_item_weights_predict_sequels_for_known_and_new_users(tmp_path):
    settings = {"trainer.max_epochs": 4, "model.steps_per_epoch": 20, "model.shortlist": 0}
    settings["model.kernel.neighbors"] = 0  # the kernel term would find the sequels too
    model = train_recommender(generate_sequels(), **settings)
    baseline = train_recommender(generate_sequels(), **settings, **{"model.links": 0})
    assert model.metrics["test"]["ndcg@10"] > 0.6 > 0.4 > baseline.metrics["test"]["ndcg@10"]
    model.save(tmp_path)
    top_items = graphcf.load(tmp_path).recommend_for({film: [film] for film in range(150)}, k=1)
    assert np.mean(np.array(top_items["item"], int) == np.arange(150, 300)) > 0.95


@pytest.mark.slow
def test_exported_vectors_retrieve_recommended_items(tmp_path):
    rng = np.random.default_rng(0)
    films = rng.random((1000, 300)) < 0.02
    sequels = films & (rng.random(films.shape) < 0.6)
    interactions = np.hstack([films, sequels, rng.random((1000, 80)) < 0.1])
    settings = {"embedding.size": 96}
    assert train_recommender(csr_array(interactions), **settings).export_overlap > 0.95
    model = train_recommender(csr_array(interactions), **settings, **{"model.kernel.neighbors": 0})
    users = model.vectors("users")
    items = model.vectors("items")
    is_consumed = interactions[users["id"].astype(int)][:, items["id"].astype(int)]
    recommendations = model.recommend()

    def measure_overlap(user_vectors):
        scores = np.where(is_consumed, -np.inf, user_vectors @ items["vector"].T + items["bias"])
        retrieved = dict(zip(users["id"], items["id"][np.argsort(-scores)[:, :20]], strict=True))
        pairs = zip(recommendations["user"], recommendations["item"], strict=True)
        return np.mean([item in retrieved[user] for user, item in pairs])

    model.save(tmp_path)
    first_stage = load_model(tmp_path).scorer.get_export_vectors()
    first_stage_users = first_stage.users[model.users.find_indices(users["id"])]
    assert measure_overlap(first_stage_users) < 0.8 < 0.9 < measure_overlap(users["vector"])
    assert model.metrics["model"]["export_overlap"] == model.export_overlap > 0.99


def test_temperature_decays_to_minimum():
    run = fit_model("model.cooling=0.5", "trainer.max_epochs=3", "model.shortlist=0")
    first, second, third = (epoch["temperature"] for epoch in run.history.epochs)
    assert (second, third) == pytest.approx((first / 8, 0.02))


@pytest.mark.slow
def test_resumed_run_matches_uninterrupted_run(tmp_path):
    def fit_arrays(epoch_count, **run_fields):
        overrides = "model.negatives=30", "trainer.patience=9", f"trainer.max_epochs={epoch_count}"
        arrays = {}
        encode_value(fit_model(*overrides, **run_fields).selection.scorer, "scorer", arrays)
        return arrays

    expected = fit_arrays(4)
    assert expected["scorer.retriever.links.data"].any()
    assert expected["scorer.reranker.output_weights"].any()
    fit_arrays(2, checkpoint=tmp_path / "checkpoint.pt")
    np.testing.assert_equal(fit_arrays(4, checkpoint=tmp_path / "checkpoint.pt"), expected)


def test_loaded_state_keeps_its_user_order():
    model = build_model()
    with use_backend("reference"):
        other_model = build_model("seed=1")
    assert not torch.equal(other_model.user_order, model.user_order)
    other_model.load_state_dict(model.state_dict())
    torch.testing.assert_close(other_model.final_embeddings(), model.final_embeddings())


def test_state_without_user_order_loads():
    model = build_model()
    state = {key: value for key, value in model.state_dict().items() if key != "user_order"}
    other_model = build_model()
    other_model.average_users.zero_()
    other_model.load_state_dict(state)
    torch.testing.assert_close(other_model.final_embeddings(), model.final_embeddings())


def test_refit_repeats_selected_epochs_and_popularity_weight():
    selection = fit_model("trainer.max_epochs=2", "model.shortlist=0").selection
    selection.hyperparameters |= {
        "popularity_weight": 0.25,
        "activity_weight": 0,
        "neighbor_popularity_weight": 0,
    }
    refit = fit_model(split=SPLIT.merge_all(), prior_selection=selection)
    assert len(refit.history.epochs) == selection.best_epoch
    expected_bias = np.log(SPLIT.merge_all().train.sum(axis=0)) / 4
    np.testing.assert_allclose(refit.selection.scorer.bias, expected_bias)


def test_empty_validation_set_is_rejected():
    with pytest.raises(DataError, match="refit=true"):
        fit_model(split=SPLIT.merge_all())


def test_oversized_candidate_count_is_rejected_before_training(monkeypatch):
    monkeypatch.setattr("graphcf.runtime.memory.get_memory_limit", lambda: 10**7)
    with pytest.raises(UserError, match=r"Lower model\.shortlist"):
        fit_model()
    fit_model("model.shortlist=10", "trainer.max_epochs=1")


@pytest.mark.slow
def test_saved_model_reranks_without_torch(tmp_path):
    model = train_recommender(SPLIT.train)
    retriever = train_recommender(SPLIT.train, **{"model.shortlist": 0})
    assert model.recommend().to_dict() != retriever.recommend().to_dict()
    assert (
        model.recommend(exclude="none").to_dict() == retriever.recommend(exclude="none").to_dict()
    )
    new_user_items = model.recommend_for([1, 2, 3])["item"]
    assert new_user_items != retriever.recommend_for([1, 2, 3])["item"]

    model.save(tmp_path)
    program = (
        "import sys; sys.modules['torch'] = None; import graphcf; "
        "model = graphcf.load(sys.argv[1]); model.vectors('users'); "
        "print(*model.recommend_for([1, 2, 3])['item'])"
    )
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert output.split() == new_user_items


@pytest.mark.slow
@pytest.mark.parametrize("method", ["leave_last", "global_time"])
def test_sequential_split_with_repeats_and_late_users_and_items(method):
    rng = np.random.default_rng(0)
    pairs = SPLIT.train.tocoo()
    rows = rng.permutation(np.append(np.arange(pairs.nnz), rng.integers(pairs.nnz, size=500)))
    events = pd.DataFrame({"user": pairs.row[rows], "item": pairs.col[rows]}, dtype=int)
    is_late = (np.arange(len(rows)) > 0.7 * len(rows)) & (rng.random(len(rows)) < 0.1)
    events.loc[is_late, "user"] += 1000
    events.loc[np.roll(is_late, 1), "item"] += 1000 + np.arange(is_late.sum()) // 40 * 100
    events["timestamp"] = 1_700_000_000 + 3600 * np.arange(len(rows))
    model = train_recommender(events, refit=True, **{"dataset.split": method})
    assert model.metrics["model"]["reranking_weight"] > 0
    assert model.metrics["test"]["ndcg@10"] > model.metrics["popularity"]["ndcg@10"]
    recommendations = model.recommend(k=5)
    assert len(recommendations) == 5 * events["user"].nunique()
    assert np.isfinite(recommendations["score"]).all()
