"""What every model in conf/model/ must do. A new model is included through its YAML file."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import graphcf
from graphcf.config import CONFIG_DIR

pytestmark = pytest.mark.slow

MODEL_NAMES = sorted(path.stem for path in (CONFIG_DIR / "model").glob("*.yaml"))
# These give every user the same new items.
UNPERSONALIZED_NAMES = {"popularity", "trending", "personal_frequency"}
# Six clusters of 20 items. A user has about half of one cluster, and one in 200 of the other items.
USER_CLUSTERS = np.arange(300) % 6
ITEM_CLUSTERS = np.arange(120) % 6
PROBABILITIES = np.where(USER_CLUSTERS[:, None] == ITEM_CLUSTERS, 0.5, 0.005)
INTERACTIONS = csr_array(np.random.default_rng(0).random(PROBABILITIES.shape) < PROBABILITIES)
SHORT_TRAINING = {"trainer.max_epochs": 8, "trainer.learning_rate": 0.02, "trainer.batch_size": 512}


@pytest.fixture(scope="module")
def train_model(device, tmp_path_factory):
    items_path = tmp_path_factory.mktemp("items") / "items.csv"
    rows = [f"{item},genre{cluster}\n" for item, cluster in enumerate(ITEM_CLUSTERS)]
    items_path.write_text("item,genres\n" + "".join(rows))
    model_settings = {
        "item_graph2vec": {
            "model.q": 1
        },  # the paper's q = 0.001 makes every walk leave its cluster
        "content_knn": {"dataset.items_path": items_path},
    }

    def train_model(name):
        settings = SHORT_TRAINING | model_settings.get(name, {})
        return graphcf.train(
            name, INTERACTIONS, embedding=16, device=device, refit=False, settings=settings
        )

    return train_model


@pytest.fixture(scope="module", params=MODEL_NAMES)
def model(request, train_model):
    return train_model(request.param)


@pytest.fixture
def personalized_model(model):
    if model.name in UNPERSONALIZED_NAMES:
        pytest.skip("the model gives every user the same new items")
    return model


def get_pairs(recommendations):
    return np.array(recommendations["user"], int), np.array(recommendations["item"], int)


def test_model_learns_planted_clusters(personalized_model):
    users, items = get_pairs(personalized_model.recommend(k=3))
    assert np.mean(USER_CLUSTERS[users] == ITEM_CLUSTERS[items]) > 0.9
    metrics = personalized_model.metrics
    assert metrics["test"]["recall@20"] > 0.8 > 0.3 > metrics["popularity"]["recall@20"]


def test_training_is_deterministic(model, train_model):
    assert train_model(model.name).recommend() == model.recommend()


def test_save_and_load_round_trip(model, tmp_path):
    model.save(tmp_path)
    loaded = graphcf.load(tmp_path)
    assert loaded.recommend() == model.recommend()
    assert loaded.recommend_for(["3", "4"]) == model.recommend_for(["3", "4"])


def test_recommendations_are_new_items_in_score_order(model):
    recommendations = model.recommend(k=5)
    assert len(recommendations) == 5 * len(USER_CLUSTERS)
    assert not INTERACTIONS[get_pairs(recommendations)].any()
    assert (np.diff(np.reshape(recommendations["score"], (-1, 5))) <= 0).all()


def test_recommendations_reproduce_the_test_metrics(model):
    actual = model.evaluate(model.recommend(k=50, exclude="train+valid"))
    assert actual["test"] == pytest.approx(model.metrics["test"])


def test_new_users_are_served_from_their_history(personalized_model):
    histories = {cluster: np.flatnonzero(cluster == ITEM_CLUSTERS)[:8] for cluster in range(6)}
    clusters, items = get_pairs(personalized_model.recommend_for(histories, k=5))
    assert len(items) == 30 and items.min() >= 6 * 8  # none is in a history
    assert np.mean(ITEM_CLUSTERS[items] == clusters) > 0.9
