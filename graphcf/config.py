"""Compose the Hydra configuration and validate it into `Config`."""

import difflib
import pkgutil
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from hydra.initialize import get_gh_backup, restore_gh_from_backup
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, OmegaConfBaseException
from pydantic import ValidationError

from graphcf.data.settings import DatasetSettings
from graphcf.errors import ConfigError, MissingDependencyError, UserError
from graphcf.settings import RunSettings, Settings, flatten_dict

if TYPE_CHECKING:
    from graphcf.scorers import Scorer

_PACKAGE = Path(__file__).resolve().parent
# A wheel has conf/ inside the package, and a checkout has it at the root.
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

# The endings of the keys whose value is arbitrary text.
_TEXT_KEY_SUFFIXES = (
    "path",
    "_column",
    ".dir",
    "separator",
    "_format",
    "_event",
    "_start",
    "_end",
    "_encoder",
)


@dataclass(frozen=True)
class Config:
    """The validated settings of one run.

    Attributes:
        model_target: The import path of `fit`, as `model._target_` gives it.
        model: An instance of the class that annotates the parameter `settings` of `fit`.
        fit: The model's `fit(split, settings, run)`.
    """

    run: RunSettings
    dataset: DatasetSettings
    model_name: str
    model_target: str
    model: Settings
    fit: Callable[..., "Scorer"]

    def as_dict(self) -> dict[str, Any]:
        """Return the resolved settings, nested as in conf/."""
        model = {"name": self.model_name, "_target_": self.model_target}
        return {
            "model": model | self.model.model_dump(mode="json"),
            "dataset": self.dataset.model_dump(mode="json"),
            **self.run.model_dump(mode="json"),
        }

    def compose_defaults(self) -> dict[str, Any]:
        """Return the default settings of the same model and data set, under dotted keys."""
        return compose_default_settings(self.model_name, self.dataset.name)


def compose_config(overrides: Sequence[str]) -> Config:
    """Return the configuration that `python train.py OVERRIDES` would run."""
    return parse_config(compose_hydra_config(overrides))


def compose_hydra_config(overrides: Sequence[str], include_hydra: bool = False) -> DictConfig:
    """Compose conf/ with `overrides`, without validating the values.

    Args:
        include_hydra: Whether the result has Hydra's own settings, under `hydra`.
    """
    caller_state = get_gh_backup()  # the caller may be a Hydra application too
    GlobalHydra.instance().clear()
    try:
        with translate_hydra_errors(), initialize_config_dir(str(CONFIG_DIR)):
            quoted_overrides = [quote_override(override) for override in overrides]
            return compose("config", quoted_overrides, return_hydra_config=include_hydra)
    finally:
        restore_gh_from_backup(caller_state)


@cache
def compose_default_settings(model_name: str, dataset_name: str) -> dict[str, Any]:
    """Return the defaults of a model on a data set, under dotted keys.

    For a model that is not in conf/, the result has no `model` keys.
    """

    def is_built_in(group: str, name: str) -> bool:
        return any(path.stem == name for path in (CONFIG_DIR / group).glob("*.yaml"))

    has_model = is_built_in("model", model_name)
    overrides = [
        f"model={model_name if has_model else 'popularity'}",
        f"dataset={dataset_name if is_built_in('dataset', dataset_name) else 'file'}",
    ]
    values = _resolve_values(compose_hydra_config(overrides))
    return flatten_dict(values if has_model else values | {"model": {}})


def quote_value(text: str) -> str:
    """Return `text` as a literal string in Hydra's override grammar."""
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()


def quote_override(override: str) -> str:
    """Quote a text value that Hydra's grammar rejects, such as `clicks (1).csv` or `café.csv`."""
    key, _, value = override.partition("=")
    if value and key.endswith(_TEXT_KEY_SUFFIXES):
        try:
            OverridesParser.create().parse_overrides([override])
        except HydraException:
            text = str(Path(value).expanduser()) if value.startswith("~/") else value
            return f"{key}={quote_value(text)}"
    return override


