import numpy as np
import pytest

from graphcf.data.feedback import is_negative_event_type, merge_value_columns


@pytest.mark.parametrize(
    "name", ["Return", "order_cancelled", "refund", "remove_from_cart", "thumbsDown", "cart-remove"]
)
def test_negative_event_types(name):
    assert is_negative_event_type(name)


@pytest.mark.parametrize("name", ["", "view", "add_to_cart", "return_visit", "like", "badge"])
def test_other_event_types(name):
    assert not is_negative_event_type(name)


def test_unrated_marker_is_missing_except_in_matrices():
    ratings = np.array([-1.0, 1, 2, 3, 4, 5])
    assert np.isnan(merge_value_columns({"rating": ratings}, is_matrix=False)[0][0])
    assert merge_value_columns({"rating": ratings}, is_matrix=True)[0][0] == -1
