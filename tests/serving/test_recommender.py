"""`Recommender` on a model that is small enough to rank by hand."""

from dataclasses import replace

import numpy as np
import pandas
import pytest
from scipy.sparse import csr_array

import graphcf
from graphcf import ConfigError, Recommender, UnknownIdError, UserError
from graphcf.artifacts.model_store import SavedModel
from graphcf.baselines.popularity import build_popularity_scorer
from graphcf.data.split import Split
from graphcf.scorers import Factors, ItemWeights

# 1 is train, 2 valid and 3 test. The user and the item named "cold" occur only in the test set.
PARTITION_CODES = np.array([[1, 2, 3, 0, 0, 0], [0, 1, 1, 1, 1, 0], [0, 0, 0, 0, 0, 3]])
SPLIT = Split.from_matrices(
    *(csr_array(code == PARTITION_CODES) for code in (1, 2, 3)),
    user_ids=["007", "7", "cold"],
    item_ids=["a", "b", "c", "d", "e", "cold"],
    titles=["A", "B", "C", "D", "", "Cold"],
)
ITEMS = np.array([[4, 0], [3, 1], [2, 2], [1, 3], [-1, 4], [0, 0]], np.float32)
USERS = np.array([[1, 0], [0, 1], [0, 0]], np.float32)
FACTORS = Factors(USERS, ITEMS, np.zeros(6, np.float32), history=ITEMS)


def build_recommender(scorer=FACTORS, refitted=False, split=SPLIT):
    return Recommender(SavedModel("toy", scorer, split, refitted), {"test": {"ndcg@10": 0.5}})


@pytest.fixture
def model():
    return build_recommender()


def test_result_rows_and_columns(model):
    result = model.recommend(["7", "007", "7"])
    assert list(result) == [("7", "a", 1, 0, "A"), ("007", "d", 1, 1, "D"), ("007", "e", 2, -1, "")]
    assert (result[-1].item, result[1:]["rank"], len(result)) == ("e", [1, 2], 3)
    assert result.to_dict() == {"7": ["a"], "007": ["d", "e"]}
    assert list(result.to_pandas()) == ["user", "item", "rank", "score", "title"]
    assert repr(result).splitlines()[2] == "007   d        1   1.0000  D"
    untitled_model = build_recommender(split=replace(SPLIT, titles=None))
    assert untitled_model.recommend("7")[0] == ("7", "a", 1, 0)


@pytest.mark.parametrize("users", [7, [7.0], np.array([7]), {7}, pandas.Series([7])])
def test_numeric_ids_are_converted_to_text(model, users):
    assert model.recommend(users).to_dict() == {"7": ["a"]}


def test_empty_request(model):
    assert len(model.recommend([])) == len(model.similar([])) == 0


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"k": 1}, ["d"]),
        ({"k": 10**30}, ["d", "e"]),
        ({"exclude": "none"}, ["a", "b", "c", "d", "e"]),
        ({"exclude": "train+valid"}, ["c", "d", "e"]),
        ({"allow": ["a", "e", "cold"]}, ["e"]),
        ({"allow": []}, []),
        ({"block": "d"}, ["e"]),
        ({"block": None}, ["d", "e"]),
        ({"exclude": "none", "allow": {"a", "b", "c"}, "block": ["b"]}, ["a", "c"]),
    ],
)
def test_recommend_options(model, options, expected):
    assert model.recommend("007", **options)["item"] == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"block": {"007": ["a"]}}, {"007": ["b", "c"], "7": ["e", "d"]}),
        ({"block": {7: "e", "7": "d"}}, {"007": ["a", "b"], "7": ["c", "b"]}),
        ({"allow": {"007": ["e", "c"]}}, {"007": ["c", "e"], "7": ["e", "d"]}),
        ({"allow": {"007": [], "7": ["a", "unknown"]}}, {"7": ["a"]}),
        ({"allow": {"7": ["a", "b"]}, "block": "a"}, {"007": ["b", "c"], "7": ["b"]}),
        ({"allow": ["a", "b"], "block": {"7": "b"}}, {"007": ["a", "b"], "7": ["a"]}),
        ({"allow": {"7": ["a", "b"]}, "block": {"7": "b"}}, {"007": ["a", "b"], "7": ["a"]}),
        ({"block": {"cold": "a"}}, {"007": ["a", "b"], "7": ["e", "d"]}),
    ],
)
def test_per_user_filters(model, options, expected):
    assert model.recommend(k=2, exclude="none", **options).to_dict() == expected
    assert model.recommend("7", 2, exclude="none", **options)["item"] == expected["7"]


