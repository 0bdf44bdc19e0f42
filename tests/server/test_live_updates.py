"""`add_events`, `add_items` and the shop's options, on a worked case."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np
import pandas
import pytest

import graphcf
from graphcf import ConfigError, DataError, Recommender, UnknownIdError
from graphcf.data.features.encoder import fit_item_encoder
from graphcf.scorers import Factors, Scorer
from tests.server.helpers import DAY, START, WEIGHTS, build_model

END = START + 7 * DAY


@pytest.fixture(name="model")
def create_model():
    return Recommender(build_model(), {})


@dataclass(frozen=True)
class Recorder(Scorer):
    queries: list = field(default_factory=list)
    updates: list = field(default_factory=list)
    item_count = 6

    def compute_scores(self, queries):
        self.queries.append(queries)
        return np.zeros((len(queries), 6), np.float32)

    def add_events(self, histories, is_first):
        self.updates.append((histories.items.tolist(), is_first.tolist()))
        return self


def get_items(model, user, **options):
    return "".join(model.recommend(user, **options)["item"])


def get_trends(model):
    trending = model.recommend("nobody", fallback=True)
    return dict(zip(trending["item"], trending["score"], strict=True))


def test_event_changes_scores_and_exclusions(model):
    assert get_items(model, "alice") == "bcdef"
    model.add_events([("alice", "e"), ("dave", "b")])
    assert get_items(model, "alice") == "fbcd"
    assert model.recommend("alice")["score"] == (WEIGHTS[0] + WEIGHTS[4])[[5, 1, 2, 3]].tolist()
    assert model.recommend().to_dict()["dave"] == list("acdef")
    assert model.user_ids[-1] == "dave"


def test_event_types_and_negative_feedback(model):
    model.add_events([{"user": "alice", "item": "e", "type": "VIEW"}])
    assert get_items(model, "alice") == "fbcde"
    model.add_events([("alice", "b", None, "return"), ("alice", "c", None, None, -2)])
    assert model.recommend("alice")["score"] == (WEIGHTS[0] + WEIGHTS[4])[[5, 3, 4]].tolist()


def test_frame_and_rows_are_equivalent(model):
    moment = datetime.fromtimestamp(END + 60, UTC)
    model.add_events(pandas.DataFrame({"user": [7], "item": ["e"], "timestamp": [moment]}))
    for timestamp in (moment, moment.isoformat(), END + 60, np.datetime64(int(END + 60), "s")):
        other = Recommender(build_model(), {})
        other.add_events([(7.0, "e", timestamp)])
        assert other.recommend("7") == model.recommend("7")
        assert get_trends(other) == get_trends(model)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("u",), "Expected a tuple"),
        ("ua", "Expected a tuple"),
        ({"user": "u", "item": "a", "time": 1}, "Expected a tuple"),
        (("", "a"), "empty id"),
        (("u", "a", "yesterday"), "ISO 8601"),
        (("u", "a", START * 1000), "not milliseconds"),
        (("u", "a", None, "wishlist"), "training data's types"),
        (("u", "a", None, None, np.inf), "expected a number"),
    ],
)
def test_invalid_event_rejects_whole_batch(model, row, message):
    with pytest.raises(DataError, match=message):
        model.add_events([("alice", "b"), row])
    assert get_items(model, "alice") == "bcdef"
    assert not model.live.has_updates


def test_scorer_receives_ordered_history_and_first_flags():
    scorer = Recorder()
    model = Recommender(build_model(scorer), {})
    model.add_events([("carol", "a", END + 9), ("carol", "d", START + 5), ("carol", "new", END)])
    model.add_events([("carol", "a", END + 8), ("alice", "b", END, "return")])
    model.recommend("carol")
    model.add_events([("carol", "a", END + 10), ("dave", "a", END + 10)])
    model.recommend(["dave", "carol"])
    assert scorer.updates == [([0, 3, 0], [True, False, False]), ([0, 0], [False, True])]
    assert scorer.queries[0].histories.items.tolist() == [3, 3, 4, 5, 0, 0]
    assert scorer.queries[0].times.tolist() == [END + 9]
    assert scorer.queries[1].users.tolist() == [-1, 2]
    assert scorer.queries[1].histories.indptr.tolist() == [0, 1, 8]


def test_learned_user_is_folded_in_after_event():
    identity = np.eye(6, dtype=np.float32)
    scorer = Factors(identity[[2, 2, 2]], identity, np.zeros(6, np.float32), identity[::-1].copy())
    model = Recommender(build_model(scorer), {})
    model.add_events([("alice", "unknown"), ("bob", "b", None, "dislike")])
    assert model.recommend(["alice", "bob"], 1)["item"] == ["c", "c"]
    model.add_events([("alice", "b")])
    assert sorted(get_items(model, "alice", k=2)) == ["e", "f"]


def test_trends_decay_by_at_most_one_day_over_a_gap(model):
    assert get_trends(model) == {"a": 0.5, "b": 0.5, "c": 0.5, "d": 0.5, "e": 1, "f": 1}
    model.add_events([("dave", "new"), ("erin", "new")])  # years after the training data
    trends = get_trends(model)
    assert trends["new"] == pytest.approx(2)
    assert trends["e"] == pytest.approx(2 ** (-1 / 7))


def test_save_keeps_events_and_items(model, tmp_path):
    model.add_events([("alice", "e", END), ("dave", "new", END + DAY / 2, "view", 3)])
    model.add_items([{"item": "b", "available": False}, {"item": "g", "title": "G"}])
    model.save(tmp_path)
    loaded = graphcf.load(tmp_path)
    assert loaded.recommend(fallback=True) == model.recommend(fallback=True)
    assert get_items(loaded, "alice") == "fcd"
    assert loaded.item_ids == model.item_ids


def test_erasure_restores_lists_and_trends(model):
    reference = Recommender(build_model(), {})
    for recommender in (model, reference):
        recommender.add_events([("dave", "a", END + 5)])
    model.add_events([("alice", "e", END + DAY)])
    assert get_trends(model) != get_trends(reference)
    model.live.erase_users(["alice", "nobody"])
    assert get_trends(model) == get_trends(reference)
    assert model.recommend("dave") == reference.recommend("dave")
    assert model.recommend("alice", fallback=True).fallback_users == ["alice"]
    model.add_events([("alice", "b", END)])
    assert get_items(model, "alice") == "acdef"


def test_unavailable_item_is_omitted_everywhere(model):
    model.add_items(pandas.DataFrame({"item": ["b", "e"], "available": [False, False]}))
    assert get_items(model, "alice") == "cdf"
    assert get_items(model, "alice", candidates=["b", "c"]) == "c"
    assert set(get_trends(model)) == set("acdf")
    model.add_items([{"item": "b", "title": "Renamed"}, {"item": "e", "available": True}])
    assert get_items(model, "alice") == "cdef"


def test_changed_item_is_encoded_with_its_stored_title():
    columns = {"title": ["A", "A"], "available": ["true", "true"]}
    encoder = fit_item_encoder(columns, 2)
    features = encoder.encode_items({"title": list("ABCDEF")}, np.zeros((6, 0)))
    saved = build_model()
    split = replace(saved.split, item_encoder=encoder, item_features=features)
    model = Recommender(replace(saved, split=split), {})
    model.add_items([{"item": "a", "genres": "w", "available": True}])
    expected = encoder.encode_items(columns, np.zeros((2, 0))).toarray()[0]
    np.testing.assert_array_equal(model.live.catalog.features.toarray()[0], expected)


def test_category_filter_and_limit(model):
    assert get_items(model, "alice", categories=["y", "z", "absent"]) == "cde"
    assert get_items(model, "alice", max_per_category=1) == "bdef"
    assert get_items(model, "alice", max_per_category=2, exclude="none", k=3) == "abd"
    model.add_items([{"item": "f", "genres": "w|y"}])
    assert get_items(model, "alice", categories="w") == "f"
    assert get_items(model, "alice", max_per_category=1) == "bde"
    with pytest.raises(UnknownIdError, match="Unknown category: 'absent'"):
        model.recommend("alice", categories="absent")
    with pytest.raises(ConfigError, match="max_per_category"):
        model.recommend("alice", max_per_category=0)


def test_category_limit_ranks_deeper_when_short():
    saved = build_model()
    item_ids = list(map(str, range(200)))
    events = replace(saved.split.events, item_ids=item_ids)
    genres = [("x",)] * 199 + [("y",)]
    split = replace(saved.split, events=events, titles=None, genres=genres)
    model = Recommender(replace(saved, split=split), {})
    model.add_events([("u", id_, END - index) for index, id_ in enumerate(item_ids[6:])])
    assert model.recommend("v", 2, fallback=True, max_per_category=1)["item"][1] == "199"


def test_candidates_include_consumed_and_unscored(model):
    ranked = model.recommend(["alice", "bob"], candidates=list("zeayq"), block={"bob": list("aq")})
    assert ranked.to_dict() == {"alice": list("aezyq"), "bob": list("ezy")}
    assert ranked["rank"] == [1, 2, 3, 4, 5, 1, 2, 3]
    assert ranked["score"][:3] == [6, 2, -np.inf]
    assert get_items(model, "alice", candidates=list("zea"), k=2) == "ae"
    assert get_items(model, "alice", candidates=list("zea"), categories="z") == "e"


def test_explanation_equals_item_weights(model, tmp_path):
    explained = model.recommend("carol", 1, exclude="none", explain=True)
    assert explained[0].item == "a"
    assert list(explained[0].history_items.items()) == [("f", 36), ("e", 30), ("d", 24)]
    assert model.recommend("nobody", 1, fallback=True, explain=True)[0].signals == {"trending": 1}
    explained.save(tmp_path / "out.csv")
    assert '"f (+36), e (+30), d (+24)"' in (tmp_path / "out.csv").read_text()
