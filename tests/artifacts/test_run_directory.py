"""Detection of changed data and corrupt files when a run is repeated."""

import json
from pathlib import Path

import pytest

from graphcf.artifacts.per_user import PER_USER_FILE, load_per_user
from graphcf.artifacts.run_directory import read_metrics, read_run_file
from graphcf.config import compose_config
from graphcf.errors import ArtifactError
from graphcf.pipeline import run_pipeline

pytestmark = pytest.mark.slow

PATHS = ["dataset.path=events.csv", "dataset.items_path=items.csv"]
EVENTS = "user,item,rating,timestamp,event\n" + "".join(
    f"u{user},i{(user + step) % 15},4,{1_700_000_000 + 100 * step},view\n"
    for user in range(12)
    for step in range(10)
)
ITEMS = "item,title,genres\n" + "".join(f"i{item},Old {item},Drama\n" for item in range(15))


@pytest.fixture(scope="module")
def run_config():
    return compose_config(["model=popularity", "dataset=file", "dataset.split=random", *PATHS])


@pytest.fixture
def run_directory(run_config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("events.csv").write_text(EVENTS)
    Path("items.csv").write_text(ITEMS)
    run_pipeline(run_config, tmp_path / "run")
    return tmp_path / "run"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def flip_last_bytes(path):
    data = path.read_bytes()
    path.write_bytes(data[:-200] + bytes(byte ^ 0x10 for byte in data[-200:]))


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text", "message"),
    [
        ("items.csv", "Old", "New", "items file"),
        ("items.csv", "Drama", "Comedy", "items file"),
        ("events.csv", ",4,", ",5,", "values"),
        ("events.csv", "1700000000", "1700000001", "timestamps"),
        ("events.csv", "view", "purchase", "types"),
        ("events.csv", "u0,i0,", "u0,i14,", "interactions"),
    ],
)
def test_changed_data_is_rejected(
    run_config, run_directory, file_name, old_text, new_text, message
):
    expected_files = read_files(run_directory)
    original_text = Path(file_name).read_text()
    Path(file_name).write_text(original_text.replace(old_text, new_text, 1))
    with pytest.raises(ArtifactError, match=f"other data: .*{message}"):
        run_pipeline(run_config, run_directory)
    Path(file_name).write_text(original_text)
    run_pipeline(run_config, run_directory)
    assert read_files(run_directory) == expected_files


def test_auto_split_must_resolve_to_stored_method(run_directory):
    run_config = compose_config(["model=popularity", "dataset=file", "dataset.split=auto", *PATHS])
    with pytest.raises(ArtifactError, match=r"To resume it, set dataset\.split=random\."):
        run_pipeline(run_config, run_directory)


def test_complete_run_with_corrupt_model_is_rejected(run_config, run_directory):
    flip_last_bytes(max((run_directory / "model").iterdir(), key=lambda path: path.stat().st_size))
    with pytest.raises(ArtifactError, match="corrupt"):
        run_pipeline(run_config, run_directory)


def test_corrupt_or_missing_per_user_file_is_rejected(run_directory):
    path = run_directory / PER_USER_FILE
    assert len(load_per_user(run_directory)["ndcg@10"]) == 12
    metrics = read_metrics(run_directory)
    metrics["test"]["ndcg@10"] += 0.01
    (run_directory / "metrics.json").write_text(json.dumps(metrics))
    with pytest.raises(ArtifactError, match="ndcg@10 differs"):
        load_per_user(run_directory)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ArtifactError, match="corrupt"):
        load_per_user(run_directory)
    path.unlink()
    with pytest.raises(ArtifactError, match="missing"):
        load_per_user(run_directory)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 1', "corrupt"),
        ("[]", "no format number"),
        ('{"format": 1}', "lacks"),
        ('{"format": 99}', "newer graphcf"),
    ],
)
def test_invalid_json_file_is_rejected(tmp_path, text, message):
    for file_name, read_file in (("run.json", read_run_file), ("metrics.json", read_metrics)):
        (tmp_path / file_name).write_text(text)
        with pytest.raises(ArtifactError, match=f"{file_name}.*{message}"):
            read_file(tmp_path)
