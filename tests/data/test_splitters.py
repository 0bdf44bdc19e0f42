"""Each splitter against its definition, on seeded random event logs."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphcf.config import compose_config
from graphcf.data.events import Events
from graphcf.data.partitioning import build_split
from graphcf.data.split import TEST, TRAIN, VALID
from graphcf.errors import ConfigError, DataError

DEFAULTS = compose_config(["model=popularity", "dataset=file"]).dataset
DAY = 86_400
TYPE_NAMES = ("purchase", "view")
EVENT_ROWS = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 11), st.integers(0, 9), st.integers(0, 1)),
    min_size=1,
    max_size=60,
)
seeded_property = settings(derandomize=True, deadline=None, max_examples=40)


def split_rows(rows, **overrides):
    """Split rows of (user, item, day, type)."""
    users, items, days, types = np.array(rows).T
    events = Events(
        users.astype(np.int32),
        items.astype(np.int32),
        [str(index) for index in range(users.max() + 1)],
        [str(index) for index in range(items.max() + 1)],
        timestamps=days * float(DAY),
        types=types.astype(np.int16),
        type_names=TYPE_NAMES,
        has_dates=True,
        counts={"rows": len(rows)},
    )
    return build_split(events.drop_unused_ids(), DEFAULTS.model_copy(update=overrides))


def list_rows(split, partition=None):
    events = (
        split.events
        if partition is None
        else split.events.select_rows(split.partitions == partition)
    )
    columns = events.users, events.items, events.timestamps, events.types
    return [
        (int(split.user_ids[user]), int(split.item_ids[item]), int(timestamp // DAY), int(type_))
        for user, item, timestamp, type_ in zip(*columns, strict=True)
    ]


def get_pairs(split, matrix):
    users, items = matrix.nonzero()
    return {
        (int(split.user_ids[u]), int(split.item_ids[i])) for u, i in zip(users, items, strict=True)
    }


def generate_rows(seed, row_count=4000):
    """Users and items keep arriving over 100 days."""
    rng = np.random.default_rng(seed)
    days = rng.integers(100, size=row_count)
    columns = (
        rng.integers(150 + days),
        rng.integers(100 + days),
        days,
        rng.integers(2, size=row_count),
    )
    return list(map(tuple, np.transpose(columns).tolist()))


@seeded_property
@given(EVENT_ROWS, st.sampled_from(["random", "order", "leave_last"]))
def test_split_keeps_every_event_in_history_order(rows, method):
    split = split_rows(rows, split=method)
    assert list_rows(split) == sorted(rows, key=lambda row: (row[0], row[2]))
    assert {row[0] for row in list_rows(split, TRAIN)} == {row[0] for row in rows}
    assert (split.train + split.valid + split.test).max() == 1
    assert split.interaction_count == len({row[:2] for row in rows})
    assert split.interaction_count + split.counts.get("dropped_repeated", 0) == len(rows)


@seeded_property
@given(EVENT_ROWS)
def test_random_split_keeps_repeats_in_one_partition(rows):
    split = split_rows(rows, split="random", test_share=0.3)
    pair_counts = [len({row[:2] for row in list_rows(split, p)}) for p in (TRAIN, VALID, TEST)]
    assert sum(pair_counts) == len({row[:2] for row in rows})


@seeded_property
@given(EVENT_ROWS, st.sampled_from([None, "Purchase"]))
def test_leave_last_matches_definition(rows, target_event):
    split = split_rows(rows, split="leave_last", target_event=target_event)
    expected = {TRAIN: [], VALID: [], TEST: []}
    for user in sorted({row[0] for row in rows}):
        history = sorted((row for row in rows if row[0] == user), key=lambda row: row[2])
        targets = [i for i, row in enumerate(history) if i and not (target_event and row[3])]
        test_start = targets[-1] if targets else len(history)
        valid_start = targets[-2] if len(targets) > 1 else test_start
        expected[TRAIN] += history[:valid_start]
        expected[VALID] += history[valid_start:test_start]
        expected[TEST] += history[test_start:]
    assert {partition: list_rows(split, partition) for partition in expected} == expected


@pytest.mark.parametrize("target_event", [None, "purchase"])
def test_global_time_matches_definition(target_event):
    rows = generate_rows(0)
    split = split_rows(rows, test_start="1970-03-22", test_days=10, target_event=target_event)
    assert (split.valid_start, split.test_start, split.test_end) == (70 * DAY, 80 * DAY, 90 * DAY)
    targets = [row for row in rows if not (target_event and row[3])]
    for partition, matrix, start in ((VALID, split.valid, 70), (TEST, split.test, 80)):
        known_users = {row[0] for row in rows if row[2] < start}
        window = {row[:2] for row in targets if start <= row[2] < start + 10}
        with_repeats = {pair for pair in window if pair[0] in known_users}
        assert get_pairs(split, matrix) == with_repeats - {
            row[:2] for row in targets if row[2] < start
        }
        assert (
            get_pairs(split, split.build_targets(partition, include_repeats=True)) == with_repeats
        )
        new_user_pairs = get_pairs(split, split.build_targets(partition, new_users=True))
        assert new_user_pairs == window - with_repeats != set()
    assert get_pairs(split, split.train) == {row[:2] for row in rows if row[2] < 70}
    assert split.counts["dropped_after_test_end"] == sum(row[2] >= 90 for row in rows)


def test_default_windows_hold_a_tenth_and_do_not_divide_a_timestamp():
    split = split_rows(generate_rows(1))
    assert split.method == "global_time"
    assert np.bincount(split.partitions) / 4000 == pytest.approx([0.8, 0.1, 0.1], abs=0.015)
    days = [{row[2] for row in list_rows(split, partition)} for partition in (TRAIN, VALID, TEST)]
    assert max(days[TRAIN]) < min(days[VALID]) <= max(days[VALID]) < min(days[TEST])


@pytest.mark.parametrize("k_core", [0, 8])
def test_training_data_is_independent_of_events_after_the_cutoff(k_core):
    past = [row for row in generate_rows(2) if row[2] < 80]
    futures = [[row for row in generate_rows(seed) if row[2] >= 80] for seed in (3, 4)]
    first, second = (
        split_rows(future + past, test_start="1970-03-22", k_core=k_core).drop_test()
        for future in futures
    )
    assert first.compute_fingerprint() == second.compute_fingerprint()
    assert first.compute_event_fingerprint() == second.compute_event_fingerprint()
    assert first.valid_start == second.valid_start and not first.test.nnz
    item_degrees = Counter(item for _, item in {row[:2] for row in list_rows(first)})
    assert min(item_degrees.values()) >= max(k_core, 1)


def test_small_windows_fall_back_under_auto_and_are_rejected_otherwise(caplog):
    rows = generate_rows(0, row_count=200)
    assert split_rows(rows).method == "time"
    assert "split=time" in caplog.text
    with pytest.raises(DataError, match=r"too small.* \d+ events, and \d+ earlier users"):
        split_rows(rows, split="global_time")


def test_auto_is_random_without_distinct_timestamps():
    assert (
        split_rows([(user, item, 5, 0) for user, item, _, _ in generate_rows(0)]).method == "random"
    )


@pytest.mark.parametrize(
    "text", ["1970-03-22", "19700322", "1970-03-22 00:00", "1970-03-22T02:00+02:00", "006912000"]
)
def test_cutoff_spellings_are_equivalent(text):
    assert (
        split_rows(generate_rows(0), test_start=text).test_start
        == pd.Timestamp("1970-03-22").timestamp()
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"test_start": "03/04/1970"}, "ISO date"),
        ({"valid_start": "1970-03-25", "test_start": "1970-03-22"}, "valid_start <= test_start"),
        ({"target_event": "order"}, "'purchase', 'view'"),
    ],
)
def test_invalid_settings_are_named(overrides, message):
    with pytest.raises(ConfigError, match=message):
        split_rows(generate_rows(0), **overrides)


@pytest.mark.parametrize("test_start", ["1960-01-01", "1980-01-01"])
def test_cutoff_outside_the_time_range_is_rejected(test_start):
    with pytest.raises((ConfigError, DataError), match="test_start"):
        split_rows(generate_rows(0), test_start=test_start)
