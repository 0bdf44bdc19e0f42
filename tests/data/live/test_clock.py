import numpy as np

from graphcf.data.events import Events
from graphcf.data.live.clock import EventClock


def test_gap_counts_as_at_most_max_gap():
    clock = EventClock(100, max_gap=10)
    times = clock.convert_timestamps(np.array([105, 1000, np.nan, 1003, 50, 110, 500, 2000]))
    assert times.tolist() == [105, 115, 115, 118, 50, 110, 115, 128]
    assert clock.time == 128


def test_times_do_not_depend_on_batching():
    rng = np.random.default_rng(0)
    timestamps = rng.integers(-20, 40, 300).cumsum().astype(float)
    timestamps[rng.random(300) < 0.1] = np.nan
    clock = EventClock(0, max_gap=15)
    actual = np.concatenate([clock.convert_timestamps(x) for x in np.array_split(timestamps, 70)])
    np.testing.assert_array_equal(actual, EventClock(0, max_gap=15).convert_timestamps(timestamps))


def test_max_gap_is_longest_recent_gap():
    timestamps = np.array([-1000, *range(97), 103, 104.0])
    indices = np.zeros(100, np.int32)
    clock = EventClock.from_events(Events(indices, indices, ["u"], ["i"], timestamps=timestamps))
    assert (clock.time, clock.max_gap) == (104, 7)
