"""The overrides that a sweep needs, and that Hydra accepts only on the command line."""

import argparse
import re
from pathlib import Path

from hydra.types import RunMode
from omegaconf import DictConfig

from graphcf.config import compose_hydra_config, quote_value
from graphcf.sweeps.names import compute_digest

_OVERLAY_GROUPS = ("experiment", "search", "hydra/sweeper")  # their files may define a sweep
_MODEL_SWEEP = re.compile(r"model=([\w/-]+),")
# In sorted, comma-separated overrides: the one that `add_sweep_overrides` derives from that sweep.
_ADDED_MODEL = re.compile(r"(?<![^,])model=([\w/-]+),(?=model=\1,)")


def add_sweep_overrides(arguments: list[str]) -> list[str]:
    """Return the command line `arguments`, with the overrides that their sweep implies."""
    hydra_config = _compose_overlays(arguments)
    if hydra_config is not None and hydra_config.mode == RunMode.MULTIRUN:
        arguments = ["hydra.mode=MULTIRUN", *arguments]
    if hydra_config is not None and "direction" in hydra_config.sweeper:
        return [*arguments, "hydra.sweeper.direction=maximize"]
    # Hydra first composes a grid without its swept overrides, and would check each `model.*` key
    # against the default model. For the jobs, the later sweep takes precedence over this override.
    first_models = [match[1] for match in map(_MODEL_SWEEP.match, arguments) if match]
    return [*(f"model={name}" for name in first_models), *arguments]


def compute_grid_digest(overrides: str) -> str:
    """Return the digest of a grid's sorted, comma-separated `overrides`, as they were typed."""
    return compute_digest(_ADDED_MODEL.sub("", overrides))


def _compose_overlays(arguments: list[str]) -> DictConfig | None:
    """Return the `hydra` node that the overlays in `arguments` give, or None if there is none."""
    overrides = [
        argument
        for argument in arguments
        if argument.partition("=")[0].lstrip("+") in _OVERLAY_GROUPS and "," not in argument
    ]
    if not overrides:
        return None
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    if directory := parser.parse_known_args(arguments)[0].config_dir:
        overrides.append(f"hydra.searchpath=[{quote_value(f'file://{directory.resolve()}')}]")
    overrides += [argument for argument in arguments if argument.startswith("hydra.searchpath=")]
    return compose_hydra_config(overrides, include_hydra=True).hydra
