"""Adam, on torch's fused kernel.

`torch.optim.Adam` imports torch._dynamo, which costs 2.2 CPU-seconds in every run (torch 2.16, AMD
Zen 3): as much as seven epochs of `lightgcn` on the demo data.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from graphcf.ops.backend import select_backend

_Update = tuple[Tensor, Tensor, dict[str, Tensor]]  # a parameter, its gradient and its state

_BETAS = (0.9, 0.999)
_EPSILON = 1e-8
# torch updates many small tensors in one launch, so Triton takes only the large ones.
_MIN_TRITON_ELEMENTS = 2**16


class Adam:
    """Gives the updates of `torch.optim.Adam(fused=True)`, and reads its `state_dict`.

    The state is allocated at once, on the parameters' device, so a step can be captured.
    """

    __slots__ = ("learning_rate", "parameters", "state", "weight_decay")

    def __init__(
        self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float = 0
    ) -> None:
        self.parameters = list(parameters)
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.state = [
            {
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
                "step": parameter.new_zeros(()),
            }
            for parameter in self.parameters
        ]

    def zero_grad(self) -> None:
        """Discard the gradients."""
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Update each parameter that has a gradient."""
        torch_updates: list[_Update] = []
        triton_updates: list[_Update] = []
        for parameter, state in zip(self.parameters, self.state, strict=True):
            if parameter.grad is not None:
                updates = triton_updates if _uses_triton(parameter) else torch_updates
                updates.append((parameter, parameter.grad, state))
        if triton_updates:
            self._update_with_triton(triton_updates)
        if torch_updates:
            self._update_with_torch(torch_updates)

    def state_dict(self) -> dict[str, Any]:
        """Return the moments and the step count of each parameter, for a checkpoint."""
        return {"state": dict(enumerate(self.state))}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Copy a result of `state_dict` into the state."""
        for index, saved_state in saved["state"].items():
            for name, value in saved_state.items():
                self.state[index][name].copy_(value)

    def _update_with_torch(self, updates: list[_Update]) -> None:
        parameters, gradients, states = map(list, zip(*updates, strict=True))
        adam(
            params=parameters,
            grads=gradients,
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            lr=self.learning_rate, weight_decay=self.weight_decay, beta1=_BETAS[0], beta2=_BETAS[1],
            eps=_EPSILON, fused=True, amsgrad=False, maximize=False,
        )  # fmt: skip

    def _update_with_triton(self, updates: list[_Update]) -> None:
        from graphcf.ops.cuda.adam import update_parameter

        torch._foreach_add_([state["step"] for _, _, state in updates], 1)
        for update in updates:
            update_parameter(*update, self.learning_rate, self.weight_decay, _BETAS, _EPSILON)


def _uses_triton(parameter: Tensor) -> bool:
    is_large = parameter.numel() >= _MIN_TRITON_ELEMENTS
    is_dense = parameter.is_contiguous() and parameter.dtype == torch.float32
    return is_large and is_dense and select_backend(parameter) == "cuda"
