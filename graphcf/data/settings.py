"""The `dataset` group of settings. conf/dataset/base.yaml explains each one."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from graphcf.settings import Fraction, Settings

Text = Annotated[str, Field(min_length=1)]
# A column's name, or its position from 1.
Column = PositiveInt | Annotated[Text, Field(strict=True)] | None
# False: the file has no such column, whatever its header says.
OptionalColumn = Literal[False] | Column


class Size(Settings):
    """The size of a generated data set."""

    users: PositiveInt
    items: PositiveInt
    interactions: PositiveInt
    generator: Literal["demo", "shop"] = "demo"


class Conversion(Settings):
    """How to create a file from raw `inputs`, with a function in `converters.CONVERTERS`."""

    converter: Literal["copy", "events", "sequences", "tags"]
    inputs: list[Text]


class Source(Settings):
    """The origin of a catalogue data set, and its published size."""

    downloads: dict[str, str | None]  # URL: checksum, where one is known
    conversions: dict[str, Conversion] = Field(default_factory=dict)  # by output file name
    by_hand: str | None  # the manual steps
    expected: dict[Literal["users", "items", "interactions"], PositiveInt] | None


class ReadingSettings(Settings):
    """How to read a file. A setting that is None is inferred from the file."""

    # The command line turns a file named 2024 into a number.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    format: Literal["auto", "table", "adjacency"]
    separator: Text | None
    encoding: Text | None
    quoting: Literal["double", "backslash", "none"] | None
    header: bool | None
    sheet: Text | None
    user_column: Column
    item_column: Column
    rating_column: OptionalColumn
    time_column: OptionalColumn
    event_column: OptionalColumn
    time_format: Text | None
    items_id_column: Column
    title_column: OptionalColumn
    genres_column: OptionalColumn

    @property
    def column_names(self) -> list[str]:
        """The configured column names, which identify a header."""
        return [name for key, name in self if key.endswith("_column") and isinstance(name, str)]

    @field_validator("*", mode="before")
    @classmethod
    def _check_position(cls, value: Any, info: ValidationInfo) -> Any:
        # Lax validation would convert 0 to false, and true to 1.
        is_invalid = value is True or (value == 0 and value is not False)
        if is_invalid and (info.field_name or "").endswith("_column"):
            raise ValueError("expected a column name, or a position from 1")
        return value

    @field_validator("separator")
    @classmethod
    def _check_separator(cls, separator: str | None) -> str | None:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
        if separator and (len(separator.encode()) > 4 or set(separator) & set('"\r\n\0')):
            raise ValueError("expected tab, space, or up to four characters that are not quotes")
        return separator

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError("expected a text encoding such as utf-8, cp1252 or gb18030") from None
        return encoding

    @field_validator("time_format")
    @classmethod
    def _check_time_format(cls, time_format: str | None) -> str | None:
        if time_format and not re.fullmatch(
            "number|[^%]*(%[aAbBdfHIjmMpSyYzZ][^%]*)+", time_format
        ):
            raise ValueError("expected a strptime format such as %d/%m/%Y, or number")
        return time_format


AUTOMATIC = ReadingSettings.model_validate(
    dict.fromkeys(ReadingSettings.model_fields) | {"format": "auto"}
)


class DatasetSettings(ReadingSettings):
    """Which files to read, and how to filter and split their events."""

    name: Text
    seed: NonNegativeInt

    path: Text | None
    valid_path: Text | None
    test_path: Text | None
    events_store: Text | None
    items_path: Text | None
    item_vectors_path: Text | None
    feature_columns: list[Text] | None
    text_encoder: Text | None

    min_rating: float | None
    k_core: NonNegativeInt
    k_core_unit: Literal["pairs", "events"]
    min_item_events: NonNegativeInt

    target_event: Text | None

    split: Literal["auto", "random", "time", "order", "leave_last", "global_time"]
    valid_start: Text | None
    test_start: Text | None
    test_end: Text | None
    test_days: Annotated[float, Field(gt=0)] | None
    valid_share: Fraction
    test_share: Fraction

    synthetic: Size | None
    source: Source | None

    @property
    def holdout_fractions(self) -> tuple[float, float]:
        """The validation and test fractions to hold out of `path`: 0 where a file is set."""
        return 0 if self.valid_path else self.valid_share, 0 if self.test_path else self.test_share

    @property
    def has_cutoffs(self) -> bool:
        """Whether any of `valid_start`, `test_start` and `test_end` is set."""
        return bool(self.valid_start or self.test_start or self.test_end or self.test_days)

    def dump_portable(self) -> dict[str, Any]:
        """Return the settings that a saved model stores: without directories and URLs."""
        values = self.model_dump(mode="json", exclude={"source"})
        file_keys = [key for key in values if key.endswith(("path", "store")) and values[key]]
        return values | {key: Path(values[key]).name for key in file_keys}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if sum(self.holdout_fractions) >= 1:
            raise ValueError("valid_share and test_share must leave something to train on")
        if self.has_cutoffs and self.split not in ("auto", "global_time"):
            raise ValueError("valid_start, test_start and test_end require split=global_time")
        if self.test_days and self.test_start and self.test_end:
            raise ValueError("set at most two of test_start, test_end and test_days")
        is_sequential = self.has_cutoffs or self.split in ("leave_last", "global_time")
        if is_sequential and (self.valid_path or self.test_path):
            raise ValueError(f"split={self.split} cannot be combined with valid_path or test_path")
        if self.synthetic and (self.path or self.valid_path or self.test_path):
            raise ValueError(f"{self.name} is generated; to read a path, set dataset=file")
        if self.synthetic and self.min_rating is not None:
            raise ValueError(f"{self.name} is generated, and has no ratings")
        return self
