"""The sequence models' steps trace without a GPU, and train on one."""

import numpy as np
import pytest
import torch

from graphcf.data.load import load_split
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from lora_ncl.models.next_item import NextItemModel
from lora_ncl.models.sasrec import SASRec
from tests.gpu.helpers import trace_step
from tests.lora_ncl.helpers import build_config, build_trainer, fit_model

pytest.importorskip("triton")
pytestmark = pytest.mark.slow

CASES = [
    pytest.param(NextItemModel, ["model=next_item"], id="next_item"),
    pytest.param(SASRec, ["model=sasrec", "model.negatives=64"], id="sasrec"),
    pytest.param(SASRec, ["model=sasrec", "model.negatives=null"], id="sasrec-full"),
]


@pytest.fixture(scope="module")
def timed_split():
    sizes = ["users=1000", "items=200", "interactions=10000"]
    overrides = [f"dataset.synthetic.{size}" for size in sizes]
    config = build_config("model=sasrec", "dataset=shop", "dataset.split=leave_last", *overrides)
    return load_split(config.dataset).drop_test()


@pytest.mark.parametrize(("model_class", "overrides"), CASES)
def test_step_is_capturable(model_class, overrides, timed_split):
    trainer = build_trainer(*overrides, split=timed_split, model_class=model_class)
    batch = trainer.model.batches(np.random.default_rng(0))[0]
    assert model_class.capturable
    assert batch.timestamps is not None
    assert trace_step(trainer, batch, "meta")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA GPU")
@pytest.mark.parametrize(("model_class", "overrides"), CASES)
def test_gpu_fit_repeats_and_matches_cpu_accuracy(model_class, overrides, timed_split):
    overrides = [*overrides, "trainer.max_epochs=6", "trainer.learning_rate=0.01"]
    metrics = []
    for device in ("cpu", "cuda", "cuda"):
        scorer, _ = fit_model(*overrides, f"device={device}", split=timed_split)
        metrics.append(evaluate_scorer(scorer, timed_split, "valid")["ndcg@50"])
    assert metrics[1] == metrics[2] == pytest.approx(metrics[0], rel=0.15)
