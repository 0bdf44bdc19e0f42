"""What a query's own events say: a function of its history and its time only."""

from dataclasses import dataclass

import numpy as np

from graphcf.data.histories import Histories
from graphcf.data.matrices import build_indptr, compute_row_degrees, expand_indptr
from graphcf.ops.channel_products import ChannelMatrix, multiply_dense
from graphcf.scorers.protocol import Queries
from graphcf.scorers.temporal.encoding import compute_decays
from graphcf.scorers.temporal.item_statistics import (
    PERIOD_COUNT,
    PROFILE_FEATURE_COUNT,
    ItemStatistics,
)

MAX_HISTORY_LENGTH = 2000  # a query's latest events; earlier ones are ignored
SESSION_GAP = 1 / 256  # in horizons
_COUNT_HALF_LIVES = np.array([4, 1 / 64, 1 / 4, 1, np.inf])  # in horizons
_PROFILE_HALF_LIVES = np.array([8, 1])
_POSITION_HALF_LIFE = 1.5  # in events


@dataclass(frozen=True)
class HistorySummary:
    """The distinct items of each query, and features of them and of the query.

    Attributes:
        histories: The events that were summarized. `profiles` has the pattern of their matrix.
        profiles: Queries × items, with sorted rows. A channel weights the history one way: by a
            slow and by a fast decay in time, by position, and by type and value if there are any.
        pair_features: float32, one row for each entry of `profiles`. Column 0 is the logarithm of
            the decayed event count, and the last column is 1 if a target event occurred.
        query_features: float32, of shape `(query_count, feature_count)`.
        period_counts: float32 event counts of shape `(query_count, PERIOD_COUNT)`.
        users: As in `Queries`; -1 for a new user.
    """

    histories: Histories
    profiles: ChannelMatrix
    pair_features: np.ndarray
    query_features: np.ndarray
    period_counts: np.ndarray
    users: np.ndarray


