"""The time and memory of `model=auto`: against `lora_ncl_plus`, and at ten times the events.

Usage: python -m experiments.temporal.cost [run] [scale] [--again]
"""

import argparse
import json
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import graphcf
from experiments.common import Record, ResultStore, measure_command, print_table, run_training
from graphcf.config import compose_config
from graphcf.data.load import load_split
from graphcf.ranking.top_k import rank_items
from graphcf.runtime.run import Run
from graphcf.runtime.threads import use_threads
from graphcf.scorers import Queries

RESULTS_PATH = Path(__file__).parent / "results" / "cost.jsonl"
EVENT_COUNTS = (2_500_000, 25_000_000)
_TIMED_USER_COUNT = 300


def measure_run(model_name: str) -> Record:
    """Run online-retail from the raw file to a saved model, and time single lists from Python."""
    with TemporaryDirectory() as directory:
        overrides = [f"model={model_name}", "dataset=online-retail", "refit=true"]
        metrics = run_training(overrides, Path(directory))
        model = graphcf.load(directory)
        seconds = []
        for user in model.servable_user_ids[:_TIMED_USER_COUNT]:
            start_time = time.process_time()
            model.recommend([user])
            seconds.append(time.process_time() - start_time)
    return {
        "cpu_seconds": metrics["command_cpu_seconds"],
        "peak_gb": metrics["peak_gb"],
        "list_ms": 1000 * float(np.median(seconds)),
        "test": metrics["test"]["ndcg@10"],
        "test_repeats": metrics["test_repeats"]["ndcg@10"],
    }


def time_generated_dataset(stage: str, event_count: int) -> Record:
    """Time the `stage` "fit" or "lists" on shop events with ML-25M's proportions."""
    sizes = {"interactions": event_count, "users": event_count // 154, "items": event_count // 423}
    overrides = [f"dataset.synthetic.{name}={size}" for name, size in sizes.items()]
    if stage == "lists":  # a short fit without validation, which keeps every retriever
        overrides += ["model.temporal.windows=1", "model.temporal.queries=500"]
        overrides += ["dataset.split=random", "dataset.valid_share=0", "dataset.test_share=0"]
    config = compose_config(["model=auto", "dataset=shop", *overrides])
    with use_threads(config.run.threads):
        split = load_split(config.dataset).drop_test()
        start_time = time.process_time()
        scorer = config.fit(split, config.model, Run(config.run))
        if stage == "fit":
            return {"fit_cpu_seconds": time.process_time() - start_time}
        allowed = split.trained_items
        for users in (np.arange(32), np.arange(32, 1032)):  # the first batch fills the caches
            queries = Queries(split.train_histories.select_rows(users), users)
            start_time = time.process_time()
            rank_items(scorer, queries, queries.histories.matrix, 10, allowed)
        return {"batch_list_ms": 1000 * (time.process_time() - start_time) / len(users)}


def measure_scale(stage: str, event_count: int) -> Record:
    """Run `time_generated_dataset` in a process of its own, for its peak memory."""
    with TemporaryDirectory() as directory:
        output_path = Path(directory, "times.json")
        worker = ["--worker", stage, str(event_count), str(output_path)]
        usage = measure_command([sys.executable, "-m", "experiments.temporal.cost", *worker])
        return json.loads(output_path.read_text()) | {"peak_gb": usage["peak_gb"]}


def print_comparison(title: str, records: dict[str, Record], columns: dict[str, str]) -> None:
    """Print the `columns` of two `records`, and the second's ratio to the first."""
    first, second = records.values()
    rows = [[name, *(f"{x[key]:.3g}" for key in columns)] for name, x in records.items()]
    rows.append(["ratio", *(f"{second[key] / first[key]:.2f}×" for key in columns)])
    print_table(title, ["", *columns.values()], rows)


def run_benchmarks() -> None:
    """Measure what is not recorded, and print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=["run", "scale"])
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        stage, event_count, output_path = arguments.worker
        Path(output_path).write_text(json.dumps(time_generated_dataset(stage, int(event_count))))
        return
    store = ResultStore(RESULTS_PATH, arguments.again)
    tables = arguments.tables or ["run", "scale"]
    if "run" in tables:
        records = {
            name: store.get_or_measure(name, partial(measure_run, name))
            for name in ("lora_ncl_plus", "auto")
        }
        columns = {
            "cpu_seconds": "CPU seconds",
            "peak_gb": "peak GB",
            "list_ms": "one list, ms",
            "test": "NDCG@10",
            "test_repeats": "with repeats",
        }
        print_comparison("online-retail, from the raw file to a saved model", records, columns)
    if "scale" in tables:
        records = {}
        for count in EVENT_COUNTS:
            label = f"{count:,} events"
            records[label] = {}
            for stage in ("lists", "fit"):  # the table has the fit's peak memory
                measure = partial(measure_scale, stage, count)
                records[label] |= store.get_or_measure(f"shop {count} {stage}", measure)
        columns = {
            "fit_cpu_seconds": "fit, CPU seconds",
            "peak_gb": "peak GB",
            "batch_list_ms": "a list in a batch, ms",
        }
        print_comparison("Generated shop logs", records, columns)


if __name__ == "__main__":
    run_benchmarks()
