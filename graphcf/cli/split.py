"""`graphcf split`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import graphcf
from graphcf.cli.options import RunArgument


def export_split(
    run: RunArgument,
    output: Annotated[Path, Option(metavar="DIRECTORY", help="The output directory.")],
) -> None:
    """Write the run's training, validation and test sets as CSV."""
    graphcf.load(run).export_split(output)
    typer.echo(f"Wrote train.csv, valid.csv and test.csv in {output}", err=True)
