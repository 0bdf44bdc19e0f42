import numpy as np
import pytest

from graphcf.evaluation.significance import (
    apply_holm_correction,
    compute_confidence_interval,
    compute_paired_p_value,
)


def test_paired_p_value_matches_closed_form():
    # The differences 1 and 3 give t = 2 with one degree of freedom, a Cauchy distribution.
    expected = 1 - 2 * np.arctan(2) / np.pi
    assert compute_paired_p_value(np.array([2.0, 8.0]), np.array([1.0, 5.0])) == pytest.approx(
        expected
    )


def test_paired_p_value_of_constant_differences():
    assert compute_paired_p_value(np.arange(5.0), np.arange(5.0)) == 1
    assert compute_paired_p_value(np.arange(5.0) + 1, np.arange(5.0)) == 0


def test_holm_correction_matches_worked_example():
    actual = apply_holm_correction([0.04, 0.005, 0.03, 0.6, 0.7])
    assert actual == pytest.approx([0.12, 0.025, 0.12, 1, 1])


def test_confidence_interval_covers_the_mean_in_95_percent_of_samples():
    samples = np.random.default_rng(0).beta(1, 4, (2000, 200))
    lower_bounds, upper_bounds = np.transpose([compute_confidence_interval(x) for x in samples])
    assert np.mean((lower_bounds < 0.2) & (upper_bounds > 0.2)) == pytest.approx(0.95, abs=0.015)
