"""Fitting a `ResidualReranker` to validation items, with two-fold cross-fitting.

Each of two networks is fitted on one fold of the users and applied to the other. So no list
depends on its user's validation items, and the validation metrics stay unbiased.
Equation numbers are those of docs/lora-ncl-plus.md.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.sparse import csr_array
from torch import Tensor, nn

from graphcf.evaluation.ranking_metrics import compute_hit_matrix, compute_reordered_ndcg
from graphcf.ops.adam import Adam
from graphcf.ops.backend import select_backend
from graphcf.runtime.allocator import reuse_freed_memory
from graphcf.runtime.capture import CapturedStep
from graphcf.runtime.devices import use_training_device
from graphcf.runtime.distributed import SINGLE_PROCESS, ProcessGroup
from graphcf.scorers.reranker import FOLD_COUNT, ResidualReranker, standardize_features
from graphcf.settings import Settings
from lora_ncl.layers.initialization import initialize_xavier

_PRIOR_PRECISION = 5.0  # the weight decay, times the number of positive examples
_TARGET_COUNT_POWER = 0.7  # a positive is weighted by its user's target count to minus this power
_MIN_STEPS = 40
_MAX_STEPS = 600
_USERS_PER_STEP = 12
_MASKED_LOGIT = -1e4  # -inf would give NaN gradients
_CORRECTION_WEIGHTS = (0.0, 0.5, 1.0)  # ascending, so that a tie selects the smallest


class RerankerSettings(Settings):
    """The `model.reranker` group."""

    hidden_dim: int = Field(gt=0, le=1024)
    learning_rate: PositiveFloat
    batch_size: PositiveInt


class FeatureStatistics(NamedTuple):
    """Each feature's float32 mean and standard deviation, of shape `(feature_count,)`."""

    mean: np.ndarray
    std: np.ndarray


@dataclass(frozen=True)
class RankingExamples:
    """The candidate lists of users who have at least one of their `targets` among them.

    Attributes:
        features: Raw float32 features of shape `(user_count, candidate_count, feature_count)`.
        candidates: Item indices of shape `(user_count, candidate_count)`; -1 is padding.
        scores: The float32 base logits of `candidates`; -inf for padding.
        targets: The binary users × items matrix of validation items.
        fold_indices: Each user's fold, from `assign_folds`. No fold may be empty.
    """

    features: np.ndarray
    candidates: np.ndarray
    scores: np.ndarray
    targets: csr_array
    fold_indices: np.ndarray


class ResidualNetwork(nn.Module):
    """g in Eq. 14, with the parameters of one fold of `ResidualReranker`. It starts at zero."""

    def __init__(self, feature_count: int, hidden_dim: int, rng: np.random.Generator) -> None:
        super().__init__()
        initial_weights = initialize_xavier(feature_count, hidden_dim, rng)
        self.hidden_weights = nn.Parameter(torch.tensor(initial_weights))
        self.hidden_bias = nn.Parameter(torch.zeros(hidden_dim))
        self.output_weights = nn.Parameter(torch.zeros(hidden_dim))
        self.linear_weights = nn.Parameter(torch.zeros(feature_count))

    def forward(self, inputs: Tensor) -> Tensor:
        """Map standardized features of shape `(..., feature_count)` to corrections `(...)`."""
        activations = F.silu(F.linear(inputs, self.hidden_weights.T, self.hidden_bias))
        return activations @ self.output_weights + inputs @ self.linear_weights


def compute_feature_statistics(features: np.ndarray) -> FeatureStatistics:
    """Return the statistics of `features`, of shape `(example_count, feature_count)`."""
    std, mean = torch.std_mean(torch.from_numpy(features), dim=0, correction=0)
    return FeatureStatistics(mean.numpy(), std.numpy())


def compute_positive_weights(candidates: np.ndarray, targets: csr_array) -> np.ndarray:
    """Return each candidate's weight in Eq. 15, which is zero unless it is one of `targets`."""
    hit_matrix = compute_hit_matrix(candidates, targets)
    return hit_matrix * targets.sum(axis=1)[:, None] ** -_TARGET_COUNT_POWER


