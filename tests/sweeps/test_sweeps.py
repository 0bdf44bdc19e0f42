"""Grids and searches through the command line. Most tests share one process and one worker."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.hparams.metadata import (
    SESSION_START_INFO_TAG,
    parse_session_start_info_plugin_data,
)

from graphcf.cli.train import main
from graphcf.sweeps.job import stop_worker
from graphcf.sweeps.names import compute_digest

pytestmark = pytest.mark.slow

TRAIN_COMMAND = [sys.executable, str(Path(__file__).parents[2] / "train.py")]
SMALL_DATA = [f"dataset.synthetic.{size}" for size in ("users=60", "items=40", "interactions=800")]
# Models without torch. `fit` logs and checkpoints each epoch, and injects the faults that files
# request. `fit_any` accepts any settings, and its accuracy depends on model.temperature.
TEST_MODELS = """
import os, signal, time
from pathlib import Path
from graphcf.baselines import ease
from graphcf.baselines.popularity import build_popularity_scorer
from graphcf.config import compose_config
from graphcf.settings import Settings

def fit(split, settings: Settings, run):
    seed = run.settings.seed
    last_epoch = int(run.checkpoint.read_text()) if run.checkpoint.exists() else 0
    for epoch in range(last_epoch + 1, 5):
        if epoch == 3 and Path(f"fail-{seed}").exists():
            raise RuntimeError("injected")
        if epoch == 3 and Path(f"kill-{seed}").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if epoch == 3 and Path(f"block-{seed}").exists():
            Path("blocked").touch()
            time.sleep(60)
        with open("epochs.log", "a") as file:
            print(seed, epoch, file=file)
        run.checkpoint.write_text(str(epoch))
    return build_popularity_scorer(split)

class AnySettings(Settings, extra="allow"):
    pass

def fit_any(split, settings: AnySettings, run):
    config = compose_config(["model=ease", f"model.regularisation={100 * settings.temperature}"])
    return ease.fit(split, config.model, run)
