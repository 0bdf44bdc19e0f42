"""The papers' overlays, and the results page that is generated from their runs."""

import json
import os
import subprocess
import sys

import pytest

from experiments.common import REPOSITORY_ROOT, RUN_RECORDS, ResultStore
from experiments.papers.approximations import APPROXIMATIONS
from experiments.papers.cells import (
    format_scores,
    get_paper_job,
    load_seed_records,
    replace_seed,
)
from experiments.papers.claims import compare_jobs, format_claim, select_ncl_job
from experiments.papers.grids import Grid, estimate_cost
from experiments.papers.merging import merge_records
from experiments.papers.page import PAGE_PATH, format_paper_table, render_page
from experiments.papers.published import LORA_NCL, METRIC_NAMES
from experiments.papers.reproduce import TARGETS
from graphcf.config import CONFIG_DIR, compose_config

OVERLAYS = {path.stem for path in CONFIG_DIR.glob("experiment/paper/*.yaml")} - {"grid"}


@pytest.fixture
def record_seeds(tmp_path, monkeypatch):
    """Return a function that records a model's test NDCG@10 by seed, in an empty store."""
    monkeypatch.setattr("experiments.common.RUNS_DIRECTORY", tmp_path)
    monkeypatch.setattr(RUN_RECORDS, "_path", tmp_path / "runs.jsonl")

    def write_records(model, scores, split="a"):
        job = get_paper_job(model, "ml-1m")
        for seed, score in enumerate(scores):
            record = {"split": split, "test": {"ndcg@10": score}}
            RUN_RECORDS.write_record(replace_seed(job, seed).key, record)
        return job

    return write_records


def test_targets_cover_all_overlays():
    assert {overlay for target in TARGETS.values() for overlay in target.overlays} == OVERLAYS


