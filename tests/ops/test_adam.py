import pytest
import torch

from graphcf.ops.adam import Adam


def build_parameters():
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).requires_grad_() for shape in [(9, 4), (5,)]]


def run_steps(optimizer, parameters, step_count):
    """The second parameter has a gradient in every other step only."""
    for step in range(step_count):
        optimizer.zero_grad()
        sum(parameter.sin().sum() for parameter in parameters[: 1 + step % 2]).backward()
        optimizer.step()


@pytest.mark.slow  # torch.optim imports torch._dynamo
@pytest.mark.parametrize("weight_decay", [0, 0.3])
def test_steps_equal_torch_adam(weight_decay):
    actual = build_parameters()
    expected = build_parameters()
    run_steps(Adam(actual, 0.1, weight_decay), actual, 5)
    run_steps(torch.optim.Adam(expected, 0.1, weight_decay=weight_decay, fused=True), expected, 5)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("saved_step_count", [1, 4])
def test_resumes_from_torch_adam_state(saved_step_count):
    expected = build_parameters()
    reference = torch.optim.Adam(expected, 0.1, fused=True)
    run_steps(reference, expected, saved_step_count)
    actual = [parameter.detach().clone().requires_grad_() for parameter in expected]
    resumed = Adam(actual, 0.1)
    resumed.load_state_dict(reference.state_dict())
    run_steps(resumed, actual, 3)
    run_steps(reference, expected, 3)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
