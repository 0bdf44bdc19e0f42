"""Replaying a training step from a CUDA graph, which removes its launch overhead."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten


class CapturedStep:
    """Calls `step(batch)`, from one CUDA graph for each distinct shape of `batch`.

    The first call with a shape runs eagerly, which compiles the kernels. The second is captured.
    Use it inside `use_training_device`.

    Args:
        step: Returns nothing, and writes its results in place to tensors that outlive it. It has
            static shapes and no host synchronization, and its Python code runs only twice.
        generators: The generators that `step` draws from, besides the default one.
    """

    def __init__(
        self, step: Callable[[Any], None], generators: Sequence[torch.Generator] = ()
    ) -> None:
        self._step = step
        self._generators = generators
        self._state_key: Hashable = None
        self._warm_signatures: set[Hashable] = set()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def set_state_key(self, state_key: Hashable) -> bool:
        """Return whether `state_key` has changed, and if so discard the graphs.

        Args:
            state_key: Identifies the Python values and the tensor addresses that `step` reads.
        """
        if state_key == self._state_key:
            return False
        self._state_key = state_key
        self._warm_signatures.clear()
        self._graphs.clear()
        return True

    def __call__(self, batch: Any) -> None:
        """Run one step. `batch` is CUDA tensors and hashable constants, in tuples or dicts."""
        leaves, _ = tree_flatten(batch)
        signature = tuple(
            (leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves
        )
        if signature not in self._warm_signatures:
            self._warm_signatures.add(signature)
            self._step(batch)
            return
        if signature not in self._graphs:
            self._graphs[signature] = self._capture_graph(batch)
        graph, static_inputs = self._graphs[signature]
        if static_inputs:
            torch._foreach_copy_(static_inputs, _select_tensors(leaves))
        graph.replay()

    def _capture_graph(self, batch: Any) -> tuple[torch.cuda.CUDAGraph, list[Tensor]]:
        leaves, structure = tree_flatten(batch)
        static_leaves = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        graph = torch.cuda.CUDAGraph()
        for generator in self._generators:
            graph.register_generator_state(generator)
        # No temporary outlives a step, so all graphs can share one memory pool.
        pool = next((other.pool() for other, _ in self._graphs.values()), None)
        with torch.cuda.graph(graph, pool, torch.cuda.current_stream()):
            self._step(tree_unflatten(static_leaves, structure))
        return graph, _select_tensors(static_leaves)


def _select_tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]
