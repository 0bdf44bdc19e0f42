"""Second-order steps by rejection sampling, for any weights and without materializing edges.

The proposal is a first-order step: from an item to one of its cliques, then to another item of
that clique. It is accepted with a probability proportional to node2vec's bias.
"""

from typing import NamedTuple

import numba
import numpy as np

from itemgraph2vec.graph import ItemGraph

_MAX_BATCH_SIZE = 32  # proposals are drawn in batches of 1, 1, 2, 4, ... up to this power of two


class ProposalTables(NamedTuple):
    """Walker's alias tables over each item's cliques.

    Attributes:
        keep_probabilities: For each entry of `ItemGraph.item_cliques`, the probability that it
            is used instead of its alias.
        alias_cliques: For each entry, the alternative clique.
        weighted_degrees: The sum of each item's edge weights.
        edge_counts: The number of each item's edges, with parallel edges counted separately.
    """

    keep_probabilities: np.ndarray
    alias_cliques: np.ndarray
    weighted_degrees: np.ndarray
    edge_counts: np.ndarray


def build_proposal_tables(graph: ItemGraph) -> ProposalTables:
    """Return the tables that sample a first-order step in constant time."""
    edges_per_member = graph.clique_sizes - 1.0
    clique_masses = graph.clique_weights * edges_per_member
    weighted_degrees = graph.sum_over_cliques(clique_masses)
    keep_probabilities, alias_cliques = _build_alias_tables(
        graph.item_indptr, graph.item_cliques, clique_masses, weighted_degrees
    )
    edge_counts = graph.sum_over_cliques(edges_per_member).astype(np.int64)
    return ProposalTables(keep_probabilities, alias_cliques, weighted_degrees, edge_counts)


