"""item_graph2vec's time as the users grow, and its memory on two worst-case data sets.

python -m experiments.item_graph2vec.scale [--again]

It uses all threads for skip-gram, so measuring requires the [gensim] extra.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import typer
from scipy.sparse import csr_array, vstack

from experiments.common import Record, ResultStore, print_table, run_training
from experiments.item_graph2vec.common import NO_HOLDOUT, generate_uniform_matrix, open_result_store

MODEL_OVERRIDES = ("model=item_graph2vec", "model.skipgram.workers=all")


def generate_heavy_user_matrix() -> csr_array:
    """Return a matrix in which one user has every item, so that the graph is complete."""
    heavy_user = csr_array(np.ones((1, 30_000), np.float32))
    return vstack([heavy_user, generate_uniform_matrix(10_000, 30_000, 0.001)], "csr")


def write_interactions(generate_matrix: Callable[[], csr_array], path: Path) -> None:
    """Write the pairs of `generate_matrix()` to the CSV file `path`."""
    users, items = generate_matrix().nonzero()
    with duckdb.connect() as connection:
        connection.register("interactions", {"user": users, "item": items})
        connection.table("interactions").write_csv(str(path))


def measure_run(*dataset_overrides: str) -> Record:
    """Return the size, peak memory, times and walk method of one run of train.py."""
    metrics = run_training([*MODEL_OVERRIDES, *NO_HOLDOUT, *dataset_overrides])
    return {
        "interactions": metrics["dataset"]["interactions"],
        "peak_gb": metrics["peak_gb"],
        "fit": metrics["seconds"]["fit"],
        "stages": metrics["seconds"]["stages"],
        "route": metrics["model"]["walk_route"],
    }


def measure_synthetic(user_count: int) -> Record:
    """Measure a run on `user_count` users, each with 140 of 3,600 items."""
    sizes = f"users:{user_count},items:3600,interactions:{140 * user_count}"
    return measure_run(f"dataset.synthetic={{{sizes}}}")


def measure_matrix(generate_matrix: Callable[[], csr_array]) -> Record:
    """Measure a run on a CSV file of `generate_matrix()`."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "interactions.csv")
        # In a separate process, because a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_interactions, generate_matrix, path).result()
        return measure_run("dataset=file", f"dataset.path='{path}'")


CASES = {
    "6,000 users with 140 of 3,600 items each": partial(measure_synthetic, 6_000),
    "60,000 users with 140 of 3,600 items each": partial(measure_synthetic, 60_000),
    "50,000 users × 50,000 items at 1%": partial(
        measure_matrix, partial(generate_uniform_matrix, 50_000, 50_000, 0.01)
    ),
    "one user with 30,000 items, and 10,000 with 30": partial(
        measure_matrix, generate_heavy_user_matrix
    ),
}


def iterate_rows(store: ResultStore) -> Iterator[list[str]]:
    """Yield a table row for each of `CASES`."""
    for name, measure_case in CASES.items():
        record = store.get_or_measure(name, measure_case)
        yield [
            name,
            f"{record['interactions']:,}",
            record["route"],
            f"{record['fit']:.1f}",
            f"{record['peak_gb']:.2f}",
        ]


def measure_scaling(again: bool = False) -> None:
    """Print the table. Measuring every case takes about 15 minutes."""
    header = ["data", "interactions", "`walk_route`", "seconds after loading", "peak GB"]
    store = open_result_store("scale", again)
    print_table("item_graph2vec through train.py", header, iterate_rows(store))


if __name__ == "__main__":
    typer.run(measure_scaling)
