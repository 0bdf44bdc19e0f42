"""Adam's update of one tensor. torch's fused kernel uses one block for 65,536 elements."""

import math

import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 1024


@triton.jit
def _update_elements(
    parameter, gradient, first_moment, second_moment, step, learning_rate, weight_decay,
    beta1_complement, beta2_complement, log_beta1, log_beta2, epsilon, element_count,
    BLOCK: tl.constexpr,
):  # fmt: skip
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < element_count
    value = tl.load(parameter + offsets, mask, 0)
    slope = tl.load(gradient + offsets, mask, 0) + weight_decay * value
    mean = tl.load(first_moment + offsets, mask, 0)
    mean_square = tl.load(second_moment + offsets, mask, 0)
    mean += beta1_complement * (slope - mean)
    mean_square += beta2_complement * (slope * slope - mean_square)
    step_count = tl.load(step)
    step_size = learning_rate / (1 - tl.exp(step_count * log_beta1))
    denominator = tl.sqrt(mean_square / (1 - tl.exp(step_count * log_beta2))) + epsilon
    tl.store(parameter + offsets, value - step_size * mean / denominator, mask)
    tl.store(first_moment + offsets, mean, mask)
    tl.store(second_moment + offsets, mean_square, mask)


def update_parameter(
    parameter: Tensor,
    gradient: Tensor,
    state: dict[str, Tensor],
    learning_rate: float,
    weight_decay: float,
    betas: tuple[float, float],
    epsilon: float,
) -> None:
    """Update the contiguous `parameter` and its moments. `state["step"]` counts this step."""
    beta1, beta2 = betas
    _update_elements[(triton.cdiv(parameter.numel(), _BLOCK),)](
        parameter, gradient.contiguous(), state["exp_avg"], state["exp_avg_sq"], state["step"],
        float(learning_rate), float(weight_decay), 1 - beta1, 1 - beta2, math.log(beta1),
        math.log(beta2), epsilon, parameter.numel(), _BLOCK,
    )  # fmt: skip
