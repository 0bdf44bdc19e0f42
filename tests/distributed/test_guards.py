"""The device of each process, the device-resident loop on shards, and rejected jobs."""

import numpy as np
import pytest
import torch

from graphcf.cli.recommend import recommend_items
from graphcf.config import compose_config
from graphcf.data.synthetic import synthetic_split
from graphcf.errors import ConfigError, DataError, ResourceError
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from graphcf.job import load_process_split
from graphcf.ops.backend import use_backend
from graphcf.runtime.devices import select_device
from graphcf.runtime.distributed import ProcessGroup, use_process_group
from graphcf.runtime.distributed.launch import get_world_size
from graphcf.runtime.run import Run
from tests.lora_ncl.helpers import SPLIT, build_config
from tests.thread_group import run_in_threads


def test_each_process_of_a_host_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    group = ProcessGroup()
    vars(group).update(rank=3, size=4, local_rank=1, local_size=2)
    with use_process_group(group):
        devices = [str(select_device(setting)) for setting in ("auto", "cuda:1", "cpu")]
        assert devices == ["cuda:1", "cuda:2", "cpu"]
        with pytest.raises(ResourceError, match="runs 2 processes, expected at most one for each"):
            select_device("cuda:2")


@pytest.mark.parametrize(
    "overrides",
    [
        (
            "model=lora_ncl_plus",
            "model.steps_per_epoch=2",
            "model.shortlist=0",
            "model.kernel.neighbors=0",
        ),
        ("model=lightgcn",),
    ],
)
def test_device_resident_loop_validates_like_one_process(overrides):
    config = build_config(*overrides, "trainer.max_epochs=1")

    def fit_model(group):
        run = Run(config.run)
        with use_backend("reference"):
            scorer = config.fit(SPLIT, config.model, run)
        return scorer, run.history.epochs[0]["valid/ndcg@10"]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lora_ncl.models.lora_ncl_plus.select_score_weights", lambda x, *_: x)
        (scorer, score), (other_scorer, other_score) = run_in_threads(2, fit_model)
    np.testing.assert_array_equal(scorer.users, other_scorer.users)
    np.testing.assert_array_equal(scorer.items, other_scorer.items)
    assert score == other_score == pytest.approx(evaluate_scorer(scorer, SPLIT, "valid")["ndcg@10"])


def test_processes_with_different_events_are_rejected():
    config = compose_config(["model=itemknn"])
    splits = [synthetic_split(20, 20, count) for count in (100, 101)]
    with pytest.raises(DataError, match="Process 1 has loaded other events than process 0"):
        run_in_threads(2, lambda group: load_process_split(config, lambda _: splits[group.rank]))


def test_only_torchrun_starts_a_job_and_only_for_all_users(monkeypatch, tmp_path):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert get_world_size() == 1
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "job")
    with pytest.raises(ConfigError, match="Only --all can run under torchrun"):
        recommend_items(tmp_path, user=["u1"])
