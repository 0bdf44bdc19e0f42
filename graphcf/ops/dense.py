"""A dense layer."""

from collections.abc import Sequence

import torch
from torch import Tensor

from graphcf.ops.precision import get_product_dtype


def apply_linear(inputs: Sequence[Tensor], weight: Tensor, bias: Tensor) -> Tensor:
    """Return `cat(inputs, dim=1) @ weight + bias`, of shape `(row_count, weight.shape[1])`."""
    dtype = get_product_dtype(weight)
    features = torch.cat([block.to(dtype) for block in inputs], dim=1)
    return features @ weight.to(dtype) + bias
