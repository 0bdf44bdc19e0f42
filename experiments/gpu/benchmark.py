"""Run the device tests and the GPU benchmarks, with RecBole on the same card.

python -m experiments.gpu.benchmark [CASE ...] [--peers-python PATH]

Without a case, all of them run. Results go to results/benchmark.jsonl, under the card's name.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import torch
import typer
from scipy import sparse

from experiments.common import (
    DEFAULT_PEERS_PYTHON,
    REPOSITORY_ROOT,
    RUN_RECORDS,
    Job,
    Record,
    ResultStore,
    print_table,
)
from experiments.lora_ncl.beside_recbole import RECBOLE_SETTINGS
from experiments.scale.datasets import prepare_dataset
from graphcf.config import compose_config
from graphcf.data.load import load_split
from graphcf.data.split import PARTITION_NAMES, Split
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from graphcf.runtime.devices import select_device
from graphcf.runtime.run import Run
from graphcf.runtime.threads import use_threads

RESULTS = ResultStore(Path(__file__).resolve().parent / "results" / "benchmark.jsonl")
PAPER_MODELS = ["bpr", "lightgcn", "ncl", "lora_ncl", "ngcf", "sgl", "xsimgcl"]
# With the E-step and the prototype loss in every epoch.
EXACT_LORA_NCL = ["model=lora_ncl", "embedding=d64", "model.warmup_epochs=0"]
CAPTURE_EPOCHS = 2  # they compile the kernels and capture the graphs


def measure_fit(overrides: list[str], split: Split | None = None) -> Record:
    """Fit on the GPU, and return the times, the peak device memory and the test NDCG@10."""
    config = compose_config(["device=cuda", *overrides])
    split = split or load_split(config.dataset)
    training_split = split.drop_test()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with use_threads(config.run.threads):
        run = Run(config.run)
        scorer = config.fit(training_split, config.model, run)
        fit_seconds = run.timer.elapsed_seconds
        test_metrics = evaluate_scorer(scorer, split, "test")
    epoch_seconds = [epoch["seconds/epoch"] for epoch in run.history.epochs]
    return {
        "fit_seconds": fit_seconds,
        "epoch_seconds": median(epoch_seconds[CAPTURE_EPOCHS:] or epoch_seconds or [0]),
        "epochs": len(epoch_seconds),
        "peak_gb": torch.cuda.max_memory_reserved() / 1e9,
        "ndcg@10": test_metrics["ndcg@10"],
        "stages": run.timer.stage_seconds,
    }


def run_device_tests() -> Record:
    """Run tests/gpu, and return pytest's summary. A failure stops the benchmark."""
    command = [sys.executable, "-m", "pytest", "--quiet", "--numprocesses=8", "tests/gpu"]
    command.append("--ignore=tests/gpu/test_without_gpu.py")
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stdout + result.stderr)
    return {"summary": result.stdout.splitlines()[-1]}


def measure_epoch(dataset: str, peers_python: Path) -> Record:
    """Return the exact LoRA-NCL epoch's seconds, and those of RecBole's NCL."""
    overrides = [*EXACT_LORA_NCL, f"dataset={dataset}", "trainer.max_epochs=9"]
    config = compose_config(overrides)
    split = load_split(config.dataset)
    values = config.model.model_dump()
    settings = {name: values[key] for name, key in RECBOLE_SETTINGS.items() if key in values}
    job = {"model": "ncl", "settings": settings | {"embedding_size": config.run.embedding.size}}
    with TemporaryDirectory() as directory:
        for name in PARTITION_NAMES:
            sparse.save_npz(Path(directory, f"{name}.npz"), getattr(split, name))
        Path(directory, "job.json").write_text(json.dumps(job))
        command = [peers_python, "-m", "experiments.gpu.recbole_epoch", directory]
        subprocess.run(command, cwd=REPOSITORY_ROOT, check=True)
        recbole = json.loads(Path(directory, "result.json").read_text())
    if recbole["device"] != "cuda":
        sys.exit(f"The torch of {peers_python} finds no GPU, so RecBole cannot be compared.")
    record = measure_fit(overrides, split) | {"recbole_seconds": recbole["epoch"]}
    speedup = record["recbole_seconds"] / record["epoch_seconds"]
    summary = (
        f"{record['epoch_seconds']:.3f} s; RecBole {record['recbole_seconds']:.2f} s: "
        f"{speedup:.1f}×"
    )
    return record | {"summary": summary}


