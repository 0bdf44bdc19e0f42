import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array, random_array

from graphcf.data.split import TEST, Split
from graphcf.data.synthetic import synthetic_split
from graphcf.errors import ArtifactError, ResourceError, TrainingError
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from graphcf.ops.backend import use_backend
from graphcf.runtime.deadline import get_remaining_seconds, use_deadline
from graphcf.runtime.run import Run
from graphcf.scorers import ItemWeights
from lora_ncl.trainer import train
from lora_ncl.training.checkpoint import load_checkpoint
from lora_ncl.training.stopping import should_stop
from lora_ncl.training.trainable import TrainableModel
from lora_ncl.training.validation import DeviceValidator
from tests.lora_ncl.helpers import SPLIT, build_config, build_trainer, fit_model

EARLY_STOPPING = ["model=bpr", "trainer.learning_rate=0.05", "trainer.patience=3"]


def find_stopping_epoch(scores, patience, warmup_epochs=0):
    return next(n for n in range(1, 99) if should_stop(scores[:n], patience, warmup_epochs))


def test_stopping_rule_matches_worked_examples():
    plateau = [1, 2, 5, 4, 4, 3, 4, 4, 4, 4, 4]
    assert find_stopping_epoch(plateau, 3) == 6
    assert find_stopping_epoch(plateau, 1) == 4
    assert find_stopping_epoch(plateau, 3, warmup_epochs=6) == 9
    recovery = [18, 10, 11, 12, 13, 14, 17, 19, 20, 19, 19, 19, 19]
    assert find_stopping_epoch(recovery, 3) == 12


def test_fit_returns_best_epoch_and_refit_repeats_it():
    scorer, run = fit_model(*EARLY_STOPPING)
    scores = [epoch["valid/ndcg@10"] for epoch in run.history.epochs]
    assert run.selection.best_epoch == np.argmax(scores) + 1 < len(scores) < 300
    assert evaluate_scorer(scorer, SPLIT, "valid")["ndcg@10"] == max(scores)
    _, refit = fit_model("model=bpr", split=SPLIT.merge_all(), prior_selection=run.selection)
    assert len(refit.history.epochs) == run.selection.best_epoch


def test_learning_rate_decay_matches_exponential_scheduler():
    trainer = build_trainer("model=bpr", "trainer.learning_rate_decay=0.5")
    model = build_trainer("model=bpr").model
    batches = model.batches(np.random.default_rng(0))
    trainer.model.batches = lambda _: batches
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)
    for epoch in (1, 2, 3):
        trainer.train_epoch(epoch, lambda _: None)
        for batch in batches:
            sum(model.losses(batch).values()).backward()
            optimizer.step()
            optimizer.zero_grad()
        scheduler.step()
    torch.testing.assert_close(trainer.model.users, model.users)


def test_fit_is_independent_of_test_events():
    items = np.where(SPLIT.partitions == TEST, 0, SPLIT.events.items).astype(np.int32)
    changed_split = replace(SPLIT, events=replace(SPLIT.events, items=items))
    expected, _ = fit_model("model=lora_ncl", "trainer.max_epochs=3")
    actual, _ = fit_model("model=lora_ncl", "trainer.max_epochs=3", split=changed_split)
    np.testing.assert_array_equal(actual.users, expected.users)


def test_rows_without_training_events_are_zero():
    matrix = SPLIT.train.toarray()
    matrix[5, :] = matrix[:, 8] = 0
    ids = (SPLIT.user_ids, SPLIT.item_ids)
    split = Split.from_matrices(csr_array(matrix), SPLIT.valid, SPLIT.test, *ids)
    scorer, _ = fit_model("model=lora_ncl", "trainer.max_epochs=1", split=split)
    assert not scorer.users[5].any() and not scorer.items[8].any()
    assert scorer.users[6].any()


@pytest.mark.parametrize("model", ["bpr", "lora_ncl"])
def test_divergence_error_names_cause(model, each_backend):
    with pytest.raises(TrainingError, match=r"epoch 1: the \w+ loss became .*learning_rate"):
        fit_model(f"model={model}", "trainer.learning_rate=1e30")


def test_oversized_job_is_rejected_with_estimate(monkeypatch):
    monkeypatch.setattr("graphcf.runtime.memory.get_memory_limit", lambda: 10**7)
    with pytest.raises(ResourceError, match=r"needs about 0\.1 GB"):
        fit_model("model=lora_ncl", "embedding.size=4096")


