"""The trainer's use of CUDA graphs, against an emulation of them on the CPU."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from graphcf.ops.backend import use_backend
from lora_ncl.models.lora_ncl_plus import LoRANCLPlus
from lora_ncl.models.sgl import SGL
from tests.lora_ncl.helpers import PAPER_MODELS, build_trainer

pytestmark = pytest.mark.slow

MODELS = PAPER_MODELS | {
    "lora_ncl": [*PAPER_MODELS["lora_ncl"], "model.warmup_epochs=1"],
    "bpr with decay": ["model=bpr", "trainer.learning_rate_decay=0.5"],
    "lora_ncl_plus": ["model=lora_ncl_plus", "model.steps_per_epoch=3"],
}


def select_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class EmulatedGraph(TorchDispatchMode):
    """As in a CUDA graph, capture has no effect, and a replay uses the captured tensors only."""

    replay_count = 0

    def __init__(self):
        super().__init__()
        self.calls = []
        self.overwritten = []
        self.generators = [torch.default_generator]

    def register_generator_state(self, generator):
        self.generators.append(generator)

    def pool(self):
        return None

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        for index, argument in enumerate(operation._schema.arguments):
            if argument.alias_info and argument.alias_info.is_write:
                value = args[index] if index < len(args) else kwargs[argument.name]
                self.overwritten += [(tensor, tensor.clone()) for tensor in select_tensors(value)]
        result = operation(*args, **(kwargs or {}))
        self.calls.append((operation, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        EmulatedGraph.replay_count += 1
        for operation, args, kwargs, captured_result in self.calls:
            results = select_tensors(operation(*args, **kwargs))
            for captured, result in zip(select_tensors(captured_result), results, strict=True):
                if captured.data_ptr() != result.data_ptr():
                    captured.data.copy_(result)


@contextmanager
def capture_graph(graph, pool, stream):
    states = [generator.get_state() for generator in graph.generators]
    with graph:
        yield
    for tensor, value in reversed(graph.overwritten):
        tensor.data.copy_(value)
    for generator, state in zip(graph.generators, states, strict=True):
        generator.set_state(state)


@pytest.fixture(autouse=True)
def emulate_cuda_graphs(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", EmulatedGraph)
    monkeypatch.setattr(torch.cuda, "graph", capture_graph)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: None)
    monkeypatch.setattr(EmulatedGraph, "replay_count", 0)


def train_epochs(name, captures_steps):
    """Return each epoch's losses, and the final user embeddings."""
    model_class = LoRANCLPlus if name == "lora_ncl_plus" else None
    with use_backend("reference"):
        trainer = build_trainer(*MODELS[name], "trainer.batch_size=300", model_class=model_class)
        trainer.captures_steps = captures_steps
        epochs = [trainer.train_epoch(epoch, lambda _: None) for epoch in (1, 2, 3)]
    losses = [{key: value for key, value in epoch.items() if "loss/" in key} for epoch in epochs]
    return losses, trainer.model.users.detach().numpy()


@pytest.mark.parametrize("name", MODELS)
def test_replayed_steps_equal_eager_steps(name):
    actual_losses, actual_users = train_epochs(name, True)
    assert EmulatedGraph.replay_count >= 6
    expected_losses, expected_users = train_epochs(name, False)
    assert actual_losses == expected_losses
    np.testing.assert_array_equal(actual_users, expected_users)


def test_emulation_detects_stale_capture(monkeypatch):
    monkeypatch.setattr(SGL, "get_capture_key", lambda _: None)
    assert train_epochs("sgl", True)[0] != train_epochs("sgl", False)[0]
