"""A normalized nearest-neighbor graph of the items, built from trained embeddings.

Equation numbers are those of docs/lora-ncl-plus.md.
"""

import numpy as np
from pydantic import Field
from scipy.sparse import csc_array, csr_array

from graphcf.data.matrices import build_indptr
from graphcf.data.split import Split
from graphcf.ops.normalization import normalize_rows
from graphcf.ops.topk import TopK
from graphcf.ranking.index_calibration import MIN_ITEM_COUNT, build_checked_index
from graphcf.ranking.neighbors import NeighborIndex, sample_neighbor_queries
from graphcf.runtime.distributed import ProcessGroup
from graphcf.runtime.memory import require_memory
from graphcf.scorers import Factors
from graphcf.settings import Settings

_PEAK_ENTRY_BYTES = 40
_OWN_VECTOR_WEIGHT = 0.6  # Eq. 9
_KERNEL_SCALE = 70.0  # Eq. 10; the term grows linearly up to a sum of 1, and logarithmically beyond


class KernelSettings(Settings):
    """The `model.kernel` group."""

    neighbors: int = Field(ge=0, le=1000)
    bandwidth: float = Field(ge=0.01)


def require_kernel_memory(settings: KernelSettings, item_count: int) -> None:
    """Raise `ResourceError` if the kernel of `item_count` items cannot be built."""
    neighbor_count = min(settings.neighbors, item_count)
    operation = f"Finding {neighbor_count:,} neighbors for each of {item_count:,} items"
    required_bytes = _PEAK_ENTRY_BYTES * neighbor_count * item_count
    require_memory(required_bytes, operation, "Lower model.kernel.neighbors.")


def build_item_kernel(scorer: Factors, settings: KernelSettings, split: Split) -> csr_array | None:
    """Return K of Eq. 10, items × items, or None if it has no entry. Collective."""
    if not settings.neighbors:
        return None
    user_sums = split.group.sum(split.train.T @ scorer.users)
    vectors = normalize_rows(user_sums) + _OWN_VECTOR_WEIGHT * normalize_rows(scorer.items)  # Eq. 9
    neighbors, cosines = _find_neighbors(vectors, settings.neighbors, split.group)
    is_neighbor = neighbors >= 0
    if not is_neighbor.any():
        return None
    values = np.exp((cosines - 1) / settings.bandwidth, dtype=np.float64)  # float32 would underflow
    densities = np.where(is_neighbor[:, 0], values.sum(axis=1), 1)
    degrees = np.maximum(split.item_degrees, 1)
    values *= (_KERNEL_SCALE * densities**-0.75 * degrees**0.25)[:, None]
    values *= (densities**-0.25 * degrees**-0.5)[neighbors]
    indptr = build_indptr(is_neighbor.sum(axis=1))
    layout = values.astype(np.float32)[is_neighbor], neighbors[is_neighbor], indptr
    return csr_array(csc_array(layout, (len(vectors), len(vectors))))


def _find_neighbors(vectors: np.ndarray, count: int, group: ProcessGroup) -> TopK:
    """Each process searches for some of the items. A large catalog is searched through an index."""
    item_index = None
    if np.count_nonzero(vectors.any(axis=1)) >= MIN_ITEM_COUNT:
        item_index = build_checked_index(*sample_neighbor_queries(vectors)).item_index
    items = np.array_split(np.arange(len(vectors)), group.size)[group.rank]
    neighbors, cosines = NeighborIndex(vectors, item_index).find_nearest(items, count)
    return group.concatenate(neighbors), group.concatenate(cosines)
