"""Seeded interactions with power-law degrees and planted preferences, for demos and tests.

Items lie on a ring, each with an arc length in proportion to its popularity, and a genre is an arc
of the ring. A user has a primary and a secondary preference, which are points on the ring, and
mostly interacts with items near them.
"""

from typing import NamedTuple

import numpy as np

from graphcf.data.events import Events, compute_history_order
from graphcf.data.split import Split
from graphcf.data.splitters.per_user import split_per_user
from graphcf.errors import ConfigError
from graphcf.runtime.memory import require_memory

# Each genre, and a noun for its titles.
GENRES = {
    "Adventure": "Voyage", "Comedy": "Mix-Up", "Crime": "Heist", "Documentary": "Record",
    "Drama": "Promise", "Fantasy": "Dragon", "Horror": "Crypt", "Musical": "Chorus",
    "Mystery": "Riddle", "Romance": "Courtship", "Sci-Fi": "Orbit", "Western": "Frontier",
}  # fmt: skip
_ADJECTIVES = "Amber Broken Distant Eleventh Frozen Gilded Hollow Idle Last Quiet Scarlet Wild"
_TOWNS = "Ashmere Brindle Corvane Dunmarsh Elderfen Farrowby Glimmerton Harrowick Ilvermoor"
_PREFERENCE_SCALE = 0.02  # as a fraction of the ring
_SECONDARY_PROBABILITY = 0.25
_UNIFORM_PROBABILITY = 0.1
_BLOCK_ROWS = 1 << 21


class GeneratedData(NamedTuple):
    """Generated events, and each item's title and genres."""

    events: Events
    titles: list[str]
    genres: list[tuple[str, ...]]


def synthetic_split(users: int, items: int, interactions: int, seed: int = 0) -> Split:
    """Return generated data of exactly this size, split 80/10/10, as `dataset=demo` has."""
    events, titles, genres = generate_events(users, items, interactions, seed)
    events = events.select_rows(compute_history_order(events))
    partitions = split_per_user(events, 0.1, 0.1, seed)
    return Split(events, partitions, titles=titles, genres=genres, counts=events.counts)


def generate_events(
    user_count: int, item_count: int, interaction_count: int, seed: int
) -> GeneratedData:
    """Return `interaction_count` distinct pairs, in which every user and item occurs."""
    min_count = user_count + item_count
    max_count = user_count * item_count
    if not min_count <= interaction_count <= max_count:
        raise ConfigError(
            f"{user_count:,} generated users and {item_count:,} items need between {min_count:,} "
            f"and {max_count:,} interactions, not {interaction_count:,}."
        )
    operation = f"Generating {interaction_count:,} interactions"
    require_memory(70 * interaction_count, operation, "Ask for fewer.")
    rng = np.random.default_rng(seed)
    ring_order = rng.permutation(item_count)
    arc_lengths = np.rint(4 * sample_power_law(rng, item_count, exponent=1.1, cap=60)).astype(int)
    ring = np.repeat(ring_order, arc_lengths)
    item_positions = np.empty(item_count)
    item_positions[ring_order] = (np.cumsum(arc_lengths) - arc_lengths / 2) / len(ring)
    preferences = rng.random((user_count, 2))
    activity = sample_power_law(rng, user_count, exponent=1.8, cap=30)

    def sample_pair_keys(users: np.ndarray) -> np.ndarray:
        draws = rng.random(len(users))
        positions = preferences[users, (draws < _SECONDARY_PROBABILITY).astype(np.int8)]
        positions += rng.laplace(0, _PREFERENCE_SCALE, len(users))
        is_uniform = draws > 1 - _UNIFORM_PROBABILITY
        positions[is_uniform] = rng.random(np.count_nonzero(is_uniform))
        return users * item_count + ring[(positions * len(ring)).astype(int) % len(ring)]

    user_order = np.argsort(preferences[:, 0])
    nearest_ranks = np.searchsorted(preferences[user_order, 0], item_positions) % user_count
    item_covering_keys = user_order[nearest_ranks] * item_count + np.arange(item_count)
    user_covering_keys = sample_pair_keys(np.arange(user_count))
    pair_keys = _merge_keys(np.empty(0, int), [item_covering_keys, user_covering_keys])
    for _ in range(12):  # duplicate pairs are sampled again
        counts = rng.multinomial(interaction_count - len(pair_keys), activity / activity.sum())
        users = np.repeat(np.arange(user_count), counts)
        blocks = np.array_split(users, len(users) // _BLOCK_ROWS + 1)
        pair_keys = _merge_keys(pair_keys, [sample_pair_keys(block) for block in blocks])
    while missing_count := interaction_count - len(pair_keys):  # dense data exhausts preferences
        pair_keys = _merge_keys(pair_keys, [rng.integers(max_count, size=missing_count)])

    rng.shuffle(pair_keys)
    events = Events(
        (pair_keys // item_count).astype(np.int32),
        (pair_keys % item_count).astype(np.int32),
        [f"u{index + 1}" for index in range(user_count)],
        [f"i{index + 1}" for index in range(item_count)],
        counts={"rows": interaction_count},
    )
    return GeneratedData(events, *_generate_labels(rng, item_positions))


def sample_power_law(
    rng: np.random.Generator, size: int, exponent: float, cap: float
) -> np.ndarray:
    """Return `size` Pareto samples of at least 1, clipped at `cap`."""
    return np.minimum(1 + rng.pareto(exponent, size), cap)


def _merge_keys(sorted_keys: np.ndarray, new_keys: list[np.ndarray]) -> np.ndarray:
    """Return the sorted union. A stable sort merges two sorted runs in linear time."""
    keys = np.sort(np.concatenate([sorted_keys, np.sort(np.concatenate(new_keys))]), kind="stable")
    return keys[np.concatenate([[True], keys[1:] != keys[:-1]])]


def _generate_labels(
    rng: np.random.Generator, item_positions: np.ndarray
) -> tuple[list[str], list[tuple[str, ...]]]:
    """Return titles and genres. An item near the end of its genre's arc has the next genre too."""
    names = np.array(list(GENRES))
    genre_positions = item_positions * len(names)
    first_genres = names[genre_positions.astype(int) % len(names)].tolist()
    second_genres = names[(genre_positions + 0.2).astype(int) % len(names)].tolist()
    adjectives = rng.choice(_ADJECTIVES.split(), len(item_positions)).tolist()
    towns = rng.choice(_TOWNS.split(), len(item_positions)).tolist()
    years = rng.integers(1950, 2025, len(item_positions)).tolist()
    titles = [
        f"The {adjective} {GENRES[genre]} of {town} ({year})"
        for adjective, genre, town, year in zip(adjectives, first_genres, towns, years, strict=True)
    ]
    genre_pairs = zip(first_genres, second_genres, strict=True)
    return titles, [tuple(dict.fromkeys(pair)) for pair in genre_pairs]
