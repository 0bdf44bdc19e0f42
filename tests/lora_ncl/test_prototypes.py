import logging

import numpy as np
import pytest
import torch

from lora_ncl.layers.prototypes import Prototypes

pytestmark = pytest.mark.usefixtures("each_backend")

POINTS = torch.tensor([[0.0, 1], [0, 3], [10, 0], [12, 0], [14, 0]])


def build_fitted_prototypes():
    prototypes = Prototypes("user", POINTS, 2)
    assert prototypes.update_centroids(POINTS, 1.0, np.random.default_rng(0)) is None
    return prototypes


def test_first_e_step_is_plain_kmeans():
    prototypes = build_fitted_prototypes()
    assert prototypes.centroids[prototypes.clusters].tolist() == [[0, 2]] * 2 + [[12, 0]] * 3


@pytest.mark.parametrize(
    ("gamma", "shifts"), [(0.0, [1, 1]), (1.0, [2 / 3, 3 / 4]), (2.0, [1 / 2, 3 / 5])]
)
def test_equation_21_matches_worked_example(gamma, shifts):
    """Every point moves by 1, so a centroid of n points moves by n / (n + γ)."""
    prototypes = build_fitted_prototypes()
    shifted_points = POINTS + torch.tensor([1.0, 0])
    drift = prototypes.update_centroids(shifted_points, gamma, np.random.default_rng(1))
    centroids = prototypes.centroids[prototypes.clusters[[0, -1]]]
    np.testing.assert_allclose(centroids, [[shifts[0], 2], [12 + shifts[1], 0]], rtol=1e-6)
    assert drift == pytest.approx(shifts[0] ** 2 + shifts[1] ** 2, rel=1e-5)


@pytest.mark.parametrize("count", [5, 1000])
def test_equation_21_with_one_cluster_per_point(count):
    prototypes = Prototypes("user", POINTS, count)
    for shift in (0, 0.5):
        prototypes.update_centroids(POINTS + shift, 1.0, np.random.default_rng(0))
    np.testing.assert_allclose(prototypes.centroids[prototypes.clusters], POINTS + 0.25)


def test_lowered_count_is_logged(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lora_ncl"), "propagate", True)
    with caplog.at_level(logging.INFO, "lora_ncl"):
        Prototypes("item", POINTS, 1000)
    assert "from 1000 to the number of items, 5" in caplog.text
