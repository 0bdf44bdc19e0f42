import numpy as np
import pytest
import torch

from graphcf.data.histories import Histories
from graphcf.data.matrices import build_indptr, expand_indptr
from graphcf.errors import DataError
from lora_ncl.training.sequences import (
    compute_time_scale,
    pack_sequences,
    pad_sequences,
    plan_batches,
    shuffle_events,
)

CPU = torch.device("cpu")


def build_histories(lengths, item_count=None):
    """Each event's item is its own entry index, and its timestamp ten times that."""
    indptr = build_indptr(np.array(lengths))
    entries = np.arange(indptr[-1])
    return Histories(indptr, entries, item_count or len(entries), 10.0 * entries)


@pytest.mark.parametrize("batch_size", [1, 7, 64, 10_000, "auto"])
@pytest.mark.parametrize("lengths", [[2], [3, 1], [0, 1, 30, 2, 5, 5, 0, 9] * 5])
def test_epoch_predicts_every_event_within_its_history(lengths, batch_size):
    histories = build_histories(lengths)
    owners = expand_indptr(histories.indptr)
    layout = plan_batches(histories, 6, batch_size)
    batches = pack_sequences(histories, layout, np.random.default_rng(0), CPU)
    assert {batch.items.numel() for batch in batches} == {layout.event_count}
    items, targets, starts, timestamps = (torch.cat(x).numpy() for x in zip(*batches, strict=True))
    assert set(targets.flat) == set(histories.items) - set(histories.indptr)
    assert targets.size < len(set(targets.flat)) + layout.event_count
    np.testing.assert_array_equal(targets, items + 1)
    np.testing.assert_array_equal(timestamps, 10 * items)
    first_items = np.take_along_axis(items, starts, axis=1)
    np.testing.assert_array_equal(owners[first_items], owners[targets])
    np.testing.assert_array_equal(items - first_items, np.arange(layout.length) - starts)
    continues_segment = starts[:, 1:] == starts[:, :-1]
    np.testing.assert_array_equal(continues_segment, np.diff(items) == 1)


def test_step_count_is_constant_when_events_and_items_grow_together():
    small = plan_batches(build_histories([11] * 15_000, 15_000), 10, "auto")
    large = plan_batches(build_histories([11] * 150_000, 150_000), 10, "auto")
    assert large.step_count == pytest.approx(small.step_count, abs=1)


def test_histories_of_one_event_are_rejected():
    with pytest.raises(DataError, match="No user has two training events"):
        plan_batches(build_histories([1, 0, 1]), 6, "auto")


def test_padded_row_ends_with_its_history():
    batch = pad_sequences(build_histories([1, 2, 5]), 3, CPU)
    assert batch.starts[:, -1].tolist() == [2, 1, 0]
    assert batch.items[batch.build_segment_mask()[:, -1]].tolist() == [0, 1, 2, 5, 6, 7]


def test_shuffle_stays_within_each_history():
    histories = build_histories([20, 0, 20])
    shuffled = shuffle_events(histories, np.random.default_rng(0))
    assert (shuffled.items != histories.items).any()
    assert (shuffled.matrix != histories.matrix).nnz == 0


def test_time_scale_ignores_ties_missing_values_and_other_users():
    timestamps = np.array([0, 0, 60, np.nan, 61, 121])
    assert compute_time_scale(Histories(np.array([0, 4, 6]), np.arange(6), 6, timestamps)) == 60
    assert compute_time_scale(Histories(np.array([0, 2]), np.arange(2), 2, np.zeros(2))) is None
