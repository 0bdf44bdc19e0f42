"""Compare with RecBole on the same split, settings and thread count.

python -m experiments.lora_ncl.beside_recbole PEERS_PYTHON agreement agreement-ngcf
python -m experiments.lora_ncl.beside_recbole PEERS_PYTHON ncl-ml-1m ncl-gowalla …

`make peers` builds the environment of PEERS_PYTHON. Results go to results/beside_recbole.json.
"""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, NamedTuple

import numpy as np
import torch
import typer
from numba.core.codegen import ll
from scipy import sparse

from experiments.common import Record, run_training
from graphcf.config import Config, compose_config
from graphcf.data.load import load_split
from graphcf.data.split import PARTITION_NAMES, Split
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from graphcf.io.atomic import write_text
from graphcf.ops.cpu.tile import HAS_BFLOAT16
from graphcf.ops.precision import use_precision
from graphcf.runtime.run import Run
from graphcf.runtime.threads import get_thread_count
from graphcf.scorers import Factors
from lora_ncl.models.ncl import NCL
from lora_ncl.models.ngcf import NGCF

EXPERIMENT_DIRECTORY = Path(__file__).resolve().parent
RESULTS_PATH = EXPERIMENT_DIRECTORY / "results" / "beside_recbole.json"


class TimingCase(NamedTuple):
    """The overrides of one comparison, and the number of RecBole's steps to time."""

    overrides: list[str]
    step_count: int


NCL_WITHOUT_WARMUP = ["model=ncl", "model.warmup_epochs=0"]
TIMING_CASES = {
    "ncl-ml-1m": TimingCase([*NCL_WITHOUT_WARMUP, "dataset=ml-1m"], 9),
    "ncl-ml-1m-float32": TimingCase(
        [*NCL_WITHOUT_WARMUP, "dataset=ml-1m", "trainer.precision=float32"], 9
    ),
    "ncl-gowalla": TimingCase([*NCL_WITHOUT_WARMUP, "dataset=gowalla"], 3),
    "ncl-ml-1m-d256": TimingCase([*NCL_WITHOUT_WARMUP, "dataset=ml-1m", "embedding=d256"], 5),
    "lightgcn-ml-1m": TimingCase(["model=lightgcn", "dataset=ml-1m"], 9),
    "ngcf-ml-1m": TimingCase(["model=ngcf", "dataset=ml-1m"], 9),
    "sgl-ml-1m": TimingCase(["model=sgl", "dataset=ml-1m"], 5),
}
CASE_NAMES = ("agreement", "agreement-ngcf", *TIMING_CASES)
# Each RecBole setting, and the key of graphcf's `model` group that supplies it.
RECBOLE_SETTINGS = {
    "reg_weight": "l2_weight",
    "ssl_temp": "temperature",
    "ssl_tau": "temperature",
    "ssl_reg": "structure_weight",
    "proto_reg": "prototype_weight",
    "num_clusters": "prototypes",
    "alpha": "alpha",
    "message_dropout": "message_dropout",
    "drop_ratio": "edge_dropout",
    "ssl_weight": "contrast_weight",
}


def run_recbole(
    python: Path, task: str, directory: Path, config: Config, split: Split, step_count: int = 0
) -> Record:
    """Run `task` of recbole_side.py on `split`, exchanging files in `directory`."""
    for name in PARTITION_NAMES:
        sparse.save_npz(directory / f"{name}.npz", getattr(split, name))
    values = config.model.model_dump()
    settings = {name: values[key] for name, key in RECBOLE_SETTINGS.items() if key in values}
    settings["embedding_size"] = config.run.embedding.size
    job = {"model": config.model_name, "settings": settings, "steps": step_count}
    (directory / "job.json").write_text(json.dumps(job))
    subprocess.run([python, EXPERIMENT_DIRECTORY / "recbole_side.py", task, directory], check=True)
    return json.loads((directory / "result.json").read_text())


def measure_epoch_times(python: Path, directory: Path, case: TimingCase) -> Record:
    """Return both epoch times. graphcf's is a real run's second, with its E-step and sampling."""
    overrides = [*case.overrides, "device=cpu", "trainer.batch_size=4096"]  # RecBole's size
    config = compose_config(overrides)
    split = load_split(config.dataset)
    recbole_seconds = run_recbole(python, "time", directory, config, split, case.step_count)[
        "epoch"
    ]
    seconds = run_training([*overrides, "trainer.max_epochs=2"])["seconds"]["epochs"][-1]
    return {
        "graphcf": seconds,
        "recbole": recbole_seconds,
        "ratio": recbole_seconds / seconds,
        "cpu": ll.get_host_cpu_name(),
        "bfloat16": HAS_BFLOAT16,
        "threads": get_thread_count(),
    }


