import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from scipy.stats import chisquare

from graphcf.errors import DataError
from lora_ncl.training.sampling import sample_triples


def sample_epoch(dense, seed=0, batch_size=7):
    batches = sample_triples(csr_array(np.float32(dense)), batch_size, np.random.default_rng(seed))
    return [torch.cat(column).numpy() for column in zip(*batches, strict=True)]


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("seed", range(10))
def test_each_pair_occurs_once_with_valid_negative(seed):
    rng = np.random.default_rng(seed)
    interactions = rng.random((25, 12)) < rng.random((25, 1))
    interactions[3] = True
    interactions[4] = False
    users, positives, negatives = sample_epoch(interactions, seed)
    expected = np.argwhere(interactions & ~interactions.all(axis=1, keepdims=True))
    assert sorted(zip(users, positives, strict=True)) == list(map(tuple, expected))
    assert not interactions[users, negatives].any()
    assert (np.diff(users) < 0).any()


@pytest.mark.usefixtures("each_backend")
def test_negatives_are_uniform():
    row = np.array([1, 0, 0, 1, 1, 0, 1, 0, 0, 1])
    _, _, negatives = sample_epoch(np.tile(row, (2000, 1)), batch_size=1000)
    assert chisquare(np.bincount(negatives, minlength=10)[row == 0]).pvalue > 0.01


@pytest.mark.parametrize(
    ("pair_count", "expected_size"), [(640, 20), (200_000, 4096), (2_560_000, 5000)]
)
def test_auto_batch_size_gives_32_to_512_steps(pair_count, expected_size):
    interactions = csr_array(np.tile(np.float32([1] * 10 + [0]), (pair_count // 10, 1)))
    batches = sample_triples(interactions, "auto", np.random.default_rng(0))
    assert len(batches[0].users) == expected_size


def test_full_matrix_is_rejected():
    with pytest.raises(DataError, match="Every user has every item"):
        sample_epoch(np.ones((3, 4)))
