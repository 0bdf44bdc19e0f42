"""The training loop that every gradient-trained model shares."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from graphcf.data.split import Split
from graphcf.errors import TrainingError
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from graphcf.ops.adam import Adam
from graphcf.ops.backend import is_device_resident, select_backend
from graphcf.ops.precision import use_precision
from graphcf.runtime.allocator import reuse_freed_memory
from graphcf.runtime.capture import CapturedStep
from graphcf.runtime.console import show_progress
from graphcf.runtime.deadline import get_remaining_seconds
from graphcf.runtime.devices import (
    require_device_memory,
    select_device,
    use_global_seed,
    use_training_device,
)
from graphcf.runtime.run import Run
from graphcf.scorers import Scorer
from lora_ncl.training.checkpoint import CheckpointWriter, load_checkpoint
from lora_ncl.training.parallel import ModelReplica
from lora_ncl.training.stopping import should_stop
from lora_ncl.training.trainable import TrainableModel
from lora_ncl.training.validation import DeviceValidator

logger = logging.getLogger(__name__)

# Measured peak memory: float32 matrices of (users + items) × dim, and bytes for each interaction.
_PEAK_MATRIX_COUNT = 22
_PEAK_INTERACTION_BYTES = 140
_GPU_BLOCK_BYTES = 10**9  # the blocks of scores and of logits
# On a GPU, writing a checkpoint can take as long as an epoch.
_GPU_CHECKPOINT_INTERVAL_SECONDS = 10.0


def train[ScorerType: Scorer](
    build: Callable[..., TrainableModel[ScorerType]],
    split: Split,
    settings: Any,
    run: Run,
    width: int = 1,
    required_bytes: float | None = None,
) -> ScorerType:
    """Train `build(split, settings, run)`, and return the scorer of its best validation epoch.

    Under `graphcf.runtime.deadline.use_deadline`, no epoch but the first starts unless it is
    expected to end in time.

    Args:
        width: The dimension of the final embeddings, as a multiple of `embedding.size`.
        required_bytes: The peak memory, if the estimate for a graph model does not apply.
    """
    device = select_device("cpu" if getattr(build, "cpu_only", False) else run.settings.device)
    embedding_dim = run.settings.embedding.size * width
    if required_bytes is None:
        matrix_count = _PEAK_MATRIX_COUNT
        if device.type == "cpu":
            matrix_count = getattr(build, "cpu_peak_matrix_count", matrix_count)
        required_bytes = 4 * matrix_count * sum(split.train.shape) * embedding_dim
        required_bytes += _PEAK_INTERACTION_BYTES * split.train.nnz
        required_bytes += _GPU_BLOCK_BYTES if device.type == "cuda" else 0
    require_device_memory(
        device,
        required_bytes,
        f"Training {split.user_count:,} users and {split.item_count:,} items with "
        f"{embedding_dim} dimensions",
        "Lower embedding.size, or drop rare users and items with dataset.k_core.",
    )
    with use_training_device(device):
        with run.timer.time_stage("Initialising"):
            model = build(split, settings, run)
        logger.info("Training on %s.", model.device)
        run.model_metadata["device"] = str(model.device)
        with use_precision(run.settings.trainer.precision):
            best_arrays = Trainer(model, split, run).fit()
        return model.build_final_scorer(tree_map(Tensor.cpu, best_arrays))


class Trainer:
    """Optimizes `model`, with validation, early stopping and checkpoints.

    Use it inside `use_training_device`. In a job of several processes, each has one.
    """

    def __init__(self, model: TrainableModel, split: Split, run: Run) -> None:
        self.model = model.to(model.device)
        self.replica = ModelReplica(model, split)
        self.replica.broadcast_state(include_parameters=True)
        self.group = self.replica.group
        self.run = run
        self.settings = run.settings.trainer
        self.evaluation = run.settings.evaluation
        self.split = split.sample_validation_users(self.settings.validation_users)
        self.optimizer = Adam(model.parameters(), self.settings.learning_rate)
        self.best_arrays: Any = []
        self.last_epoch = self.settings.max_epochs
        if run.prior_selection:
            self.last_epoch = run.prior_selection.best_epoch
        has_cuda_backend = model.device.type == "cuda" and select_backend(model.device) == "cuda"
        self.captures_steps = model.capturable and has_cuda_backend and self.group.size == 1
        # The epoch's sum of each loss term, on the device, for each tuple of names.
        self._loss_sums: dict[tuple[str, ...], Tensor] = {}
        self._checkpoint_time = time.perf_counter()

    def fit(self) -> Any:
        """Train, or resume from `run.checkpoint`, and return the best epoch's exported arrays."""
        run = self.run
        if run.checkpoint and self.group.broadcast_value(run.checkpoint.exists()):
            users = self.split.events.global_users
            self.load_state_dict(load_checkpoint(run.checkpoint, self.replica.user_rows, users))
            logger.info("Resuming after epoch %d.", len(run.history.epochs))
        try:
            self._run_epochs()
            self.wait_for_checkpoint()
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                self.wait_for_checkpoint()
            raise
        finally:
            # It refers back to self, so its graphs would be freed only by the garbage collector.
            vars(self).pop("_captured_step", None)
        return self.best_arrays

    @reuse_freed_memory()  # for one epoch at a time, or heap fragmentation accumulates
    def train_epoch(self, epoch: int, advance: Callable[[float], None]) -> dict[str, float]:
        """Run the steps of `epoch`, and return the values to log. `advance` reports progress."""
        start_time = time.perf_counter()
        model = self.model
        # An epoch's random state depends on the seed alone, so checkpoints need not store it.
        seed_sequence = np.random.SeedSequence([self.run.settings.seed, epoch])
        rng = np.random.default_rng(seed_sequence)
        stream = self.group.rank if model.divides_batches else 0
        noise_seed, global_seed = seed_sequence.generate_state(2 * stream + 2)[-2:].tolist()
        model.noise.manual_seed(noise_seed)
        decay = self.settings.learning_rate_decay ** (epoch - 1)
        self.optimizer.learning_rate = self.settings.learning_rate * decay
        with use_global_seed(model.device, global_seed):
            values = model.before_epoch(epoch, rng)
            self.replica.broadcast_state(include_parameters=False)
            batches = model.batches(rng)
            run_step = self._prepare_step()
            for batch in batches:
                run_step(batch)
                if not is_device_resident(model.device):
                    self._read_loss_sums(epoch)  # here it costs nothing to detect NaN early
                advance(1 / len(batches))
        loss_sums = self._read_loss_sums(epoch)
        losses = {f"loss/{name}": total / len(batches) for name, total in loss_sums.items()}
        return {**values, **losses, "seconds/epoch": time.perf_counter() - start_time}

    def run_step(self, batch: Any) -> None:
        """Update the parameters with `batch`, without a host synchronization."""
        losses = self.model.losses(batch)
        terms = self.replica.compute_gradients(torch.stack(list(losses.values())))
        self.optimizer.step()
        self.model.after_step()
        self.optimizer.zero_grad()
        names = tuple(losses)
        if names not in self._loss_sums:
            self._loss_sums[names] = torch.zeros_like(terms, dtype=torch.float64)
        self._loss_sums[names] += terms

    @torch.no_grad()
    @use_precision("float32")
    def validate_epoch(self, epoch: int) -> dict[str, float]:
        """Return the metrics of `epoch`, and keep it if it is the best or there are none."""
        arrays = tree_map(Tensor.detach, self.model.export_arrays())
        if self.group.any(not all((array < torch.inf).all() for array in tree_leaves(arrays))):
            raise self._build_divergence_error("the embeddings became NaN or infinite", epoch)
        cutoffs, names = self.evaluation.cutoffs, self.evaluation.metrics
        if not self.split.has_validation:
            metrics = {}
        elif compute_scores := self.model.build_score_function(arrays):
            metrics = self._device_validator.evaluate_scores(compute_scores, cutoffs, names)
        else:
            scorer = self.model.build_scorer(tree_map(Tensor.cpu, arrays))
            metrics = evaluate_scorer(scorer, self.split, "valid", cutoffs, metrics=names)
        best_score = max(self._get_scores(), default=-1)
        if not metrics or metrics[self.evaluation.selection_metric] > best_score:
            self.best_arrays = tree_map(Tensor.clone, arrays)
            self.run.selection.best_epoch = epoch
        return {f"valid/{name}": value for name, value in metrics.items()}

    def is_finished(self) -> bool:
        """Return whether the last epoch is complete, or early stopping applies."""
        if len(self.run.history.epochs) >= self.last_epoch:
            return True
        scores = self._get_scores()
        patience = self.settings.patience
        return bool(scores) and should_stop(scores, patience, self.model.warmup_epochs)

    def state_dict(self) -> dict[str, Any]:
        """Return the contents of a checkpoint."""
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "best": self.best_arrays,
            "best_epoch": self.run.selection.best_epoch,
            "history": self.run.history.epochs,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a result of `state_dict`, which may come from another device."""
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.best_arrays = state["best"]
        self.run.selection.best_epoch = state["best_epoch"]
        for values in state["history"]:
            self.run.history.record_epoch(values)
        self.run.timer.resumed_seconds = state["history"][-1]["seconds/elapsed"]

    def save_checkpoint(self) -> None:
        """Start writing the state to `run.checkpoint`. Training may continue meanwhile."""
        self._checkpoint_writer.save(self.state_dict(), constant_keys=["best"])

    def wait_for_checkpoint(self) -> None:
        """Block until the last checkpoint is on disk."""
        if self.run.checkpoint:
            self._checkpoint_writer.wait()

    @cached_property
    def _checkpoint_writer(self) -> CheckpointWriter:
        assert self.run.checkpoint is not None
        user_rows = self.replica.user_rows if self.replica.is_sharded else None
        return CheckpointWriter(self.run.checkpoint, self.group, user_rows)

    @cached_property
    def _device_validator(self) -> DeviceValidator:
        return DeviceValidator(self.split, self.model.device)

    @cached_property
    def _captured_step(self) -> CapturedStep:
        return CapturedStep(self.run_step, [self.model.noise])

    def _run_epochs(self) -> None:
        run = self.run
        completed_epochs = len(run.history.epochs)
        is_finished = self.is_finished()
        with show_progress("Training, at most", self.last_epoch, completed_epochs) as advance:
            while not is_finished:
                epoch = len(run.history.epochs) + 1
                start_time = time.perf_counter()
                values = self.train_epoch(epoch, advance)
                values |= self.validate_epoch(epoch)
                run.history.record_epoch(values | {"seconds/elapsed": run.timer.elapsed_seconds})
                is_finished = self.is_finished()
                is_late = time.perf_counter() - start_time > get_remaining_seconds()
                if not is_finished and self.group.any(is_late):
                    is_finished = run.model_metadata["stopped_by_deadline"] = True
                self._save_checkpoint_if_due(is_finished)
                is_best = run.selection.best_epoch == epoch
                logger.info(_format_epoch(epoch, values, self.evaluation.selection_metric, is_best))

    def _prepare_step(self) -> Callable[[Any], None]:
        """Reset the gradients and the loss sums, and return this epoch's step function."""
        self.optimizer.zero_grad()
        if not self.captures_steps:
            self._loss_sums.clear()
            return self.run_step
        tensors = [*self.model.parameters(), *self.model.buffers()]
        addresses = [(tensor.data_ptr(), tensor.shape) for tensor in tensors]
        state_key = (self.model.get_capture_key(), self.optimizer.learning_rate, *addresses)
        if self._captured_step.set_state_key(state_key):
            self._loss_sums.clear()
        for sums in self._loss_sums.values():
            sums.zero_()
        return self._captured_step

    def _read_loss_sums(self, epoch: int) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for names, sums in self._loss_sums.items():
            for name, value in zip(names, sums.cpu().flatten().tolist(), strict=True):
                if not np.isfinite(value):
                    raise self._build_divergence_error(f"the {name} loss became {value}", epoch)
                totals[name] += value
        return totals

    def _save_checkpoint_if_due(self, is_finished: bool) -> None:
        interval = _GPU_CHECKPOINT_INTERVAL_SECONDS if self.model.device.type == "cuda" else 0
        is_due = is_finished or time.perf_counter() - self._checkpoint_time >= interval
        if self.run.checkpoint and self.group.any(is_due):
            self.save_checkpoint()
            self._checkpoint_time = time.perf_counter()

    def _get_scores(self) -> list[float]:
        key = f"valid/{self.evaluation.selection_metric}"
        return [values[key] for values in self.run.history.epochs if key in values]

    def _build_divergence_error(self, cause: str, epoch: int) -> TrainingError:
        return TrainingError(
            f"Training diverged in epoch {epoch}: {cause}. Lower trainer.learning_rate (now "
            f"{self.settings.learning_rate:g}), model.init_scale or the loss weights."
        )


def _format_epoch(epoch: int, values: dict[str, float], metric_key: str, is_best: bool) -> str:
    loss = sum(value for name, value in values.items() if name.startswith("loss/"))
    line = f"epoch {epoch:3d}  {values['seconds/epoch']:6.2f} s  loss {loss:.4f}"
    if (score := values.get(f"valid/{metric_key}")) is None:
        return line
    line += f"  valid {metric_key.upper()} {score:.4f}"
    return f"{line}  best" if is_best else line
