"""Selecting, after training, the five weights of the first stage's score.

Equation numbers are those of docs/lora-ncl-plus.md.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import log_softmax

from graphcf.data.matrices import compute_row_degrees
from graphcf.data.split import Split
from graphcf.runtime.run import Run
from graphcf.scorers import Factors
from graphcf.scorers.graph_features import compute_neighbor_popularity
from lora_ncl.reranking.fitting import retrieve_candidates
from lora_ncl.reranking.network import compute_positive_weights

_CANDIDATE_COUNT = 100
_PRIOR_PRECISION = 5.0  # of the Gaussian around the default weights
_MIN_WEIGHTS = (0.05, 0, -np.inf, -np.inf, -np.inf)


class ScoreWeights(NamedTuple):
    """σ, γ, β, δ and η of Eq. 11."""

    embedding_weight: float
    kernel_weight: float
    popularity_weight: float
    activity_weight: float
    neighbor_popularity_weight: float


def compute_log_popularity(item_degrees: np.ndarray) -> np.ndarray:
    """Return the float32 logarithm of each item's degree, or 0 for an item without users."""
    return np.log(np.maximum(item_degrees, 1).astype(np.float32))


def compute_user_activity(split: Split) -> np.ndarray:
    """Return each item's mean log user degree, less the mean over all edges. Collective."""
    sums = split.group.sum(split.train.T @ np.log(np.maximum(compute_row_degrees(split.train), 1)))
    degrees = split.item_degrees
    centered_sums = sums - degrees * sums.sum() / degrees.sum()
    return centered_sums / np.maximum(degrees, 1)


def select_score_weights(
    scorer: Factors, popularity_weight: float, split: Split, run: Run
) -> Factors:
    """Return `scorer` with the weights under which the validation items are most likely.

    Its bias is replaced. A refit takes the weights of `run.prior_selection`.

    Args:
        popularity_weight: β in training.
    """
    neighbor_popularity, _ = compute_neighbor_popularity(scorer.kernel, split.item_degrees)
    item_terms = np.column_stack(
        [
            compute_log_popularity(split.item_degrees),
            compute_user_activity(split),
            neighbor_popularity,
        ]
    ).astype(np.float32)
    if scorer.kernel is None:
        weights = ScoreWeights(1.0, 0.0, popularity_weight, 0.0, 0.0)  # the score of Eq. 4
    else:
        weights = ScoreWeights(0.6, 0.5, popularity_weight, -0.3, -0.2)  # typical fitted values
    if prior := run.prior_selection:
        weights = ScoreWeights(*(prior.hyperparameters[name] for name in weights._fields))
    elif split.has_validation:
        sample = split.sample_validation_users(run.settings.trainer.validation_users)
        weights = _fit_weights(scorer, item_terms, weights, sample)
    run.selection.hyperparameters |= weights._asdict()
    return _apply_weights(scorer, item_terms, weights)


def _apply_weights(scorer: Factors, item_terms: np.ndarray, weights: ScoreWeights) -> Factors:
    return replace(
        scorer,
        items=weights.embedding_weight * scorer.items,
        links=None if scorer.links is None else weights.embedding_weight * scorer.links,
        kernel=scorer.kernel if weights.kernel_weight else None,
        kernel_weight=weights.kernel_weight,
        bias=item_terms @ np.array(weights[2:], np.float32),
    )


def _fit_weights(
    scorer: Factors, item_terms: np.ndarray, defaults: ScoreWeights, split: Split
) -> ScoreWeights:
    """The weights only reorder a user's candidates, which the defaults retrieve once."""
    retriever = _apply_weights(scorer, item_terms, defaults)
    users = np.flatnonzero(compute_row_degrees(split.valid))
    candidates, scores = retrieve_candidates(retriever, split, users, _CANDIDATE_COUNT)
    positive_weights = compute_positive_weights(candidates, split.valid[users])
    has_hit = positive_weights.any(axis=1)
    if not split.group.any(has_hit.any()):
        return defaults
    users = users[has_hit]
    candidates = candidates[has_hit]
    scores = scores[has_hit]
    positive_weights = positive_weights[has_hit]
    items = np.maximum(candidates, 0)
    kernel_terms = retriever.compute_kernel_term(split.train[users], items)
    embedding_terms = scores - defaults.kernel_weight * kernel_terms - retriever.bias[items]
    embedding_terms = np.where(candidates >= 0, embedding_terms / defaults.embedding_weight, 0)
    terms = np.dstack([embedding_terms, kernel_terms, item_terms[items]])
    terms, scores, positive_weights = map(
        split.group.concatenate, (terms, scores, positive_weights)
    )
    offsets = _maximize_posterior(
        terms, scores, positive_weights, np.subtract(_MIN_WEIGHTS, defaults)
    )
    return ScoreWeights(*(np.array(defaults) + offsets).round(3).tolist())


def _maximize_posterior(
    terms: np.ndarray, scores: np.ndarray, positive_weights: np.ndarray, min_offsets: np.ndarray
) -> np.ndarray:
    """Return the offsets from the default weights, under a softmax of each user's candidates.

    Args:
        terms: What each weight multiplies, of shape `(user_count, candidate_count, 5)`.
        scores: Those of the default weights, of shape `(user_count, candidate_count)`.
        positive_weights: Of the same shape; zero for a candidate that is not a target.
    """
    terms = terms.astype(np.float64)
    user_weights = positive_weights.sum(axis=1, keepdims=True)
    is_target = positive_weights > 0

    def compute_loss(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(scores + terms @ offsets, axis=1)
        loss = -positive_weights[is_target] @ log_probabilities[is_target]
        residuals = user_weights * np.exp(log_probabilities) - positive_weights
        gradient = np.tensordot(residuals, terms) + _PRIOR_PRECISION * offsets
        return loss + _PRIOR_PRECISION * offsets @ offsets / 2, gradient

    return minimize(compute_loss, np.zeros(terms.shape[2]), jac=True, bounds=Bounds(min_offsets)).x
