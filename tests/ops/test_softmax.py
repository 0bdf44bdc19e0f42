import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from graphcf.ops.cpu.tile import HAS_BFLOAT16
from graphcf.ops.precision import use_precision
from graphcf.ops.softmax import compute_info_nce, compute_log_sum_exp, compute_sampled_info_nce

# Queries, keys and width, around the boundaries of a tile (64) and of a block (256).
SHAPES = [(1, 1, 2), (3, 5, 7), (64, 64, 64), (256, 65, 16), (257, 200, 96), (700, 333, 130)]


def compute_dense_info_nce(queries, keys, targets, weights, temperature):
    logits = F.normalize(queries.double()) @ F.normalize(keys.double()).T / temperature
    return weights.double() @ F.cross_entropy(logits, targets, reduction="none")


def build_inputs(query_count, key_count, width):
    generator = torch.Generator().manual_seed(query_count + key_count + width)
    queries = torch.randn(query_count, width, generator=generator).requires_grad_()
    keys = torch.randn(key_count, width, generator=generator).requires_grad_()
    targets = torch.randint(key_count, (query_count,), generator=generator)
    return queries, keys, targets, 3 * torch.rand(query_count, generator=generator)


def assert_losses_match(actual, expected, inputs, tolerance, gradient_tolerance=None):
    assert actual.item() == pytest.approx(expected.item(), rel=tolerance, abs=1e-5)
    actual_gradients = torch.autograd.grad(0.3 * actual, inputs)
    expected_gradients = torch.autograd.grad(0.3 * expected, inputs)
    for gradient, expected_gradient in zip(actual_gradients, expected_gradients, strict=True):
        max_error = (gradient_tolerance or tolerance) * expected_gradient.norm() + 1e-5
        assert (gradient - expected_gradient).norm() <= max_error


def assert_info_nce_matches(queries, keys, targets, weights, temperature, tolerance):
    arguments = (queries, keys, targets, weights, temperature)
    inputs = [matrix for matrix in (queries, keys) if matrix.requires_grad]
    expected = compute_dense_info_nce(*arguments)
    assert_losses_match(compute_info_nce(*arguments), expected, inputs, tolerance)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("temperature", [1.0, 0.1, 0.02, 0.01])
@pytest.mark.parametrize("keys_need_gradient", [True, False])
def test_info_nce_matches_definition(shape, temperature, keys_need_gradient, each_backend):
    queries, keys, targets, weights = build_inputs(*shape)
    keys.requires_grad_(keys_need_gradient)
    assert_info_nce_matches(queries, keys, targets, weights, temperature, 2e-5)


@pytest.mark.parametrize("shape", SHAPES[2:])
@pytest.mark.parametrize("temperature", [0.1, 0.05])
@pytest.mark.parametrize("keys_need_gradient", [True, False])
def test_info_nce_in_bfloat16(shape, temperature, keys_need_gradient, monkeypatch):
    """A CPU without native bfloat16 emulates the instruction."""
    monkeypatch.setattr("graphcf.ops.precision.HAS_BFLOAT16", True)
    queries, keys, targets, weights = build_inputs(*shape)
    arguments = (queries, keys.requires_grad_(keys_need_gradient), targets, weights, temperature)
    with use_precision("float32"):
        float32_loss = compute_info_nce(*arguments)
    with use_precision("auto"):
        assert compute_info_nce(*arguments) != float32_loss
        assert_info_nce_matches(*arguments, 1e-2)


@pytest.mark.parametrize("temperature", [0.02, 0.01])
@pytest.mark.parametrize("sign", [1, -1])
def test_info_nce_with_extreme_logits(temperature, sign, each_backend):
    queries, keys, targets, weights = build_inputs(70, 90, 8)
    queries = (1 + 0.05 * queries).detach().requires_grad_()
    keys = (sign + 0.05 * keys).detach().requires_grad_()
    assert_info_nce_matches(queries, keys, targets, weights, temperature, 1e-3)


def test_info_nce_omits_masked_keys(each_backend):
    queries, keys, targets, weights = build_inputs(30, 40, 8)
    targets %= 25
    actual = compute_info_nce(queries, keys, targets, weights, 0.1, torch.arange(40) < 25)
    expected = compute_dense_info_nce(queries, keys[:25], targets, weights, 0.1)
    assert_losses_match(actual, expected, [queries, keys], 2e-5)


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("temperature", [0.2, 0.02, 0.01])
def test_sampled_info_nce_matches_definition(shape, temperature, each_backend):
    queries, negative_keys, _, weights = build_inputs(*shape)
    positive_keys = (queries + 2 * queries.roll(1, 1)).detach().requires_grad_()
    inputs = [queries, positive_keys, negative_keys]
    unit_queries, positives, negatives = [F.normalize(matrix.double()) for matrix in inputs]
    positive_terms = ((unit_queries * positives).sum(1) / temperature).exp()
    negative_terms = (unit_queries @ negatives.T / temperature).exp().sum(1)
    expected = weights.double() @ (1 + negative_terms / 0.25 / positive_terms).log()

    actual = compute_sampled_info_nce(*inputs, weights, temperature, 0.25)

    assert_losses_match(actual, expected, inputs, 2e-5, gradient_tolerance=1e-4)


def test_log_sum_exp_matches_definition_across_blocks(monkeypatch):
    monkeypatch.setattr("graphcf.ops.reference.softmax._BLOCK_LOGITS", 1)
    queries, keys, _, weights = build_inputs(150, 40, 8)
    bias = torch.linspace(0, 100, 40).index_fill(0, torch.tensor(3), -torch.inf).requires_grad_()
    expected = (queries.double() @ keys.double().T + bias).logsumexp(dim=1) @ (weights.double() - 1)
    actual = compute_log_sum_exp(queries, keys, bias) @ (weights - 1)
    assert_losses_match(actual, expected, [queries, keys, bias], 2e-5)


def test_zero_row_gets_no_gradient(each_backend):
    queries, keys, targets, weights = build_inputs(4, 6, 8)
    queries.data[0] = keys.data[0] = 0
    loss = compute_info_nce(queries, keys, targets, weights, 0.1)
    expected = compute_dense_info_nce(queries, keys, targets, weights, 0.1)
    assert loss.item() == pytest.approx(expected.item())
    for gradient in torch.autograd.grad(loss, (queries, keys)):
        assert gradient.isfinite().all() and not gradient[0].any()


def test_nan_propagates_to_loss(each_backend):
    queries, keys, targets, weights = build_inputs(4, 6, 8)
    queries.data[2, 3] = torch.nan
    assert compute_info_nce(queries, keys, targets, weights, 0.1).isnan()


@pytest.mark.slow
def test_kernel_on_generic_cpu():
    """numba's cache is keyed by the CPU, so this compiles the kernel for one without AVX."""
    subprocess.run(
        [sys.executable, __file__], env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True
    )


if __name__ == "__main__":
    assert not HAS_BFLOAT16
    assert_info_nce_matches(*build_inputs(300, 150, 40), 0.1, 2e-5)
