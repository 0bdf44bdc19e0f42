"""Training of the ranker, and the choice of its feature groups on validation examples."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from graphcf.ops.adam import Adam
from graphcf.runtime.deadline import get_remaining_seconds
from graphcf.scorers.reranker import FOLD_COUNT, NO_FOLD, ResidualReranker, standardize_features
from lora_ncl.auto.examples import MASKED_LOGIT, Examples, get_prior_weight
from lora_ncl.reranking.network import ResidualNetwork, compute_feature_statistics

_HIDDEN_DIM = 32
_LEARNING_RATE = 0.02
_BATCH_SIZE = 64  # queries
_EPOCH_COUNT = 3
_MIN_STEPS = 60
_MAX_STEPS = 400
_PRIOR_PRECISION = 15.0  # the weight decay, times the number of queries
_GROUP_DROPOUT = 0.1  # so that the ranker stays calibrated when validation drops a retriever
_LOSS_TOLERANCE = 0.002  # in nats; a smaller gain does not repay a retriever's serving time
_MIN_QUERIES = 20  # with fewer, the ranker is the prior score, and no group is dropped


def fit_ranker(
    examples: Examples | None, group_sizes: dict[str, int], optional_groups: list[str], seed: int
) -> ResidualReranker:
    """Return the mean of two networks, each trained as a correction to a fixed prior score.

    Args:
        group_sizes: The number of features in each group, in the order of `examples.features`.
        optional_groups: The groups that `drop_groups` may remove afterwards.
    """
    feature_groups = np.repeat(list(group_sizes), list(group_sizes.values()))
    prior_weights = np.zeros(len(feature_groups), np.float32)
    for name in group_sizes:
        prior_weights[np.argmax(feature_groups == name)] = get_prior_weight(name)
    rng = np.random.default_rng(seed)
    networks = [ResidualNetwork(len(prior_weights), _HIDDEN_DIM, rng) for _ in range(FOLD_COUNT)]
    mean = np.zeros_like(prior_weights)
    std = np.full_like(prior_weights, 4)  # no feature is clipped
    if examples is not None and len(examples) >= _MIN_QUERIES:
        rows = slice(None, None, max(1, len(examples) // 1000))
        sample = examples.features[rows][examples.logit_offsets[rows] > MASKED_LOGIT]
        mean, std = compute_feature_statistics(sample.astype(np.float32))
        std = np.maximum(std, np.where(prior_weights > 0, np.float32(1), np.float32(0.05)))
        group_masks = feature_groups == np.array(optional_groups, str)[:, None]
        inputs = _standardize_examples(examples, mean, std)
        for network in networks:
            _train_network(network, inputs, examples, prior_weights * std, group_masks, rng)
    states = [network.state_dict() for network in networks]
    parameters: dict[str, Any] = {
        name: np.stack([state[name].numpy() for state in states]) for name in states[0]
    }
    parameters["linear_weights"] += prior_weights * std
    return ResidualReranker(mean, std, **parameters)


def drop_groups(
    ranker: ResidualReranker, group_sizes: dict[str, int], names: list[str]
) -> tuple[ResidualReranker, np.ndarray]:
    """Return `ranker` without the feature groups `names`, and the mask of the kept features.

    Removing a feature is the same as holding it at its mean.
    """
    keep_mask = np.repeat([name not in names for name in group_sizes], list(group_sizes.values()))
    reduced = replace(
        ranker,
        feature_mean=ranker.feature_mean[keep_mask],
        feature_std=ranker.feature_std[keep_mask],
        hidden_weights=np.ascontiguousarray(ranker.hidden_weights[:, keep_mask]),
        linear_weights=np.ascontiguousarray(ranker.linear_weights[:, keep_mask]),
    )
    return reduced, keep_mask


def find_unhelpful_groups(
    ranker: ResidualReranker, group_sizes: dict[str, int], names: list[str], examples: Examples
) -> list[str]:
    """Return those of `names`, tried in turn, that hardly lower the loss on `examples`.

    The loss is far less noisy than NDCG on a window of a few hundred users.
    """
    if len(examples) < _MIN_QUERIES:
        return []
    features = torch.from_numpy(examples.features).float().numpy()

    def compute_loss(dropped_names: list[str]) -> float:
        reduced, keep_mask = drop_groups(ranker, group_sizes, dropped_names)
        folds = np.full(len(examples), NO_FOLD)
        scores = reduced.compute_corrections(features.compress(keep_mask, axis=2), folds)
        return _compute_loss(torch.from_numpy(scores), examples, np.arange(len(examples))).item()

    dropped: list[str] = []
    best_loss = compute_loss(dropped)
    for name in names:
        if (loss := compute_loss([*dropped, name])) <= best_loss + _LOSS_TOLERANCE:
            best_loss = min(loss, best_loss)
            dropped.append(name)
    return dropped


def _standardize_examples(examples: Examples, mean: np.ndarray, std: np.ndarray) -> Tensor:
    """Return the z-scores in float16, which halves the largest array of the fit."""
    inputs = torch.from_numpy(examples.features).clone()
    for block in inputs.split(256):
        block.copy_(torch.from_numpy(standardize_features(block.float().numpy(), mean, std)))
    return inputs


def _train_network(
    network: ResidualNetwork,
    inputs: Tensor,
    examples: Examples,
    prior_weights: np.ndarray,
    group_masks: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Run Adam with a linearly decaying learning rate. A deadline shortens the schedule."""
    batch_size = min(_BATCH_SIZE, len(examples))
    step_count = int(np.clip(_EPOCH_COUNT * len(examples) // batch_size, _MIN_STEPS, _MAX_STEPS))
    optimizer = Adam(network.parameters(), _LEARNING_RATE, _PRIOR_PRECISION / len(examples))
    for step in range(step_count):
        if get_remaining_seconds() < 0:
            break
        rows = rng.choice(len(examples), batch_size, replace=False)
        is_dropped = rng.random((batch_size, len(group_masks))) < _GROUP_DROPOUT
        batch = inputs.index_select(0, torch.from_numpy(rows)).float()
        batch *= torch.from_numpy(~(is_dropped @ group_masks)).float()[:, None]
        scores = network(batch) + batch @ torch.from_numpy(prior_weights)
        optimizer.learning_rate = _LEARNING_RATE * (1 - step / step_count)
        optimizer.zero_grad()
        _compute_loss(scores, examples, rows).backward()
        optimizer.step()


def _compute_loss(scores: Tensor, examples: Examples, rows: np.ndarray) -> Tensor:
    """Return the loss among the new candidates plus that among all, for the queries at `rows`."""
    logits = scores + torch.from_numpy(examples.logit_offsets[rows])
    new_logits = logits.masked_fill(torch.from_numpy(examples.is_consumed[rows]), MASKED_LOGIT)
    new_loss = _compute_softmax_loss(new_logits, torch.from_numpy(examples.new_weights[rows]))
    return new_loss + _compute_softmax_loss(logits, torch.from_numpy(examples.all_weights[rows]))


def _compute_softmax_loss(logits: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean loss of each target against the candidates that are no targets."""
    log_denominators = logits.masked_fill(weights > 0, MASKED_LOGIT).logsumexp(dim=1, keepdim=True)
    return (weights * F.softplus(log_denominators - logits)).sum() / weights.sum().clamp(min=1e-9)
