"""`graphcf inspect`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument


def inspect_file(
    file: Annotated[
        Path, Argument(metavar="FILE", help="An event log, in any format that train reads.")
    ],
    settings: Annotated[
        list[str] | None,
        Argument(metavar="[SETTING]...", help="As for train, such as dataset.user_column=buyer."),
    ] = None,
) -> None:
    """Show how a file is read, and what it contains."""
    from graphcf.config import compose_config
    from graphcf.data.inspect import describe_file

    config = compose_config(["model=popularity", "dataset=file", *(settings or ())])
    typer.echo(describe_file(file, config.dataset))
