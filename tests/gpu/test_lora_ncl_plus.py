"""The device-resident step and the second stage of lora_ncl_plus."""

import numpy as np
import pytest
import torch

from graphcf.config import compose_config
from graphcf.data.synthetic import synthetic_split
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from graphcf.ops.backend import use_backend
from graphcf.runtime.run import Run
from graphcf.scorers.serialization import encode_value
from lora_ncl.models.lora_ncl_plus import LoRANCLPlus
from lora_ncl.reranking.fitting import fit_reranker
from lora_ncl.trainer import Trainer

pytestmark = pytest.mark.slow
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA GPU")

SPLIT = synthetic_split(1100, 300, 20_000)
OVERRIDES = [
    "model=lora_ncl_plus",
    "embedding=d32",
    "model.negatives=64",
    "model.steps_per_epoch=8",
]


def fit_model(*overrides, **run_fields):
    config = compose_config([*OVERRIDES, "trainer.max_epochs=3", "trainer.patience=3", *overrides])
    run = Run(config.run, **run_fields)
    return config.fit(SPLIT, config.model, run), run


def assert_similar_training(run, reference_run):
    """The back ends draw different masks and negatives."""
    for epoch, reference in zip(run.history.epochs, reference_run.history.epochs, strict=True):
        assert epoch["loss/hidden_edges"] == pytest.approx(reference["loss/hidden_edges"], rel=0.02)
        assert epoch["valid/ndcg@10"] == pytest.approx(reference["valid/ndcg@10"], abs=0.02)


@pytest.mark.parametrize("device", ["cuda", "meta"])
def test_step_traces_without_synchronization(device):
    pytest.importorskip("triton")
    from tests.gpu.helpers import trace_step

    config = compose_config([*OVERRIDES, "device=cpu"])
    run = Run(config.run)
    with use_backend("reference"):
        model = LoRANCLPlus(SPLIT, config.model, run)
        batch = model.batches(np.random.default_rng(0))[0]
    assert trace_step(Trainer(model, SPLIT, run), batch, device)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_gpu)])
def test_checkpoint_moves_between_back_ends(device, tmp_path):
    for epoch in (1, 2, 3):
        backend = "cpu" if epoch == 2 else "reference" if device == "cpu" else "cuda"
        overrides = f"device={'cpu' if epoch == 2 else device}", f"trainer.max_epochs={epoch}"
        with use_backend(backend):
            _, run = fit_model("model.shortlist=0", *overrides, checkpoint=tmp_path / "state.pt")
    assert_similar_training(run, fit_model("model.shortlist=0", "device=cpu")[1])


@requires_gpu
def test_both_stages_repeat_exactly():
    first_arrays = {}
    second_arrays = {}
    for arrays in (first_arrays, second_arrays):
        encode_value(fit_model("device=cuda")[0], "scorer", arrays)
    assert first_arrays["scorer.reranker.output_weights"].any()
    np.testing.assert_equal(first_arrays, second_arrays)


@requires_gpu
def test_captured_reranker_fit_matches_cpu():
    expected, run = fit_model("device=cpu")
    settings = compose_config(OVERRIDES).model
    actual = fit_reranker(expected.retriever, settings, SPLIT, run, "cuda")
    np.testing.assert_allclose(
        actual.reranker.hidden_weights, expected.reranker.hidden_weights, atol=0.01
    )
    expected_metrics = evaluate_scorer(expected, SPLIT, "test")
    assert evaluate_scorer(actual, SPLIT, "test") == pytest.approx(expected_metrics, abs=2e-3)
