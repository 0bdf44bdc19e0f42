"""Live updates and explanations through every kind of scorer."""

import numpy as np
import pytest

import graphcf
from tests.server.helpers import generate_shop

pytestmark = pytest.mark.slow
PERSONAL_MODELS = ["auto", "lora_ncl_plus", "next_item", "content_knn", "itemknn"]


def generate_rows(model, count):
    rng = np.random.default_rng(0)
    users = rng.choice([*model.user_ids[:20], "new-user"], count)
    items = rng.choice([*model.item_ids, "new-item"], count)
    timestamps = generate_shop()[0]["timestamp"].max() + rng.exponential(5000, count).cumsum()
    return list(zip(users, items, timestamps + rng.normal(0, 5000, count), strict=True))


@pytest.mark.parametrize("name", [*PERSONAL_MODELS, "trending", "popularity"])
def test_lists_do_not_depend_on_batching_or_saving(get_shop_run, name, tmp_path):
    incremental = graphcf.load(get_shop_run(name))
    batched = graphcf.load(get_shop_run(name))
    rows = generate_rows(batched, 60)
    users = sorted({row[0] for row in rows})
    before = batched.recommend(users, fallback=True)
    for row in rows:
        incremental.add_events([row])
        assert row[1] not in incremental.recommend(row[0], fallback=True)["item"]
    batched.add_events(rows)
    batched.save(tmp_path)
    expected = batched.recommend(users, fallback=True)
    assert expected["item"] != before["item"]
    assert graphcf.load(tmp_path).recommend(users, fallback=True) == expected
    actual = incremental.recommend(users, fallback=True)
    np.testing.assert_allclose(actual["score"], expected["score"], rtol=1e-3, atol=1e-3)
    assert np.mean(np.equal(actual["item"], expected["item"], dtype=object)) > 0.95


@pytest.mark.parametrize("name", ["auto", "trending", "popularity"])
def test_other_users_events_raise_an_item(get_shop_run, name):
    model = graphcf.load(get_shop_run(name))
    user = model.servable_user_ids[0]
    model.add_events([(f"visitor-{index}", "viral") for index in range(300)])
    assert "viral" in model.recommend(user, 20)["item"]


@pytest.mark.parametrize("name", ["auto", "next_item", "content_knn"])
def test_new_item_is_ranked_from_its_features(get_shop_run, name):
    model = graphcf.load(get_shop_run(name))
    items = generate_shop()[1]
    liked_genre, other_genre = items["genres"].value_counts().index[:2]
    liked = items[items["genres"] == liked_genre]
    other = items[items["genres"] == other_genre]
    model.add_items(liked[:1].assign(item="new-liked"))
    model.add_items(other[:1].assign(item="new-other"))
    for history, expected_item in ((liked, "new-liked"), (other, "new-other")):
        ranked = model.recommend_for(history["item"][:8], allow=["new-liked", "new-other"])
        assert ranked["item"][0] == expected_item
        assert ranked["title"][0] == history["title"].iloc[0]
    assert set(model.similar("new-liked", 3)["item"]) == {"new-liked"}


@pytest.mark.parametrize("name", PERSONAL_MODELS)
def test_explanation_names_history_items(get_shop_run, name):
    model = graphcf.load(get_shop_run(name))
    log = generate_shop()[0]
    user = log["user"].value_counts().index[50]
    explained = model.recommend(user, explain=True)
    assert explained["item"] == model.recommend(user)["item"]
    assert explained[0].history_items
    assert {id_ for row in explained for id_ in row.history_items} <= {*log[log.user == user].item}
    assert any(row.signals for row in explained) == (name not in ("content_knn", "itemknn"))
