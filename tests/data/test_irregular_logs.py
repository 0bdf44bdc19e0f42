"""Default settings on event logs with outliers, missing times and filtered events."""

import numpy as np
import pandas as pd
import pytest

import graphcf
from graphcf.baselines.trending import build_trending_scorer
from graphcf.data.counts import DROP_REASONS
from graphcf.data.load import load_split
from graphcf.data.split import TEST, TRAIN

START = pd.Timestamp("2024-01-01")


def generate_frame(row_count=3000):
    """Return shuffled events of 100 users and 200 items over 100 days."""
    rng = np.random.default_rng(0)
    times = START + pd.to_timedelta(rng.integers(100 * 86_400, size=row_count), unit="s")
    return pd.DataFrame(
        {
            "user": rng.integers(100, size=row_count),
            "item": rng.integers(200, size=row_count),
            "timestamp": times.astype(str),
        }
    )


def append_rows(frame, *rows):
    return pd.concat([frame, pd.DataFrame(rows, columns=frame.columns)], ignore_index=True)


def assert_counts_cover_rows(split, row_count):
    dropped_count = sum(split.counts.get(reason, 0) for reason in DROP_REASONS)
    assert split.counts["rows"] == row_count == len(split.events) + dropped_count


def test_late_outlier_does_not_erase_trends(dataset_settings):
    frame = generate_frame()
    latest_time = frame.timestamp.max()
    actual, expected = (
        load_split(dataset_settings(), append_rows(frame, (0, 0, time)))
        for time in ("2042-03-01 00:00:00", latest_time)
    )
    assert actual.counts == expected.counts | {"clamped_times": 1}
    assert actual.compute_event_fingerprint() == expected.compute_event_fingerprint()
    assert build_trending_scorer(actual.merge_all()).bias.min() > 0


def test_late_outlier_does_not_cross_a_cutoff(dataset_settings):
    frame = append_rows(generate_frame(), (0, 0, "2042-03-01 00:00:00"))
    split = load_split(dataset_settings(test_start="2024-03-25", test_days=30), frame)
    assert split.counts["dropped_after_test_end"] == 1


def test_trending_is_not_zero_after_a_long_gap(dataset_settings):
    frame = generate_frame()
    later_frame = frame.assign(timestamp=frame.timestamp.str.replace("2024", "2032"), item=200)
    split = load_split(
        dataset_settings(test_start="2032-01-01", valid_share=0), pd.concat([frame, later_frame])
    )
    assert build_trending_scorer(split).bias[:200].min() > 0


@pytest.mark.parametrize("placeholder", ["9999-12-31 00:00:00", "0000-00-00 00:00:00", None])
@pytest.mark.parametrize("method", ["auto", "time", "leave_last"])
def test_events_without_a_time_are_dropped_and_excluded(placeholder, method, dataset_settings):
    frame = generate_frame()
    frame.loc[:99, "timestamp"] = placeholder
    split = load_split(dataset_settings(split=method), frame)
    assert split.counts["dropped_no_time"] == 100
    assert_counts_cover_rows(split, len(frame))
    users, items = split.filtered.nonzero()
    actual = {(split.user_ids[u], split.item_ids[i]) for u, i in zip(users, items, strict=True)}
    assert actual == {(str(row.user), str(row.item)) for row in frame[:100].itertuples()}


def test_auto_split_of_times_that_are_not_dates(dataset_settings):
    frame = generate_frame()
    row_numbers = frame.assign(timestamp=range(len(frame)))
    positions = frame.assign(timestamp=frame.groupby("user").cumcount())
    durations = frame.assign(timestamp=np.random.default_rng(1).exponential(60, len(frame)))
    assert load_split(dataset_settings(), row_numbers).method == "global_time"
    assert load_split(dataset_settings(), positions).method == "time"
    assert load_split(dataset_settings(), durations).method == "random"
    assert load_split(dataset_settings(time_column="timestamp"), durations).method == "global_time"


@pytest.mark.parametrize("test_rows", ["user,item\n1,a\n1,b", "user,item,event\n1,a,BUY\n1,b,BUY"])
def test_fixed_test_file_keeps_the_purchase_of_a_viewed_item(
    test_rows, dataset_settings, write_file
):
    path = write_file("user,item,event\n1,a,view\n1,b,Buy\n2,a,Buy")
    settings = dataset_settings(
        path=path, test_path=write_file(test_rows, "test.csv"), target_event="buy", valid_share=0
    )
    split = load_split(settings)
    assert split.test.toarray().tolist() == [[1, 0], [0, 0]]
    assert split.partitions.tolist() == [TRAIN, TRAIN, TEST, TRAIN]
    assert_counts_cover_rows(split, 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rating", "filters"), [(1, {"min_rating": 3}), (-1, {}), (5, {"k_core": 2})]
)
def test_filtered_item_that_returns_from_the_items_file_is_excluded(rating, filters, write_file):
    frame = generate_frame(600).drop(columns="timestamp").assign(rating=5)
    frame = append_rows(frame, (0, 200, rating))
    items_path = write_file("item,genres\n" + "".join(f"{i},g{i % 5}\n" for i in range(201)))
    settings = {"dataset": {"items_path": items_path, **filters}}
    model = graphcf.train("content_knn", frame, settings=settings)
    recommendations = model.recommend([0, 1], k=1, allow=[200])
    assert [(row.user, row.item) for row in recommendations] == [("1", "200")]
