"""Each baseline's CPU time beside a peer's, on one thread and the same data.

python -m experiments.baselines.speed [CASE …] [--sansa-python PYTHON]

It measures each unrecorded CASE, such as `ials,ml-1m`, and prints every row. `make peers` installs
implicit. The `sansa` cases need an interpreter with the package sansa, and scikit-sparse below 0.5.
"""

import json
import os
import subprocess
from functools import cache, partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import torch
import typer
from scipy import sparse

from experiments.baselines import plain_torch
from experiments.common import (
    DEFAULT_PEERS_PYTHON,
    Record,
    ResultStore,
    measure_cpu_seconds,
    print_table,
)
from graphcf.config import compose_config
from graphcf.data.load import load_split
from graphcf.data.split import Split
from graphcf.data.synthetic import synthetic_split
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from graphcf.runtime.run import Run
from graphcf.runtime.threads import use_threads
from graphcf.scorers import Factors, ItemWeights, Scorer
from lora_ncl.models.directau import DirectAU
from lora_ncl.models.simgcl import SimGCL
from lora_ncl.trainer import Trainer
from lora_ncl.training.sampling import Triples

EXPERIMENT_DIRECTORY = Path(__file__).resolve().parent
RECORDS_PATH = EXPERIMENT_DIRECTORY / "results" / "speed.jsonl"
VALIDATION_USER_COUNT = 3000
STEP_COUNT = 4  # the first is not timed
# Each case's peer and overrides. implicit has no frequency-scaled penalty.
HU_OBJECTIVE = ("model.frequency_power=0", "model.unobserved_weight=0.1", "model.regularisation=10")
CASES = {
    "ials,ml-1m": ("implicit", HU_OBJECTIVE),
    "ials,gowalla-lightgcn": ("implicit", HU_OBJECTIVE),
    "sansa,ml-1m": ("sansa, CHOLMOD", ()),
    "sansa,gowalla-lightgcn": ("sansa, ICF", ()),
    "turbo_cf,gowalla-lightgcn": ("SciPy, whole P", ()),
    "simgcl,ml-1m": ("plain torch", ()),
    "directau,ml-1m": ("plain torch", ("trainer.batch_size=1024",)),
}
GRADIENT_MODELS = {
    "simgcl": (SimGCL, plain_torch.build_simgcl_loss),
    "directau": (DirectAU, plain_torch.build_directau_loss),
}


@cache
def load_training_split(dataset: str) -> Split:
    """Return the data set without its test set."""
    return load_split(compose_config(["model=ease", f"dataset={dataset}"]).dataset).drop_test()


