"""Each Triton kernel against its float64 definition, on a GPU or under TRITON_INTERPRET=1."""

import os

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array

from graphcf.ops.adam import Adam
from graphcf.ops.backend import use_backend
from graphcf.ops.gather import gather_mean_row_groups
from graphcf.ops.precision import use_precision
from graphcf.ops.softmax import compute_info_nce, compute_log_sum_exp, compute_sampled_info_nce
from graphcf.ops.sparse import SparseMatrix

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if IS_INTERPRETED else "cuda"
pytestmark = [
    pytest.mark.skipif(
        not (IS_INTERPRETED or torch.cuda.is_available()),
        reason="no CUDA GPU; test_without_gpu.py runs this file under Triton's interpreter",
    ),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # the interpreter's log(0)
]
# Widths below, at and above a block, and counts that are no multiple of one.
WIDTHS = [3, 70] if IS_INTERPRETED else [3, 64, 70, 256]
KEY_COUNT = 333 if IS_INTERPRETED else 3333
TOLERANCES = {"float32": 5e-5} if IS_INTERPRETED else {"float32": 5e-5, "auto": 2e-2}


@pytest.fixture(autouse=True)
def cuda_backend():
    torch.manual_seed(0)
    with use_backend("cuda"):
        yield


@pytest.fixture(params=TOLERANCES)
def relative_tolerance(request):
    with use_precision(request.param):
        yield TOLERANCES[request.param]


def sample_matrix(*shape):
    return torch.randn(shape, device=DEVICE).requires_grad_()


def assert_matches(actual, expected, inputs, relative_tolerance):
    """Compare two lists of outputs, and the gradients of a random combination of each."""
    upstream = [torch.randn_like(output) for output in actual]
    actual_gradients = torch.autograd.grad(actual, inputs, upstream)
    expected_gradients = torch.autograd.grad(expected, inputs, [u.double() for u in upstream])
    pairs = zip([*actual, *actual_gradients], [*expected, *expected_gradients], strict=True)
    for actual_value, expected_value in pairs:
        assert (
            actual_value - expected_value
        ).norm() <= relative_tolerance * expected_value.norm() + 1e-6


def sample_sparse_matrix():
    """Return a matrix with empty rows, an empty column, and rows of several segments."""
    rng = np.random.default_rng(0)
    densities = np.r_[0, 1, 0.6, np.full(15, 0.03), 0]
    dense = rng.random((19, 135), np.float32) * (rng.random((19, 135)) < densities[:, None])
    dense[:, 4] = 0
    return csr_array(dense), torch.tensor(dense, device=DEVICE).double()


@pytest.mark.parametrize("width", WIDTHS)
def test_sparse_product(width, relative_tolerance):
    matrix, dense = sample_sparse_matrix()
    x = sample_matrix(135, width)
    assert_matches([SparseMatrix(matrix) @ x], [dense @ x.double()], [x], relative_tolerance)


def test_sparse_product_with_replaced_values(relative_tolerance):
    matrix, dense = sample_sparse_matrix()
    values = torch.randn(matrix.nnz, device=DEVICE).relu()
    dense[dense != 0] = values.double()
    x = sample_matrix(19, 64)
    actual = SparseMatrix(matrix).with_values(values).T @ x
    assert_matches([actual], [dense.T @ x.double()], [x], relative_tolerance)


@pytest.mark.parametrize(("method", "layer_count"), [("propagate_layers", 2), ("sum_layers", 2)])
def test_propagation(method, layer_count, relative_tolerance):
    matrix, dense = sample_sparse_matrix()
    inputs = [sample_matrix(19, 64), sample_matrix(135, 64)]
    layers = [[side.double() for side in inputs]]
    for _ in range(layer_count):
        layers.append([dense @ layers[-1][1], dense.T @ layers[-1][0]])
    actual = getattr(SparseMatrix(matrix), method)(*inputs, layer_count)
    if method == "sum_layers":
        expected = [sum(sides) for sides in zip(*layers, strict=True)]
    else:
        actual = [side for layer in actual for side in layer]
        expected = [side for layer in layers[1:] for side in layer]
    assert_matches(actual, expected, inputs, relative_tolerance)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("max_linked_indices", [1000, 0])
def test_gather_with_repeated_indices(width, max_linked_indices, monkeypatch):
    monkeypatch.setattr("graphcf.ops.cuda.gather._MAX_LINKED_INDICES", max_linked_indices)
    matrices = [sample_matrix(90, width) for _ in range(3)]
    counts = (261, 1) if width == 3 else (21,)
    index_tensors = [torch.randint(80, (count,), device=DEVICE) for count in counts]
    mean = torch.stack(matrices).double().mean(dim=0)
    actual = gather_mean_row_groups(matrices, index_tensors)
    assert_matches(actual, [mean[indices] for indices in index_tensors], matrices, 1e-6)


