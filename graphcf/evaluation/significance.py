"""Uncertainty over the choice of users: confidence intervals and paired tests."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit


def compute_confidence_interval(values: np.ndarray) -> list[float]:
    """Return the 95% Student's t interval of the mean of per-user `values` in [0, 1]."""
    if len(values) < 2:
        return [0.0, 1.0]
    standard_error = values.std(ddof=1) / np.sqrt(len(values))
    margin = stdtrit(len(values) - 1, 0.975) * standard_error
    return np.clip([values.mean() - margin, values.mean() + margin], 0, 1).tolist()


def compute_paired_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Return the two-sided paired t-test's p-value; 1 for equal inputs or fewer than two users."""
    from scipy.stats import ttest_rel  # slow to import, and training does not need it

    differences = first - second
    if len(differences) < 2 or not differences.any():
        return 1.0
    return float(ttest_rel(first, second).pvalue) if np.ptp(differences) else 0.0


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` adjusted by Holm's method, which bounds the family-wise error rate."""
    order = np.argsort(p_values)
    scaled = np.array(p_values, float)[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)].tolist()
