import itertools
import json
import os
import shutil
from dataclasses import dataclass, fields, is_dataclass, replace

import numpy as np
import pytest
from scipy.sparse import csr_array, issparse

import graphcf
from graphcf import ArtifactError, Recommender
from graphcf.artifacts import model_store
from graphcf.artifacts.model_store import (
    ARRAYS_FILE,
    DESCRIPTION_FILE,
    METRICS_FILE,
    SavedModel,
    load_model,
    save_model,
)
from graphcf.baselines.popularity import build_popularity_scorer
from graphcf.data.split import Split
from graphcf.scorers import Factors, ItemWeights, Scorer
from graphcf.scorers.stored_candidates import StoredCandidates

PARTITION_CODES = np.array([[1, 1, 2, 3], [0, 1, 1, 3], [1, 0, 0, 0]])
SPLIT = Split.from_matrices(
    *(csr_array(code == PARTITION_CODES) for code in (1, 2, 3)),
    user_ids=["007", "7", "café"],
    item_ids=["NA", "=1", "a\tb", "12345678901234567890"],
    titles=["One", "", "Two\nlines", "四"],
    genres=[("Drama",), (), ("Drama", "War"), ()],
)
VECTORS = np.random.default_rng(0).random((4, 2), np.float32)
FACTORS = Factors(VECTORS[:3], np.asfortranarray(VECTORS), VECTORS[:, 0], VECTORS[::-1])
SCORERS = [
    build_popularity_scorer(SPLIT),
    FACTORS,
    StoredCandidates(FACTORS, SPLIT.valid + SPLIT.test),
    ItemWeights(csr_array(VECTORS @ VECTORS.T)),
    ItemWeights(csr_array((4, 4), dtype=np.float32), VECTORS),
]


@pytest.fixture
def directory(tmp_path):
    save_model(SavedModel("toy", FACTORS, SPLIT, False), tmp_path / "model")
    return tmp_path / "model"


def assert_identical(actual, expected):
    assert type(actual) is type(expected)
    if is_dataclass(expected):
        for field in fields(expected):
            assert_identical(getattr(actual, field.name), getattr(expected, field.name))
    elif issparse(expected):
        assert_identical(actual.toarray(), expected.toarray())
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert actual == expected


def build_version(number):
    model = SavedModel(str(number), replace(FACTORS, bias=FACTORS.bias + number), SPLIT, False)
    return Recommender(model, {"version": number})


def load_version(directory):
    """Return the number of the saved version, after checking that all its files agree."""
    model = graphcf.load(directory)
    number = model.metrics["version"]
    assert (model.name, model.recommend()) == (str(number), build_version(number).recommend())
    return number


@pytest.mark.parametrize("scorer", SCORERS)
def test_round_trip_over_earlier_model(directory, scorer):
    model = SavedModel("other", scorer, SPLIT, True, {"min_rating": 4.0})
    save_model(model, directory)
    assert_identical(replace(load_model(directory.parent), checksum=None), model)
    assert {path.name for path in directory.iterdir()} == {ARRAYS_FILE, DESCRIPTION_FILE}
    assert len({path.stat().st_mode for path in directory.iterdir()}) == 1


def test_round_trip_of_every_split_field(directory):
    events = replace(
        SPLIT.events,
        values=np.array([np.nan, *range(7)]),
        timestamps=1.7e9 + np.arange(8) / 1000,
        types=np.arange(8, dtype=np.int16) % 2,
        type_names=("view", "buy"),
        value_kind="quantity",
        has_dates=True,
    )
    split = replace(
        SPLIT,
        events=events,
        method="global_time",
        counts={"rows": 9},
        target_type=1,
        valid_start=1.5,
        test_start=2.5,
        test_end=np.inf,
        filtered=SPLIT.test,
        item_features=csr_array(VECTORS),
    )
    save_model(SavedModel("toy", FACTORS, split, False), directory)
    assert_identical(load_model(directory).split, split)


def test_new_scorer_class_is_saved_and_served(tmp_path):
    @dataclass(frozen=True)
    class Negated(Scorer):
        base: Scorer

        @property
        def item_count(self):
            return self.base.item_count

        def compute_scores(self, queries):
            return -self.base.compute_scores(queries)

    Recommender(SavedModel("toy", Negated(SCORERS[0]), SPLIT, False), {}).save(tmp_path)
    assert graphcf.load(tmp_path).recommend("café").to_dict() == {"café": ["a\tb", "=1"]}


