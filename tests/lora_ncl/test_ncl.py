"""NCL against the paper's equations, written out densely in float64."""

import numpy as np
import pytest
import torch

from lora_ncl.training.sampling import Triples
from tests.lora_ncl.helpers import (
    SPLIT,
    assert_losses_match,
    build_adjacency,
    build_trainer,
    compute_dense_bpr,
    compute_dense_info_nce,
)


def build_model(*overrides):
    return build_trainer("model=lora_ncl", *overrides).model


def sample_first_batch(model, epoch=1):
    rng = np.random.default_rng(0)
    model.before_epoch(epoch, rng)
    return model.batches(rng)[0]


def compute_dense_losses(model, batch):
    settings = model.settings
    adjacency = build_adjacency(SPLIT.train.toarray())
    e = torch.cat([model.users, model.items]).double()
    z = [adjacency.matrix_power(layer) @ e for layer in range(settings.layers + 1)]
    offset = SPLIT.user_count
    nodes = (batch.users, batch.positives + offset, batch.negatives + offset)

    def sum_info_nce(queries, keys, targets):
        return compute_dense_info_nce(queries, keys, targets, settings.temperature).sum()

    user_prototypes = model.user_prototypes
    item_prototypes = model.item_prototypes
    user_clusters = user_prototypes.clusters[batch.users]
    item_clusters = item_prototypes.clusters[batch.positives]
    user_structure = sum_info_nce(z[2][nodes[0]], e[:offset], batch.users)
    item_structure = sum_info_nce(z[2][nodes[1]], e[offset:], batch.positives)
    user_prototype = sum_info_nce(e[nodes[0]], user_prototypes.centroids, user_clusters)
    item_prototype = sum_info_nce(e[nodes[1]], item_prototypes.centroids, item_clusters)
    norms = sum(e[indices].square().sum().sqrt() for indices in nodes)
    return {
        "bpr": compute_dense_bpr(sum(z) / len(z), *nodes).mean(),
        "l2": settings.l2_weight * norms / len(batch.users),
        "structure": settings.structure_weight * (user_structure + settings.alpha * item_structure),
        "prototype": settings.prototype_weight * (user_prototype + settings.alpha * item_prototype),
    }


@pytest.mark.parametrize("temperature", [0.1, 0.01])
def test_losses_and_gradients_match_equations(temperature, each_backend):
    overrides = ["model.alpha=0.7", "model.prototypes=9", "model.warmup_epochs=0"]
    model = build_model(*overrides, "model.init=xavier", f"model.temperature={temperature}")
    batch = sample_first_batch(model)
    assert len(batch.users.unique()) < len(batch.users)  # repeats must count
    assert_losses_match(model, batch, compute_dense_losses(model, batch), 1e-4)


def test_large_batch_keeps_loss_magnitudes(each_backend):
    model = build_model("model.warmup_epochs=0", "trainer.batch_size=128")
    batch = sample_first_batch(model)
    expected = model.losses(Triples(*[column.repeat(32) for column in batch]))
    actual = model.losses(Triples(*[column.repeat(100) for column in batch]))
    for term in ("bpr", "l2", "structure", "prototype"):
        assert actual[term].item() == pytest.approx(expected[term].item(), rel=1e-5)


@pytest.mark.parametrize(
    ("override", "epoch", "expected_terms"),
    [
        ("model.warmup_epochs=2", 2, {"structure"}),
        ("model.warmup_epochs=2", 3, {"structure", "prototype"}),
        ("model.structure_weight=0", 30, {"prototype"}),
        ("model.prototype_weight=0", 30, {"structure"}),
    ],
)
def test_settings_disable_loss_terms(override, epoch, expected_terms):
    model = build_model(override)
    assert set(model.losses(sample_first_batch(model, epoch))) == {"bpr", "l2", *expected_terms}


def test_svd_initialization_uses_leading_singular_vectors():
    model = build_model("embedding.size=4", "model.init_scale=3")
    u, _, vt = np.linalg.svd(SPLIT.train.toarray().astype(np.float64))
    expected = 9 * u[:, :4] @ vt[:4]
    np.testing.assert_allclose((model.users @ model.items.T).detach(), expected, atol=0.01)


@pytest.mark.parametrize("init", ["svd", "mf"])
def test_dimension_above_rank_leaves_no_zero_row_or_column(init):
    for embeddings in build_model("embedding=d128", f"model.init={init}").parameters():
        assert embeddings.shape[1] == 128
        assert embeddings.isfinite().all()
        assert embeddings.any(dim=0).all() and embeddings.any(dim=1).all()
