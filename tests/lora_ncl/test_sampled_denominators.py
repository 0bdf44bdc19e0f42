"""InfoNCE with denominators estimated from disjoint samples of the keys."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lora_ncl.losses import compute_structure_loss, sample_key_sets
from tests.lora_ncl.helpers import build_trainer


def generate_views(node_count, generator):
    z_0 = torch.randn(node_count, 64, generator=generator)
    z_k = z_0 + torch.randn(node_count, 64, generator=generator)
    return z_k.requires_grad_(), z_0.requires_grad_()


@pytest.mark.parametrize("set_count", [2, 3, 8])
def test_loss_and_gradients_match_definition(set_count, each_backend):
    generator = torch.Generator().manual_seed(set_count)
    z_k, z_0 = generate_views(90, generator)
    nodes = torch.randint(90, (120,), generator=generator)
    samples = torch.randperm(90, generator=generator)[: set_count * 11].view(set_count, 11)
    terms = (F.normalize(z_k.double()) @ F.normalize(z_0.double()).T / 0.2).exp()
    expected = 0
    for node in nodes.tolist():
        keys = samples[node % set_count]
        if node in keys:
            keys = samples[(node + 1) % set_count]
        expected += (1 + terms[node, keys].mean() * 89 / terms[node, node]).log()

    actual = compute_structure_loss(z_k, z_0, nodes, 0.2, samples)

    # The tolerance allows for bfloat16 products.
    assert actual.item() == pytest.approx(expected.item(), rel=2e-3)
    actual_gradient = torch.cat(torch.autograd.grad(actual, [z_k, z_0]))
    expected_gradient = torch.cat(torch.autograd.grad(expected, [z_k, z_0]))
    assert (actual_gradient - expected_gradient).norm() < 0.02 * expected_gradient.norm()


def test_mean_over_samples_approximates_exact_loss(each_backend):
    """Here a node's own term is most of its denominator, so counting it twice would show."""
    generator = torch.Generator().manual_seed(0)
    z_k, z_0 = generate_views(400, generator)
    arguments = (z_k, z_0, torch.arange(100), 0.1)
    samples = [sample_key_sets(z_0, 150, 100, generator) for _ in range(60)]
    actual = sum(compute_structure_loss(*arguments, sample) for sample in samples) / 60
    expected = compute_structure_loss(*arguments)
    assert actual.item() == pytest.approx(expected.item(), rel=0.02)
    (actual_gradient,) = torch.autograd.grad(actual, z_0)
    (expected_gradient,) = torch.autograd.grad(expected, z_0)
    assert (actual_gradient - expected_gradient).norm() < 0.06 * expected_gradient.norm()


def test_more_sets_reduce_key_gradient_error_on_clustered_nodes():
    generator = torch.Generator().manual_seed(0)
    centroids = torch.randn(8, 64, generator=generator).repeat_interleave(512, dim=0)
    z_k, z_0 = (view + 2 * centroids for view in generate_views(4096, generator))
    samples = sample_key_sets(z_0, 512, 4096, generator)
    assert samples.shape == (8, 512)
    assert len(samples.unique()) == 4096

    def compute_key_gradient(samples):
        loss = compute_structure_loss(z_k, z_0, torch.arange(4096), 0.2, samples)
        return torch.autograd.grad(loss, z_0)[0]

    exact = compute_key_gradient(None)
    error = (compute_key_gradient(samples) - exact).norm()
    assert error < 0.6 * (compute_key_gradient(samples[:2]) - exact).norm()


@pytest.mark.parametrize(("model_name", "term"), [("ncl", "structure"), ("sgl", "contrast")])
@pytest.mark.parametrize(("sample_count", "is_sampled"), [("null", False), (46, False), (20, True)])
def test_only_large_enough_graph_is_sampled(model_name, term, sample_count, is_sampled):
    model = build_trainer(f"model={model_name}", f"model.{term}_samples={sample_count}").model
    rng = np.random.default_rng(0)
    model.before_epoch(1, rng)
    batch = model.batches(rng)[0]
    assert (model.losses(batch)[term] != model.losses(batch)[term]) == is_sampled
