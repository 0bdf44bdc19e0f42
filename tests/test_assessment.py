"""The test metrics of a global temporal split, against their definitions in pandas."""

import numpy as np
import pandas as pd
import pytest

import graphcf
from graphcf.data.synthetic_shop import generate_shop_events

CUTOFF = pd.Timestamp("2025-11-01")
WINDOW_END = pd.Timestamp("2025-11-21")


@pytest.fixture(scope="module")
def shop_frame():
    events = generate_shop_events(300, 150, 6000, seed=0).events
    return pd.DataFrame(
        {
            "user": np.take(events.user_ids, events.users),
            "item": np.take(events.item_ids, events.items),
            "timestamp": pd.to_datetime(events.timestamps, unit="s"),
        }
    )


@pytest.fixture(scope="module")
def trending_model(shop_frame):
    settings = {"dataset.test_start": "2025-11-01", "dataset.test_days": 20}
    return graphcf.train("trending", shop_frame, settings=settings)


def test_window_metrics_match_definition(shop_frame, trending_model):
    past = shop_frame[shop_frame.timestamp < CUTOFF]
    window = shop_frame[(shop_frame.timestamp >= CUTOFF) & (shop_frame.timestamp < WINDOW_END)]
    weights = 0.5 ** ((CUTOFF - past.timestamp) / pd.Timedelta(days=7))
    ranking = weights.groupby(past.item).sum().sort_values(ascending=False).index.tolist()
    recalls = {"test": [], "test_repeats": [], "test_new_users": []}
    for user, items in window.groupby("user").item.agg(set).items():
        seen = set(past.item[past.user == user])
        recall = len(items.intersection(ranking[:10])) / len(items)
        recalls["test_repeats" if seen else "test_new_users"].append(recall)
        if seen and items - seen:
            top_items = [item for item in ranking if item not in seen][:10]
            recalls["test"].append(len(items.intersection(top_items)) / len(items - seen))
    metrics = trending_model.metrics
    for name, values in recalls.items():
        assert metrics[name]["recall@10"] == pytest.approx(np.mean(values))
    lower_bound, upper_bound = metrics["confidence"]["recall@10"]
    assert lower_bound < metrics["test"]["recall@10"] < upper_bound
    assert metrics["baselines"]["trending"]["test"] == metrics["test"]
    assert metrics["window"] == {
        "events": len(window),
        "users": window.user.nunique(),
        "new_users": len(set(window.user) - set(past.user)),
        "items": window.item.nunique(),
        "new_items": len(set(window.item) - set(past.item)),
    }


def test_generated_shop_has_trends_repeats_and_new_items(trending_model):
    baselines = trending_model.metrics["baselines"]
    assert (
        baselines["trending"]["test"]["ndcg@10"] > 1.2 * baselines["popularity"]["test"]["ndcg@10"]
    )
    repeat_metrics = {
        name: metrics["test_repeats"]["ndcg@10"] for name, metrics in baselines.items()
    }
    assert repeat_metrics["personal_frequency"] > repeat_metrics["trending"]
    assert trending_model.metrics["window"]["new_items"] > 0


def test_served_recommendations_reproduce_the_test_metrics(trending_model):
    actual = trending_model.evaluate(trending_model.recommend(k=50, exclude="train+valid"))
    assert actual["test"] == pytest.approx(trending_model.metrics["test"])
