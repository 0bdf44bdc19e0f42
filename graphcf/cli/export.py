"""`graphcf export`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from graphcf.cli.options import RunArgument, build_file_option, load_recommender


def export_vectors(
    run: RunArgument,
    output: Annotated[
        Path, build_file_option("A .npz or .parquet file, or word2vec text (.txt, .vec, .w2v).")
    ],
    users: Annotated[bool, Option("--users", help="Export the user vectors instead.")] = False,
) -> None:
    """Write the item vectors with their ids."""
    model = load_recommender(run, output)
    model.export(output, "users" if users else "items")
    typer.echo(f"Wrote {output}", err=True)
    if (overlap := model.export_overlap) is not None:
        typer.echo(
            f"The vectors approximate the model: their top 100 hold {overlap:.1%} of its top 10.",
            err=True,
        )
