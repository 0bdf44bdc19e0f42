"""The usual names of columns. Case, spaces, punctuation and RecBole's `:type` are ignored."""

import re
from collections.abc import Iterable

from graphcf.data.events import ValueKind


def normalize_name(name: str) -> str:
    """Return `name` in lower case, without punctuation, spaces or a RecBole type suffix."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().casefold())


def _combine_words(prefixes: str, suffixes: str) -> set[str]:
    """Return each prefix joined with each suffix. "-" stands for the empty word."""
    return {
        (prefix + suffix).replace("-", "")
        for prefix in prefixes.split()
        for suffix in suffixes.split()
    }


_ID_SUFFIXES = "id ids idx no number"
_NOUN_SUFFIXES = "- s name names code"
_USERS = "user customer client visitor member reviewer account shopper buyer listener reader player"
_ITEMS = "item product movie film anime book article song track game video business venue poi"
_SESSIONS = "session list playlist basket order"
_EVENTS = "- event order invoice transaction purchase review rating click visit interaction action"
_PAST_EVENTS = "purchased ordered viewed clicked played watched listened rated reviewed visited"
_ITEM_TIERS = [
    _combine_words(_ITEMS, _ID_SUFFIXES)
    | {"item", "itemsid", "productsid", "iid", "asin", "isbn", "sku"},
    _combine_words(_ITEMS, _NOUN_SUFFIXES) | {"stockcode", "parentasin"},
    _combine_words("artist location place content", _ID_SUFFIXES) | {"artist", "title"},
]
# For each role, sets of names in descending order of preference.
NAME_TIERS: dict[str, list[set[str]]] = {
    "user": [
        _combine_words(_USERS, _ID_SUFFIXES) | {"user", "uid"},
        _combine_words(_USERS, _NOUN_SUFFIXES) | {"userpseudoid"},
        _combine_words(_SESSIONS, f"- {_ID_SUFFIXES}"),
    ],
    "item": _ITEM_TIERS,
    "rating": [
        {"rating", "ratings", "stars", "overall"},
        _combine_words("user book movie review star", "rating") | {"reviewscore"},
        {"score", "feedback", "weight"},
    ],
    "label": [
        {"label"},
        _combine_words("- is", "click clicked clk"),
        _combine_words("- is", "like liked recommended") | {"votedup"},
    ],
    "quantity": [
        _combine_words("- order item product", "quantity qty") | {"units"},
        _combine_words("play listen view click purchase", "s count") | {"count"},
    ],
    "time": [
        {"timestamp", "ts", "datetime", "eventtime", "unixtime", "unixreviewtime"},
        _combine_words(_EVENTS, "timestamp ts datetime") | {"timestampms", "timems"},
        _combine_words(_EVENTS, "time") | {"createdat", "occurredat"},
        _combine_words(_EVENTS, "date") | {"tdat"},
        _combine_words(_PAST_EVENTS, "at on") | {"orderpurchasetimestamp", "dateordered"},
        _combine_words("sale sales view play watch listen checkin", "timestamp time date"),
    ],
    "event": [
        _combine_words("event action behavior behaviour interaction activity", "type"),
        {"event", "eventname", "action", "behavior", "behaviour", "interaction", "activity"},
    ],
    "items_id": [_ITEM_TIERS[0], {"id", "malid"}, *_ITEM_TIERS[1:]],
    "title": [
        _combine_words(f"- {_ITEMS}", "title"),
        _combine_words(f"- prod {_ITEMS}", "name") | _combine_words(_ITEMS, "names"),
        _combine_words(_ITEMS, "- s"),
    ],
    "genres": [{"genre", "genres"}, {"category", "categories", "class", "tags"}],
}
SESSION_NAMES = NAME_TIERS["user"][-1]
_PERSON_NAME = re.compile(
    rf".*(({_USERS.replace(' ', '|')}|cust).*(id|key|hash|ref)|email(address)?)"
)
VALUE_KINDS: tuple[ValueKind, ...] = ("rating", "label", "quantity")
# Columns with these names hold event types only if their values are usual event types.
AMBIGUOUS_EVENT_NAMES = _combine_words("- order transaction", "type status") | {
    "feedback",
    "label",
    "rating",
    "reaction",
    "vote",
}
# Roles whose names identify a header. The others' names, such as "click", also occur as values.
_HEADER_NAMES = {
    name
    for role, tiers in NAME_TIERS.items()
    if role not in ("label", "quantity", "event")
    for tier in tiers
    for name in tier
}


def count_known_names(cells: Iterable[str], configured_names: Iterable[str] = ()) -> int:
    """Return the number of distinct `cells` that are usual names or in `configured_names`."""
    names = set(map(normalize_name, cells)) - {""}
    return len(names & _HEADER_NAMES | names & set(map(normalize_name, configured_names)))


def list_person_columns(names: list[str]) -> list[int]:
    """Return the indices of the `names` that may identify a person, such as customer_unique_id."""
    return [i for i, name in enumerate(names) if _PERSON_NAME.fullmatch(normalize_name(name))]


def rank_columns(names: list[str] | None, role: str) -> list[list[int]]:
    """Return the indices of the usual `names` for `role`, in groups of descending preference."""
    normalized_names = list(map(normalize_name, names or []))
    groups: dict[int, list[int]] = {}
    for index, name in enumerate(normalized_names):
        ranks = [rank for rank, tier in enumerate(NAME_TIERS[role]) if name in tier]
        if ranks:
            groups.setdefault(ranks[0], []).append(index)
    return [groups[rank] for rank in sorted(groups)]


def match_usual_names(names: list[str] | None, role: str) -> list[int]:
    """Return the indices of the most preferred `names` for `role`."""
    return next(iter(rank_columns(names, role)), [])


def match_name(names: list[str] | None, name: str) -> list[int]:
    """Return the indices of `names` that equal `name`, exactly or else after normalization."""
    indexed_names = list(enumerate(names or []))
    exact_matches = [index for index, other in indexed_names if other == name]
    key = normalize_name(name)
    return exact_matches or [i for i, other in indexed_names if normalize_name(other) == key != ""]
