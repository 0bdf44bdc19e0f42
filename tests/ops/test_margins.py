import pytest
import torch

from graphcf.ops.backend import use_backend
from graphcf.ops.margins import compute_margins


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(("width", "triple_count"), [(1, 5), (70, 200), (8, 0)])
def test_margins_and_gradients_match_score_matrix(backend, width, triple_count):
    generator = torch.Generator().manual_seed(0)
    queries = torch.randn(width, 9, generator=generator).T.requires_grad_()
    keys = torch.randn(6, width, generator=generator).requires_grad_()
    # Rows repeat, some are never selected, and a positive may equal its negative.
    rows, positives, negatives = torch.randint(5, (triple_count, 3), generator=generator).T
    with use_backend(backend):
        actual = compute_margins(queries, keys, rows, positives, negatives)
    scores = queries.double() @ keys.double().T
    expected = scores[rows, positives] - scores[rows, negatives]
    torch.testing.assert_close(actual, expected.float())
    gradients = [torch.autograd.grad(x.sin().sum(), (queries, keys)) for x in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
