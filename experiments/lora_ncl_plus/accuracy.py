"""The test accuracy of lora_ncl_plus and of the baselines.

python -m experiments.lora_ncl_plus.accuracy
"""

from functools import partial
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple

from experiments.common import Job, Record, ResultStore, get_or_train, print_table, run_training
from graphcf.artifacts.model_store import load_model
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from graphcf.scorers.two_stage import TwoStage


class Benchmark(NamedTuple):
    """A data set's published protocol, and the number of seeds that are run."""

    cutoff: int
    seed_count: int
    overrides: tuple[str, ...] = ()


MODEL = "lora_ncl_plus"
REFIT = "refit=train+valid"
BENCHMARKS = {
    "ml-1m": Benchmark(10, 3),
    "gowalla": Benchmark(10, 1),
    "gowalla-lightgcn": Benchmark(20, 3, (REFIT,)),
    "yelp2018-lightgcn": Benchmark(20, 3, (REFIT,)),
}
FIRST_STAGE_RECORDS = ResultStore(Path(__file__).parent / "results" / "first_stage.jsonl")
UNTUNED_DATASETS = ("anime-5k", "ml-latest-small")
EASE_WEIGHTS = (100, 300, 800, 2000)


def measure_first_stage(job: Job) -> Record:
    """Return the test metrics of `job` with `model.shortlist=0`, without training it again."""
    run_training(job.arguments, job.run_directory)  # it skips a complete run
    model = load_model(job.run_directory)
    scorer = model.scorer.retriever if isinstance(model.scorer, TwoStage) else model.scorer
    return {"test": evaluate_scorer(scorer, model.split, "test", [10, 20])}


def format_seeds(records: list[Record], metric: str) -> str:
    """Return the mean of a test metric, with the standard deviation of several seeds."""
    values = [record["test"][metric] for record in records]
    return f"{mean(values):.4f}" + (f" ± {stdev(values):.4f}" if len(values) > 1 else "")


def format_benchmark_row(dataset: str) -> list[str]:
    """Return Recall and NDCG of the defaults, and of their first stage."""
    cutoff, seed_count, overrides = BENCHMARKS[dataset]
    seeds = [(), *((f"seed={seed}",) for seed in range(1, seed_count))]
    jobs = [Job(MODEL, dataset, (*overrides, *seed)) for seed in seeds]
    defaults = [get_or_train(MODEL, dataset, *job.overrides) for job in jobs]
    first_stages = [
        FIRST_STAGE_RECORDS.get_or_measure(job.key, partial(measure_first_stage, job))
        for job in jobs
    ]
    cells = [
        format_seeds(records, f"{name}@{cutoff}")
        for records in (defaults, first_stages)
        for name in ("recall", "ndcg")
    ]
    return [dataset, str(cutoff), *cells]


def select_ease_run(dataset: str) -> Record:
    """Return the EASE run with the best validation NDCG@10."""
    overrides = [f"model.regularisation={weight}" for weight in EASE_WEIGHTS]
    records = [get_or_train("ease", dataset, override) for override in overrides]
    return max(records, key=lambda record: record["valid"]["ndcg@10"])


def format_metrics(record: Record) -> str:
    """Return a run's test NDCG@10 and Recall@20."""
    return f"{record['test']['ndcg@10']:.4f} / {record['test']['recall@20']:.4f}"


def format_comparison_row(dataset: str) -> list[str]:
    """Return the metrics of the model and of each baseline."""
    records = [get_or_train(MODEL, dataset), select_ease_run(dataset)]
    records += [get_or_train(model, dataset) for model in ("itemknn", "lightgcn")]
    return [dataset, *map(format_metrics, records)]


def print_results() -> None:
    """Print the three tables."""
    header = ["data set", "k", "Recall@k", "NDCG@k", "first stage: Recall@k", "NDCG@k"]
    print_table("The benchmarks", header, map(format_benchmark_row, BENCHMARKS))
    baselines = {
        "ease, ml-1m": select_ease_run("ml-1m"),
        "gfcf, gowalla-lightgcn": get_or_train("gfcf", "gowalla-lightgcn", REFIT),
    }
    rows = [[name, format_metrics(record)] for name, record in baselines.items()]
    print_table("Baselines", ["run", "NDCG@10 / Recall@20"], rows)
    print_table(
        "Data sets on which no setting was selected: NDCG@10 / Recall@20",
        ["data set", *(f"`{model}`" for model in (MODEL, "ease", "itemknn", "lightgcn"))],
        map(format_comparison_row, UNTUNED_DATASETS),
    )


if __name__ == "__main__":
    print_results()
