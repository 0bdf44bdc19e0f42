"""Decayed event counts for each item, which new events update without the earlier ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np

from graphcf.data.histories import Histories
from graphcf.scorers.protocol import check_shape
from graphcf.scorers.temporal.encoding import EventEncoding, compute_decays

# The events that each count includes, and its half-life in horizons.
_COUNTS = (
    ("all", 1 / 2),
    ("all", 1 / 16),
    ("all", 1 / 6),
    ("all", 2),
    ("all", np.inf),
    ("first", 1 / 4),
    ("first", 1),
    ("first", np.inf),
    ("target", 1),
    ("target", np.inf),
)
_HALF_LIVES = np.array([half_life for _, half_life in _COUNTS])
_TREND = 0
_MEDIUM_TREND = 3
_EVENT_COUNT = 4
_USER_COUNT = 7
PERIOD_COUNT = 32  # of half a horizon each
_PRIOR_COUNT = 0.2
_LAZY_REQUESTS = 32
PROFILE_FEATURE_COUNT = 5  # the leading features, which a query averages over its items


@dataclass(frozen=True)
class ItemStatistics:
    """What the events up to `time` say about each item.

    Attributes:
        counts: float64, of shape `(item_count, 10)`: the events, the users' first events with the
            item, and the target events, each decayed to `time` at several half-lives.
        period_counts: float32 event counts of shape `(item_count, PERIOD_COUNT)`, by the periods
            of `find_periods`.
        value_sums: The sum of the standardized values, of shape `(item_count,)`.
        first_times: The first event's timestamp, or +inf. `last_times` is the last, or -inf.
    """

    encoding: EventEncoding
    time: float
    counts: np.ndarray
    period_counts: np.ndarray
    value_sums: np.ndarray
    first_times: np.ndarray
    last_times: np.ndarray

    @classmethod
    def create_empty(cls, encoding: EventEncoding, item_count: int) -> "ItemStatistics":
        """Return the statistics of no event."""
        counts = np.zeros((item_count, len(_COUNTS)))
        never = np.full(item_count, np.inf)
        period_counts = np.zeros((item_count, PERIOD_COUNT), np.float32)
        return cls(encoding, -np.inf, counts, period_counts, np.zeros(item_count), never, -never)

    @property
    def item_count(self) -> int:
        """The number of items."""
        return len(self.counts)

    def add_events(
        self, histories: Histories, is_first: np.ndarray, time: float = -np.inf
    ) -> "ItemStatistics":
        """Return the statistics with the entries of `histories` added, in any order.

        Args:
            histories: Only the new events. One without a timestamp occurs at `self.time`.
            is_first: For each entry, whether it is its user's first event with its item.
            time: The new `time`, unless `self.time` or an event is later.
        """
        items = histories.items
        encoding = self.encoding
        timestamps = np.full(len(items), self.time)
        if histories.timestamps is not None:
            timestamps = np.where(np.isnan(histories.timestamps), self.time, histories.timestamps)
        time = float(timestamps.max(initial=max(time, self.time)))
        updated = replace(self, time=time)
        counts = self.counts.copy(order="F")  # most operations are on whole columns
        shift = 0
        if np.isfinite(self.time):
            counts *= np.exp2((self.time - time) / encoding.horizon / _HALF_LIVES)
            shift = int(updated.find_periods(np.array(self.time)))
        period_counts = self._shift_periods(shift)
        periods = updated.find_periods(timestamps)
        np.add.at(period_counts.ravel(), items * np.int64(PERIOD_COUNT) + periods, np.float32(1))
        ages = ((time - timestamps) / encoding.horizon).astype(np.float32)
        is_target = encoding.match_type(histories.types, encoding.target_type, len(items))
        masks = {"all": True, "first": is_first, "target": is_target}
        for column, (kind, half_life) in enumerate(_COUNTS):
            weights = compute_decays(ages, half_life) * masks[kind]
            np.add.at(counts[:, column], items, weights.astype(np.float64))
        values = encoding.standardize_values(histories.values, len(items))
        first_times = self.first_times.copy()
        last_times = self.last_times.copy()
        np.minimum.at(first_times, items, timestamps)
        np.maximum.at(last_times, items, timestamps)
        updated = replace(
            updated,
            counts=counts,
            period_counts=period_counts,
            value_sums=self.value_sums + np.bincount(items, values, self.item_count),
            first_times=first_times,
            last_times=last_times,
        )
        if not shift:
            new_totals = np.bincount(periods, minlength=PERIOD_COUNT)
            vars(updated)["_period_totals"] = self._period_totals + new_totals
        return updated

    def pad_items(self, added_count: int) -> "ItemStatistics":
        """Return the statistics with `added_count` more items, which have no event."""
        added = self.create_empty(self.encoding, added_count)
        names = "counts", "period_counts", "value_sums", "first_times", "last_times"
        arrays = {x: np.concatenate([getattr(self, x), getattr(added, x)]) for x in names}
        return ItemStatistics(self.encoding, self.time, **arrays)

    def find_periods(self, timestamps: np.ndarray) -> np.ndarray:
        """Return each timestamp's period: 0 from that of `time` on, and the last for old ones."""
        duration = self.encoding.horizon / 2
        periods = np.floor(self.time / duration) - np.floor(timestamps / duration)
        return np.minimum(np.fmax(periods, 0), PERIOD_COUNT - 1).astype(np.int8)

    def compute_period_fractions(self, items: np.ndarray) -> np.ndarray:
        """Return the float32 fraction of each period's events: `(*items.shape, PERIOD_COUNT)`."""
        return self.period_counts[items] / (self._period_totals + 1).astype(np.float32)

    @cached_property
    def is_seen(self) -> np.ndarray:
        """Boolean mask of the items with an event, of shape `(item_count,)`."""
        return self.counts[:, _EVENT_COUNT] > 0

    @cached_property
    def trend_scores(self) -> np.ndarray:
        """float32 recent event counts of shape `(item_count,)`, with older events breaking ties."""
        return (self.counts[:, _TREND] + 0.1 * self.counts[:, _MEDIUM_TREND]).astype(np.float32)

    @cached_property
    def trending_items(self) -> np.ndarray:
        """The int32 item indices by decreasing `trend_scores`; unseen items are last."""
        # Non-negative floats are ordered like their bits, and one sort is faster than an argsort.
        score_bits = self.trend_scores.view(np.int32).astype(np.int64)
        return np.sort(np.arange(self.item_count) - (score_bits << 32)).astype(np.int32)

    @cached_property
    def trend_ratios(self) -> np.ndarray:
        """float32 √(recent count / number of users), by which retrievers scale their scores."""
        ratios = (self.trend_scores + _PRIOR_COUNT) / (self.counts[:, _USER_COUNT] + 10)
        return np.sqrt(ratios).astype(np.float32)

    @cached_property
    def features(self) -> np.ndarray:
        """float32 ranking features, of shape `(item_count, feature_count)`.

        Counts enter as logarithms of an item's fraction of the total, so that they do not drift
        as the data grows. Column 0 is the trend.
        """
        return np.ascontiguousarray(self._compute_features(slice(None)))

    def get_features(self, items: np.ndarray) -> np.ndarray:
        """Return `features[items]`. The first few small requests compute only their own rows.

        A live event replaces the statistics, often before they have served a second query.
        """
        is_small = items.size < self.item_count
        if (
            "features" in vars(self)
            or not is_small
            or next(self._request_counter) >= _LAZY_REQUESTS
        ):
            return self.features[items]
        features = self._compute_features(items.ravel())
        return features.reshape(*items.shape, features.shape[1])

    @cached_property
    def _request_counter(self) -> Iterator[int]:
        return count()

    @cached_property
    def _count_totals(self) -> np.ndarray:
        return self.counts.sum(axis=0)

    @cached_property
    def _period_totals(self) -> np.ndarray:
        return self.period_counts.sum(axis=0, dtype=np.float64)

    def _shift_periods(self, shift: int) -> np.ndarray:
        """Return a copy of `period_counts` as it is `shift` periods later."""
        if not shift:
            return self.period_counts.copy()
        period_counts = np.zeros_like(self.period_counts, order="C")
        period_counts[:, shift:] = self.period_counts[:, : PERIOD_COUNT - shift]
        period_counts[:, -1] += self.period_counts[:, PERIOD_COUNT - shift :].sum(axis=1)
        return period_counts

    def _compute_features(self, items: np.ndarray | slice) -> np.ndarray:
        counts = self.counts[items]
        is_seen = self.is_seen[items]
        log_fractions = np.log((counts + _PRIOR_COUNT) / (self._count_totals + 1))
        horizon = self.encoding.horizon
        ages = np.where(is_seen, self.time - self.first_times[items], 0) / horizon
        idle_times = np.where(is_seen, self.time - self.last_times[items], 0) / horizon
        event_counts = counts[:, _EVENT_COUNT]
        columns = [
            log_fractions[:, _TREND],
            log_fractions[:, _TREND] - log_fractions[:, _EVENT_COUNT],
            np.log(np.minimum(ages, 8) + 0.1),
            self.value_sums[items] / (event_counts + 3),
            np.log((event_counts + 1) / (counts[:, _USER_COUNT] + 1)),
            log_fractions[:, 1:] - log_fractions[:, :1],
            np.log(idle_times + 0.02),
            np.log1p(idle_times * counts[:, _MEDIUM_TREND]),  # the events that failed to occur
            np.log1p(counts[:, _USER_COUNT]),
            is_seen,
        ]
        return np.column_stack(columns).astype(np.float32)

    def check_shapes(self) -> None:
        """Raise `ValueError` if the fields' shapes are inconsistent."""
        check_shape("counts", self.counts, (self.item_count, len(_COUNTS)))
        check_shape("period_counts", self.period_counts, (self.item_count, PERIOD_COUNT))
        for name in ("value_sums", "first_times", "last_times"):
            check_shape(name, getattr(self, name), (self.item_count,))
