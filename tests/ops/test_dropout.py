import pytest
import torch

from graphcf.ops.dropout import apply_dropout
from graphcf.runtime.devices import use_global_seed


@pytest.mark.parametrize("probability", [0, 0.1, 0.5, 0.9])
def test_dropout_has_its_rate_and_keeps_the_mean(probability):
    inputs = torch.ones(50_001, 8, requires_grad=True)  # a column is one byte of each random word
    with use_global_seed(inputs.device, 0):
        outputs = apply_dropout(inputs, probability)
    rates = (outputs == 0).float().mean(dim=0)
    assert rates.tolist() == pytest.approx([probability] * 8, abs=0.012)
    assert outputs.mean().item() == pytest.approx(1, abs=0.02)
    assert torch.equal(torch.autograd.grad(outputs.sum(), inputs)[0], outputs)
