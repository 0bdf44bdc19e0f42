"""Real jobs of two processes, on the loopback interface."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

import graphcf
from graphcf.artifacts.model_store import load_model
from graphcf.artifacts.run_directory import read_metrics, read_run_file
from graphcf.assessment import measure_test_metrics
from graphcf.config import compose_config
from graphcf.pipeline import run_pipeline
from graphcf.runtime.deadline import use_deadline
from graphcf.scorers.two_stage import TwoStage
from lora_ncl.training.checkpoint import load_checkpoint
from tests.distributed.job import RUNS, interrupt_run, train_run

pytestmark = pytest.mark.slow

REPOSITORY_ROOT = Path(__file__).parents[2]
TORCHRUN = [
    *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]
ENVIRONMENT = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


@pytest.fixture(scope="module")
def job_directory(tmp_path_factory, single_directory):
    """It follows `single_directory`, so that the two processes load its compiled kernels."""
    directory = tmp_path_factory.mktemp("job")
    interrupt_run("sharded", directory / "from_one_process")
    command = [*TORCHRUN, "-m", "tests.distributed.job", directory]
    subprocess.run(command, cwd=REPOSITORY_ROOT, env=ENVIRONMENT, check=True)
    return directory


@pytest.fixture(scope="module")
def single_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("single")
    for name in RUNS:
        train_run(name, directory / name)
    return directory


def get_scores(directory):
    return [epoch["valid/ndcg@10"] for epoch in read_metrics(directory)["history"]]


@pytest.mark.parametrize("name", RUNS)
def test_job_matches_one_process(name, job_directory, single_directory):
    directories = job_directory / name, single_directory / name
    actual, expected = map(read_metrics, directories)
    # Sharded and sequence models draw other random numbers in each process.
    tolerance = {"itemknn": 0, "lora_ncl": 1e-3}.get(name, 0.03)
    assert actual["test"]["ndcg@10"] == pytest.approx(expected["test"]["ndcg@10"], abs=tolerance)
    assert actual.keys() == expected.keys() and actual["model"].keys() == expected["model"].keys()
    assert [actual[key] == expected[key] for key in ("dataset", "popularity")] == [True, True]
    actual, expected = map(read_run_file, directories)
    assert (actual["split"], actual["content"]) == (expected["split"], expected["content"])
    assert actual["machine"]["processes"] == 2
    actual, expected = ({path.name for path in x.iterdir()} for x in directories)
    assert actual == expected


def test_saved_model_gives_the_reported_metrics_with_and_without_cache(job_directory):
    model = load_model(job_directory / "sharded")
    assert isinstance(model.scorer, TwoStage)
    expected = read_metrics(job_directory / "sharded")["test"]
    for scorer in (model.scorer, replace(model.scorer, cache=None)):
        report = measure_test_metrics(scorer, model.split, compose_config([]).run.evaluation)
        assert report.metrics["test"] == pytest.approx(expected, abs=1e-6)


def test_resumed_job_equals_uninterrupted_job(job_directory):
    actual, expected = (load_model(job_directory / name).scorer for name in ("resumed", "sharded"))
    np.testing.assert_array_equal(actual.retriever.users, expected.retriever.users)
    np.testing.assert_array_equal(actual.cache.items, expected.cache.items)


def test_checkpoint_resumes_under_another_world_size(job_directory, single_directory):
    assert len(list(job_directory.glob("interrupted/checkpoint.pt.shards/*"))) == 2
    train_run("sharded", job_directory / "interrupted")
    for name, expected in (
        ("interrupted", get_scores(job_directory / "sharded")),
        ("from_one_process", get_scores(single_directory / "sharded")),
    ):
        actual = get_scores(job_directory / name)
        assert actual[0] == expected[0] and actual[1:] != expected[1:]
        assert actual == pytest.approx(expected, abs=0.02)


def test_divided_recommendations_equal_those_of_one_process(job_directory, tmp_path):
    model = graphcf.load(job_directory / "sharded")
    model.recommend(None, 3, block=model.item_ids[:9]).save(tmp_path / "expected.csv")
    actual_rows, expected_rows = (
        [line.split(",")[:3] for line in path.read_text().splitlines()]
        for path in (job_directory / "recommendations.csv", tmp_path / "expected.csv")
    )
    assert actual_rows == expected_rows and len(actual_rows) == 901


@pytest.mark.parametrize("rank", [0, 1])
def test_every_process_gets_the_error(rank, job_directory):
    errors = json.loads((job_directory / f"errors-{rank}.json").read_text())
    assert "Process 1 has seed=1, expected seed=0" in errors["settings"]
    assert "holds a run with other settings" in errors["other_run"]
    assert "Process 1 cannot see" in errors["unshared"]


def test_killed_worker_ends_job_which_resumes(tmp_path):
    overrides = [*RUNS["lora_ncl"][:-1], "embedding=d16", "device=cpu", "trainer.patience=1000"]
    overrides += [
        "trainer.max_epochs=999",
        "trainer.batch_size=4096",
        "trainer.validation_users=100",
    ]
    command = [*TORCHRUN, REPOSITORY_ROOT / "train.py", *overrides]
    with subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, stderr=subprocess.PIPE) as job:
        while job.poll() is None and not list(tmp_path.glob("runs/*/checkpoint.pt")):
            time.sleep(0.01)
        workers = psutil.Process(job.pid).children()
        next(worker for worker in workers if worker.environ().get("RANK") == "1").kill()
        output = job.communicate()[1].decode()
    (directory,) = (tmp_path / "runs").iterdir()
    assert job.returncode == 1
    assert "Error: Process 0 of 2" in output
    assert f"To resume, repeat the command with hydra.run.dir={directory}" in output
    stored_history = load_checkpoint(directory / "checkpoint.pt")["history"]
    with use_deadline(0):  # one more epoch
        history = run_pipeline(compose_config(overrides), directory)["history"]
    assert history[:-1] == stored_history