def test_per_query_filters_for_histories_and_similar_items(model):
    histories = {"x": ["a"], "y": ["a"]}
    result = model.recommend_for(histories, 1, block={"x": "b"}, allow={"y": "e"})
    assert result.to_dict() == {"x": ["c"], "y": ["e"]}
    result = model.similar(["a", "e"], 1, block={"a": "b"}, allow={"e": ["b", "e"]})
    assert result.to_dict() == {"a": ["c"], "e": ["b"]}


def test_unlearned_users_are_omitted_from_all(model, caplog):
    assert list(model.recommend().to_dict()) == model.servable_user_ids == ["007", "7"]
    assert "Omitted users that training did not learn: 'cold'" in caplog.text


def test_zero_vector_is_unlearned_despite_training_events():
    items = ITEMS * np.float32([1, 1, 1, 0, 1, 1])[:, None]
    model = build_recommender(Factors(USERS * np.float32([1, 0]), items, FACTORS.bias, items))
    assert model.recommend("007")["item"] == ["e"]
    assert model.recommend("7")["score"] == model.recommend_for(list("bcde"))["score"][:1]


def test_history_fold_in(model, caplog):
    result = model.recommend_for(["a", "b", "a", "cold", "unknown"])
    assert result["item"] == ["c", "d", "e"]
    assert result["score"] == pytest.approx(np.array([16, 10, -3]) / np.hypot(7, 1))
    assert "'cold', 'unknown'" in caplog.text
    assert model.recommend_for("a", 1, exclude="none")["item"] == ["a"]


def test_multiple_histories(model, caplog):
    result = model.recommend_for({"x": ["a"], "y": ["unknown"], 3: "e", "z": []}, k=1)
    assert result.to_dict() == {"x": ["b"], "3": ["d"]}
    assert "no learned item: 'y', 'z'" in caplog.text


def test_fallback_without_timestamps_is_popularity(model):
    # Over all partitions, b and c have two events, and every other item has one.
    result = model.recommend(["unknown", "7", "cold"], 9, fallback=True, block="c")
    assert list(result.to_dict()) == ["unknown", "7", "cold"]
    assert result[0][:4] == ("unknown", "b", 1, 2)
    assert result.to_dict()["7"] == ["a"]
    assert sorted(result.to_dict()["cold"]) == ["a", "b", "d", "e"]
    result = model.recommend_for(
        {"x": [], "y": "e", "z": "?"}, 1, fallback=True, block={"x": "b", "z": "c"}
    )
    assert result.to_dict() == {"x": ["c"], "y": ["d"], "z": ["b"]}
    assert sorted(model.recommend_for([], 2, fallback=True)["item"]) == ["b", "c"]
    assert list(model.recommend(fallback=True).to_dict()) == model.user_ids


def test_similar_items_by_cosine(model):
    result = model.similar("a", block="c")
    assert result["similar"] == ["b", "d", "e"]
    assert result["score"] == pytest.approx([3 / 10**0.5, 1 / 10**0.5, -1 / 17**0.5])
    assert list(model.similar(k=1).to_dict()) == ["a", "b", "c", "d", "e"]


@pytest.mark.parametrize("layout", ["sparse", "dense", "low rank"])
def test_item_weights_score_the_fitted_partitions(layout):
    weights = np.zeros((6, 6), np.float32)
    weights[0, 3] = 1
    weights[2, 4] = 2
    factors = np.stack([weights, np.eye(6, dtype=np.float32)])
    scorer = {
        "sparse": ItemWeights(csr_array(weights)),
        "dense": ItemWeights(weights),
        "low rank": ItemWeights(csr_array(0 * weights), low_rank=factors),
    }[layout]
    assert build_recommender(scorer).recommend("007", 1)["item"] == ["d"]
    assert build_recommender(scorer, refitted=True).recommend("007", 1)["item"] == ["e"]
    with pytest.raises(UnknownIdError, match="no item that training learned: 'b'"):
        build_recommender(scorer).recommend_for("b")  # row b of the weights is zero


