"""Dropout from random bytes. On a CPU, torch's draws take a fifth of a sequence model's step."""

import torch
import torch.nn.functional as F
from torch import Tensor

from graphcf.ops.backend import is_device_resident

_BYTE_VALUES = 256


def apply_dropout(inputs: Tensor, probability: float) -> Tensor:
    """Zero each entry with `probability`, which is below 1, and scale the others to keep the mean.

    It draws from torch's default generator. On a CPU, `probability` is rounded down to a multiple
    of 1/256.
    """
    if not probability or is_device_resident(inputs):
        return F.dropout(inputs, probability)
    threshold = int(probability * _BYTE_VALUES)
    words = torch.empty(-(-inputs.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    random_bytes = words.view(torch.uint8)[: inputs.numel()].view(inputs.shape)
    scale = _BYTE_VALUES / (_BYTE_VALUES - threshold)
    return inputs * random_bytes.ge_(threshold).to(inputs.dtype).mul_(scale)