@contextmanager
def translate_hydra_errors() -> Iterator[None]:
    """Raise the errors of Hydra and OmegaConf as a `UserError` with a short message."""
    try:
        yield
    except HydraException as error:
        raise _convert_hydra_error(error) from None
    except OmegaConfBaseException as error:
        key_prefix = f"{error.full_key}: " if error.full_key else ""
        raise ConfigError(key_prefix + str(error).splitlines()[0]) from None


def parse_config(composed: DictConfig) -> Config:
    """Validate every key and value of `composed`, and import `model._target_`."""
    values = _resolve_values(composed)
    model_values = values.pop("model")
    dataset_values = values.pop("dataset")
    run = _validate_settings(RunSettings, values, "")
    dataset = _validate_settings(DatasetSettings, dataset_values, "dataset.")
    try:
        name = model_values.pop("name")
        target = model_values.pop("_target_")
    except KeyError as error:
        raise ConfigError(f"The model's configuration lacks the key {error}.") from None
    try:
        fit = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"model._target_={target} cannot be imported: {error}") from None
    model = _validate_settings(get_type_hints(fit)["settings"], model_values, "model.")
    return Config(run, dataset, name, target, model, fit)


def _resolve_values(composed: DictConfig) -> Any:
    with translate_hydra_errors():
        return OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)


def _convert_hydra_error(error: HydraException) -> UserError:
    """Drop the search path from the message, and the advice to add a misspelled key with `+`."""
    message = str(error).partition("\nConfig search path")[0]
    cause = error.__cause__
    if plugin := re.search(r"Could not find 'hydra/\w+/.*?(joblib|submitit|ray|optuna)", message):
        return MissingDependencyError(
            f"Hydra's {plugin[1]} plug-in is not installed: pip install 'graphcf[{plugin[1]}]'"
        )
    if message.startswith("Could not override") and isinstance(cause, ConfigAttributeError):
        key = message.split("'")[1]
        prefix = key.removesuffix(key.rpartition(".")[2])
        known_keys = [prefix + name for name in cause.parent_node]
        return ConfigError(f"{key}: {_describe_unknown_key(key, known_keys)}")
    message = " ".join(message.split("\nSee https://")[0].split())
    if isinstance(error, OverrideParseException):
        hint = "write key=value, and quote special characters as \"key='a b'\""
        return ConfigError(f"{error.override}: {hint} ({message})")
    return ConfigError(message)


def _describe_unknown_key(key: str, known_keys: list[str]) -> str:
    matches = difflib.get_close_matches(key, set(known_keys) - {key}, n=1, cutoff=0.8)
    return f"no such setting; did you mean {matches[0]}?" if matches else "no such setting"


def _validate_settings[S: Settings](
    settings_class: type[S], values: dict[str, Any], prefix: str
) -> S:
    """Return `values` as a `settings_class`. An error names each invalid key, after `prefix`."""
    try:
        return settings_class.model_validate(values)
    except ValidationError as error:
        messages_by_key: dict[str, list[str]] = {}
        known_keys = list(flatten_dict(values, prefix))
        for detail in error.errors():
            if isinstance(cause := detail.get("ctx", {}).get("error"), MissingDependencyError):
                raise cause from None  # pydantic wraps what a validator raises
            location = prefix + ".".join(map(str, detail["loc"]))
            # A value that matches no member of a union has one error for each, below its key.
            parent_keys = [key for key in known_keys if location.startswith(key + ".")]
            key = parent_keys[0] if parent_keys else location.rstrip(".")
            message = detail["msg"].removeprefix("Value error, ")
            if detail["type"] == "extra_forbidden":
                message = _describe_unknown_key(key, known_keys)
            elif key in known_keys:
                key = f"{key}={detail['input']}"
            messages_by_key.setdefault(key, []).append(message)
        lines = [f"{key}: {', or '.join(messages)}" for key, messages in messages_by_key.items()]
        raise ConfigError("\n".join(lines)) from None