def summarize_histories(queries: Queries, statistics: ItemStatistics) -> HistorySummary:
    """Return the summary of `queries`.

    A query's time is the latest of its events and of `queries.times`, or else `statistics.time`.
    An event without a timestamp occurs at that time.
    """
    encoding = statistics.encoding
    histories = _keep_latest_events(queries.histories)
    query_count = len(histories)
    event_count = len(histories.items)
    rows = expand_indptr(histories.indptr)
    ages, idle_times = _compute_ages(histories, rows, queries.times, statistics)
    positions = (histories.indptr[1:][rows] - np.arange(1, event_count + 1)).astype(np.float32)
    is_session_start = np.ones(event_count, bool)
    is_session_start[1:] = (rows[1:] != rows[:-1]) | (ages[:-1] - ages[1:] > SESSION_GAP)
    session_counts = np.bincount(rows, is_session_start, query_count)
    sessions = np.cumsum(is_session_start)
    later_sessions = sessions[histories.indptr[1:][rows] - 1] - sessions
    values = encoding.standardize_values(histories.values, event_count)

    # Group the events by (query, item), oldest first.
    keys = rows * np.int64(histories.item_count) + histories.items
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    first_events = order[starts]
    last_events = order[np.append(starts, event_count)[1:] - 1]
    pair_rows = rows[first_events]
    indptr = build_indptr(np.bincount(pair_rows, minlength=query_count))

    def sum_by_pair(event_values: np.ndarray) -> np.ndarray:
        """Sum `(..., event_count)` to `(..., pair_count)`."""
        return np.add.reduceat(event_values[..., order], starts, axis=-1, dtype=np.float32)

    def sum_by_query(pair_values: np.ndarray) -> np.ndarray:
        return np.bincount(pair_rows, pair_values, query_count)

    decays = compute_decays(ages, _COUNT_HALF_LIVES[:, None])
    counts = sum_by_pair(decays)
    mean_values = sum_by_pair(values) / counts[-1]
    is_target = encoding.match_type(histories.types, encoding.target_type, event_count)
    is_consumed = sum_by_pair(is_target) > 0
    type_counts = [
        sum_by_pair(decays[[0, 2]] * encoding.match_type(histories.types, type_index, event_count))
        for type_index in encoding.tracked_types
    ]

    relative_ages = ages - idle_times[rows]  # so that the weights of an idle user do not vanish
    channels = [
        *np.sqrt(sum_by_pair(compute_decays(relative_ages, _PROFILE_HALF_LIVES[:, None]))),
        compute_decays(positions[last_events], _POSITION_HALF_LIFE),
    ]
    if encoding.target_type is not None:
        channels.append(channels[0] * is_consumed)
    if encoding.value_mean is not None:
        channels.append(channels[0] * np.exp(mean_values.clip(-2, 2)))
    weights = np.stack(channels, axis=1, dtype=np.float32)
    profiles = ChannelMatrix(indptr, histories.items[first_events], weights, histories.item_count)

    last_ages = ages[last_events]
    spans = ages[first_events] - last_ages
    mean_intervals = spans / np.maximum(counts[-1] - 1, 1)
    pair_columns = [
        np.log1p(20 * np.vstack([counts, *type_counts])),
        np.log(last_ages + SESSION_GAP / 4),
        np.log1p(4 * spans),
        np.log1p(last_ages / (mean_intervals + 0.1)) * (spans > SESSION_GAP),  # overdue
        counts[-1] / (later_sessions[first_events] + 2),  # events a session, since the first
        sum_by_pair(compute_decays(later_sessions, 2)),
        np.log1p(later_sessions[last_events]),
        np.log1p(positions[last_events]),
        mean_values,
        values[last_events] - mean_values,
        np.ones(len(starts)),
        is_consumed,
    ]

    pair_counts = np.diff(indptr)
    profile_totals = sum_by_query(channels[0]) + 1e-9
    item_features = statistics.get_features(profiles.indices)[:, :PROFILE_FEATURE_COUNT].copy()
    pair_weights = ChannelMatrix(
        indptr, np.arange(len(starts), dtype=np.int32), weights, len(starts)
    )
    item_profiles = multiply_dense(pair_weights, item_features, channel_count=1)[:, 0]
    query_columns = [
        np.log1p(pair_counts),
        np.log1p(session_counts),
        np.log(idle_times + SESSION_GAP / 4),
        np.log1p(sum_by_query(counts[3])),
        np.log((compute_row_degrees(histories) + 1) / (pair_counts + 1)),
        sum_by_query(is_consumed) / (pair_counts + 1),
        sum_by_query(mean_values) / (pair_counts + 1),
        item_profiles.T / profile_totals,
    ]
    cells = rows * np.int64(PERIOD_COUNT)
    if histories.timestamps is not None:
        cells += statistics.find_periods(histories.timestamps)
    period_counts = np.bincount(cells, minlength=query_count * PERIOD_COUNT).astype(np.float32)
    return HistorySummary(
        histories,
        profiles,
        np.vstack(pair_columns, dtype=np.float32).T,
        np.vstack(query_columns, dtype=np.float32).T,
        period_counts.reshape(query_count, PERIOD_COUNT),
        np.full(query_count, -1) if queries.users is None else queries.users,
    )


def _keep_latest_events(histories: Histories) -> Histories:
    lengths = compute_row_degrees(histories)
    if lengths.max(initial=0) <= MAX_HISTORY_LENGTH:
        return histories
    later_counts = np.repeat(histories.indptr[1:], lengths) - np.arange(len(histories.items))
    return histories.filter_entries(later_counts <= MAX_HISTORY_LENGTH)


def _compute_ages(
    histories: Histories, rows: np.ndarray, times: np.ndarray | None, statistics: ItemStatistics
) -> tuple[np.ndarray, np.ndarray]:
    """Return each event's age and each query's smallest age, in horizons, as float32."""
    query_times = np.full(len(histories), statistics.time)
    if times is not None:
        query_times = np.where(np.isnan(times), query_times, times)
    if histories.timestamps is None:
        return np.zeros(len(rows), np.float32), np.zeros(len(histories), np.float32)
    np.fmax.at(query_times, rows, histories.timestamps)
    ages = (query_times[rows] - histories.timestamps) / statistics.encoding.horizon
    ages = np.fmax(np.minimum(ages, 1e6), 0).astype(np.float32)
    idle_times = np.zeros(len(histories), np.float32)
    has_events = compute_row_degrees(histories) > 0
    idle_times[has_events] = np.minimum.reduceat(ages, histories.indptr[:-1][has_events])
    return ages, idle_times