@pytest.mark.parametrize("width", WIDTHS)
def test_log_sum_exp_with_masked_keys(width, relative_tolerance):
    queries = sample_matrix(37, width)
    keys = sample_matrix(KEY_COUNT, width)
    bias = 100 + torch.randn(KEY_COUNT, device=DEVICE)  # exp(100) overflows float32
    bias[:270] = -torch.inf
    bias.requires_grad_()
    expected = (queries.double() @ keys.double().T / width**0.5 + bias).logsumexp(dim=1)
    actual = compute_log_sum_exp(queries / width**0.5, keys, bias)
    assert_matches([actual], [expected], [queries, keys, bias], relative_tolerance)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("temperature", [0.2, 0.02, 0.01])
def test_info_nce(width, temperature, relative_tolerance):
    queries = sample_matrix(37, width)
    keys = sample_matrix(KEY_COUNT, width)
    targets = torch.randint(20, (37,), device=DEVICE)
    weights = torch.randn(37, device=DEVICE).relu()
    logits = F.normalize(queries.double()) @ F.normalize(keys.double()).T / temperature
    expected = weights.double() @ F.cross_entropy(logits, targets, reduction="none")
    actual = compute_info_nce(queries, keys, targets, weights, temperature)
    # In three dimensions, rounding to bfloat16 moves a logit of 50 by up to 0.2.
    relative_tolerance *= 5 if width == 3 else 1
    assert_matches([actual], [expected], [queries, keys], relative_tolerance)


@pytest.mark.parametrize("keys_need_gradient", [True, False])
def test_info_nce_with_key_mask_and_zero_rows(keys_need_gradient, relative_tolerance):
    queries = sample_matrix(20, 64)
    keys = sample_matrix(20, 64).requires_grad_(keys_need_gradient)
    queries.data[0] = keys.data[2] = 0
    targets = torch.arange(20, device=DEVICE)
    key_mask = targets % 2 == 0
    unit_queries = F.normalize(queries.double() * (targets != 0)[:, None])
    unit_keys = F.normalize(keys.double() * (targets != 2)[:, None])
    logits = (unit_queries @ unit_keys.T / 0.1)[key_mask][:, key_mask]
    expected = F.cross_entropy(logits, targets[:10], reduction="sum")
    actual = compute_info_nce(queries, keys, targets, key_mask.float(), 0.1, key_mask)
    inputs = [queries, keys] if keys_need_gradient else [queries]
    assert_matches([actual], [expected], inputs, relative_tolerance)


def test_info_nce_propagates_nan():
    queries = sample_matrix(4, 64)
    queries.data[2, 3] = torch.nan
    targets = torch.arange(4, device=DEVICE)
    assert compute_info_nce(queries, sample_matrix(6, 64), targets, targets + 1.0, 0.1).isnan()


def test_sampled_info_nce(relative_tolerance):
    inputs = [sample_matrix(count, 64) for count in (37, 37, 100)]
    queries, positives, negatives = [F.normalize(matrix.double()) for matrix in inputs]
    positive_terms = ((queries * positives).sum(dim=1) / 0.1).exp()
    negative_terms = (queries @ negatives.T / 0.1).exp().sum(dim=1)
    expected = -(positive_terms / (positive_terms + negative_terms / 0.25)).log().sum()
    actual = compute_sampled_info_nce(*inputs, torch.ones(37, device=DEVICE), 0.1, 0.25)
    assert_matches([actual], [expected], inputs, relative_tolerance)


def test_adam(monkeypatch):
    monkeypatch.setattr("graphcf.ops.adam._MIN_TRITON_ELEMENTS", 100)
    actual = [sample_matrix(41, 33), sample_matrix(5)]
    expected = [parameter.detach().double().requires_grad_() for parameter in actual]
    optimizers = [Adam(actual, 0.1, 0.3), torch.optim.Adam(expected, 0.1, weight_decay=0.3)]
    for optimizer, parameters in zip(optimizers, (actual, expected), strict=True):
        for _ in range(3):
            optimizer.zero_grad()
            sum(parameter.sin().sum() for parameter in parameters).backward()
            optimizer.step()
    torch.testing.assert_close(actual, [p.float() for p in expected], atol=1e-4, rtol=0)
