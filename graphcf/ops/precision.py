"""Whether ops may round the inputs of their products to bfloat16. Sums stay in float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from graphcf.ops.backend import select_backend
from graphcf.ops.cpu.tile import HAS_BFLOAT16

_precision = ContextVar("precision", default="float32")


@contextmanager
def use_precision(precision: str) -> Iterator[None]:
    """Set `precision`: `auto` allows bfloat16 where it is faster, and `float32` never does."""
    token = _precision.set(precision)
    try:
        yield
    finally:
        _precision.reset(token)


def get_product_dtype(operand: Tensor) -> torch.dtype:
    """Return the dtype to which a product may round `operand`. Call it in the forward pass."""
    backend = select_backend(operand)
    is_native = HAS_BFLOAT16 if backend == "cpu" else backend == "cuda" and operand.is_cuda
    return torch.bfloat16 if is_native and _precision.get() == "auto" else torch.float32


def get_sparse_product_dtype(operand: Tensor) -> torch.dtype:
    """Like `get_product_dtype`. A sparse product is bound by its loads, so any CPU gains."""
    if select_backend(operand) == "cpu" and _precision.get() == "auto":
        return torch.bfloat16
    return get_product_dtype(operand)
