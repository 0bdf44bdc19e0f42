"""Tracing a training step with fake tensors, which have a device and a shape but no values."""

from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from graphcf.ops.backend import use_backend

aten = torch.ops.aten


class Launch(NamedTuple):
    kernel: Any
    arguments: tuple
    options: dict


@contextmanager
def record_launches():
    """Yield a list that receives each Triton launch. No kernel runs."""
    launches = []

    def record_launch(kernel, *arguments, grid, warmup, **options):
        launches.append(Launch(kernel, arguments, options))

    with patch("triton.runtime.jit.JITFunction.run", record_launch):
        yield launches


class ForbidTransfers(TorchDispatchMode):
    """Raises at a copy between devices, and at the creation of a tensor from Python values."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, result)) if isinstance(leaf, torch.Tensor)]
        is_copy = operation in (aten._to_copy.default, aten.copy_.default)
        if is_copy and len({tensor.device.type for tensor in tensors}) > 1:
            raise RuntimeError(f"{operation} transfers data between the host and the device")
        if operation is aten.lift_fresh.default and result.dim():
            raise RuntimeError("the step transfers host values to a new tensor")
        return result


def trace_step(trainer, batch, device, prepare=lambda: None):
    """Trace two steps with the `cuda` back end, and return the Triton launches of the second.

    It raises at a host synchronization or a data-dependent shape, and in the second step at a
    transfer. Without a GPU, autograd rejects CUDA tensors: so on `cuda` only the forward pass is
    traced, and on `meta` the whole step.

    Args:
        trainer: Built on the CPU. It is unusable afterwards.
        prepare: Called when the model's tensors are fake, to rebuild state derived from them.
    """
    model = trainer.model
    device = torch.device(device)
    run_step = model.losses if device.type == "cuda" else trainer.run_step
    with FakeTensorMode(allow_non_fake_inputs=True), use_backend("cuda"):

        def make_fake(tensor):
            fake = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
            return fake.requires_grad_(tensor.requires_grad)

        for module in model.modules():
            for tensors in (module._parameters, module._buffers, vars(module)):
                names = [name for name, value in tensors.items() if isinstance(value, torch.Tensor)]
                tensors.update({name: make_fake(tensors[name]) for name in names})
        model.device = device
        trainer.optimizer = type(trainer.optimizer)(model.parameters(), 1e-3)
        batch = tree_map_only(torch.Tensor, make_fake, batch)
        with record_launches():
            prepare()
            run_step(batch)
        with record_launches() as launches, ForbidTransfers():
            run_step(batch)
    return launches
