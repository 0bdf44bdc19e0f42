"""Allow and block lists, for all queries or for each query."""

import logging
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphcf.data.matrices import build_binary_matrix
from graphcf.errors import ConfigError, UnknownIdError
from graphcf.ops.topk import TopK
from graphcf.serving.ids import IdMap, Ids, convert_id_mapping, convert_ids, format_ids

logger = logging.getLogger(__name__)

# Items for every query, or `{query id: items}`. A query without a key is not restricted.
ItemList = Ids | Mapping[Any, Ids] | None
# Ranks the queries at the increasing indices `rows`, with an item mask and additional exclusions.
RankRows = Callable[[np.ndarray, np.ndarray, csr_array | None], TopK]


@dataclass(frozen=True)
class ItemFilter:
    """The allow and block lists of one request.

    Attributes:
        allowed: Boolean mask of shape `(item_count,)` for every query; None allows all items.
        allowed_by_id: Item indices by query id. So is `blocked_by_id`.
    """

    allowed: np.ndarray | None = None
    allowed_by_id: dict[str, np.ndarray] = field(default_factory=dict)
    blocked_by_id: dict[str, np.ndarray] = field(default_factory=dict)

    def restrict_items(self, mask: np.ndarray) -> "ItemFilter":
        """Return this filter without the items outside `mask`, of shape `(item_count,)`."""
        return replace(self, allowed=mask if self.allowed is None else self.allowed & mask)

    def rank_queries(
        self, query_ids: np.ndarray, candidates: np.ndarray, k: int, rank_rows: RankRows
    ) -> TopK:
        """Return the top `k` of the item mask `candidates` that pass, for each of `query_ids`.

        The queries without an allow list of their own are ranked as one batch.
        """
        allowed = candidates if self.allowed is None else candidates & self.allowed

        def rank_group(rows: np.ndarray, item_mask: np.ndarray) -> TopK:
            return rank_rows(rows, item_mask, self._build_blocked(query_ids[rows], len(allowed)))

        if not self.allowed_by_id:
            return rank_group(np.arange(len(query_ids)), allowed)
        result = create_empty_top_k(len(query_ids), k)
        has_own_list = np.array([id_ in self.allowed_by_id for id_ in query_ids], bool)
        for row in np.flatnonzero(has_own_list):
            rows = np.array([row])
            item_mask = allowed & _build_mask(self.allowed_by_id[query_ids[row]], len(allowed))
            assign_top_k(result, rows, rank_group(rows, item_mask))
        other_rows = np.flatnonzero(~has_own_list)
        if len(other_rows):
            assign_top_k(result, other_rows, rank_group(other_rows, allowed))
        return result

    def _build_blocked(self, query_ids: np.ndarray, item_count: int) -> csr_array | None:
        if not self.blocked_by_id:
            return None
        no_items = np.empty(0, np.int32)
        blocked = [self.blocked_by_id.get(id_, no_items) for id_ in query_ids]
        rows = np.repeat(np.arange(len(blocked)), list(map(len, blocked)))
        return build_binary_matrix(rows, np.concatenate(blocked), (len(blocked), item_count))


NO_FILTER = ItemFilter()


def build_item_filter(
    allow: ItemList,
    block: ItemList,
    items: IdMap,
    query_ids: np.ndarray,
    other_keys: Container[str] = (),
) -> ItemFilter:
    """Return the filter for the arguments `allow` and `block` of a request for `query_ids`.

    Such lists outlive a model, so an unknown item is only a warning, unless no item of a shared
    allow list is known.

    Args:
        other_keys: Ids that are valid keys of a mapping even if they are not in `query_ids`.
    """
    if allow is None and (block is None or (type(block) is tuple and not block)):
        return NO_FILTER
    allowed = None
    allowed_by_id = {}
    blocked_by_id = {}
    if isinstance(allow, Mapping):
        allowed_by_id = _convert_mapping(allow, "allow", items, query_ids, other_keys)
    elif allow is not None:
        item_ids = convert_ids(allow, "allow")
        if item_ids and not any(id_ in items for id_ in item_ids):
            message = f"The model knows no item of the allow list: {format_ids(item_ids)}."
            raise UnknownIdError(message)
        allowed = _build_mask(_find_known_items([item_ids], "allow", items)[0], len(items))
    if isinstance(block, Mapping):
        blocked_by_id = _convert_mapping(block, "block", items, query_ids, other_keys)
    elif block is not None:
        (blocked_items,) = _find_known_items([convert_ids(block, "block")], "block", items)
        is_unblocked = ~_build_mask(blocked_items, len(items))
        allowed = is_unblocked if allowed is None else allowed & is_unblocked
    return ItemFilter(allowed, allowed_by_id, blocked_by_id)


def create_empty_top_k(query_count: int, k: int) -> TopK:
    """Return items and scores of shape `(query_count, k)` that are all padding."""
    return np.full((query_count, k), -1, np.int32), np.full((query_count, k), -np.inf, np.float32)


def assign_top_k(result: TopK, rows: np.ndarray, top_k: TopK) -> None:
    """Copy `top_k`, which may have fewer columns, to the `rows` of `result`."""
    for destination, source in zip(result, top_k, strict=True):
        destination[rows, : source.shape[1]] = source


def _convert_mapping(
    mapping: Mapping[Any, Ids],
    parameter: str,
    items: IdMap,
    query_ids: np.ndarray,
    other_keys: Container[str],
) -> dict[str, np.ndarray]:
    """Return the known item indices of each key of `mapping` that is in `query_ids`."""
    ids_by_key = convert_id_mapping(mapping, parameter)
    requested_ids = set(query_ids)
    unknown_keys = [key for key in ids_by_key if key not in requested_ids and key not in other_keys]
    if unknown_keys and len(unknown_keys) == len(ids_by_key):
        raise ConfigError(
            f"No key of {parameter} applies: {format_ids(unknown_keys)}. Expected ids such as "
            f"{format_ids(query_ids)}. To filter every query alike, pass a list."
        )
    if unknown_keys:
        logger.warning("Unknown keys in the %s mapping: %s.", parameter, format_ids(unknown_keys))
    keys = [key for key in ids_by_key if key in requested_ids]
    indices = _find_known_items([ids_by_key[key] for key in keys], parameter, items)
    return dict(zip(keys, indices, strict=True))


def _find_known_items(id_lists: list[list[str]], parameter: str, items: IdMap) -> list[np.ndarray]:
    """Return the indices of the known ids in each list, with one warning for all the others."""
    unknown_ids = [id_ for ids in id_lists for id_ in ids if id_ not in items]
    if unknown_ids:
        logger.warning("Unknown items in the %s list: %s.", parameter, format_ids(unknown_ids))
    return [indices[indices >= 0] for indices in map(items.find_indices, id_lists)]


def _build_mask(indices: np.ndarray, length: int) -> np.ndarray:
    mask = np.zeros(length, bool)
    mask[indices] = True
    return mask
