"""Building a `TwoStage` scorer from a trained retriever and the validation set."""

import math
from dataclasses import replace

import numpy as np
import torch
from pydantic import Field

from graphcf.data.histories import Histories
from graphcf.data.matrices import compute_row_degrees
from graphcf.data.split import Split
from graphcf.errors import ResourceError
from graphcf.evaluation.ranking_metrics import compute_hit_matrix
from graphcf.ops.candidate_lists import compute_history_digests
from graphcf.ops.row_blocks import run_row_blocks
from graphcf.ops.topk import TopK
from graphcf.ranking.top_k import rank_items
from graphcf.runtime.allocator import reuse_freed_memory
from graphcf.runtime.memory import require_memory
from graphcf.runtime.run import Run
from graphcf.scorers import Factors, Queries
from graphcf.scorers.graph_features import FEATURE_COUNT, GraphFeatures, compute_graph_statistics
from graphcf.scorers.reranker import FOLD_COUNT, assign_folds
from graphcf.scorers.two_stage import BLOCK_CANDIDATES, CandidateCache, TwoStage, apply_corrections
from graphcf.settings import Settings
from lora_ncl.reranking.network import (
    RankingExamples,
    RerankerSettings,
    compute_feature_statistics,
    fit_residual_reranker,
)

_MAX_EXAMPLE_USERS = 20_000
_STATISTICS_USERS = 2048  # the sample that gives the features' mean and standard deviation
# Peak bytes for a candidate of any user, and for one of an example user, copies included.
_CANDIDATE_BYTES = 32
_EXAMPLE_BYTES = 280


class TwoStageSettings(Settings):
    """The settings of the second stage. `shortlist` is the number of candidates; 0 disables it."""

    shortlist: int = Field(ge=0, le=1000)
    reranker: RerankerSettings


def require_reranker_memory(candidate_count: int, split: Split) -> None:
    """Raise `ResourceError` if `candidate_count` candidates for each user cannot be re-ranked."""
    candidate_count = min(candidate_count, split.item_count)
    operation = f"Re-ranking {candidate_count:,} candidates for each of {split.user_count:,} users"
    hint = "Lower model.shortlist."
    if split.user_count * candidate_count >= 2**31:
        raise ResourceError(f"{operation} exceeds the limit of 2³¹ candidates. {hint}")
    example_count = min(split.user_count, _MAX_EXAMPLE_USERS)
    column_bytes = _CANDIDATE_BYTES * split.user_count + _EXAMPLE_BYTES * example_count
    require_memory(candidate_count * column_bytes, operation, hint)


def retrieve_candidates(retriever: Factors, split: Split, users: np.ndarray, count: int) -> TopK:
    """Return the top `count` items of `users` that they have not consumed in training."""
    allowed = split.trained_items
    if not len(users):  # a shard may have none of a sample
        shape = 0, min(count, split.item_count)
        return np.empty(shape, np.int32), np.empty(shape, np.float32)
    queries = _build_queries(split, users)
    return rank_items(retriever, queries, split.train_consumed[users], count, allowed)


def fit_reranker(
    retriever: Factors,
    settings: TwoStageSettings,
    split: Split,
    run: Run,
    device: torch.device | str = "cpu",
) -> Factors | TwoStage:
    """Return `retriever` with a re-ranker, or alone if re-ranking does not improve validation.

    A refit averages the networks of `run.prior_selection.scorer`, with new feature statistics.
    On a shard, `retriever` and the result hold its users, and the networks are those of all shards.

    Args:
        device: Where the networks are fitted.
    """
    prior = run.prior_selection
    if prior is None:
        has_reranker = bool(settings.shortlist and split.has_validation)
    else:
        has_reranker = bool(prior.hyperparameters.get("reranking_weight"))
    if not has_reranker:
        return retriever
    with run.timer.time_stage("Re-ranking"), reuse_freed_memory():
        scorer = _fit_two_stage(retriever, settings, split, run, device)
    weight = 0.0 if scorer is None else scorer.reranker.correction_weight
    run.selection.hyperparameters["reranking_weight"] = weight
    return scorer or retriever


