"""How much of the top 10 of lora_ncl_plus its exported vectors retrieve.

python -m experiments.lora_ncl_plus.exported_vectors [--again]
"""

import time
from functools import partial
from pathlib import Path

import numpy as np
import typer

import graphcf
from experiments.common import (
    DATA_DIRECTORY,
    RUNS_DIRECTORY,
    Record,
    ResultStore,
    print_table,
    run_training,
)
from graphcf.artifacts.model_store import load_model

RETAIL = [
    "dataset=file",
    f"dataset.path='{DATA_DIRECTORY}/online-retail/online_retail.csv'",
    "refit=true",
]
CASES = {
    "ml-1m": ["dataset=ml-1m"],
    "online-retail-random": [*RETAIL, "dataset.split=random"],
    "online-retail-global_time": [*RETAIL, "dataset.split=global_time"],
}


def measure_overlap(case: str) -> Record:
    """Compare `recommend` with a brute-force search of the vectors, before and after the fit."""
    run_directory = RUNS_DIRECTORY / f"exported-vectors-{case}"
    run_training(["model=lora_ncl_plus", *CASES[case]], run_directory)
    model = graphcf.load(run_directory)
    saved_model = load_model(run_directory)
    recorded_overlap = model.export_overlap
    start_time = time.process_time()
    users = model.vectors("users")
    fit_seconds = time.process_time() - start_time
    items = model.vectors("items")

    user_rows = model.users.find_indices(users["id"])
    item_columns = model.items.find_indices(items["id"])
    is_consumed = saved_model.split.merge_all().train[user_rows][:, item_columns].toarray() > 0
    top_items = model.recommend(users["id"], 10).to_dict()
    record = {"recorded": recorded_overlap, "fit_cpu_seconds": fit_seconds}
    first_stage_users = saved_model.scorer.get_export_vectors().users[user_rows]
    for name, vectors in (("first_stage", first_stage_users), ("fitted", users["vector"])):
        scores = np.where(is_consumed, -np.inf, vectors @ items["vector"].T + items["bias"])
        order = np.argsort(-scores, axis=1)
        for k in (10, 100):
            pairs = zip(users["id"], items["id"][order[:, :k]], strict=True)
            counts = [len(set(top_items[user]) & set(retrieved)) for user, retrieved in pairs]
            record[f"{name}@{k}"] = float(np.mean(counts) / 10)
    return record


def print_results(again: bool = False) -> None:
    """Print the table. With `again`, measure instead of reading the recorded results."""
    store = ResultStore(Path(__file__).parent / "results" / "exported_vectors.jsonl", again)

    def format_row(case: str) -> list[str]:
        record = store.get_or_measure(case, partial(measure_overlap, case))
        keys = "first_stage@10", "first_stage@100", "fitted@10", "fitted@100", "recorded"
        return [case, *(f"{record[key]:.1%}" for key in keys), f"{record['fit_cpu_seconds']:.1f} s"]

    header = ["data set", "first stage, top 10", "top 100", "exported, top 10", "top 100"]
    header += ["recorded overlap", "CPU time of the fit"]
    print_table("The fraction of recommend's top 10 retrieved", header, map(format_row, CASES))


if __name__ == "__main__":
    typer.run(print_results)