@pytest.mark.parametrize("name", [ARRAYS_FILE, DESCRIPTION_FILE])
@pytest.mark.slow
def test_flipped_bit_or_truncation_is_detected(directory, name):
    original = (directory / name).read_bytes()
    for offset in range(0, len(original) - 1, 7):
        flipped = original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :]
        for contents in (original[:offset], flipped):
            (directory / name).write_bytes(contents)
            with pytest.raises(ArtifactError, match="is corrupt"):
                load_model(directory)


def test_missing_file_errors(directory):
    (directory / METRICS_FILE).write_text("{")
    with pytest.raises(ArtifactError, match=f"{METRICS_FILE} is corrupt"):
        graphcf.load(directory)
    (directory / ARRAYS_FILE).unlink()
    with pytest.raises(ArtifactError, match=ARRAYS_FILE):
        load_model(directory)
    (directory / DESCRIPTION_FILE).unlink()
    with pytest.raises(ArtifactError, match="no saved model"):
        load_model(directory.parent)
    with pytest.raises(ArtifactError, match="not a directory"):
        load_model(directory / "absent")


def test_newer_format_is_rejected(directory):
    (directory / DESCRIPTION_FILE).write_text(json.dumps({"format": 99}))
    with pytest.raises(ArtifactError, match="newer graphcf"):
        load_model(directory)


def build_invalid_empty_matrix():
    matrix = csr_array((3, 4), dtype=np.float32)
    matrix.indptr[2] = 10**9
    return matrix


@pytest.mark.parametrize(
    ("scorer", "split", "message"),
    [
        (FACTORS, replace(SPLIT, events=replace(SPLIT.events, item_ids=list("abc"))), "its 3 ids"),
        (ItemWeights(np.eye(5, dtype=np.float32)), SPLIT, "scorer has indices outside"),
        (replace(FACTORS, links=SPLIT.train), SPLIT, r"links.shape=\(3, 4\), expected \(4, 4\)"),
        (StoredCandidates(FACTORS, build_invalid_empty_matrix()), SPLIT, "is corrupt"),
    ],
)
def test_inconsistent_arrays_are_rejected(tmp_path, scorer, split, message):
    save_model(SavedModel("toy", scorer, split, False), tmp_path)
    with pytest.raises(ArtifactError, match=message):
        load_model(tmp_path)


def test_state_before_every_file_operation_is_one_whole_version(tmp_path, monkeypatch):
    """A copy of the directory before each operation is what a kill at that point would leave."""
    build_version(1).save(tmp_path / "model")
    snapshots = []
    copy_directory = shutil.copytree

    def copy_before(operation):
        def run_operation(*args, **kwargs):
            snapshots.append(tmp_path / str(len(snapshots)))
            copy_directory(tmp_path / "model", snapshots[-1])
            return operation(*args, **kwargs)

        return run_operation

    with monkeypatch.context() as patch:
        for name in ("replace", "fsync", "rmdir"):
            patch.setattr(os, name, copy_before(getattr(os, name)))
        patch.setattr(model_store, "save_file", copy_before(model_store.save_file))
        build_version(2).save(tmp_path / "model")

    versions = [load_version(snapshot) for snapshot in snapshots]
    assert versions == sorted(versions) and versions.count(1) >= 4 and versions.count(2) >= 4
    for snapshot in snapshots:
        build_version(3).save(snapshot)
        assert load_version(snapshot) == 3
        assert len(list(snapshot.iterdir())) == 3


def test_failed_write_keeps_earlier_model(tmp_path):
    build_version(1).save(tmp_path)
    model = build_version(2)
    model.metrics["unserializable"] = object()
    with pytest.raises(TypeError):
        model.save(tmp_path)
    assert load_version(tmp_path) == 1
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("function_name", ["_compute_checksum", "load_file", "_check_indices"])
def test_load_during_save_returns_one_version(tmp_path, monkeypatch, function_name):
    build_version(1).save(tmp_path)
    function = getattr(model_store, function_name)
    call_counter = itertools.count()

    def save_before_first_call(*args):
        if next(call_counter) == 0:
            build_version(2).save(tmp_path)
        return function(*args)

    monkeypatch.setattr(model_store, function_name, save_before_first_call)
    assert load_version(tmp_path) == 2