def _fit_two_stage(
    retriever: Factors,
    settings: TwoStageSettings,
    split: Split,
    run: Run,
    device: torch.device | str,
) -> TwoStage | None:
    group = split.group
    rng = np.random.default_rng(run.settings.seed)
    all_users = np.arange(split.user_count)
    candidates, scores = retrieve_candidates(retriever, split, all_users, settings.shortlist)
    candidate_count = candidates.shape[1]
    graph = compute_graph_statistics(retriever, split.train, (candidates, scores), rng, group=group)
    rng = group.spawn_rng(rng)
    eligible_users = np.flatnonzero(
        (candidates[:, 0] >= 0) & (compute_row_degrees(split.train) > 0)
    )
    if not group.any(len(eligible_users)):
        return None
    sample_users = rng.permutation(eligible_users)[: math.ceil(_STATISTICS_USERS / group.size)]
    example_users = _sample_example_users(eligible_users, candidates, split, rng)

    # The examples come first, so that their features are a view.
    users = np.append(example_users, np.setdiff1d(sample_users, example_users))
    graph_features = GraphFeatures(retriever, graph)
    features = np.empty((len(users), candidate_count, FEATURE_COUNT), np.float32)

    def compute_block(rows: slice) -> None:
        block = users[rows]
        features[rows] = graph_features.compute_features(
            split.train[block], retriever.users[block], candidates[block], scores[block]
        )

    run_row_blocks(compute_block, len(users), BLOCK_CANDIDATES // candidate_count)
    user_rows = np.empty(split.user_count, np.intp)
    user_rows[users] = np.arange(len(users))
    sample_features = features[user_rows[sample_users]][candidates[sample_users] >= 0]
    statistics = compute_feature_statistics(group.concatenate(sample_features))
    fold_indices = assign_folds(split.get_global_users(users))
    example_folds = fold_indices[: len(example_users)]

    if run.prior_selection is not None:
        reranker = run.prior_selection.scorer.reranker
        reranker = replace(
            reranker,
            feature_mean=statistics.mean,
            feature_std=statistics.std,
            is_cross_fitted=False,
        )
    elif len(np.unique(group.concatenate(example_folds))) < FOLD_COUNT:
        return None
    else:
        examples = RankingExamples(
            features[: len(example_users)],
            candidates[example_users],
            scores[example_users],
            split.valid[example_users],
            example_folds,
        )
        reranker = fit_residual_reranker(
            examples, statistics, settings.reranker, rng, device, group=group
        )
    if not reranker.correction_weight:
        return None

    scorer = TwoStage(retriever, graph, reranker, candidate_count)
    corrections = reranker.compute_corrections(features, fold_indices)
    candidates[users], scores[users] = apply_corrections(
        candidates[users], scores[users], corrections, candidate_count
    )
    other_users = np.setdiff1d(eligible_users, users)
    candidates[other_users], scores[other_users] = scorer.rerank_candidates(
        _build_queries(split, other_users), candidates[other_users], scores[other_users]
    )
    digests = compute_history_digests(split.train, split.train_consumed)
    return replace(scorer, cache=CandidateCache(candidates, scores, digests, split.trained_items))


def _sample_example_users(
    users: np.ndarray, candidates: np.ndarray, split: Split, rng: np.random.Generator
) -> np.ndarray:
    """Return a random sample of the `users` with a validation item among their `candidates`."""
    users = rng.permutation(users)
    has_hit = compute_hit_matrix(candidates[users], split.valid[users]).any(axis=1)
    return users[has_hit][: math.ceil(_MAX_EXAMPLE_USERS / split.group.size)]


def _build_queries(split: Split, users: np.ndarray) -> Queries:
    histories = Histories.from_matrix(split.train[users])
    return Queries(histories, users, global_users=split.get_global_users(users))
