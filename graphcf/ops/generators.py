"""The random generators of training steps: NumPy's on the CPU back end, torch's on the others."""

import numpy as np
import torch
from torch import Tensor

from graphcf.ops.backend import is_device_resident

StepGenerator = np.random.Generator | torch.Generator


def spawn_step_generators(
    rng: np.random.Generator, device_generator: torch.Generator, step_count: int
) -> list[StepGenerator]:
    """Return a generator for each step: children of `rng`, or `device_generator` repeated."""
    if is_device_resident(device_generator.device):
        return [device_generator] * step_count
    return list(rng.spawn(step_count))


def sample_mask(values: Tensor, probability: float, generator: StepGenerator) -> Tensor:
    """Return a mask of the shape and device of `values`; an entry is true with `probability`."""
    if isinstance(generator, np.random.Generator):
        return torch.from_numpy(generator.random(values.shape, np.float32) < probability)
    return torch.rand(values.shape, generator=generator, device=values.device) < probability
