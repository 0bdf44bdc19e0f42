"""Adding the indexes of a large catalog to a trained model."""

import logging
import time
from dataclasses import asdict, replace
from typing import Literal

import numpy as np

from graphcf.artifacts.model_store import ItemIndexes, SavedModel
from graphcf.ops.inverted_index import InvertedIndex
from graphcf.ranking.index_calibration import (
    MAX_EXACT_FRACTION,
    MIN_ITEM_COUNT,
    MIN_RECALL,
    SAMPLE_QUERY_COUNT,
    QuerySample,
    build_checked_index,
)
from graphcf.ranking.neighbors import sample_neighbor_queries
from graphcf.serving.live_model import LiveModel
from graphcf.serving.queries import QueryBuilder

logger = logging.getLogger(__name__)


def add_indexes(model: SavedModel, mode: bool | Literal["auto"] = "auto") -> SavedModel:
    """Return `model` with new indexes for `recommend` and `similar`, where they apply and pass.

    Args:
        mode: The setting `index`. "auto" needs `MIN_ITEM_COUNT` items, True needs none, and False
            removes the indexes.
    """
    min_item_count = MIN_ITEM_COUNT if mode == "auto" else 1
    if not mode or model.scorer.item_count < min_item_count:
        return model.drop_indexes()
    indexes: dict[str, InvertedIndex | None] = {}
    checks = {}
    for name, build_sample in (("recommend", _sample_users), ("similar", _sample_items)):
        start_time = time.perf_counter()
        sample = build_sample(model)
        if sample is None or (item_count := int(sample[2].sum())) < min_item_count:
            continue
        indexes[name], check = build_checked_index(*sample)
        checks[name] = {"used": check.is_passed, "items": item_count, **asdict(check)}
        if check.is_passed:
            logger.info(
                "Indexed %s items for %s in %.1f s. Recall against exact ranking: %.3f.",
                f"{item_count:,}", name, time.perf_counter() - start_time, check.recall,
            )  # fmt: skip
        else:
            logger.warning(
                "No index is used for %s: its recall is %.3f (expected at least %s), and %.2f of "
                "the queries need exact ranking (expected at most %s).",
                name, check.recall, MIN_RECALL, check.exact_fraction, MAX_EXACT_FRACTION,
            )  # fmt: skip
    if mode is True and not checks:
        logger.warning("No index is built: the model %s has no item vectors.", model.name)
    return replace(model, indexes=ItemIndexes(**indexes, checks=checks))


def _sample_users(model: SavedModel) -> QuerySample | None:
    """Return the first stage's scores for random users. Every other one is served as a new user."""
    live = LiveModel(model)
    user_count = model.split.user_count
    users = np.random.default_rng(0).choice(user_count, min(user_count, SAMPLE_QUERY_COUNT), False)
    batch = QueryBuilder(live).build_for_users(live.users.ids[users], users, "all")
    batch = batch.select_rows(np.flatnonzero(batch.is_servable))
    queries = batch.queries.resize_items(model.scorer.item_count)
    assert queries.users is not None
    queries = replace(queries, users=np.where(np.arange(len(queries)) % 2, -1, queries.users))
    products = model.scorer.factorize_scores(queries) if len(queries) else None
    if products is None or not products.keys.size:
        return None
    item_count = len(products.keys)
    allowed = live.scorer.get_coverage().learned_items[:item_count]
    return products, batch.exclude[:, :item_count], allowed & products.keys.any(axis=1)


def _sample_items(model: SavedModel) -> QuerySample | None:
    """Return the cosines of random items."""
    vectors = model.scorer.get_item_vectors()
    return None if vectors is None else sample_neighbor_queries(vectors)
