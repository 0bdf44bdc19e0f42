"""A mock accelerator that checks on which device tensors are. It says nothing about CUDA.

Its tensors report the `meta` device and compute on the CPU. As on a GPU, they cannot be combined
with a CPU tensor other than a scalar or an index, and NumPy cannot read them.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
import torch._dynamo  # before torch.Generator is patched, because its annotations name that
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten
_device_generators = []


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, cpu_tensor):
        layout = {"strides": cpu_tensor.stride(), "storage_offset": cpu_tensor.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, cpu_tensor.shape, dtype=cpu_tensor.dtype, device=DEVICE, **layout
        )
        self.cpu_tensor = cpu_tensor
        return self

    def __reduce_ex__(self, protocol):
        return self.cpu_tensor.__reduce_ex__(protocol)

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return dispatch_operation(operation, args, kwargs or {})


def dispatch_operation(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    is_on_device = any(isinstance(tensor, DeviceTensor) for tensor in tensors)
    is_indexing = operation is aten.index.Tensor and isinstance(args[0], DeviceTensor)
    may_mix_devices = is_indexing or operation is aten.copy_.default
    has_cpu_operand = any(tensor.is_cpu and tensor.dim() for tensor in tensors)
    if is_on_device and has_cpu_operand and not may_mix_devices:
        raise RuntimeError(f"{operation} got tensors on two devices")
    target_device = kwargs.get("device")
    if not is_on_device and target_device != DEVICE:
        return operation(*args, **kwargs)
    generator = kwargs.get("generator")
    if generator and generator._cdata not in [other._cdata for other in _device_generators]:
        raise RuntimeError(f"{operation} got a generator of another device")
    cpu_args, cpu_kwargs = tree_map_only(DeviceTensor, lambda x: x.cpu_tensor, (args, kwargs))
    if target_device:
        cpu_kwargs["device"] = torch.device("cpu")
    result = operation(*cpu_args, **cpu_kwargs)
    if target_device not in (None, DEVICE) or result is None:
        return result
    if operation is aten.copy_.default:
        return args[0]
    result = tree_map_only(torch.Tensor, DeviceTensor, result)
    return return_and_correct_aliasing(operation, args, kwargs, result)


class DeviceMode(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return dispatch_operation(operation, args, kwargs or {})


@contextmanager
def use_second_device():
    """Make `device=auto` select the mock accelerator, and yield that."""
    generator_type = torch.Generator
    select_device = {"auto": DEVICE, "cpu": torch.device("cpu")}.get

    def create_generator(device):
        generator = generator_type()
        if device == DEVICE:
            _device_generators.append(generator)
        return generator

    with (
        patch("lora_ncl.training.trainable.select_device", select_device),
        patch("lora_ncl.trainer.select_device", select_device),
        patch("torch.Generator", create_generator),
        DeviceMode(),
    ):
        yield DEVICE
