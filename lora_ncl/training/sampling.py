"""Sampling an epoch's (user, positive item, negative item) triples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from graphcf.data.matrices import compute_row_degrees
from graphcf.errors import DataError
from graphcf.ops.backend import is_device_resident

DEFAULT_BATCH_SIZE = 4096
# Steps in an epoch with batch_size=auto. Each step propagates over the whole graph, so without the
# maximum an epoch's time would be quadratic in the interactions. The papers do not reach it.
_MIN_STEPS = 32
_MAX_STEPS = 512


class Triples(NamedTuple):
    """A batch: three int64 index tensors of shape `(batch_size,)`."""

    users: Tensor
    positives: Tensor
    negatives: Tensor


def sample_triples(
    interactions: csr_array,
    batch_size: int | str,
    rng: np.random.Generator,
    device: torch.device | str = "cpu",
) -> Sequence[Triples]:
    """Return batches that hold each interaction once, in random order, computed on `device`.

    A negative is uniform over the items that the user has not interacted with. A user without
    such an item is omitted.

    Args:
        interactions: Users × items, with sorted indices.
        batch_size: A number of triples, or `auto`.
    """
    device = torch.device(device)
    item_count = interactions.shape[1]
    degrees = compute_row_degrees(interactions)
    triple_count = int(degrees[degrees < item_count].sum())
    if not triple_count:
        raise DataError("Every user has every item, so there is no negative item to sample.")

    indptr = torch.from_numpy(interactions.indptr).to(device).long()
    positives = torch.from_numpy(interactions.indices).to(device).long()
    users = torch.repeat_interleave(indptr.diff(), output_size=len(positives))
    candidate_counts = (item_count - indptr.diff())[users]
    ranks, order = _sample_ranks_and_order(candidate_counts.clamp(min=1), triple_count, rng)
    if triple_count < len(users):
        order = candidate_counts.nonzero()[order, 0]

    # The negative of a given rank is that rank plus the number of positives before it.
    row_starts = indptr[users]
    row_keys = users * (item_count + 1)
    negatives_before = positives - (torch.arange(len(users), device=device) - row_starts)
    positions = torch.searchsorted(row_keys + negatives_before, row_keys + ranks, right=True)
    negatives = ranks + positions - row_starts

    if isinstance(batch_size, str):
        min_batch_size = math.ceil(triple_count / _MAX_STEPS)
        max_batch_size = math.ceil(triple_count / _MIN_STEPS)
        batch_size = min(max(DEFAULT_BATCH_SIZE, min_batch_size), max_batch_size)
    columns = [column[order].split(batch_size) for column in (users, positives, negatives)]
    return [Triples(*batch) for batch in zip(*columns, strict=True)]


def spawn_generator(rng: np.random.Generator, device: torch.device) -> torch.Generator:
    """Return a torch generator on `device`, seeded from `rng`."""
    return torch.Generator(device).manual_seed(int(rng.integers(2**63)))


def _sample_ranks_and_order(
    bounds: Tensor, count: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return a uniform integer below each of `bounds`, and a permutation of `range(count)`."""
    if not is_device_resident(bounds):
        ranks = torch.from_numpy(rng.integers(bounds.numpy()))
        return ranks, torch.from_numpy(rng.permutation(count))
    generator = spawn_generator(rng, bounds.device)
    ranks = torch.randint(2**62, bounds.shape, generator=generator, device=bounds.device) % bounds
    return ranks, torch.randperm(count, generator=generator, device=bounds.device)
