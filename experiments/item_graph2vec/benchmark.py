"""Speed and accuracy against PecanPy and gensim on ml-1m. It needs an idle machine.

python -m experiments.item_graph2vec.benchmark PEERS_PYTHON [--again]
"""

import subprocess
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import typer
from scipy import sparse

from experiments.common import DATA_DIRECTORY, Record, print_table, run_training
from experiments.item_graph2vec.common import (
    EXPERIMENT_DIRECTORY,
    NO_HOLDOUT,
    compile_kernels,
    fit_model,
    open_result_store,
)
from graphcf.config import compose_config
from graphcf.data.load import load_split
from graphcf.data.split import Split
from graphcf.evaluation.genres import compute_genre_precision
from graphcf.evaluation.ranking_metrics import evaluate_scorer
from graphcf.runtime.run import Run
from graphcf.runtime.threads import get_thread_count
from itemgraph2vec.vectors import build_item_scorer

PIPELINE_OVERRIDES = ("model=item_graph2vec", "dataset=ml-1m", *NO_HOLDOUT)
FIT_REPETITIONS = 3


def run_peer(python: Path, method: str, input_path: Path) -> dict[str, np.ndarray]:
    """Run `method` of peer.py with the interpreter `python`, and return its arrays."""
    with TemporaryDirectory() as directory:
        output_path = Path(directory, "vectors.npz")
        script = EXPERIMENT_DIRECTORY / "peer.py"
        command = [python, script, method, input_path, str(get_thread_count()), output_path]
        subprocess.run(command, check=True)
        return dict(np.load(output_path))


def evaluate_vectors(split: Split, items: np.ndarray | list[int], vectors: np.ndarray) -> Record:
    """Return genre precision@10 and the test metrics of `vectors`, one for each of `items`."""
    all_vectors = np.zeros((split.item_count, vectors.shape[1]), np.float32)
    all_vectors[items] = vectors
    config = compose_config(["model=item2vec"])
    scorer = build_item_scorer(all_vectors, split.train, config.model, Run(config.run))
    precision = compute_genre_precision(all_vectors, split.genres)["precision@10"]
    return {"precision@10": precision, **evaluate_scorer(scorer, split, "test", [20])}


def measure_peer_pipeline(python: Path) -> Record:
    """Time PecanPy and gensim from the raw file to vectors."""
    split = load_split(compose_config(PIPELINE_OVERRIDES).dataset)
    start_time = time.time()
    output = run_peer(python, "item_graph2vec", DATA_DIRECTORY / "ml-1m" / "ratings.dat")
    item_indices = {item_id: index for index, item_id in enumerate(split.item_ids)}
    items = [item_indices[str(item_id)] for item_id in output["ids"]]
    return {
        "seconds": float(output["end_time"]) - start_time,
        "steps_per_second": {mode: float(output[mode]) for mode in ("SparseOTF", "DenseOTF")},
        **evaluate_vectors(split, items, output["vectors"]),
    }


def measure_peer_item2vec(python: Path) -> Record:
    """Time gensim from the loaded training set to vectors."""
    split = load_split(compose_config(["model=item2vec", "dataset=ml-1m"]).dataset)
    with TemporaryDirectory() as directory:
        train_path = Path(directory, "train.npz")
        sparse.save_npz(train_path, split.train)
        output = run_peer(python, "item2vec", train_path)
    accuracy = evaluate_vectors(split, output["indices"], output["vectors"])
    return {"seconds": float(output["seconds"]), **accuracy}


def measure_pipeline() -> Record:
    """Time the whole `item_graph2vec` command, after numba has cached its kernels."""
    compile_kernels()
    metrics = run_training(PIPELINE_OVERRIDES)
    stage_seconds = metrics["seconds"]["stages"]
    steps_per_walk = compose_config(PIPELINE_OVERRIDES).model.walk_length - 1
    return {
        "seconds": metrics["command_seconds"],
        "stages": stage_seconds,
        # Unlike PecanPy's rate, this one includes loading the compiled code.
        "steps_per_second": steps_per_walk * metrics["model"]["walks"] / stage_seconds["walks"],
        "precision@10": metrics["genre"]["precision@10"],
    }


def measure_fit(model: str) -> Record:
    """Time `model` from the loaded training set to vectors, and as a whole command."""
    overrides = [f"model={model}", "dataset=ml-1m"]
    results = [fit_model(overrides) for _ in range(FIT_REPETITIONS)]
    split = results[0].split
    vectors = results[0].scorer.get_item_vectors()
    return {
        "seconds": median(result.measurements["seconds"] for result in results),
        "command_seconds": run_training(overrides)["command_seconds"],
        **evaluate_vectors(split, np.arange(split.item_count), vectors),
    }


def print_speedups(title: str, records: dict[str, Record]) -> None:
    """Print each record's time and accuracy. The first record is the reference."""
    reference_seconds = next(iter(records.values()))["seconds"]
    rows = [
        [
            name,
            f"{record['seconds']:.2f}",
            f"{reference_seconds / record['seconds']:.1f}×",
            *(
                f"{record[key]:.3f}" if key in record else ""
                for key in ("precision@10", "recall@20")
            ),
        ]
        for name, record in records.items()
    ]
    print_table(title, ["", "seconds", "speedup", "genre precision@10", "Recall@20"], rows)


def run_benchmark(peers_python: Path, again: bool = False) -> None:
    """Print the tables. PEERS_PYTHON is an interpreter with PecanPy, gensim and pandas."""
    store = open_result_store("benchmark", again)
    peer_name = "PecanPy and gensim, workers=all"
    peer_record = store.get_or_measure(peer_name, partial(measure_peer_pipeline, peers_python))
    record = store.get_or_measure("item_graph2vec", measure_pipeline)
    print_speedups(
        "From the raw file to vectors", {peer_name: peer_record, "item_graph2vec": record}
    )

    best_peer_rate = max(peer_record["steps_per_second"].values())
    rates = peer_record["steps_per_second"] | {"graphcf": record["steps_per_second"]}
    rows = ([name, f"{rate:,.0f}", f"{rate / best_peer_rate:.1f}×"] for name, rate in rates.items())
    print_table("Walks at p = 1, q = 0.001", ["", "steps per second", "speedup"], rows)

    measurements = {"gensim Item2vec": partial(measure_peer_item2vec, peers_python)}
    for model in ("item_graph2vec_plus", "item_spectral"):
        measurements[model] = partial(measure_fit, model)
    records = {name: store.get_or_measure(name, measure) for name, measure in measurements.items()}
    print_speedups("From the loaded training set to vectors", records)


if __name__ == "__main__":
    typer.run(run_benchmark)
