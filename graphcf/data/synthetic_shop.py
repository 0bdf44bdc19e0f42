"""A seeded year of shop purchases with trends, repeat purchases, and new users and items.

Each item belongs to a category, is launched on some day, and loses demand afterwards. A user buys
mostly from two categories, sometimes buys an earlier item again, and sometimes buys the accessory
of the previous item.
"""

from datetime import UTC, datetime

import numpy as np

from graphcf.data.events import Events, compute_history_order
from graphcf.data.matrices import build_indptr
from graphcf.data.synthetic import GeneratedData, sample_power_law
from graphcf.data.timestamps import SECONDS_PER_DAY
from graphcf.runtime.memory import require_memory

_PRODUCTS = "Candle Teapot Notebook Backpack Lantern Blanket Planter Puzzle Apron Helmet Kite Easel"
_MATERIALS = "Bamboo Brass Canvas Ceramic Copper Cork Felt Linen Oak Slate"
_COLORS = "Amber Coral Indigo Ivory Olive Plum Teal"
_START_TIME = datetime(2025, 1, 1, tzinfo=UTC).timestamp()
_WEEK_COUNT = 52
_ITEMS_PER_CATEGORY = 60
_REPEAT_PROBABILITY = 0.3
_ACCESSORY_PROBABILITY = 0.15


def generate_shop_events(
    user_count: int, item_count: int, event_count: int, seed: int
) -> GeneratedData:
    """Return `event_count` purchases. Some of the users and items may have none."""
    require_memory(100 * event_count, f"Generating {event_count:,} events", "Ask for fewer.")
    rng = np.random.default_rng(seed)
    category_count = max(1, item_count // _ITEMS_PER_CATEGORY)
    categories = np.arange(item_count) * category_count // item_count
    category_indptr = build_indptr(np.bincount(categories))
    launch_weeks = rng.integers(-_WEEK_COUNT // 2, _WEEK_COUNT, item_count)
    launch_weeks[category_indptr[:-1]] = 0  # so that no category is ever empty

    activity = sample_power_law(rng, user_count, exponent=1.8, cap=30)
    user_event_counts = rng.multinomial(event_count, activity / activity.sum())
    users = np.repeat(np.arange(user_count, dtype=np.int32), user_event_counts)
    first_weeks = rng.uniform(-_WEEK_COUNT, _WEEK_COUNT - 1, user_count).clip(min=0)
    weeks = rng.uniform(first_weeks[users], _WEEK_COUNT)
    events = Events(
        users,
        np.zeros(event_count, np.int32),
        [f"u{index + 1}" for index in range(user_count)],
        [f"i{index + 1}" for index in range(item_count)],
        values=1.0 + rng.poisson(0.5, event_count),
        timestamps=np.floor(_START_TIME + weeks * 7 * SECONDS_PER_DAY),
        counts={"rows": event_count},
        value_kind="quantity",
        has_dates=True,
    )
    order = compute_history_order(events)
    events = events.select_rows(order)
    weeks = weeks[order].astype(np.int8)

    preferences = rng.integers(category_count, size=(user_count, 2), dtype=np.int32)
    event_categories = preferences[users, (rng.random(event_count) < 0.3).astype(np.int8)]
    is_exploring = rng.random(event_count) < 0.15
    event_categories[is_exploring] = rng.integers(category_count, size=is_exploring.sum())
    items = events.items
    items[:] = _sample_items(rng, weeks, event_categories, category_indptr, launch_weeks)

    positions = np.arange(event_count) - build_indptr(user_event_counts)[users]
    accessories = rng.integers(category_indptr[categories], category_indptr[categories + 1])
    rows = np.flatnonzero((positions > 0) & (rng.random(event_count) < _ACCESSORY_PROBABILITY))
    rows = rows[launch_weeks[accessories[items[rows - 1]]] <= weeks[rows]]
    items[rows] = accessories[items[rows - 1]]
    rows = np.flatnonzero((positions > 0) & (rng.random(event_count) < _REPEAT_PROBABILITY))
    items[rows] = items[rows - np.minimum(rng.geometric(0.15, len(rows)), positions[rows])]
    return GeneratedData(events, *_generate_labels(rng, categories))


def _sample_items(
    rng: np.random.Generator,
    weeks: np.ndarray,
    event_categories: np.ndarray,
    category_indptr: np.ndarray,
    launch_weeks: np.ndarray,
) -> np.ndarray:
    """Return an item of each event's category, in proportion to its demand in that week."""
    launch_demand = sample_power_law(rng, len(launch_weeks), exponent=1.5, cap=30)
    half_life_weeks = rng.lognormal(np.log(8), 0.8, len(launch_weeks))
    items = np.empty(len(weeks), np.int32)
    for week in range(_WEEK_COUNT):
        ages = week - launch_weeks
        demand = (ages >= 0) * launch_demand * (np.exp2(-np.abs(ages) / half_life_weeks) + 0.01)
        cumulative_demand = np.append(0, np.cumsum(demand))
        bounds = cumulative_demand[category_indptr]
        rows = np.flatnonzero(weeks == week)
        points = rng.uniform(bounds[event_categories[rows]], bounds[event_categories[rows] + 1])
        items[rows] = np.searchsorted(cumulative_demand, points, side="right") - 1
    return items


def _generate_labels(
    rng: np.random.Generator, categories: np.ndarray
) -> tuple[list[str], list[tuple[str, ...]]]:
    """Return each item's title and genres. A category is a material and a product."""
    products = np.take(_PRODUCTS.split(), categories, mode="wrap").tolist()
    material_indices = categories // len(_PRODUCTS.split())
    materials = np.take(_MATERIALS.split(), material_indices, mode="wrap").tolist()
    colors = rng.choice(_COLORS.split(), len(categories)).tolist()
    titles = [" ".join(words) for words in zip(colors, materials, products, strict=True)]
    return titles, [(product,) for product in products]