def measure_agreement(python: Path, directory: Path, dataset: str = "ml-1m") -> Record:
    """Return the relative error of each loss and its gradient, and the metrics' absolute error."""
    overrides = [
        f"dataset={dataset}",
        "device=cpu",
        "model.alpha=1",  # RecBole omits α from the prototype loss
        "model.init=svd",  # so that the metrics are far from zero
        "model.init_scale=8",
    ]
    config = compose_config([*NCL_WITHOUT_WARMUP, *overrides])
    split = load_split(config.dataset)
    rng = np.random.default_rng(0)
    model = NCL(split, config.model, Run(config.run))
    model.before_epoch(1, rng)
    batch = model.batches(rng)[0]
    np.savez(
        directory / "inputs.npz",
        user_embeddings=model.users.data,
        item_embeddings=model.items.data,
        user_clusters=model.user_prototypes.clusters,
        item_clusters=model.item_prototypes.clusters,
        user_centroids=model.user_prototypes.centroids,
        item_centroids=model.item_prototypes.centroids,
        **batch._asdict(),
    )
    reference = run_recbole(python, "agreement", directory, config, split)

    result = {}
    for precision in ("float32", "auto"):
        with use_precision(precision):
            losses = model.losses(batch)
        losses["bpr+l2"] = losses.pop("bpr") + losses.pop("l2")
        for name, loss in losses.items():
            gradients = torch.autograd.grad(loss, (model.users, model.items), retain_graph=True)
            reference_gradient = np.load(directory / f"{name}.npy")
            error_norm = np.linalg.norm(torch.cat(gradients).numpy() - reference_gradient)
            result[f"{name}, {precision}"] = {
                "loss": abs(loss.item() / reference[name] - 1),
                "gradient": float(error_norm / np.linalg.norm(reference_gradient)),
            }

    embeddings = model.final_embeddings()
    users = embeddings.users.detach().numpy()
    items = embeddings.items.detach().numpy()
    scorer = Factors(users, items, np.zeros(len(items), np.float32), items)
    split.trained_items[:] = True  # RecBole also ranks the items without a training interaction
    for partition in ("valid", "test"):
        metrics = evaluate_scorer(scorer, split, partition)
        errors = [abs(metrics[name] - value) for name, value in reference[partition].items()]
        result[partition] = {
            "ndcg@10": metrics["ndcg@10"],
            "largest metric difference": max(errors),
        }
    return result


def measure_ngcf_agreement(python: Path, directory: Path) -> Record:
    """Return the relative error of NGCF's loss, and of each parameter's gradient, in float32."""
    overrides = ["model.message_dropout=0", "model.l2_weight=1"]  # both terms are then visible
    config = compose_config(["model=ngcf", "dataset=demo", "device=cpu", *overrides])
    split = load_split(config.dataset)
    model = NGCF(split, config.model, Run(config.run))
    batch = model.batches(np.random.default_rng(0))[0]
    np.savez(
        directory / "inputs.npz",
        user_embeddings=model.users.data,
        item_embeddings=model.items.data,
        weights=torch.stack(list(model.weights)).detach(),
        **batch._asdict(),
    )
    reference = run_recbole(python, "agreement-ngcf", directory, config, split)
    loss = sum(model.losses(batch).values())
    loss.backward()
    gradients = {
        "users": model.users.grad,
        "items": model.items.grad,
        "weights": torch.stack([weight.grad for weight in model.weights]),
        "biases": torch.stack([bias.grad for bias in model.biases]),
    }
    result = {"loss": abs(loss.item() / reference["loss"] - 1)}
    for name, expected in np.load(directory / "gradients.npz").items():
        error_norm = np.linalg.norm(gradients[name].numpy() - expected)
        result[f"gradient of {name}"] = float(error_norm / np.linalg.norm(expected))
    return result


def compare_with_recbole(
    peers_python: Path, cases: Annotated[list[str], typer.Argument(help=", ".join(CASE_NAMES))]
) -> None:
    """Measure, print and record each of CASES."""
    if not set(cases) <= set(CASE_NAMES):
        raise typer.BadParameter(f"CASES is {cases}; expected any of {', '.join(CASE_NAMES)}")
    for name in cases:
        with TemporaryDirectory() as directory:
            if name == "agreement":
                result = measure_agreement(peers_python, Path(directory))
            elif name == "agreement-ngcf":
                result = measure_ngcf_agreement(peers_python, Path(directory))
            else:
                result = measure_epoch_times(peers_python, Path(directory), TIMING_CASES[name])
        print(name, json.dumps(result, indent=2))
        records = json.loads(RESULTS_PATH.read_text()) if RESULTS_PATH.exists() else {}
        write_text(RESULTS_PATH, json.dumps(records | {name: result}, indent=2) + "\n")


if __name__ == "__main__":
    typer.run(compare_with_recbole)
