"""The item-item term of a block's logits, and its gradient, in numba.

For one user at a time, every item maps to a slot of a short accumulator. The sampled items and the
user's own have one slot each. All others map to a few dummy slots that are never read back, so the
inner loop needs no branch.
"""

import numba
import numpy as np
from scipy.sparse import csr_array

from graphcf.data.matrices import compute_row_degrees
from graphcf.ops.cpu.common import get_csr_arrays, prefetch_element

_PREFETCH_DISTANCE = 4  # in history items
_DUMMY_SLOTS = 64  # with only one, each addition would depend on the previous one


class ItemWeightLogits:
    """(interactions @ item_weights)[u, i], at a block's sampled items and at its targets.

    Args:
        interactions: The binary users × items matrix.
        item_weights: Items × items.
        targets: Users × items, with a subset of the entries of `interactions`.
    """

    def __init__(self, interactions: csr_array, item_weights: csr_array, targets: csr_array):
        thread_count = numba.get_num_threads()
        self._patterns = (
            *get_csr_arrays(interactions)[:2],
            *get_csr_arrays(item_weights)[:2],
            *get_csr_arrays(targets)[:2],
        )
        dummy_slots = np.arange(interactions.shape[1], dtype=np.uint32) % _DUMMY_SLOTS
        self._slots = np.tile(dummy_slots, (thread_count, 1))
        self._weights = np.tile(item_weights.data, (thread_count, 1))
        self._gradients = np.zeros((thread_count, item_weights.nnz), np.float32)
        self._max_degree = int(compute_row_degrees(interactions).max())

    def write_logits(
        self,
        start_user: int,
        sampled_items: np.ndarray,
        offsets: np.ndarray,
        logits: np.ndarray,
        target_logits: np.ndarray,
    ) -> None:
        """Fill `logits`, whose first row is `start_user`, and add the term to `target_logits`.

        An entry of `logits` becomes its column's value in `offsets` plus the item-item term, or
        -inf if the user has the item.
        """
        layout: tuple = start_user, sampled_items, self._slots, self._max_degree, *self._patterns
        _process_block(False, logits, offsets, target_logits, self._weights, *layout)

    def accumulate_gradient(
        self,
        start_user: int,
        sampled_items: np.ndarray,
        exp_logits: np.ndarray,
        row_scales: np.ndarray,
        positive_gradients: np.ndarray,
    ) -> None:
        """Add a block's contribution to `gradient`.

        The loss's derivative is `exp_logits` times the row's value in `row_scales` at a sampled
        item, and minus `positive_gradients` at a target.
        """
        layout: tuple = start_user, sampled_items, self._slots, self._max_degree, *self._patterns
        _process_block(True, exp_logits, row_scales, positive_gradients, self._gradients, *layout)

    @property
    def gradient(self) -> np.ndarray:
        """The accumulated gradient of each item-item weight, of shape `(item_weights.nnz,)`."""
        return self._gradients.sum(axis=0)


@numba.njit(cache=True, parallel=True)
def _process_block(
    is_backward: bool,
    block: np.ndarray,
    coefficients: np.ndarray,
    target_values: np.ndarray,
    thread_values: np.ndarray,
    start_user: int,
    sampled_items: np.ndarray,
    thread_slots: np.ndarray,
    max_degree: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    weight_indptr: np.ndarray,
    weight_indices: np.ndarray,
    target_indptr: np.ndarray,
    target_indices: np.ndarray,
) -> None:
    """Run either pass. `thread_values` holds each thread's weights, or its gradients."""
    thread_count = len(thread_slots)
    column_count = block.shape[1]
    for thread in numba.prange(thread_count):
        slots = thread_slots[thread]
        values = thread_values[thread]
        accumulator = np.zeros(_DUMMY_SLOTS + column_count + max_degree, np.float32)
        cells = accumulator[_DUMMY_SLOTS:]
        saved_slots = np.empty(max_degree, np.uint32)
        for column in range(len(sampled_items)):
            slots[sampled_items[column]] = _DUMMY_SLOTS + column
        for row in range(thread, len(block), thread_count):
            user = start_user + row
            block_row = block[row]
            history = indices[indptr[user] : indptr[user + 1]]
            for index in range(len(history)):
                saved_slots[index] = slots[history[index]]
                slots[history[index]] = _DUMMY_SLOTS + column_count + index
                cells[column_count + index] = 0
            targets = range(target_indptr[user], target_indptr[user + 1])

            if is_backward:
                for column in range(column_count):
                    cells[column] = block_row[column] * coefficients[row]
                for target in targets:
                    accumulator[slots[target_indices[target]]] = -target_values[target]
                for edge in range(indptr[user], indptr[user + 1]):
                    item = indices[edge]
                    next_item = indices[min(edge + _PREFETCH_DISTANCE, len(indices) - 1)]
                    prefetch_element(weight_indices, weight_indptr[next_item])
                    prefetch_element(values, weight_indptr[next_item])
                    for offset in range(weight_indptr[item], weight_indptr[item + 1]):
                        values[offset] += accumulator[slots[weight_indices[offset]]]
            else:
                for column in range(column_count):
                    cells[column] = coefficients[column]
                for edge in range(indptr[user], indptr[user + 1]):
                    item = indices[edge]
                    next_item = indices[min(edge + _PREFETCH_DISTANCE, len(indices) - 1)]
                    prefetch_element(weight_indices, weight_indptr[next_item])
                    prefetch_element(values, weight_indptr[next_item])
                    for offset in range(weight_indptr[item], weight_indptr[item + 1]):
                        accumulator[slots[weight_indices[offset]]] += values[offset]
                for target in targets:
                    target_values[target] += accumulator[slots[target_indices[target]]]
                for index in range(len(history)):
                    accumulator[saved_slots[index]] = -np.inf
                for column in range(column_count):
                    block_row[column] = cells[column]

            for index in range(len(history)):
                slots[history[index]] = saved_slots[index]
        for item in sampled_items:
            slots[item] = item % _DUMMY_SLOTS
