"""Typed settings that every model shares. Their defaults are in conf/ only."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from graphcf.metric_keys import (
    parse_cutoffs,
    parse_metric_key,
    parse_metric_names,
    split_metric_key,
)

Fraction = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    """Base class of a settings group: immutable, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    # On a model's settings: whether its `fit` gets item features, and the items without events.
    uses_item_features: ClassVar[bool] = False
    # In a job of several processes: whether all of them call `fit`, instead of the leader alone,
    # and the split methods under which `fit` accepts a shard of the users.
    is_distributed: ClassVar[bool] = False
    shard_split_methods: ClassVar[tuple[str, ...]] = ()


class EmbeddingSettings(Settings):
    """The `embedding` group."""

    size: int = Field(gt=0, le=4096)


class TrainerSettings(Settings):
    """The `trainer` group, for gradient-trained models."""

    learning_rate: PositiveFloat
    learning_rate_decay: float = Field(gt=0, le=1)
    batch_size: PositiveInt | Literal["auto"]
    max_epochs: PositiveInt
    patience: PositiveInt
    validation_users: PositiveInt | None
    precision: Literal["auto", "float32"]


class EvaluationSettings(Settings):
    """The `evaluation` group. Both lists are sorted, and cover `selection_metric`."""

    selection_metric: str
    metrics: tuple[str, ...]
    cutoffs: tuple[int, ...]

    @field_validator("selection_metric")
    @classmethod
    def _check_selection_metric(cls, key: str) -> str:
        return parse_metric_key(key)

    @field_validator("metrics", mode="before")
    @classmethod
    def _complete_metrics(cls, names: Any, info: ValidationInfo) -> tuple[str, ...]:
        selection_key = info.data.get("selection_metric", "ndcg@10")  # absent if it is invalid
        return parse_metric_names([*parse_metric_names(names), split_metric_key(selection_key)[0]])

    @field_validator("cutoffs", mode="before")
    @classmethod
    def _complete_cutoffs(cls, cutoffs: Any, info: ValidationInfo) -> tuple[int, ...]:
        selection_key = info.data.get("selection_metric", "ndcg@10")
        return parse_cutoffs([*parse_cutoffs(cutoffs), split_metric_key(selection_key)[1]])


class RunSettings(Settings):
    """Every setting outside the `dataset` and `model` groups."""

    seed: NonNegativeInt = Field(lt=2**32)
    device: str
    threads: PositiveInt | None
    refit: bool | Literal["train+valid"]
    index: bool | Literal["auto"]
    embedding: EmbeddingSettings
    evaluation: EvaluationSettings
    trainer: TrainerSettings

    @field_validator("device")
    @classmethod
    def _check_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]?))?", device):
            raise ValueError("expected auto, cpu, cuda, or a GPU index as in cuda:1")
        return device


def flatten_dict(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested `values` under dotted keys, as on the command line, each after `prefix`."""
    flat_values: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat_values |= flatten_dict(value, f"{prefix}{key}.")
        else:
            flat_values[prefix + key] = value
    return flat_values