@pytest.mark.slow
@pytest.mark.parametrize("overlay", sorted(OVERLAYS))
def test_overlay_jobs_are_distinct_and_require_no_optional_package(overlay, monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    monkeypatch.setitem(sys.modules, "pecanpy", None)
    configs = [compose_config(job.arguments).as_dict() for job in Grid(overlay, "ml-1m").jobs]
    assert len({json.dumps(config) for config in configs}) == len(configs) > 0


@pytest.mark.slow
def test_sweep_directories_match_job_directories(tmp_path):
    grid = Grid("statistics", "demo")
    environment = os.environ | {"GRAPHCF_EXPERIMENT_RUNS": str(tmp_path)}
    command = [sys.executable, REPOSITORY_ROOT / "train.py", *grid.arguments]
    subprocess.run(command, env=environment, check=True)
    actual = [path.parent.name for path in tmp_path.glob("*/metrics.json")]
    assert actual == [job.run_directory.name for job in grid.jobs]


def test_results_page_matches_records(tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.common.RUNS_DIRECTORY", tmp_path)
    assert render_page() == PAGE_PATH.read_text(encoding="utf-8")


@pytest.mark.parametrize("dataset", sorted(LORA_NCL.keys() - {"ml-1m"}))
def test_cost_estimate_exceeds_ml_1m_on_larger_datasets(dataset):
    job = Grid("table3", "ml-1m").jobs[0]
    assert estimate_cost(job._replace(dataset=dataset)).seconds > estimate_cost(job).seconds


def test_seed_count_expands_only_overlays_that_sweep_seed():
    grid = Grid("whole_lora_ncl", "ml-1m", seed_count=2)
    assert grid.jobs == [replace_seed(get_paper_job("lora_ncl", "ml-1m"), seed) for seed in (0, 1)]
    assert grid.arguments[-1] == "seed=0,1"
    assert Grid("statistics", "ml-1m", 2).arguments == Grid("statistics", "ml-1m").arguments


def test_cell_shows_mean_and_sample_standard_deviation():
    assert format_scores([0.1, 0.2, 0.3]) == "0.2000 ± 0.1000"
    assert format_scores([0.1]) == "0.1000"
    assert format_scores([]) == "not run"


def test_cell_omits_seeds_of_another_split(record_seeds):
    job = record_seeds("ncl", [0.1, 0.2, 0.3])
    assert len(load_seed_records(job)) == 3
    record_seeds("ncl", [0.1, 0.2], split="b")
    assert len(load_seed_records(job)) == 2


# Four seeds in all, with equal variances, have 2 degrees of freedom, so p = 1 − t / √(t² + 2).
@pytest.mark.parametrize(
    ("scores", "baseline_scores", "user_p_value", "is_supported", "expected_text"),
    [
        ([0.3], [0.2, 0.4], 0.01, False, "0.3000 against 0.3000 (users p = 0.01, seeds p = 1)"),
        ([0.3], [0.19, 0.2, 0.21], 0.01, True, "seeds p = 0.013)"),  # t = 10 / √(1 + 1/3)
        ([0.3], [0.1, 0.2, 0.3], 0.01, False, "seeds p = 0.48)"),
        ([0.3], [0.2], 0.01, True, "(users p = 0.01)"),
        ([0.3, 0.32], [0.2, 0.22], 0.01, True, "seeds p = 0.019)"),
        ([0.3, 0.32], [0.2, 0.22], 0.2, False, "(users p = 0.2, "),
        ([0.3, 0.5], [0.2, 0.4], 0.01, False, "seeds p = 0.55)"),
    ],
)
def test_verdict_requires_significance_over_users_and_seeds(
    record_seeds, tmp_path, scores, baseline_scores, user_p_value, is_supported, expected_text
):
    job = record_seeds("lora_ncl", scores)
    baseline = record_seeds("ncl", baseline_scores)
    p_values = ResultStore(tmp_path / "significance.jsonl")
    outcome = compare_jobs(p_values, "label", job, baseline)
    if len(scores + baseline_scores) == 2:
        assert outcome == (False, "label: 0.3000 against 0.2000 (one seed, no test)", True)
    else:
        assert "(seeds p = " in outcome.description
    test_record = {"scores": [scores[0], baseline_scores[0]], "p": user_p_value}
    p_values.write_record(f"{job.key} against {baseline.key}", test_record)
    outcome = compare_jobs(p_values, "label", job, baseline)
    assert outcome.is_supported == is_supported
    assert expected_text in outcome.description


@pytest.mark.parametrize(
    ("scores", "expected_verdict"),
    [([0.5, 0.52], "held"), ([0.2, 0.3], "not significant"), ([0.1, 0.2], "did not hold")],
)
def test_verdict_distinguishes_insignificant_gain_from_loss(
    record_seeds, tmp_path, scores, expected_verdict
):
    jobs = record_seeds("lora_ncl", scores), record_seeds("ncl", [0.2, 0.22])
    outcome = compare_jobs(ResultStore(tmp_path / "significance.jsonl"), "label", *jobs)
    assert format_claim("claim", [outcome, None])[1] == f"**{expected_verdict}**"


def test_loss_is_reported_without_a_test(record_seeds, tmp_path):
    jobs = record_seeds("lora_ncl", [0.2]), record_seeds("ncl", [0.3])
    outcome = compare_jobs(ResultStore(tmp_path / "significance.jsonl"), "label", *jobs)
    assert outcome == (False, "label: 0.2000 against 0.3000 (one seed, no test)", False)


def test_paper_table_labels_sampled_run_until_exact_run_exists(record_seeds):
    def record_and_get_row(job, score):
        record = {"split": "a", "model": {}, "test": dict.fromkeys(METRIC_NAMES, score)}
        RUN_RECORDS.write_record(job.key, record)
        return next(row for row in format_paper_table().splitlines() if "gowalla | `sgl`" in row)

    job = get_paper_job("sgl", "gowalla")
    sampled_row = record_and_get_row(APPROXIMATIONS[job].apply_overrides(job), 0.1)
    assert sampled_row.startswith("| gowalla | `sgl`, sampled | 64 | 1 | 0.1000 ")
    exact_row = record_and_get_row(job, 0.2)
    assert exact_row.startswith("| gowalla | `sgl` | 64 | 1 | 0.2000 ")


@pytest.mark.parametrize(("tuned_score", "is_selected"), [(0.3, True), (0.1, False), (None, False)])
def test_tuned_ncl_is_selected_on_validation(record_seeds, tuned_score, is_selected):
    paper_job = get_paper_job("ncl", "ml-1m", "d256")
    (tuned_job,) = Grid("tuned_ncl", "ml-1m").jobs
    for job, score in ((paper_job, 0.2), (tuned_job, tuned_score)):
        if score:
            metrics = {"valid": {"ndcg@10": score}, "test": {"ndcg@10": 1 - score}}
            RUN_RECORDS.write_record(job.key, {"split": "a", **metrics})
    assert select_ncl_job("ml-1m", "d256") == (tuned_job if is_selected else paper_job)
    assert select_ncl_job("ml-1m", "d64") == get_paper_job("ncl", "ml-1m")


def test_merge_adds_missing_records_and_keeps_existing_ones(tmp_path):
    source = ResultStore(tmp_path / "source" / "runs.jsonl")
    target = ResultStore(tmp_path / "target" / "runs.jsonl")
    source.write_record("shared", {"value": 1})
    source.write_record("new", {"value": 2})
    target.write_record("shared", {"value": 3})
    assert merge_records(tmp_path / "source", tmp_path / "target") == 1
    actual = {key: record["value"] for key, record in target.read_records().items()}
    assert actual == {"shared": 3, "new": 2}
    with pytest.raises(SystemExit, match=r"has no runs\.jsonl"):
        merge_records(tmp_path, tmp_path / "target")