@numba.njit(cache=True, nogil=True)
def _build_alias_tables(
    item_indptr: np.ndarray,
    item_cliques: np.ndarray,
    clique_masses: np.ndarray,
    weighted_degrees: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    keep_probabilities = np.ones(len(item_cliques), np.float32)
    alias_cliques = item_cliques.copy()
    for item in range(len(weighted_degrees)):
        start = item_indptr[item]
        slot_count = item_indptr[item + 1] - start
        scaled_masses = np.empty(slot_count)
        # Two stacks in one array: slots with a mass below 1 from the front, others from the back.
        stack = np.empty(slot_count, np.int64)
        small_stop = 0
        large_start = slot_count
        for slot in range(slot_count):
            mass = clique_masses[item_cliques[start + slot]]
            scaled_masses[slot] = mass * slot_count / weighted_degrees[item]
            if scaled_masses[slot] < 1:
                stack[small_stop] = slot
                small_stop += 1
            else:
                large_start -= 1
                stack[large_start] = slot
        while small_stop and large_start < slot_count:
            small_stop -= 1
            small_slot = stack[small_stop]
            large_slot = stack[large_start]
            keep_probabilities[start + small_slot] = scaled_masses[small_slot]
            alias_cliques[start + small_slot] = item_cliques[start + large_slot]
            scaled_masses[large_slot] -= 1 - scaled_masses[small_slot]
            if scaled_masses[large_slot] < 1:
                stack[small_stop] = large_slot
                small_stop += 1
                large_start += 1
    return keep_probabilities, alias_cliques


@numba.njit(cache=True, nogil=True)
def extend_walks_by_rejection(
    graph: ItemGraph,
    tables: ProposalTables,
    adjacency: np.ndarray,
    p: float,
    q: float,
    walks: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Fill `walks`, of shape `(walk_count, walk_length)`, in place from its first column.

    Args:
        adjacency: `BitPlanes.adjacency`. If it has no rows, clique lists are intersected instead.
    """
    clique_indptr, clique_items, item_indptr, item_cliques, clique_weights = graph
    keep_probabilities, alias_cliques, weighted_degrees, edge_counts = tables
    proposals = np.empty(_MAX_BATCH_SIZE, np.int64)
    last_offsets = np.empty(_MAX_BATCH_SIZE, np.int64)

    def draw_proposals(item: int, count: int) -> None:
        """Fill `proposals[:count]` with first-order steps from `item`."""
        for index in range(count):
            sample = rng.random() * (item_indptr[item + 1] - item_indptr[item])
            slot = item_indptr[item] + int(sample)
            is_kept = sample - int(sample) < keep_probabilities[slot]
            # Branch-free, because the branch would be unpredictable.
            clique = alias_cliques[slot] + is_kept * (item_cliques[slot] - alias_cliques[slot])
            start = clique_indptr[clique]
            last_offsets[index] = clique_indptr[clique + 1] - 1
            proposals[index] = start + int(rng.random() * (last_offsets[index] - start))
        for index in range(count):  # a separate loop, so that the cache misses overlap
            member = clique_items[proposals[index]]
            proposals[index] = clique_items[last_offsets[index]] if member == item else member

    def compute_edge_weight(source: int, target: int, limit: float) -> float:
        """Return W[source, target], or a partial sum of it as soon as that exceeds `limit`."""
        source_slot = item_indptr[source]
        target_slot = item_indptr[target]
        source_stop = item_indptr[source + 1]
        target_stop = item_indptr[target + 1]
        weight = 0.0
        while source_slot < source_stop and target_slot < target_stop and weight <= limit:
            source_clique = item_cliques[source_slot]
            target_clique = item_cliques[target_slot]
            if source_clique == target_clique:
                weight += clique_weights[source_clique]
            source_slot += source_clique <= target_clique
            target_slot += target_clique <= source_clique
        return weight

    def compute_bias(previous: int, item: int) -> float:
        if item == previous:
            return 1 / p
        if q == 1:
            return 1.0
        if len(adjacency):
            word = adjacency[previous, item >> 6]
            is_adjacent = (word >> np.uint64(item & 63)) & np.uint64(1) != 0
        else:
            is_adjacent = compute_edge_weight(previous, item, 0.0) > 0
        return 1.0 if is_adjacent else 1 / q

    def may_step_outward(previous: int, current: int) -> bool:
        """False if `adjacency` shows that no neighbor of `current` is at distance 2."""
        if not len(adjacency):
            return True
        for word_index in range(adjacency.shape[1]):
            return_bit = np.uint64(word_index == previous >> 6) << np.uint64(previous & 63)
            if adjacency[current, word_index] & ~adjacency[previous, word_index] != return_bit:
                return True
        return False

    def sample_next_item(previous: int, current: int) -> int:
        envelope = max(1.0, 1 / q)
        # A return bias above the envelope is sampled as extra area, so the envelope stays low.
        return_weight = compute_edge_weight(previous, current, np.inf) if p < 1 else 0.0
        trial_count = 0
        while trial_count < edge_counts[current]:
            if trial_count == _MAX_BATCH_SIZE and q < 1 and not may_step_outward(previous, current):
                envelope = 1.0
            return_area = return_weight * max(1 / p - envelope, 0) / weighted_degrees[current]
            batch_size = min(max(trial_count, 1), _MAX_BATCH_SIZE)
            draw_proposals(current, batch_size)
            for index in range(batch_size):
                threshold = rng.random() * (envelope + return_area)
                if threshold >= envelope:
                    return previous
                if threshold < compute_bias(previous, proposals[index]):
                    return proposals[index]
            trial_count += batch_size
        # The trials have cost as much as a pass over all edges: use weighted reservoir sampling.
        next_item = previous
        total_mass = 0.0
        for slot in range(item_indptr[current], item_indptr[current + 1]):
            clique = item_cliques[slot]
            for offset in range(clique_indptr[clique], clique_indptr[clique + 1]):
                neighbor = clique_items[offset]
                if neighbor != current:
                    mass = clique_weights[clique] * compute_bias(previous, neighbor)
                    total_mass += mass
                    if rng.random() * total_mass < mass:
                        next_item = neighbor
        return next_item

    for walk in range(len(walks)):
        for step in range(1, walks.shape[1]):
            if step == 1 or p == q == 1:
                draw_proposals(walks[walk, step - 1], 1)
                walks[walk, step] = proposals[0]
            else:
                walks[walk, step] = sample_next_item(walks[walk, step - 2], walks[walk, step - 1])
