"""Forced indexes on every kind of trained scorer, and behind the server."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

import graphcf
from graphcf.artifacts.model_store import load_model, save_model
from graphcf.ops.indexed_products import search_top_products
from graphcf.serving.indexing import add_indexes
from tests.server.helpers import generate_shop
from tests.server.test_process import get_scores, start_server
from tests.serving.test_indexing import assert_lists_agree, degrade_indexes

pytestmark = pytest.mark.slow
# A re-ranked score depends on the other candidates, so the search must find the exact ones.
EXHAUSTIVE_MARGIN = 100.0


def load_both(run):
    model = add_indexes(load_model(run), True)
    if (index := model.indexes.recommend) is not None:
        index = replace(index, margin=EXHAUSTIVE_MARGIN)
        model = replace(model, indexes=replace(model.indexes, recommend=index))
    return graphcf.Recommender(model, {}), graphcf.load(run)


@pytest.mark.parametrize("name", ["lora_ncl_plus", "next_item"])
def test_two_stage_lists_agree_with_exact_ranking(get_shop_run, name):
    indexed, exact = load_both(get_shop_run(name))
    users = exact.servable_user_ids[:30]
    histories = {user: exact.item_ids[index : index + 4] for index, user in enumerate(users)}
    for options in ({}, {"k": 130}, {"exclude": "none"}, {"block": exact.item_ids[::2]}):
        lists = [model.recommend(users, **options) for model in (indexed, exact)]
        assert_lists_agree(*lists)
    with patch("graphcf.scorers.indexed.search_top_products", wraps=search_top_products) as search:
        assert_lists_agree(indexed.recommend_for(histories), exact.recommend_for(histories))
    search.assert_called_once()


@pytest.mark.parametrize("name", ["auto", "next_item"])
def test_items_added_after_the_index_are_found(get_shop_run, name):
    indexed, exact = load_both(get_shop_run(name))
    items = generate_shop()[1]
    for model in (indexed, exact):
        model.add_items(items[:2].assign(item=["new-a", "new-b"]))
        model.add_items(items[:1].assign(item="new-twin"))
    assert indexed.live.saved.indexes.similar is not None
    assert "new-twin" in indexed.similar("new-a", 3)["similar"]
    assert_lists_agree(indexed.similar(), exact.similar())
    lists = [model.recommend_for(items["item"][:1], 100) for model in (indexed, exact)]
    assert_lists_agree(*lists)


def test_forked_workers_search_the_index(get_shop_run, tmp_path):
    model = degrade_indexes(add_indexes(load_model(get_shop_run("next_item")), True))
    save_model(model, tmp_path)
    indexed, exact = graphcf.load(tmp_path), graphcf.load(tmp_path, exact=True)
    user = next(x for x in exact.servable_user_ids if indexed.recommend(x) != exact.recommend(x))
    expected = indexed.recommend(user)
    with start_server(tmp_path, "--workers", "2") as (_, client):
        scores = get_scores(client, user=user)
    assert list(scores) == expected["item"]
    np.testing.assert_allclose(list(scores.values()), expected["score"], atol=1e-6)