def test_refitted_model_rejects_test_protocol():
    with pytest.raises(ConfigError, match="refitted"):
        build_recommender(refitted=True).recommend(exclude="train+valid")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.recommend(["7", "7.0"]), "Unknown user: '7.0'"),
        (lambda model: model.recommend(range(10, 20)), "'14' and 5 more"),
        (lambda model: model.recommend("x", exclude="train+valid"), "Unknown user: 'x'"),
        (lambda model: model.recommend("cold"), "learned nothing about user 'cold'"),
        (lambda model: model.recommend("7", allow="z"), "no item of the allow list: 'z'"),
        (lambda model: model.recommend_for(["z"]), "'z'"),
        (lambda model: model.recommend_for([]), "empty"),
        (lambda model: model.recommend_for({}), "empty"),
        (lambda model: model.similar("z\x1b"), r"Unknown item: 'z\\x1b'"),
        (lambda model: model.similar("cold"), "learned nothing about item 'cold'"),
    ],
)
def test_unservable_id_errors(model, call, message):
    with pytest.raises(UnknownIdError, match=message):
        call(model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.recommend("7", 0), "k must be"),
        (lambda model: model.recommend("7", 2.5), "k must be"),
        (lambda model: model.recommend("7", True), "k must be"),
        (lambda model: model.recommend("7", exclude="test"), "exclude must be"),
        (lambda model: model.recommend("7", fallback="false"), "fallback must be"),
        (lambda model: model.recommend(exclude="train+valid", fallback=True), "fallback=True"),
        (lambda model: model.recommend({"7": ["a"]}), "users must be an id or a list"),
        (lambda model: model.recommend("7", block=pandas.DataFrame({"item": ["a"]})), "DataFrame"),
        (lambda model: model.recommend("7", block={"a": "sold out"}), "No key of block"),
        (lambda model: model.recommend("7", block=[None]), "NoneType"),
        (lambda model: model.recommend(b"7"), "bytes"),
        (lambda model: model.recommend_for("a", block={"7": "b"}), "such as 'new'"),
        (lambda model: model.recommend_for("a", exclude="train+valid"), "known users"),
        (lambda model: model.recommend_for([["a"], ["b"]]), "dict of lists"),
        (lambda model: model.vectors("genres"), "'items' or 'users'"),
        (lambda model: model.evaluate("recommendations.csv"), "not a str"),
    ],
)
def test_invalid_argument_errors(model, call, message):
    with pytest.raises(ConfigError, match=message):
        call(model)


def test_result_larger_than_memory_is_rejected(model, monkeypatch):
    monkeypatch.setattr("graphcf.runtime.memory.get_memory_limit", lambda: 100)
    with pytest.raises(graphcf.ResourceError, match="GB of memory"):
        model.recommend()


@pytest.mark.parametrize(
    "scorer", [build_popularity_scorer(SPLIT), ItemWeights(csr_array(ITEMS @ ITEMS.T))]
)
def test_model_without_vectors(scorer):
    model = build_recommender(scorer)
    assert set(model.recommend("007")["item"]) == {"d", "e"}
    for call in (model.similar, model.vectors, lambda: model.vectors("users")):
        with pytest.raises(ConfigError, match=r"toy has no (item|user) vectors"):
            call()


def test_save_replaces_only_an_earlier_save(model, tmp_path):
    build_recommender(build_popularity_scorer(SPLIT)).save(tmp_path / "saved")
    model.save(str(tmp_path / "saved"))
    loaded = graphcf.load(tmp_path / "saved")
    assert (loaded.recommend(), loaded.metrics) == (model.recommend(), model.metrics)
    for occupied_path in (tmp_path, tmp_path / "saved" / "metrics.json"):
        with pytest.raises(graphcf.OutputError, match="in use"):
            model.save(occupied_path)


def test_matrix_as_model_name_is_rejected():
    with pytest.raises(UserError, match="`data`"):
        graphcf.train(SPLIT.train)


def test_every_error_class_is_exported():
    for error_class in UserError.__subclasses__():
        if error_class.__module__ == "graphcf.errors":
            assert getattr(graphcf, error_class.__name__) is error_class
