"""Which of a model's users and items its scorer can serve."""

import logging
from functools import cached_property

import numpy as np

from graphcf.data.histories import Histories
from graphcf.data.matrices import build_indptr
from graphcf.errors import ConfigError, UnknownIdError
from graphcf.scorers import Scorer
from graphcf.serving.ids import format_ids

logger = logging.getLogger(__name__)


class Coverage:
    """Boolean masks over all item ids, of which `scorer` may cover only the first.

    Args:
        trained_items: The mask of the items with a training event, of shape `(item_count,)`.
    """

    def __init__(self, scorer: Scorer, trained_items: np.ndarray) -> None:
        self.scorer = scorer
        self.item_count = len(trained_items)
        self._trained_items = trained_items

    def replace_scorer(self, scorer: Scorer, item_count: int) -> "Coverage":
        """Return the coverage of `item_count` items by an updated `scorer`."""
        return Coverage(scorer, pad_mask(self._trained_items, item_count))

    @cached_property
    def learned_items(self) -> np.ndarray:
        """The items that can be recommended, including cold items that the scorer can score."""
        is_learned = self.scorer.find_learned_items(self._trained_items[: self.scorer.item_count])
        return pad_mask(is_learned, self.item_count)

    @cached_property
    def informative_items(self) -> np.ndarray:
        """The items from which the scorer can infer a user's preferences."""
        trained_items = self._trained_items[: self.scorer.item_count]
        return pad_mask(self.scorer.find_informative_items(trained_items), self.item_count)

    def find_learned_users(self, users: np.ndarray) -> np.ndarray | None:
        """Return the mask of the `users` with learned parameters; None if the scorer has none."""
        is_learned = self._learned_users
        return None if is_learned is None else is_learned[np.minimum(users, len(is_learned) - 1)]

    def find_usable_histories(self, histories: Histories) -> np.ndarray:
        """Return a boolean mask of the `histories` that have an informative item."""
        is_informative = self.informative_items[histories.items]
        if len(histories) == 1:
            return np.array([np.count_nonzero(is_informative) > 0])
        return np.diff(build_indptr(is_informative)[histories.indptr]) > 0

    @cached_property
    def _learned_users(self) -> np.ndarray | None:
        """The last entry stands for any other user."""
        is_learned = self.scorer.find_learned_users()
        return None if is_learned is None else np.append(is_learned, False)


def pad_mask(mask: np.ndarray, length: int) -> np.ndarray:
    """Return the boolean `mask` extended to `length` with False."""
    return mask if len(mask) == length else np.pad(mask, (0, length - len(mask)))


def check_servable_ids(
    noun: str, ids: np.ndarray, indices: np.ndarray, is_servable: np.ndarray, hint: str = ""
) -> None:
    """Raise `UnknownIdError` if any of `ids` has the index -1 or is not servable.

    Args:
        noun: "user" or "item".
        hint: Appended to the message.
    """
    if np.count_nonzero(is_servable & (indices >= 0)) == len(ids):
        return
    if (indices < 0).any():
        raise UnknownIdError(f"Unknown {noun}: {format_ids(ids[indices < 0])}. {hint}".strip())
    message = f"Training learned nothing about {noun} {format_ids(ids[~is_servable])}. {hint}"
    raise UnknownIdError(message.strip())


def warn_about_omitted_ids(noun: str, ids: np.ndarray) -> None:
    """Log that a request for all `noun` ("users" or "items") omits `ids`, if there are any."""
    if len(ids):
        logger.warning("Omitted %s that training did not learn: %s.", noun, format_ids(ids))


def build_no_vectors_error(model_name: str, noun: str) -> ConfigError:
    """Return the error for a model without `noun` ("user" or "item") vectors."""
    return ConfigError(
        f"The model {model_name} has no {noun} vectors. Train one that has, such as model=lora_ncl."
    )
