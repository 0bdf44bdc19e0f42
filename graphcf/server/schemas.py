"""The requests and responses of the HTTP interface, with their limits."""

from typing import Annotated, Literal, NotRequired, Self, TypedDict

from pydantic import BaseModel, ConfigDict, Field, model_validator, with_config

from graphcf.data.features.encoder import MAX_TEXT_LENGTH

MAX_BODY_BYTES = 2**20
MAX_BATCH_SIZE = 1000
MAX_K = 1000
MAX_ID_LENGTH = 256
MAX_HISTORY_LENGTH = 1000
MAX_LIST_LENGTH = 10_000
MAX_FIELD_COUNT = 100
DEFAULT_K = 10

_REQUEST_CONFIG = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

Name = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)]
Id = Name | Annotated[int, Field(ge=-(2**63), le=2**64)]
IdList = Annotated[list[Id], Field(max_length=MAX_LIST_LENGTH, fail_fast=True)]
Names = Annotated[list[Name], Field(max_length=MAX_FIELD_COUNT, fail_fast=True)]
Count = Annotated[int, Field(ge=1, le=MAX_K)]
Number = Annotated[float, Field(ge=-1e19, le=1e19)]
Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
Cell = Text | int | Number | bool | None
Exclude = Literal["all", "none"]


class RecommendQuery(BaseModel):
    """The parameters of `GET /recommend`."""

    user: Name
    k: Count = DEFAULT_K
    exclude: Exclude = Field("all", description="`none` ranks consumed items too.")
    fallback: bool = Field(True, description="If false, an unknown user is a 404.")
    category: list[Name] = Field([], max_length=MAX_FIELD_COUNT)
    max_per_category: Count | None = None
    explain: bool = False


class SimilarQuery(BaseModel):
    """The parameters of `GET /similar`."""

    item: Name
    k: Count = DEFAULT_K


class RecommendRequest(BaseModel):
    """Without `user` and `history`, the list is that of an anonymous visitor."""

    model_config = _REQUEST_CONFIG

    user: Id | None = None
    history: Annotated[IdList, Field(max_length=MAX_HISTORY_LENGTH)] | None = Field(
        None, description="Instead of `user`: item ids, oldest first."
    )
    k: Count | None = Field(None, description="By default 10, or the number of candidates.")
    exclude: Exclude = Field("all", description="`none` ranks consumed items too.")
    fallback: bool = Field(True, description="If false, an unknown user is a 404.")
    candidates: Annotated[IdList, Field(max_length=MAX_K)] | None = None
    allow: IdList | None = None
    block: IdList | None = None
    categories: Names | None = None
    max_per_category: Count | None = None
    explain: bool = False

    @model_validator(mode="after")
    def _check_query(self) -> Self:
        if self.user is not None and self.history is not None:
            raise ValueError("expected user or history, not both")
        return self


@with_config(_REQUEST_CONFIG)
class Event(TypedDict):
    """`timestamp` is Unix seconds or ISO 8601 text. An event whose `id` is stored is skipped."""

    user: Id
    item: Id
    timestamp: NotRequired[Number | Name | None]
    type: NotRequired[Name | None]
    value: NotRequired[Number | None]
    id: NotRequired[Id | None]


class EventsRequest(BaseModel):
    """A batch of events, which is stored whole or not at all."""

    model_config = _REQUEST_CONFIG

    events: list[Event] = Field(max_length=MAX_BATCH_SIZE, fail_fast=True)


class Item(BaseModel):
    """Any further key is a column of the items file. An absent field keeps its value."""

    model_config = _REQUEST_CONFIG | ConfigDict(extra="allow")
    __pydantic_extra__: dict[Name, Cell | Annotated[list[Cell], Field(max_length=MAX_LIST_LENGTH)]]

    item: Id
    title: Text | None = None
    genres: Names | Text | None = None
    available: bool | None = None
    vector: Annotated[list[Number], Field(max_length=MAX_LIST_LENGTH)] | None = None

    @model_validator(mode="after")
    def _check_field_count(self) -> Self:
        if len(self.model_fields_set) > MAX_FIELD_COUNT:
            raise ValueError(f"expected at most {MAX_FIELD_COUNT} fields")
        return self


class ItemsRequest(BaseModel):
    """A batch of new or changed items, which is stored whole or not at all."""

    model_config = _REQUEST_CONFIG

    items: list[Item] = Field(max_length=MAX_BATCH_SIZE, fail_fast=True)


class RankedItem(TypedDict):
    """`score` is null for a candidate that the model cannot score."""

    item: str
    score: float | None
    title: NotRequired[str]
    history_items: NotRequired[dict[str, float]]
    signals: NotRequired[dict[str, float]]


class ListResponse(TypedDict):
    """The items, best first. `fallback` is true if they are the trending items."""

    items: list[RankedItem]
    fallback: bool
    model_version: str


class EventsResponse(TypedDict):
    """The numbers of events that were stored now, and that had been stored before."""

    accepted: int
    duplicates: int


class ItemsResponse(TypedDict):
    """`ignored_fields` were stored, but the current model does not use them."""

    accepted: int
    ignored_fields: list[str]


class ErasureResponse(TypedDict):
    """The number of the user's events that were removed from the store."""

    erased_events: int


class HealthResponse(TypedDict):
    """The server is ready."""

    status: Literal["ok"]
    model_version: str


class ErrorResponse(TypedDict):
    """The cause of an error, and its correction."""

    detail: str
