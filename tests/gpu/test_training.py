"""Training on a GPU: captured steps, repeatability, and agreement with the CPU."""

import numpy as np
import pytest
import torch

from graphcf.data.synthetic import synthetic_split
from graphcf.errors import ResourceError
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from graphcf.ops.backend import use_backend
from graphcf.runtime.run import Run
from lora_ncl.losses import rows_of
from lora_ncl.models.lightgcn import LightGCN
from lora_ncl.models.lora_ncl_plus import LoRANCLPlus
from lora_ncl.trainer import train
from tests.lora_ncl.helpers import MODEL_CLASSES, PAPER_MODELS, build_config, fit_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA GPU")

SPLIT = synthetic_split(1100, 500, 30_000)
OVERRIDES = ["device=cuda", "embedding=d64", "trainer.batch_size=2000", "trainer.max_epochs=4"]
MODELS = PAPER_MODELS | {
    "lora_ncl_plus": ["model=lora_ncl_plus", "model.shortlist=0", "model.steps_per_epoch=12"]
}


def fit_on_gpu(name, *overrides, **run_fields):
    overrides = [*MODELS[name], *OVERRIDES, "trainer.precision=auto", *overrides]
    return fit_model(*overrides, split=SPLIT, **run_fields)


def get_losses(run):
    return [{k: v for k, v in epoch.items() if "loss/" in k} for epoch in run.history.epochs]


@pytest.mark.parametrize("name", MODELS)
def test_captured_steps_equal_eager_steps(name, monkeypatch):
    overrides = ["model.warmup_epochs=2"] if name == "lora_ncl" else []
    replays = []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    captured, captured_run = fit_on_gpu(name, *overrides)
    replay_count = len(replays)
    monkeypatch.setattr(MODEL_CLASSES.get(name, LoRANCLPlus), "capturable", False)
    eager, eager_run = fit_on_gpu(name, *overrides)
    assert len(replays) == replay_count > 40
    assert get_losses(captured_run) == get_losses(eager_run)
    np.testing.assert_array_equal(captured.users, eager.users)
    np.testing.assert_array_equal(captured.items, eager.items)


@pytest.mark.parametrize("name", MODELS)
def test_triton_training_matches_plain_torch(name):
    actual_scorer, actual = fit_on_gpu(name)
    with use_backend("reference"):
        _, expected = fit_on_gpu(name)
    for losses, expected_losses in zip(get_losses(actual), get_losses(expected), strict=True):
        assert losses == pytest.approx(expected_losses, rel=0.02)
    best_epoch = actual.history.epochs[actual.selection.best_epoch - 1]
    for metric, value in evaluate_scorer(actual_scorer, SPLIT, "valid").items():
        assert best_epoch[f"valid/{metric}"] == pytest.approx(value, abs=2e-3)


@pytest.mark.parametrize("name", ["lora_ncl", "xsimgcl", "lora_ncl_plus"])
def test_resumed_run_equals_uninterrupted_run(name, tmp_path):
    fit_on_gpu(name, "trainer.max_epochs=2", checkpoint=tmp_path / "checkpoint.pt")
    resumed, resumed_run = fit_on_gpu(name, checkpoint=tmp_path / "checkpoint.pt")
    expected, expected_run = fit_on_gpu(name)
    assert get_losses(resumed_run) == get_losses(expected_run)
    np.testing.assert_array_equal(resumed.users, expected.users)


def test_run_moves_between_devices(tmp_path):
    for epoch, device in enumerate(["cpu", "cuda", "cpu", "cuda"], 1):
        overrides = [f"device={device}", f"trainer.max_epochs={epoch}"]
        _, moved = fit_on_gpu("lora_ncl", *overrides, checkpoint=tmp_path / "checkpoint.pt")
    _, expected = fit_on_gpu("lora_ncl", "device=cpu")
    for term in ("loss/bpr", "loss/structure"):
        assert get_losses(moved)[3][term] == pytest.approx(get_losses(expected)[3][term], rel=0.03)


def test_plugin_with_host_synchronization_trains_eagerly():
    class Plugin(LightGCN):
        def losses(self, batch):
            z = rows_of(self.final_embeddings(), batch)
            margins = (z.users * (z.positives - z.negatives)).sum(dim=1)
            return {"hinge": (1 - margins[margins < 1]).sum() / len(batch.users.unique())}

    config = build_config("model=lightgcn", *OVERRIDES, "trainer.learning_rate=0.02")
    run = Run(config.run)
    train(Plugin, SPLIT, config.model, run)
    assert run.history.epochs[-1]["loss/hinge"] < 0.7 * run.history.epochs[0]["loss/hinge"]


def test_out_of_memory_keeps_checkpoint(tmp_path, monkeypatch):
    checkpoint = tmp_path / "checkpoint.pt"
    fit_on_gpu("lightgcn", "trainer.max_epochs=1", checkpoint=checkpoint)
    with monkeypatch.context() as patch, pytest.raises(ResourceError, match=r"embedding\.size"):
        patch.setattr(LightGCN, "before_epoch", lambda *_: torch.empty(2**40, device="cuda"))
        fit_on_gpu("lightgcn", checkpoint=checkpoint)
    resumed, _ = fit_on_gpu("lightgcn", checkpoint=checkpoint)
    np.testing.assert_array_equal(resumed.users, fit_on_gpu("lightgcn")[0].users)


def test_oversized_job_is_rejected_with_estimate():
    config = build_config("model=lightgcn", *OVERRIDES)
    with pytest.raises(ResourceError, match=r"needs about 9,000\.0 GB of memory and cuda has"):
        train(LightGCN, SPLIT, config.model, Run(config.run), required_bytes=9e12)
