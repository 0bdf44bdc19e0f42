"""The training events as a timeline, from which snapshots and windows are cut."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from graphcf.data.events import index_pairs
from graphcf.data.histories import Histories
from graphcf.data.split import VALID, Split
from graphcf.scorers import Queries
from graphcf.scorers.temporal.encoding import EventEncoding, compress_values
from graphcf.scorers.temporal.history_summary import MAX_HISTORY_LENGTH
from graphcf.scorers.temporal.item_statistics import ItemStatistics

_MAX_TRACKED_TYPES = 4
_WARMUP_FRACTION = 0.1  # of the events precede every window
_LIVE_TARGET_COUNT = 8  # the events after a live query in which its targets lie


class Window(NamedTuple):
    """The events from `start` to before `end` are predicted from the earlier ones."""

    start: float
    end: float


class LabeledQueries(NamedTuple):
    """Queries, and the binary queries × items matrix of their later target events.

    `is_live` marks the queries that follow an event inside their window.
    """

    queries: Queries
    targets: csr_array
    is_live: np.ndarray


def fit_encoding(split: Split) -> EventEncoding:
    """Return the encoding of the training events. Its horizon is the validation window's duration.

    Without validation it is the duration of the last tenth of the events. It is shortened until
    several windows fit in the training events.
    """
    events = split.train_events
    timestamps = get_timestamps(split.train_histories)
    end_time = get_end_time(split)
    warmup_end, last_tenth = np.quantile(timestamps, [_WARMUP_FRACTION, 0.9])
    horizon = end_time - last_tenth
    if split.test_start is not None and (split.partitions == VALID).any():
        horizon = split.test_start - end_time
    time_span = end_time - timestamps.min()
    horizon = max(min(horizon, (end_time - warmup_end) / 2.5), time_span / 10_000) or 1.0
    encoding = EventEncoding(float(horizon), split.target_type)
    if events.types is not None:
        type_counts = np.bincount(events.types)
        types = np.argsort(-type_counts, kind="stable")[: np.count_nonzero(type_counts)]
        if len(types) > 1:
            encoding = replace(encoding, tracked_types=tuple(types[:_MAX_TRACKED_TYPES].tolist()))
    if events.values is not None:
        values = compress_values(events.values[np.isfinite(events.values)])
        if len(values) and values.min() < values.max():
            encoding = replace(
                encoding, value_mean=float(values.mean()), value_std=float(values.std())
            )
    return encoding


def get_end_time(split: Split) -> float:
    """Return a time after every training event: the next cutoff, or just after the latest event."""
    after_latest = float(np.nextafter(get_timestamps(split.train_histories).max(), np.inf))
    return after_latest if split.query_time is None else max(split.query_time, after_latest)


def get_timestamps(histories: Histories) -> np.ndarray:
    """Return the timestamps of `histories`, which must have them."""
    if histories.timestamps is None:
        raise ValueError("histories.timestamps=None, expected an array")
    return histories.timestamps


class Timeline:
    """Point-in-time views of the training events of `split`, which all have a timestamp."""

    def __init__(self, split: Split, encoding: EventEncoding) -> None:
        self.events = split.train_events
        self.histories = split.train_histories
        self.timestamps = get_timestamps(self.histories)
        self.encoding = encoding
        self.end_time = get_end_time(split)
        self.is_target = encoding.match_type(
            self.events.types, encoding.target_type, len(self.events)
        )
        self.is_first = np.zeros(len(self.events), bool)
        self.is_first[index_pairs(self.events)[0]] = True

    @cached_property
    def sorted_timestamps(self) -> np.ndarray:
        """The timestamps in increasing order."""
        return np.sort(self.timestamps)

    def plan_windows(self, max_count: int) -> list[Window]:
        """Return up to `max_count` windows, latest first, that start half a horizon apart.

        They overlap more if the events span too little time. A period without events is skipped.
        """
        timestamps = self.sorted_timestamps
        horizon = self.encoding.horizon
        warmup_end = timestamps[int(_WARMUP_FRACTION * len(timestamps))]
        stride = np.clip(
            (self.end_time - horizon - warmup_end) / max_count, horizon / 8, horizon / 2
        )
        windows: list[Window] = []
        end = self.end_time
        while len(windows) < max_count:
            latest = timestamps[max(int(np.searchsorted(timestamps, end)) - 1, 0)]
            start = float(min(end - horizon, latest))
            if start <= warmup_end:
                break
            windows.append(Window(start, min(start + horizon, end)))
            end = float(windows[-1].end - stride)
        return windows

    def compute_statistics(self, times: list[float]) -> dict[float, ItemStatistics]:
        """Return the statistics of the events before each of `times`, in one pass."""
        statistics = ItemStatistics.create_empty(self.encoding, self.histories.item_count)
        statistics_by_time = {}
        for time in sorted(times):
            is_added = (self.timestamps >= statistics.time) & (self.timestamps < time)
            added = self.histories.filter_entries(is_added)
            statistics = statistics.add_events(added, self.is_first[is_added], time)
            statistics_by_time[time] = statistics
        return statistics_by_time

    def mask_latest_events(self, time: float, max_count: int) -> np.ndarray:
        """Return the mask of about `max_count` latest events before `time`."""
        stop = int(np.searchsorted(self.sorted_timestamps, time))
        earliest = self.sorted_timestamps[max(stop - max_count, 0)]
        return (self.timestamps >= earliest) & (self.timestamps < time)

    def sample_queries(
        self, window: Window, count: int, live_count: int, rng: np.random.Generator
    ) -> LabeledQueries:
        """Return up to `count` queries at the window's start, and up to `live_count` inside it.

        A query at the start is a known user's, and predicts the whole window. A live query
        follows one of a user's events in the window, and predicts the next few, as in a session.
        """
        users = self.events.users
        user_starts = self.histories.indptr[:-1]
        inside = np.flatnonzero((self.timestamps >= window.start) & (self.timestamps < window.end))
        window_users, offsets, event_counts = np.unique(
            users[inside], return_index=True, return_counts=True
        )
        starts = inside[offsets]
        stops = starts + event_counts
        targets = rng.permutation(inside[self.is_target[inside]])
        has_history = starts > user_starts[window_users]
        rows = rng.permutation(np.flatnonzero(has_history & np.isin(window_users, users[targets])))
        rows = rows[:count]

        targets = targets[~np.isin(targets, starts)]
        live_starts = rng.permutation(targets[np.unique(users[targets], return_index=True)[1]])
        live_starts = live_starts[:live_count]
        live_stops = stops[np.searchsorted(window_users, users[live_starts])]
        live_stops = np.minimum(live_stops, live_starts + _LIVE_TARGET_COUNT)

        times = np.append(np.full(len(rows), window.start), self.timestamps[live_starts - 1])
        starts = np.append(starts[rows], live_starts)
        stops = np.append(stops[rows], live_stops)
        query_users = users[starts]
        history_starts = np.maximum(user_starts[query_users], starts - MAX_HISTORY_LENGTH)
        histories = self._slice_events(history_starts, starts)
        later_targets = self.encoding.find_consumed_items(self._slice_events(starts, stops))
        is_live = np.arange(len(starts)) >= len(rows)
        return LabeledQueries(Queries(histories, query_users, times), later_targets, is_live)

    def _slice_events(self, starts: np.ndarray, stops: np.ndarray) -> Histories:
        """Return one history for each range of event indices."""
        bounds = np.column_stack([starts, stops]).ravel()  # as an indptr, its even rows are these
        ranges = replace(self.histories, indptr=np.append(bounds, 0))
        return ranges.select_rows(slice(0, None, 2))