def fit_peer(python: Path, model: str, settings: Record, split: Split) -> tuple[float, Scorer]:
    """Return the CPU seconds of the fit in peers.py, and its matrices as a scorer."""
    command = [python.absolute(), EXPERIMENT_DIRECTORY / "peers.py", model, json.dumps(settings)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with TemporaryDirectory() as directory:
        sparse.save_npz(f"{directory}/train.npz", split.train, compressed=False)
        seconds = float(subprocess.check_output(command, cwd=directory, env=environment))
        left = sparse.csr_array(sparse.load_npz(f"{directory}/left.npz"))
        right = sparse.csr_array(sparse.load_npz(f"{directory}/right.npz"))
    if model != "ials":
        return seconds, ItemWeights(left, second_factor=right)
    items = right.toarray()
    return seconds, Factors(left.toarray(), items, np.zeros(len(items), np.float32), items)


def measure_fits(overrides: list[str], split: Split, python: Path) -> Record:
    """Return the seconds of both fits, and both scorers' validation NDCG@10."""
    config = compose_config(overrides)
    config.fit(synthetic_split(150, 40, 1500), config.model, Run(config.run))  # loads the kernels
    settings = config.model.model_dump() | {"embedding_dim": config.run.embedding.size}
    fits = {
        "graphcf": measure_cpu_seconds(lambda: config.fit(split, config.model, Run(config.run))),
        "peer": fit_peer(python, config.model_name, settings, split),
    }
    sample = split.sample_validation_users(VALIDATION_USER_COUNT)
    return {
        side: {"seconds": seconds, "ndcg@10": evaluate_scorer(scorer, sample, "valid")["ndcg@10"]}
        for side, (seconds, scorer) in fits.items()
    }


def measure_steps(overrides: list[str], split: Split) -> Record:
    """Return the median seconds of a training step on both sides, and the first batch's loss."""
    config = compose_config([*overrides, "device=cpu"])
    model_class, build_loss = GRADIENT_MODELS[config.model_name]
    run = Run(config.run)
    model = model_class(split, config.model, run)
    batches = model.batches(np.random.default_rng(0))[:STEP_COUNT]
    embeddings = torch.nn.Parameter(torch.cat([model.users, model.items]).detach())
    optimizer = torch.optim.Adam([embeddings], config.run.trainer.learning_rate, fused=True)
    compute_loss = build_loss(split.train, config.model)

    def compute_peer_loss(batch: Triples) -> torch.Tensor:
        items = (batch.positives + split.user_count, batch.negatives + split.user_count)
        return compute_loss(embeddings, Triples(batch.users, *items))

    def run_peer_step(batch: Triples) -> None:
        optimizer.zero_grad()
        compute_peer_loss(batch).backward()
        optimizer.step()

    sides = {
        "graphcf": (Trainer(model, split, run).run_step, sum(model.losses(batches[0]).values())),
        "peer": (run_peer_step, compute_peer_loss(batches[0])),
    }
    record = {}
    for side, (run_step, loss) in sides.items():
        seconds = [measure_cpu_seconds(partial(run_step, batch))[0] for batch in batches]
        record[side] = {"seconds": median(seconds[1:]), "loss": loss.item()}
    return record


def measure_case(case: str, python: Path) -> Record:
    """Return the record of `case`. `python` runs the peer."""
    model, dataset = case.split(",")
    overrides = [f"model={model}", f"dataset={dataset}", *CASES[case][1]]
    split = load_training_split(dataset)
    with use_threads(1):
        if model in GRADIENT_MODELS:
            return measure_steps(overrides, split)
        return measure_fits(overrides, split, python)


def format_row(case: str, record: Record | None) -> list[str]:
    """Return the table row of `case`."""
    model, dataset = case.split(",")
    cells = [f"`{model}`, {'step' if model in GRADIENT_MODELS else 'fit'}", dataset, CASES[case][0]]
    if record is None:
        return [*cells, "not run", "", ""]
    actual, peer = record["graphcf"], record["peer"]
    metric = "loss" if model in GRADIENT_MODELS else "ndcg@10"
    return [
        *cells,
        f"{actual['seconds']:.3g} / {peer['seconds']:.3g}",
        f"{peer['seconds'] / actual['seconds']:.1f}×",
        f"{metric} {actual[metric]:.4f} / {peer[metric]:.4f}",
    ]


def print_speed(
    cases: Annotated[list[str] | None, typer.Argument()] = None,
    peers_python: Path = DEFAULT_PEERS_PYTHON,
    sansa_python: Path = DEFAULT_PEERS_PYTHON,
    again: Annotated[bool, typer.Option(help="Also measure the recorded cases.")] = False,
) -> None:
    """Measure `cases`, and print the table."""
    if unknown := set(cases or ()) - CASES.keys():
        raise typer.BadParameter(f"unknown cases {sorted(unknown)}, expected any of {list(CASES)}")
    store = ResultStore(RECORDS_PATH, again)
    for case in cases or ():
        python = sansa_python if case.startswith("sansa") else peers_python
        store.get_or_measure(case, partial(measure_case, case, python))
    print_table(
        "graphcf / peer",
        ["work", "data set", "peer", "CPU seconds", "speedup", "result"],
        [format_row(case, store.read_records().get(case)) for case in CASES],
    )


if __name__ == "__main__":
    typer.run(print_speed)