@pytest.mark.parametrize(("seconds", "expected_epochs"), [(0, 1), (3600, 3)])
def test_deadline_stops_training_after_epoch(seconds, expected_epochs):
    with use_deadline(seconds), use_deadline(7200):
        _, run = fit_model("model=bpr", "trainer.max_epochs=3")
    assert len(run.history.epochs) == expected_epochs
    assert run.model_metadata.get("stopped_by_deadline", False) == (expected_epochs < 3)
    assert get_remaining_seconds() == math.inf


class LinearAutoencoder(TrainableModel):
    """Its scorer is not `Factors`, and its dropout uses torch's default generator."""

    def __init__(self, split, settings, run):
        super().__init__(run)
        self.interactions = torch.tensor(split.train.toarray())
        self.weights = torch.nn.Parameter(torch.zeros(split.item_count, split.item_count))

    def batches(self, rng):
        return [None] * 3

    def losses(self, batch):
        predictions = F.dropout(self.interactions) @ self.weights
        return {"squared_error": F.mse_loss(predictions, self.interactions)}

    def export_arrays(self):
        return {"weights": self.weights}

    def build_scorer(self, arrays):
        return ItemWeights(arrays["weights"].numpy())


def test_custom_scorer_is_selected_and_resumes_exactly(tmp_path):
    def fit_autoencoder(epoch_count, checkpoint=None):
        config = build_config(*EARLY_STOPPING, f"trainer.max_epochs={epoch_count}")
        run = Run(config.run, checkpoint)
        return train(LinearAutoencoder, SPLIT, None, run), run

    rng_state = torch.get_rng_state()
    expected, run = fit_autoencoder(50)
    scores = [epoch["valid/ndcg@10"] for epoch in run.history.epochs]
    assert evaluate_scorer(expected, SPLIT, "valid")["ndcg@10"] == max(scores) > scores[-1]
    fit_autoencoder(1, tmp_path / "checkpoint.pt")
    actual, resumed_run = fit_autoencoder(50, tmp_path / "checkpoint.pt")
    np.testing.assert_array_equal(actual.weights, expected.weights)
    assert [epoch["valid/ndcg@10"] for epoch in resumed_run.history.epochs] == scores
    assert torch.get_rng_state().equal(rng_state)


@pytest.mark.parametrize("item_count", [40, 3500], ids=["short_rows", "grouped_columns"])
@pytest.mark.parametrize("has_item_weights", [False, True])
def test_device_validation_equals_evaluate_scorer(item_count, has_item_weights, monkeypatch):
    monkeypatch.setattr("lora_ncl.training.validation._CPU_CHUNK_SCORES", 50 * item_count)
    split = synthetic_split(120, item_count, 1500 + 2 * item_count)
    model = build_trainer("model=lightgcn", split=split).model
    model.item_bias = lambda: 0.01 * torch.randn(item_count, generator=model.noise.manual_seed(0))
    if has_item_weights:
        weights = random_array((item_count, item_count), density=0.02, dtype=np.float32, rng=0)
        model.item_links = weights.tocsr
    with torch.no_grad(), use_backend("reference"):
        arrays = model.export_arrays()
        compute_scores = model.build_score_function(arrays)
        actual = DeviceValidator(split, model.device).evaluate_scores(compute_scores)
    assert actual == pytest.approx(evaluate_scorer(model.build_scorer(arrays), split, "valid"))
    assert actual["recall@50"] > 0


@pytest.mark.parametrize("byte_count", [0, 500, -16])
def test_truncated_checkpoint_is_rejected(byte_count, tmp_path):
    checkpoint = tmp_path / "checkpoint.pt"
    fit_model("model=bpr", "trainer.max_epochs=1", checkpoint=checkpoint)
    checkpoint.write_bytes(checkpoint.read_bytes()[:byte_count])
    with pytest.raises(ArtifactError, match=r"checkpoint\.pt is corrupt"):
        fit_model("model=bpr", "trainer.max_epochs=1", checkpoint=checkpoint)


def test_format_1_checkpoint_resumes_and_newer_format_is_rejected(tmp_path):
    checkpoint = tmp_path / "checkpoint.pt"
    fit_model("model=bpr", "trainer.max_epochs=1", checkpoint=checkpoint)
    torch.save(load_checkpoint(checkpoint) | {"format": 1}, checkpoint)
    actual, _ = fit_model("model=bpr", "trainer.max_epochs=3", checkpoint=checkpoint)
    expected, _ = fit_model("model=bpr", "trainer.max_epochs=3")
    np.testing.assert_array_equal(actual.users, expected.users)
    checkpoint.write_text('{"format": 4}')
    with pytest.raises(ArtifactError, match="newer graphcf"):
        load_checkpoint(checkpoint)