def fit_residual_reranker(
    examples: RankingExamples,
    statistics: FeatureStatistics,
    settings: RerankerSettings,
    rng: np.random.Generator,
    device: torch.device | str = "cpu",
    correction_weights: Sequence[float] = _CORRECTION_WEIGHTS,
    group: ProcessGroup = SINGLE_PROCESS,
) -> ResidualReranker:
    """Return the cross-fitted networks, with the correction weight of the best out-of-fold NDCG@20.

    A `correction_weight` of 0 means that re-ranking does not improve on the base scores.

    Args:
        correction_weights: The weights to choose from, ascending.
        group: The processes that each hold some of the examples. Two of them fit one network each.
    """
    positive_weights = compute_positive_weights(examples.candidates, examples.targets)
    arrays = [
        group.concatenate(standardize_features(examples.features, *statistics)),
        group.concatenate(examples.scores),
        group.concatenate(positive_weights),
    ]
    fold_indices = group.concatenate(examples.fold_indices)
    states = {}
    with use_training_device(torch.device(device)):
        tensors = _ExampleTensors(*(torch.from_numpy(array).to(device) for array in arrays))
        for fold in range(group.rank, FOLD_COUNT, group.size):
            rows = np.flatnonzero(fold_indices != fold)
            states[fold] = _fit_network(tensors, rows, settings, rng).cpu().state_dict()
    parameters = _stack_parameters(states, group)
    reranker = ResidualReranker(statistics.mean, statistics.std, **parameters)
    corrections = reranker.compute_corrections(examples.features, examples.fold_indices)

    def compute_ndcg(weight: float) -> float:
        scores = examples.scores + weight * corrections
        return compute_reordered_ndcg(examples.candidates, scores, examples.targets, group)

    return replace(reranker, correction_weight=max(correction_weights, key=compute_ndcg))


def _stack_parameters(states: dict[int, Any], group: ProcessGroup) -> dict[str, Any]:
    """Return each parameter of all folds' networks, given the `states` that this process fitted."""

    def broadcast_parameter(name: str, fold: int) -> np.ndarray:
        values = states[fold][name].numpy() if fold in states else None
        return group.broadcast(values, fold % group.size)

    return {
        name: np.stack([broadcast_parameter(name, fold) for fold in range(FOLD_COUNT)])
        for name in group.broadcast_value(list(states.get(0, ())))
    }


class _ExampleTensors(NamedTuple):
    inputs: Tensor
    scores: Tensor
    positive_weights: Tensor  # zero for a candidate that is not a target


@reuse_freed_memory()
def _fit_network(
    examples: _ExampleTensors,
    rows: np.ndarray,
    settings: RerankerSettings,
    rng: np.random.Generator,
) -> ResidualNetwork:
    """Minimize Eq. 15 over the users at `rows`, with a linearly decaying learning rate."""
    device = examples.inputs.device
    network = ResidualNetwork(examples.inputs.shape[2], settings.hidden_dim, rng).to(device)
    step_count = int(np.clip(len(rows) // _USERS_PER_STEP, _MIN_STEPS, _MAX_STEPS))
    batch_size = min(len(rows), settings.batch_size)
    batches = np.stack([rng.choice(rows, batch_size, replace=False) for _ in range(step_count)])
    weight_decay = _PRIOR_PRECISION / examples.positive_weights[rows].count_nonzero().item()
    optimizer = Adam(network.parameters(), settings.learning_rate, weight_decay)

    def run_step(inputs: tuple[Tensor, Any]) -> None:
        batch, optimizer.learning_rate = inputs
        _compute_loss(network, examples, batch).backward()
        optimizer.step()
        optimizer.zero_grad()

    step: Callable[[Any], None] = run_step
    learning_rates = (settings.learning_rate * (1 - np.arange(step_count) / step_count)).tolist()
    if device.type == "cuda" and select_backend(device) == "cuda":
        step = CapturedStep(run_step)
        learning_rates = torch.tensor(learning_rates, device=device)  # a graph would fix a float
    for inputs in zip(torch.from_numpy(batches).to(device), learning_rates, strict=True):
        step(inputs)
    return network


def _compute_loss(network: ResidualNetwork, examples: _ExampleTensors, batch: Tensor) -> Tensor:
    """Eq. 15: the softmax loss of each target against its user's other candidates."""
    inputs, scores, weights = (tensor.index_select(0, batch) for tensor in examples)
    logits = scores.clamp(min=_MASKED_LOGIT) + network(inputs)
    negative_logits = logits.masked_fill(weights > 0, _MASKED_LOGIT)
    log_denominators = negative_logits.logsumexp(dim=1, keepdim=True)
    return (weights * F.softplus(log_denominators - logits)).sum() / weights.sum()
