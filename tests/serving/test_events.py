"""What a scorer receives from serving when events have timestamps, values and types."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas
import pytest
from scipy.sparse import csr_array

import graphcf
from graphcf import DataError, Recommender, UnknownIdError
from graphcf.artifacts.model_store import SavedModel, load_model
from graphcf.data.events import Events
from graphcf.data.split import TEST, TRAIN, VALID, Split
from graphcf.evaluation.ranking_metrics import rank_held_out_users
from graphcf.scorers import Factors, Scorer
from graphcf.serving.inputs import read_histories

DAY = 86_400.0
START = 1_700_000_000.0
VIEW, BUY = range(2)
ITEM_IDS = ["a", "b", "c", "d", "e", "cold", "late"]
# user, item, day, quantity, type, partition. The user and the item "late" are new in the test set.
ROWS = [
    (0, 1, 0, 1, BUY, TRAIN),
    (0, 0, 1, 1, VIEW, TRAIN),
    (0, 1, 2, 3, BUY, VALID),
    (0, 2, 90, 1, BUY, TEST),
    (1, 1, 0, 1, BUY, TRAIN),
    (1, 2, 1, 1, VIEW, TRAIN),
    (1, 3, 1, 2, BUY, TRAIN),
    (1, 4, 2, 1, BUY, TRAIN),
    (1, 6, 98, 1, BUY, TEST),
    (2, 0, 99, 1, BUY, TEST),
    (2, 6, 100, 1, VIEW, TEST),
]
users, items, days, quantities, types, partitions = np.array(ROWS, np.int32).T.copy()
EVENTS = Events(
    users,
    items,
    ["u", "v", "late"],
    ITEM_IDS,
    values=quantities.astype(float),
    timestamps=START + DAY * days,
    types=types.astype(np.int16),
    type_names=("view", "buy"),
    value_kind="quantity",
    has_dates=True,
)
SPLIT = Split(
    EVENTS,
    partitions.astype(np.int8),
    "global_time",
    target_type=BUY,
    test_start=START + 50 * DAY,
    filtered=csr_array(([np.float32(1)], ([0], [3])), (3, 7)),
)


@dataclass(frozen=True)
class QueryRecorder(Scorer):
    """Ranks the first six items in index order, and can score the cold one."""

    received: list = field(default_factory=list, init=False)

    @property
    def item_count(self):
        return 6

    def compute_scores(self, queries):
        self.received.append(queries)
        return np.tile(-np.arange(6, dtype=np.float32), (len(queries), 1))

    def find_scorable_items(self, trained_items):
        return trained_items | (np.arange(6) == 5)


@pytest.fixture
def scorer():
    return QueryRecorder()


@pytest.fixture
def model(scorer):
    return Recommender(SavedModel("toy", scorer, SPLIT, False), {})


@pytest.mark.parametrize("users", [["u"], ["u", "v"]])
@pytest.mark.parametrize(
    ("exclude", "expected"),
    [
        ("all", ["a", "e", "cold"]),  # a was only viewed, and d was filtered
        ("none", ["a", "b", "c", "d", "e", "cold"]),
        ("train+valid", ["a", "c", "d", "e", "cold"]),
    ],
)
def test_excluded_items(model, scorer, users, exclude, expected):
    assert model.recommend(users, exclude=exclude).to_dict()["u"] == expected
    assert scorer.received[0].include_repeats == (exclude == "none")


@pytest.mark.parametrize("exclude", ["all", "none"])
def test_sequential_split_serves_all_events(model, scorer, exclude):
    model.recommend("u", exclude=exclude)
    (queries,) = scorer.received
    assert queries.histories.items.tolist() == [1, 0, 1, 2]
    assert ((queries.histories.timestamps - START) / DAY).tolist() == [0, 1, 2, 90]
    assert queries.histories.values.tolist() == [1, 1, 3, 1]
    assert queries.histories.types.tolist() == [BUY, VIEW, BUY, BUY]
    assert queries.times.tolist() == [START + 100 * DAY]


def test_test_protocol_uses_the_evaluation_queries(model, scorer):
    expected_users, expected_items = rank_held_out_users(scorer, SPLIT, "test", 3)
    result = model.recommend(model.users.ids[expected_users], 3, exclude="train+valid")
    assert result["item"] == [ITEM_IDS[item] for item in expected_items.ravel()]
    expected, actual = scorer.received
    assert actual.times is expected.times is None
    np.testing.assert_array_equal(actual.histories.timestamps, expected.histories.timestamps)
    assert actual.histories.timestamps.max() < SPLIT.test_start


def test_user_past_the_fitted_ones_is_folded_in():
    vectors = np.float32([[1, 0], [0, 1], [1, 1], [2, 0], [3, 0]])
    scorer = Factors(vectors[:2], vectors, np.zeros(5, np.float32), vectors)
    model = Recommender(SavedModel("toy", scorer, SPLIT, False), {})
    assert model.recommend(k=1).to_dict() == {"u": ["e"], "v": ["c"], "late": ["e"]}
    assert model.recommend("late")["score"] == [3, 2, 1, 0]
    assert model.vectors()["id"].tolist() == ITEM_IDS[:5]
    assert model.vectors("users")["id"].tolist() == ["u", "v"]
    assert model.similar("a", 2, block={"a": "d"})["similar"] == ["e", "c"]
    with pytest.raises(UnknownIdError, match="'late'"):
        model.similar("late")


def test_history_list_keeps_order_and_repeats(model, scorer):
    assert model.recommend_for(["c", "a", "late", "c"])["item"] == ["b", "d", "e", "cold"]
    (queries,) = scorer.received
    assert queries.histories.items.tolist() == [2, 0, 2]
    assert queries.histories.types.tolist() == [BUY] * 3


@pytest.mark.parametrize("source", ["file", "frame"])
def test_history_events_keep_timestamps_values_and_types(model, scorer, tmp_path, source):
    frame = pandas.DataFrame(
        [
            ("z", "c", START + 200 * DAY, 2, "buy"),
            ("y", "e", START, 1, "buy"),
            ("z", "a", START + DAY, 1, "view"),
            ("z", "b", START, 1, "return"),
        ],
        columns=["user", "item", "timestamp", "quantity", "event"],
    )
    frame.to_csv(tmp_path / "history.csv", index=False)
    history = frame if source == "frame" else read_histories(tmp_path / "history.csv", model)
    result = model.recommend_for(history, 2).to_dict()
    assert list(result.items()) == [("z", ["a", "d"]), ("y", ["a", "b"])]
    (queries,) = scorer.received
    assert queries.histories.items.tolist() == [0, 2, 4]
    assert queries.histories.types.tolist() == [VIEW, BUY, BUY]
    assert queries.histories.values.tolist() == [1, 2, 1]
    assert ((queries.histories.timestamps - START) / DAY).tolist() == [1, 200, 0]
    assert ((queries.times - START) / DAY).tolist() == [200, 100]


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"type_names": ("view", "share")}, "'share'"), ({"has_dates": False}, "not dates")],
)
def test_incompatible_history_events_are_rejected(model, changes, message):
    with pytest.raises(DataError, match=message):
        model.recommend_for(replace(EVENTS, **changes))


def test_fallback_is_trending_at_the_latest_event(model):
    # b has the most events, but they are 98 days old.
    assert model.recommend("unknown", 3, fallback=True)["item"] == ["late", "a", "c"]


def test_exported_split_has_every_event_column(model, tmp_path):
    model.export_split(tmp_path)
    assert (tmp_path / "valid.csv").read_text().splitlines() == [
        "user,item,timestamp,value,type",
        "u,b,1700172800,3,buy",
    ]
    assert len(pandas.read_csv(tmp_path / "train.csv")) == 6


@pytest.mark.slow
def test_low_rated_items_are_excluded():
    random = np.random.default_rng(0)
    rows = [
        (str(user), str(item), 1 if index % 4 == 0 else 5)
        for user in range(20)
        for index, item in enumerate(random.permutation(30)[:12])
    ]
    frame = pandas.DataFrame(rows, columns=["user", "item", "rating"])
    model = graphcf.train("popularity", frame, settings={"dataset.min_rating": 4})
    rated_pairs = {row[:2] for row in rows}
    for result in (model.recommend(k=30), model.recommend_for(frame, 30)):
        assert len(result) > 300
        assert not rated_pairs & {row[:2] for row in result}
    low_rated_pairs = {row[:2] for row in rows if row[2] == 1}
    assert low_rated_pairs & {row[:2] for row in model.recommend(k=30, exclude="train+valid")}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["global_time", "leave_last"])
@pytest.mark.parametrize("model_name", ["ease", "personal_frequency"])
def test_trained_model_reproduces_its_metrics_and_excludes_purchases(model_name, method, tmp_path):
    size = {"users": 600, "items": 120, "interactions": 12_000}
    settings = {"dataset": {"split": method, "synthetic": size}}
    model = graphcf.train(model_name, dataset="shop", folder=tmp_path, settings=settings)
    test_rankings = model.recommend(k=50, exclude="train+valid")
    assert model.evaluate(test_rankings)["test"] == pytest.approx(model.metrics["test"])

    split = load_model(tmp_path).split
    purchases = split.events.select_rows(split.target_mask).to_matrix()
    result = model.recommend(fallback=True)
    assert list(result.to_dict()) == model.user_ids
    users = model.users.find_indices(result["user"])
    assert not purchases[users, model.items.find_indices(result["item"])].any()


@pytest.mark.slow
def test_item_without_events_is_served_from_its_features(tmp_path):
    """Users stay in one of three categories. Items 30 to 32 are only in the items file."""
    random = np.random.default_rng(0)
    rows = [(user, 3 * k + user % 3) for user in range(60) for k in random.permutation(10)[:7]]
    lines = [f"{item},{('tea', 'bread', 'soap')[item % 3]}\n" for item in range(33)]
    (tmp_path / "items.csv").write_text("".join(["item,category\n", *lines]))
    frame = pandas.DataFrame(rows, columns=["user", "item"])
    settings = {"dataset.items_path": tmp_path / "items.csv"}
    model = graphcf.train("content_knn", frame, settings=settings)
    assert model.recommend([0, 1], 1, allow=[30, 31, 32]).to_dict() == {"0": ["30"], "1": ["31"]}
    assert model.recommend_for([2, 5], 1, allow=[30, 31, 32])["item"] == ["32"]
