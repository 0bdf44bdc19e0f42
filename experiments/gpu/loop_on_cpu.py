"""Compare the GPU's training loop, run on CPU tensors, with the CPU's loop on ml-1m.

python -m experiments.gpu.loop_on_cpu [--again]

It needs no GPU. Results go to results/loop_on_cpu.jsonl.
"""

from functools import partial
from pathlib import Path

import typer

from experiments.common import RUN_RECORDS, Job, Record, ResultStore, print_table
from graphcf.config import compose_config
from graphcf.data.load import load_split
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from graphcf.ops.backend import BackendName, use_backend
from graphcf.runtime.run import Run
from graphcf.runtime.threads import use_threads

RESULTS_PATH = Path(__file__).resolve().parent / "results" / "loop_on_cpu.jsonl"
CONVERGED_JOB = Job("bpr", "ml-1m", ("embedding=d64", "seed=0"))
# Every loss term and both kinds of E-step. In plain torch, convergence would take hours.
SHORT_JOB = Job("lora_ncl", "ml-1m", ("model.warmup_epochs=0", "trainer.max_epochs=2"))


def measure_job(job: Job, backend: BackendName) -> Record:
    """Return the metrics of `job` on the CPU with `backend`, and its number of epochs."""
    config = compose_config([*job.arguments, "device=cpu"])
    split = load_split(config.dataset)
    run = Run(config.run)
    with use_threads(config.run.threads), use_backend(backend):
        scorer = config.fit(split.drop_test(), config.model, run)
    return {
        "valid": evaluate_scorer(scorer, split, "valid"),
        "test": evaluate_scorer(scorer, split, "test"),
        "epochs": len(run.history.epochs),
    }


def compare_loops(again: bool = False) -> None:
    """Print the NDCG@10 of both loops, after measuring what is missing, or all with --again."""
    store = ResultStore(RESULTS_PATH, again)

    def get_record(job: Job, backend: BackendName) -> Record:
        return store.get_or_measure(f"{job.key} {backend}", partial(measure_job, job, backend))

    records = {
        ("bpr, until it stops", "CPU"): RUN_RECORDS.read_records()[CONVERGED_JOB.key],
        ("bpr, until it stops", "GPU"): get_record(CONVERGED_JOB, "reference"),
        ("lora_ncl, 2 epochs", "GPU"): get_record(SHORT_JOB, "reference"),
        ("lora_ncl, 2 epochs", "CPU"): get_record(SHORT_JOB, "cpu"),
    }
    rows = [
        (*labels, record["valid"]["ndcg@10"], record["test"]["ndcg@10"])
        for labels, record in records.items()
    ]
    print_table("NDCG@10 on ml-1m", ["run", "loop", "validation", "test"], rows)


if __name__ == "__main__":
    typer.run(compare_loops)
