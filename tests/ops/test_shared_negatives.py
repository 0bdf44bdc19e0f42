import pytest
import torch

from graphcf.ops.shared_negatives import (
    SharedNegatives,
    compute_shared_logsumexp,
    sample_shared_negatives,
)


def test_importance_weights_are_unbiased():
    weights = torch.tensor([0, 30, 1, 0, 4, 2, 9, 0], dtype=torch.float64)
    cumulative_weights = torch.cat([weights[:1], weights.cumsum(0)]) / weights.sum()
    uniforms = torch.rand(20_000, 5, generator=torch.Generator().manual_seed(0))
    negatives = sample_shared_negatives(cumulative_weights, uniforms)
    sample_weights = negatives.log_weights.exp().flatten()
    means = torch.bincount(negatives.items.flatten(), sample_weights, 8) / len(uniforms)
    assert means.tolist() == pytest.approx([0, 1, 1, 0, 1, 1, 1, 0], rel=0.05)


def test_columns_are_first_occurrences_in_own_block():
    negatives = SharedNegatives(torch.tensor([[1, 4, 4], [0, 2, 9]]), torch.zeros(2, 3))
    items = torch.tensor([[4, 9], [1, 0], [4, 9], [1, 0]])
    assert negatives.find_columns(items).tolist() == [[1, 3], [0, 3], [3, 2], [3, 0]]


@pytest.mark.parametrize("scale", [1, 30])
def test_logsumexp_and_gradients_match_float64_definition(scale):
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 5, 3), (2, 7, 3), (2, 7)
    inputs = [torch.randn(shape, generator=generator, requires_grad=True) for shape in shapes]
    masked_columns = torch.randint(8, (2, 5, 3), generator=generator)
    upstream = torch.randn(2, 5, generator=generator)
    queries, keys, offsets = inputs
    actual = compute_shared_logsumexp(scale * queries, keys, offsets, masked_columns)
    logits = scale * queries.double() @ keys.double().mT + offsets[:, None]
    is_masked = (masked_columns[..., None] == torch.arange(7)).any(dim=2)
    expected = logits.masked_fill(is_masked, -torch.inf).logsumexp(dim=2).float()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, inputs, upstream),
        torch.autograd.grad(expected, inputs, upstream),
        rtol=1e-4,
        atol=1e-5 * scale,
    )
