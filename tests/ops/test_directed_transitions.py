import numpy as np
import pytest
from scipy.sparse import random_array

from graphcf.data.histories import Histories
from graphcf.data.matrices import build_indptr, expand_indptr
from graphcf.ops.directed_transitions import count_directed_transitions, sum_transitions
from graphcf.ops.sparse_candidates import sum_row_products

ITEM_COUNT = 15
WINDOW = 3


@pytest.fixture(name="rng", params=range(3))
def create_rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture(name="histories")
def draw_histories(rng):
    """Some are empty, items repeat, and the last item never occurs."""
    indptr = build_indptr(rng.integers(0, 9, 20))
    return Histories(indptr, rng.integers(ITEM_COUNT - 1, size=indptr[-1]), ITEM_COUNT)


def count_densely(histories):
    counts = np.zeros((ITEM_COUNT, ITEM_COUNT, 4))
    for items in np.split(histories.items, histories.indptr[1:-1]):
        for distance in range(1, WINDOW + 1):
            for earlier, later in zip(items, items[distance:], strict=False):
                counts[earlier, later, 0 if distance == 1 else 2] += earlier != later
                counts[later, earlier, 1 if distance == 1 else 3] += earlier != later
    return counts


def sum_entries(histories, weights, entry_values, candidates):
    """Apply `weights` to `entry_values`, of shape (entries, items, ...), at the candidates."""
    membership = expand_indptr(histories.indptr) == np.arange(len(histories))[:, None]
    sums = np.einsum("he,ew,ei...->hiw...", membership, weights, entry_values)
    return sums[np.arange(len(histories))[:, None], candidates]


def draw_candidates(histories, rng):
    return np.stack([rng.permutation(ITEM_COUNT)[:6] for _ in range(len(histories))])


def test_counts_match_dense_definition(histories):
    transitions = count_directed_transitions(histories, WINDOW, ITEM_COUNT)
    actual = np.zeros((ITEM_COUNT, ITEM_COUNT, 4))
    actual[expand_indptr(transitions.indptr), transitions.neighbors] = transitions.counts
    np.testing.assert_array_equal(actual, count_densely(histories))


def test_pruning_keeps_strongest_neighbors(histories):
    event_counts = np.bincount(histories.items, minlength=ITEM_COUNT).clip(min=1)
    strengths = count_densely(histories) @ [2, 2, 1, 1] / np.sqrt(event_counts)
    expected = -np.sort(-strengths)[:, :3]
    complete = count_directed_transitions(histories, WINDOW, ITEM_COUNT)
    for pruned in (
        count_directed_transitions(histories, WINDOW, 3),
        complete.select_strongest(np.arange(ITEM_COUNT), 3),
    ):
        actual = strengths[expand_indptr(pruned.indptr), pruned.neighbors]
        np.testing.assert_allclose(actual, expected[expected > 0])


def test_transition_sums_match_dense_definition(histories, rng):
    weights = rng.random((len(histories.items), 2))
    candidates = draw_candidates(histories, rng)
    candidates[::2, -1] = -1
    transitions = count_directed_transitions(histories, WINDOW, ITEM_COUNT)
    expected = sum_entries(
        histories, weights, count_densely(histories)[histories.items], candidates
    )
    actual = sum_transitions(transitions, histories, weights, candidates)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_row_products_match_dense_definition(histories, rng):
    matrix = random_array((ITEM_COUNT, 9), density=0.3, format="csr", rng=rng)
    weights = rng.random((len(histories.items), 3))
    candidates = draw_candidates(histories, rng)
    products = (matrix @ matrix.T).toarray()[histories.items]
    expected = sum_entries(histories, weights, products, candidates)
    actual = sum_row_products(matrix, histories, weights, candidates)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
