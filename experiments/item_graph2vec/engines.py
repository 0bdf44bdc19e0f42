"""The accuracy of the built-in skip-gram engine and of gensim, on the same corpora of ml-1m.

python -m experiments.item_graph2vec.engines [PEERS_PYTHON] [--again]
"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from experiments.common import DEFAULT_PEERS_PYTHON, Record, print_table
from experiments.item_graph2vec.common import fit_model, open_result_store
from experiments.item_graph2vec.peer_engines import use_peer_engines
from graphcf.evaluation.ranking_metrics import evaluate_scorer

MODELS = ("item2vec", "item_graph2vec_plus")
ENGINE_LABELS = {"auto": "built-in", "gensim": "gensim"}


def measure_engine(peers_python: Path, model: str, engine: str) -> Record:
    """Return the engine that ran, genre precision@10 and validation Recall@20."""
    with use_peer_engines(peers_python):
        result = fit_model([f"model={model}", "dataset=ml-1m", f"model.skipgram.engine={engine}"])
    return {
        "engine": result.measurements["skipgram_engine"],
        "precision@10": result.compute_genre_metrics()["precision@10"],
        "valid_recall@20": evaluate_scorer(result.scorer, result.split, "valid", [20])["recall@20"],
    }


def compare_engines(
    peers_python: Annotated[Path, typer.Argument()] = DEFAULT_PEERS_PYTHON, again: bool = False
) -> None:
    """Print the table. PEERS_PYTHON is the interpreter of an environment with gensim."""
    store = open_result_store("engines", again)

    def format_cell(model: str, engine: str) -> str:
        record = store.get_or_measure(
            f"{model} {engine}", partial(measure_engine, peers_python, model, engine)
        )
        return f"{record['precision@10']:.3f} / {record['valid_recall@20']:.3f}"

    rows = (
        [f"`{model}`", *(format_cell(model, engine) for engine in ENGINE_LABELS)]
        for model in MODELS
    )
    header = ["model", *ENGINE_LABELS.values()]
    print_table("Genre precision@10 / validation Recall@20", header, rows)


if __name__ == "__main__":
    typer.run(compare_engines)
