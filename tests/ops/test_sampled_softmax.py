import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array, vstack

from graphcf.ops.backend import use_backend
from graphcf.ops.generators import spawn_step_generators
from graphcf.ops.precision import use_precision
from graphcf.ops.sampled_softmax import SampledSoftmax

BLOCK_SIZE = 64


@pytest.fixture(params=["cpu", "reference"])
def step_generator(request):
    """Selects each back end, and gives a generator of its kind."""
    with use_backend(request.param):
        yield spawn_step_generators(np.random.default_rng(0), torch.Generator(), 1)[0]


def draw_samples(softmax, step_generator):
    """Return the back end's samples, and each block's items and importance weights."""
    samples = softmax.sample_negatives(step_generator)
    if isinstance(step_generator, torch.Generator):
        blocks = zip(samples.items.numpy(), samples.log_probabilities.numpy(), strict=True)
    else:
        blocks = samples = list(samples)
    return samples, [(items, np.exp(-log_probabilities)) for items, log_probabilities in blocks]


def generate_case(user_count, item_count):
    rng = np.random.default_rng(0)
    interactions = rng.random((user_count, item_count)) < rng.random(item_count) ** 4
    interactions[0] = True  # a user with every item
    interactions[1] = False
    return interactions, rng.normal(size=item_count).astype(np.float32), rng


def build_softmax(interactions, bias, sample_size, local_fraction, pattern=None):
    pattern = csr_array((len(bias), len(bias)) if pattern is None else pattern)
    matrix = csr_array(interactions, dtype=np.float32)
    return SampledSoftmax(
        matrix, bias, pattern, BLOCK_SIZE, sample_size, local_fraction, torch.device("cpu")
    )


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("auto", 0.1)])
@pytest.mark.parametrize("temperature", [0.02, 0.2])
@pytest.mark.parametrize("sample_size", [70, 25])
def test_loss_and_gradient_match_dense_definition(
    step_generator, sample_size, temperature, precision, tolerance, monkeypatch
):
    monkeypatch.setattr("graphcf.ops.reference.sampled_softmax.MAX_CHUNK_LOGITS", 4000)
    interactions, bias, rng = generate_case(3 * BLOCK_SIZE + 30, 70)
    interactions[2 * BLOCK_SIZE : 3 * BLOCK_SIZE] = False
    targets = interactions * (rng.random(interactions.shape) < 0.4) * rng.random(interactions.shape)
    pattern = (rng.random((70, 70)) < 0.1) & ~np.eye(70, dtype=bool)
    shapes = (len(interactions), 12), (70, 12), (pattern.sum(),)
    leaves = [torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes]
    softmax = build_softmax(interactions, bias, sample_size, 0.5, pattern)
    samples, blocks = draw_samples(softmax, step_generator)

    item_weights = torch.zeros(70, 70).double().masked_scatter(torch.tensor(pattern), leaves[2])
    logits = F.normalize(leaves[0]) @ F.normalize(leaves[1]).T / temperature + torch.tensor(bias)
    exp_logits = (logits + torch.tensor(interactions).double() @ item_weights).exp()
    expected = 0
    for start, (items, weights) in zip(range(0, len(targets), BLOCK_SIZE), blocks, strict=True):
        assert sample_size < 70 or weights.tolist() == [1] * 70
        rows = slice(start, start + BLOCK_SIZE)
        importance = ~interactions[rows][:, items] * weights
        sums = (exp_logits[rows][:, items] * torch.tensor(importance)).sum(1, keepdim=True)
        is_target = targets[rows] > 0
        probabilities = (exp_logits[rows] / (exp_logits[rows] + sums))[is_target]
        expected -= (torch.tensor(targets[rows][is_target]) * probabilities.log()).sum()

    inputs = [leaf.detach().float().requires_grad_() for leaf in leaves]
    edge_weights = torch.tensor(targets[interactions]).float()
    with use_precision(precision):
        loss = softmax(*inputs, edge_weights, torch.tensor(temperature), samples)
    assert loss.item() == pytest.approx(expected.item(), rel=tolerance / 10)
    gradients = torch.autograd.grad(3 * loss, inputs)
    for actual, reference in zip(gradients, torch.autograd.grad(3 * expected, leaves), strict=True):
        assert (actual - reference).norm() < tolerance * reference.norm()


@pytest.mark.parametrize("local_fraction", [0, 0.6])
def test_sampled_denominator_is_unbiased(step_generator, local_fraction):
    interactions, bias, rng = generate_case(BLOCK_SIZE, 150)
    values = rng.random(interactions.shape) * ~interactions
    identical_blocks = vstack([csr_array(interactions)] * 200)
    softmax = build_softmax(identical_blocks, bias, 40, local_fraction)
    blocks = [block for _ in range(10) for block in draw_samples(softmax, step_generator)[1]]
    estimates = [values[:, items] @ weights for items, weights in blocks]
    error = np.mean(estimates, axis=0) - values.sum(axis=1)
    assert (np.abs(error) <= 4 * np.std(estimates, axis=0) / np.sqrt(2000)).all()


def test_sample_size_is_independent_of_item_count(step_generator):
    interactions = csr_array(([1.0, 1.0], ([0, BLOCK_SIZE], [5, 9])), (3 * BLOCK_SIZE, 100_000))
    softmax = build_softmax(interactions, np.zeros(100_000, np.float32), 128, 0.5)
    _, blocks = draw_samples(softmax, step_generator)
    assert [len(items) <= 128 for items, _ in blocks] == [True] * 3
