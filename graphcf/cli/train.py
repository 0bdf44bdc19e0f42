"""`graphcf train` and `python train.py`."""

import atexit
import gc
import sys
from collections.abc import Sequence

import typer

from graphcf.cli.errors import exit_on_error

CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}  # Hydra parses them


def train_model(context: typer.Context) -> None:
    """Train a model, evaluate it and save it.

    \b
    graphcf train dataset=file dataset.path=events.csv dataset.items_path=items.csv
    graphcf train model=lora_ncl dataset=ml-1m embedding=d256 seed=1
    graphcf train ... hydra.run.dir=RUN          train in RUN, or resume it
    graphcf train ... refit=true                 then train again on all the data
    graphcf train -m model=ncl,lora_ncl seed=0,1 a grid of runs
    graphcf train ... --cfg job                  print every setting, and exit
    """
    main(context.args)


def main(arguments: Sequence[str] | None = None) -> None:
    """Train with Hydra's command-line `arguments`, by default those of `sys.argv`."""
    from graphcf.cli.hydra_app import run_hydra_app

    # At exit, collecting the objects of torch and numba would take about a second.
    atexit.register(gc.freeze)
    with exit_on_error():
        run_hydra_app(sys.argv[1:] if arguments is None else arguments)
