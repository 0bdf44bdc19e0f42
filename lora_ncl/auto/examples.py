"""The ranker's examples: the labeled candidates of queries, subsampled to a fixed number."""

from dataclasses import dataclass, fields

import numpy as np
from scipy.sparse import csr_array

from graphcf.data.matrices import compute_row_degrees, remove_entries
from graphcf.evaluation.ranking_metrics import compute_hit_matrix
from graphcf.ops.row_blocks import run_row_blocks
from graphcf.scorers.temporal.snapshot import BLOCK_QUERIES, CONTEXT, OWN_ITEMS, TRENDING, Snapshot
from lora_ncl.auto.timeline import LabeledQueries

MASKED_LOGIT = -1e4  # -inf would give NaN gradients
_SAMPLE_SIZE = 64  # candidates for each query
_TARGET_COUNT_POWER = 0.7  # a target's weight is its query's target count to minus this power
_LIVE_WEIGHT = 0.3
_PRIOR_WEIGHTS = {TRENDING: 0.5, OWN_ITEMS: 0.7, CONTEXT: 0.0}
_RETRIEVER_PRIOR_WEIGHT = 0.25


@dataclass(frozen=True)
class Examples:
    """Queries with a target among their candidates. Arrays have shape `(query_count, 64)`.

    Attributes:
        features: float16, with a last axis of all feature groups in turn.
        logit_offsets: Minus the log of a candidate's sampling probability, or `MASKED_LOGIT`.
        is_consumed: Whether the candidate is a repeat.
        new_weights: The weight of a target that is new to the user; 0 for other candidates.
        all_weights: The same, for any target.
    """

    features: np.ndarray
    logit_offsets: np.ndarray
    is_consumed: np.ndarray
    new_weights: np.ndarray
    all_weights: np.ndarray

    def __len__(self) -> int:
        return len(self.features)


def concatenate_examples(batches: list[Examples]) -> Examples:
    """Return the queries of all `batches`, of which there is at least one."""
    names = [field.name for field in fields(Examples)]
    return Examples(*(np.concatenate([getattr(x, name) for x in batches]) for name in names))


def get_prior_weight(group_name: str) -> float:
    """Return the weight of a group's first feature in the score that the ranker starts from."""
    return _PRIOR_WEIGHTS.get(group_name, _RETRIEVER_PRIOR_WEIGHT)


def build_examples(snapshot: Snapshot, labeled: LabeledQueries, seed: list[int]) -> Examples:
    """Return the examples of the non-empty `labeled` queries, with candidates from `snapshot`."""
    batches: dict[int, Examples] = {}

    def build_block(rows: slice) -> None:
        block = labeled.queries.select_rows(rows), labeled.targets[rows], labeled.is_live[rows]
        rng = np.random.default_rng([*seed, rows.start])
        batches[rows.start] = _build_batch(snapshot, LabeledQueries(*block), rng)

    run_row_blocks(build_block, len(labeled.queries), BLOCK_QUERIES)
    return concatenate_examples([batches[start] for start in sorted(batches)])


def _build_batch(snapshot: Snapshot, labeled: LabeledQueries, rng: np.random.Generator) -> Examples:
    queries, targets, is_live = labeled
    no_items = csr_array(targets.shape, dtype=np.float32)
    items, groups = snapshot.generate_candidates(queries, no_items, snapshot.is_scorable)
    consumed = snapshot.statistics.encoding.find_consumed_items(queries.histories)
    is_target = compute_hit_matrix(items, targets)
    is_consumed = compute_hit_matrix(items, consumed)
    prior_scores = sum(get_prior_weight(name) * group[..., 0] for name, group in groups.items())
    # Targets and hard negatives are the most likely to be drawn. The loss corrects for that.
    weights = np.exp(0.7 * (prior_scores - np.max(prior_scores, axis=1, keepdims=True)))
    weights = (weights + 1e-9) * np.where(is_consumed, 0.6, 1) * (items >= 0)
    weights = weights / (weights.sum(axis=1, keepdims=True) + 1e-30) + 0.1 * is_target
    columns, probabilities = sample_by_priority(weights, _SAMPLE_SIZE, rng)

    has_target = is_target.any(axis=1)
    sample = np.flatnonzero(has_target)[:, None], columns[has_target]
    is_sampled = probabilities[has_target] > 0
    probabilities = np.where(is_sampled, probabilities[has_target], 1)
    target_weights = is_target[sample] * is_sampled / probabilities

    def compute_query_weights(relevant: csr_array) -> np.ndarray:
        query_weights = compute_row_degrees(relevant).clip(min=1) ** -_TARGET_COUNT_POWER
        return (query_weights * np.where(is_live, _LIVE_WEIGHT, 1))[has_target, None]

    new_weights = target_weights * compute_query_weights(remove_entries(targets, consumed))
    return Examples(
        np.concatenate([group[sample] for group in groups.values()], axis=2).astype(np.float16),
        np.where(is_sampled, -np.log(probabilities), MASKED_LOGIT).astype(np.float32),
        is_consumed[sample],
        (new_weights * ~is_consumed[sample]).astype(np.float32),
        (target_weights * compute_query_weights(targets)).astype(np.float32),
    )


def sample_by_priority(
    weights: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `count` columns of each row of `weights` without replacement, by priority sampling.

    Returns:
        The columns, and their probabilities, both of shape `(row_count, count)`. Dividing the
        drawn values by their probabilities gives an unbiased sum. Padding has the probability 0.
    """
    row_count, column_count = weights.shape
    weights = np.pad(weights, ((0, 0), (0, max(0, count + 1 - column_count))))
    priorities = weights / (1 - rng.random(weights.shape))
    columns = np.argsort(-priorities, axis=1)[:, : count + 1]
    rows = np.arange(row_count)[:, None]
    thresholds = np.maximum(priorities[rows, columns[:, count:]], 1e-100)
    probabilities = np.minimum(weights[rows, columns[:, :count]] / thresholds, 1)
    return np.minimum(columns[:, :count], column_count - 1), probabilities
