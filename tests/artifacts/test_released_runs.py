"""Run directories that released versions wrote: see released_runs/generate.py."""

import json
import logging
import shutil
from pathlib import Path

import pytest

import graphcf
from graphcf.artifacts.run_directory import check_run_directory, read_metrics, read_run_file
from graphcf.config import compose_config
from graphcf.errors import ArtifactError
from graphcf.pipeline import run_pipeline
from graphcf.reports.comparison import add_p_values, assign_baselines, build_comparisons
from graphcf.reports.runs import find_results, group_seeds

pytestmark = pytest.mark.slow

OVERRIDES = [
    "model=lora_ncl",
    "dataset=file",
    "dataset.path=events.csv",
    "dataset.items_path=items.csv",
    "embedding.size=4",
    "model.prototypes=3",
    "model.warmup_epochs=1",
    "trainer.max_epochs=3",
    "trainer.batch_size=100",
    "trainer.precision=float32",
    "device=cpu",
]


@pytest.fixture(params=["0.1.0", "0.2.0"])
def released_run(request, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("released_runs"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Path(request.param)


@pytest.fixture(scope="module")
def run_config():
    return compose_config(OVERRIDES)


def test_complete_run_loads_and_repeats_unchanged(released_run, run_config):
    directory = released_run / "complete"
    expected_record = (directory / "run.json").read_bytes()
    expected_metrics = json.loads((directory / "metrics.json").read_bytes())
    assert run_pipeline(run_config, directory) == expected_metrics
    assert (directory / "run.json").read_bytes() == expected_record
    model = graphcf.load(directory)
    actual = model.evaluate(model.recommend(k=20, exclude="train+valid"))["test"]
    assert actual["ndcg@10"] == pytest.approx(expected_metrics["test"]["ndcg@10"])

    Path("items.csv").write_text(Path("items.csv").read_text().replace("Title 3", "Other"))
    with pytest.raises(ArtifactError, match="items file"):
        run_pipeline(run_config, directory)


def test_interrupted_run_resumes_from_checkpoint(released_run, run_config, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lora_ncl"), "propagate", True)
    with caplog.at_level(logging.INFO, "lora_ncl"):
        actual = run_pipeline(run_config, released_run / "interrupted")
    expected = read_metrics(released_run / "complete")
    assert "Resuming after epoch 2" in caplog.text
    for actual_epoch, expected_epoch in zip(actual["history"], expected["history"], strict=True):
        assert actual_epoch["loss/bpr"] == pytest.approx(expected_epoch["loss/bpr"], rel=1e-4)
    assert actual["test"]["ndcg@10"] == pytest.approx(expected["test"]["ndcg@10"])
    assert "content" in read_run_file(released_run / "interrupted")


def test_report_pools_released_and_current_runs(released_run):
    run_pipeline(compose_config([*OVERRIDES, "seed=1"]), released_run / "current")
    run_pipeline(compose_config(["model=popularity", *OVERRIDES[1:4]]), released_run / "popularity")
    (comparison,) = build_comparisons(group_seeds(find_results([released_run])), [])
    assign_baselines(comparison, "popularity", [])
    add_p_values(comparison, ["ndcg@10", "hit@10"])
    rows = {row.display_name: row for row in comparison.rows}
    assert {label: row.group.seed_count for label, row in rows.items()} == {
        "lora_ncl": 2,
        "popularity": 1,
    }
    assert list(rows["lora_ncl"].p_values) == ["ndcg@10"]  # the releases did not measure hit@10


@pytest.mark.parametrize(
    ("overrides", "expected_correction"),
    [
        (["model=ease", *OVERRIDES[1:4]], "model=lora_ncl dataset.split=random"),
        ([*OVERRIDES, "refit=true"], "dataset.split=random refit=false"),
        (
            [*OVERRIDES, "dataset.split=random", "dataset.target_event=view"],
            "dataset.target_event=null",
        ),
    ],
)
def test_settings_error_names_overrides_to_resume(released_run, overrides, expected_correction):
    with pytest.raises(ArtifactError, match=rf"To resume it, set {expected_correction}\. "):
        check_run_directory(released_run / "interrupted", compose_config(overrides))