def measure_warm_fit(*overrides: str) -> Record:
    """Return the second of two fits. The first loads or compiles the kernels."""
    first_seconds = measure_fit(list(overrides))["fit_seconds"]
    record = measure_fit(list(overrides)) | {"first_fit_seconds": first_seconds}
    summary = (
        f"{record['fit_seconds']:.1f} s (first fit {first_seconds:.1f} s); "
        f"NDCG@10 {record['ndcg@10']:.4f}"
    )
    return record | {"summary": summary}


def measure_ifashion_memory() -> Record:
    """Return the peak device memory of exact epochs at iFashion's shape, with d = 128."""
    overrides = [*prepare_dataset("ifashion"), "model=lora_ncl", "model.warmup_epochs=0"]
    record = measure_fit([*overrides, "embedding=d128", "trainer.max_epochs=2"])
    return record | {"summary": f"{record['peak_gb']:.1f} GB; {record['epoch_seconds']:.1f} s"}


def measure_accuracy(model: str, seed: int = 0) -> Record:
    """Train `model` on ml-1m until it stops, and compare it with the CPU's recorded seed 0."""
    record = measure_fit([f"model={model}", "dataset=ml-1m", "embedding=d64", f"seed={seed}"])
    cpu_record = RUN_RECORDS.read_records()[Job(model, "ml-1m", ("embedding=d64", "seed=0")).key]
    summary = (
        f"NDCG@10 {record['ndcg@10']:.4f} (CPU {cpu_record['test']['ndcg@10']:.4f}); "
        f"{record['epochs']} epochs of {record['epoch_seconds']:.3f} s, "
        f"{record['fit_seconds']:.0f} s in all"
    )
    return record | {"summary": summary}


def build_cases(peers_python: Path) -> dict[str, Callable[[], Record]]:
    """Return the function that measures each case, by name."""
    return {
        "tests": run_device_tests,
        "epoch-ml-1m": partial(measure_epoch, "ml-1m", peers_python),
        "epoch-gowalla": partial(measure_epoch, "gowalla", peers_python),
        "fit-lora_ncl_plus": partial(
            measure_warm_fit, "model=lora_ncl_plus", "dataset=gowalla", "embedding=d256"
        ),
        "fit-next_item": partial(measure_warm_fit, "model=next_item", "dataset=beauty"),
        "memory-ifashion": measure_ifashion_memory,
        **{f"accuracy-{model}": partial(measure_accuracy, model) for model in PAPER_MODELS},
        "accuracy-lora_ncl-seed1": partial(measure_accuracy, "lora_ncl", 1),
        "accuracy-lora_ncl-seed2": partial(measure_accuracy, "lora_ncl", 2),
    }


def run_benchmark(
    cases: Annotated[list[str] | None, typer.Argument(help="Default: all.")] = None,
    peers_python: Path = DEFAULT_PEERS_PYTHON,
) -> None:
    """Measure CASES, record each, and print a table."""
    os.environ.setdefault("GRAPHCF_TRITON", "1")
    all_cases = build_cases(peers_python)
    if unknown_cases := set(cases or ()) - set(all_cases):
        raise typer.BadParameter(f"{', '.join(unknown_cases)}; expected {', '.join(all_cases)}.")
    card = torch.cuda.get_device_name(select_device("cuda"))

    versions = {"torch": torch.__version__, "triton": os.environ["GRAPHCF_TRITON"] == "1"}

    def measure_case(name: str) -> tuple[str, str]:
        record = all_cases[name]()
        RESULTS.write_record(f"{card}: {name}", record | versions)
        return name, record["summary"]

    title = f"{card}, torch {torch.__version__}"
    print_table(title, ["case", "result"], map(measure_case, cases or all_cases))


if __name__ == "__main__":
    typer.run(run_benchmark)