"""
FAULTY_GRID = ["-m", "model=popularity", "model._target_=sweep_models.fit", *SMALL_DATA]


def require_plugin(name):
    is_installed = importlib.util.find_spec(f"hydra_plugins.hydra_{name}")
    return pytest.mark.skipif(not is_installed, reason=f"requires hydra-{name.replace('_', '-')}")


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    """The tests share it, because a worker keeps the directory in which it started."""
    directory = tmp_path_factory.mktemp("sweeps")
    (directory / "sweep_models.py").write_text(TEST_MODELS)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        monkeypatch.syspath_prepend(directory)
        monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
        yield directory
        stop_worker()


@pytest.fixture(autouse=True)
def clear_working_directory(working_directory, tmp_path):
    yield
    for path in working_directory.iterdir():
        if path.suffix != ".py":
            path.rename(tmp_path / path.name)


@pytest.fixture
def run_train(capfd, monkeypatch):
    """Run train.py in this process, and return its exit status and output."""
    monkeypatch.setattr("sys.argv", ["train.py"])

    def run_command(*arguments):
        exit_status = 0
        try:
            main(arguments)
        except SystemExit as error:
            exit_status = error.code
        output = capfd.readouterr()
        return SimpleNamespace(returncode=exit_status, stdout=output.out, stderr=output.err)

    return run_command


def run_train_process(*arguments):
    return subprocess.run([*TRAIN_COMMAND, *arguments], capture_output=True, text=True, timeout=200)


def assert_each_epoch_ran_once(seed_count):
    expected = [f"{seed} {epoch}" for seed in range(seed_count) for epoch in (1, 2, 3, 4)]
    assert sorted(Path("epochs.log").read_text().splitlines()) == expected
    assert len(find_complete_runs()) == seed_count
    assert not list(Path("runs").glob("*/.start-*"))


def find_complete_runs():
    return sorted(path.parent for path in Path("runs").glob("*/*/metrics.json"))


def read_validation_scores():
    return {
        run: json.loads((run / "metrics.json").read_text())["valid"]["ndcg@10"]
        for run in find_complete_runs()
    }


def read_search_result():
    (path,) = Path("runs").glob("*/optimization_results.yaml")
    return yaml.safe_load(path.read_text())


@pytest.mark.parametrize(
    "launcher", [None, pytest.param("joblib", marks=require_plugin("joblib_launcher"))]
)
def test_grid_survives_failed_and_killed_jobs_and_resumes(run_train, launcher):
    grid = [*FAULTY_GRID, "seed=0,1,2,3,3"]  # a search too may repeat a job
    fault_files = [Path("fail-1"), Path("kill-2")]
    for path in fault_files:
        path.touch()
    if not launcher:
        stop_worker()  # so that the next worker's output is captured
    first = run_train_process(*grid, f"launcher={launcher}") if launcher else run_train(*grid)
    summary = first.stderr[first.stderr.index("5 jobs") :].splitlines()
    assert first.returncode == 1
    assert len(find_complete_runs()) == 2
    assert summary[0] == "5 jobs: 2 finished, 1 were complete already, 2 failed."
    assert summary[1].endswith("seed=1: RuntimeError: injected")
    assert "seed=2: the process was killed" in summary[2]
    assert first.stderr.count("60 users") == 1  # the data was prepared once

    for path in fault_files:
        path.unlink()
    second = run_train(*grid)
    assert second.returncode == 0
    assert "2 finished, 3 were complete already" in second.stderr
    assert_each_epoch_ran_once(4)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_grid_resumes_after_signal(run_train, signal_number):
    Path("block-1").touch()
    grid = [*FAULTY_GRID, "seed=0,1,2"]
    with subprocess.Popen([*TRAIN_COMMAND, *grid], stderr=subprocess.PIPE, text=True) as process:
        while not Path("blocked").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal_number)
        stderr = process.communicate(timeout=30)[1]  # returns once the worker has exited too
    assert signal_number == signal.SIGKILL or "repeat the command" in stderr
    Path("block-1").unlink()
    assert run_train(*grid).returncode == 0
    assert_each_epoch_ran_once(3)


@require_plugin("submitit_launcher")
def test_submitit_reports_failure_and_shares_runs(run_train):
    grid = ["-m", "model=ease", "hydra.sweep.dir=runs/grid", *SMALL_DATA]
    first = run_train_process(*grid, "model.regularisation=-1,50", "launcher=submitit_local")
    assert first.returncode == 1
    assert "1 finished, 0 were complete already, 1 failed" in first.stderr
    assert "model.regularisation=-1: Input should be greater than 0" in first.stderr
    second = run_train(*grid, "model.regularisation=50,???")
    assert "0 finished, 1 were complete already, 1 failed" in second.stderr


@require_plugin("submitit_launcher")
def test_slurm_config_requests_thread_count(run_train):
    output = run_train("launcher=slurm", "threads=4", "--cfg=all").stdout
    launcher = OmegaConf.create(output).hydra.launcher
    assert launcher["_target_"].endswith("SlurmLauncher")
    assert launcher["cpus_per_task"] == 4


def test_ray_config_composes_or_names_extra(run_train):
    """`--cfg` only composes. No test starts Ray, which opens network connections."""
    result = run_train("launcher=ray", "threads=4", "--cfg=all")
    if importlib.util.find_spec("hydra_plugins.hydra_ray_launcher"):
        assert OmegaConf.create(result.stdout).hydra.launcher.ray.remote.num_cpus == 4
    else:
        assert "pip install 'graphcf[ray]'" in result.returncode


@require_plugin("optuna_sweeper")
def test_search_overlay_maximizes_validation_metric_and_resumes(run_train):
    search = ["search=ncl", "model=lora_ncl", "model._target_=sweep_models.fit_any", *SMALL_DATA]
    search.append("hydra.sweeper.n_trials=3")
    assert run_train(*search).returncode == 0
    scores = read_validation_scores()
    result = read_search_result()
    best_config = yaml.safe_load((max(scores, key=scores.get) / "config.yaml").read_text())
    assert len(scores) == 3
    assert result["best_value"] == max(scores.values()) > min(scores.values())
    assert result["best_params"]["model.temperature"] == best_config["model"]["temperature"]
    assert "0 finished, 3 were complete already" in run_train(*search).stderr


@require_plugin("optuna_sweeper")
def test_custom_search_maximizes_and_rejects_seed(run_train):
    search = ["-m", "model=ease", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", *SMALL_DATA]
    search += ["hydra.sweeper.sampler.seed=0", "model.regularisation=tag(log,interval(0.1,1e4))"]
    assert "must not choose seed" in run_train(*search, "seed=0,1").returncode
    assert not find_complete_runs()
    run_train(*search)
    scores = read_validation_scores().values()
    assert read_search_result()["best_value"] == max(scores) > min(scores)


def test_experiment_overlay_sweeps_without_multirun_flag(run_train, monkeypatch):
    monkeypatch.delenv("GRAPHCF_EXPERIMENT_RUNS", raising=False)
    command = ["experiment=paper/statistics", "dataset=demo", "seed=0,1"]
    assert "name: demo" in run_train(*command[:2], "--cfg", "job").stdout
    assert run_train(*command).returncode == 0
    assert find_complete_runs() == [
        Path(f"runs/experiments/dataset=demo,model=popularity,seed={seed}") for seed in (0, 1)
    ]


def test_config_dir_overlay_sweeps_without_multirun_flag(run_train):
    overlay = Path("my conf/experiment/seeds.yaml")
    overlay.parent.mkdir(parents=True)
    hydra_config = "{mode: MULTIRUN, sweeper: {params: {seed: '3,4'}}}"
    overlay.write_text(f"# @package _global_\nhydra: {hydra_config}\n")
    result = run_train("--config-dir", "my conf", "experiment=seeds", "model=popularity")
    assert "2 finished" in result.stderr


def test_model_sweep_accepts_setting_absent_from_default_model(run_train):
    overrides = ["model.half_life_days=3", "model=trending,personal_frequency"]
    assert "2 jobs" in run_train("-m", *overrides).stderr
    (directory,) = Path("runs").iterdir()
    assert directory.name == f"grid-{compute_digest(','.join(overrides))}"
    assert [path.name for path in sorted(directory.glob("model*"))] == [
        f"{overrides[0]},model={name}" for name in ("personal_frequency", "trending")
    ]


@pytest.mark.parametrize(
    "overlay",
    ["experiment=paper/table3", pytest.param("search=ncl", marks=require_plugin("optuna_sweeper"))],
)
def test_paper_overlay_accepts_ncl_settings(run_train, overlay):
    assert "temperature: 0.25" in run_train(overlay, "model.temperature=0.25", "--cfg=job").stdout


def test_callback_outside_whitelist_is_rejected(run_train):
    override = "+hydra.callbacks.other._target_=graphcf.settings.Settings"
    assert "whitelist" in run_train("model=popularity", override).returncode


def test_sweep_over_unnamed_setting_is_rejected(run_train):
    result = run_train("-m", "model=popularity", "threads=1,2")
    assert "threads cannot be swept" in result.returncode


def test_grid_rejects_changed_items_file(run_train):
    rows = [f"u{user},i{(user + step) % 9}\n" for user in range(9) for step in range(5)]
    Path("events.csv").write_text("user,item\n" + "".join(rows))
    grid = ["-m", "model=popularity", "dataset=file", "dataset.path=events.csv", "seed=0,1"]
    for title in ("Old", "New"):
        Path("items.csv").write_text(f"item,title\ni1,{title}\n")
        result = run_train(*grid, "dataset.items_path=items.csv")
    assert "0 were complete already, 2 failed" in result.stderr
    assert "items file" in result.stderr


def test_extended_grid_keeps_complete_runs(run_train):
    grid = ["-m", "model=popularity", "hydra.sweep.dir=runs/grid"]
    run_train(*grid, "dataset.seed=1,2")
    assert "1 finished, 2 were complete already" in run_train(*grid, "dataset.seed=0,1,2").stderr
    runs = find_complete_runs()
    assert [run.name for run in runs] == [f"dataset.seed={n},model=popularity" for n in range(3)]
    assert len({json.loads((run / "run.json").read_text())["split"] for run in runs}) == 3
    events = EventMultiplexer().AddRunsFromDirectory("runs/grid").Reload()
    tags = events.PluginRunToTagToContent("hparams").values()
    sessions = [parse_session_start_info_plugin_data(tag[SESSION_START_INFO_TAG]) for tag in tags]
    assert sorted(session.hparams["dataset.seed"].number_value for session in sessions) == [0, 1, 2]
