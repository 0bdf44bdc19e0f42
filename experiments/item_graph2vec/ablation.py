"""The effect of each setting on ml-1m, by the metrics that selected it. It reads no test data.

python -m experiments.item_graph2vec.ablation [--again]
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import typer

from experiments.common import Record, ResultStore, print_table
from experiments.item_graph2vec.common import fit_model, open_result_store
from graphcf.evaluation.ranking_metrics import evaluate_scorer

# For each model, space-separated overrides of its defaults.
ABLATIONS = {
    "item_graph2vec_plus": [
        "",
        "model.graph.item_power=0",
        "model.graph.shrink=0",
        "model.graph.user_power=0",
        "model.graph.keep=100",
        "model.roots=frequency",
        "model.q=0.001",
        "model.skipgram.learning_rate=0.025",
        "model.skipgram.add_contexts=false",
    ],
    "item_spectral": [
        "",
        "model.shrink=0",
        "model.user_power=0.5",
        "model.value_power=1",
        "embedding=d128",
    ],
    # The baseline with the skip-gram settings that helped item_graph2vec_plus most.
    "item2vec": ["", "model.skipgram.learning_rate=0.15 model.skipgram.add_contexts=true"],
}


def measure_ablation(model: str, overrides: str) -> Record:
    """Return the genre precision of the even-indexed items, and validation Recall@20."""
    result = fit_model([f"model={model}", "dataset=ml-1m", *overrides.split()])
    genre_metrics = result.compute_genre_metrics(np.arange(0, result.split.item_count, 2))
    valid_metrics = evaluate_scorer(result.scorer, result.split, "valid", [20])
    return {
        "even_items@10": genre_metrics["precision@10"],
        "valid_recall@20": valid_metrics["recall@20"],
    }


def iterate_rows(store: ResultStore) -> Iterator[list[str]]:
    """Yield a table row for each entry of `ABLATIONS`."""
    for model, model_ablations in ABLATIONS.items():
        for overrides in model_ablations:
            key = f"{model} {overrides}".strip()
            record = store.get_or_measure(key, partial(measure_ablation, model, overrides))
            label = f"`{overrides}`" if overrides else f"**{model}**"
            yield [label, f"{record['even_items@10']:.3f}", f"{record['valid_recall@20']:.3f}"]


def run_ablation(again: bool = False) -> None:
    """Print the table. Missing records are measured first; with --again, all are."""
    print_table(
        "Each model's defaults, and overrides of them",
        ["setting", "genre precision@10, even items", "validation Recall@20"],
        iterate_rows(open_result_store("ablation", again)),
    )


if __name__ == "__main__":
    typer.run(run_ablation)
