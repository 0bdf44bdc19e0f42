"""Walks by PecanPy's SparseOTF, as in the paper: `model.walker=pecanpy`.

The tests also run this module in the peers' Python 3.11 environment, so it imports no graphcf.
"""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

_WALKS_PER_CALL = 1024


def sample_pecanpy_walks(
    adjacency: csr_array,
    p: float,
    q: float,
    roots: np.ndarray,
    walk_length: int,
    seed: int,
    advance_progress: Callable[[float], None],
) -> np.ndarray:
    """Return int32 walks of shape `(len(roots), walk_length)` on the weighted graph `adjacency`.

    `advance_progress` receives the number of walks in each finished chunk.
    """
    from numba_progress import ProgressBar

    walker = _import_sparse_walker()(p=p, q=q)
    walker.indptr = adjacency.indptr.astype(np.uint32)
    walker.data = adjacency.data
    # Rounding can make PecanPy read one entry past a row, so the last entry is duplicated.
    walker.indices = np.append(adjacency.indices, adjacency.indices[-1]).astype(np.uint32)
    has_neighbors = walker.get_has_nbrs()
    move_forward = walker.get_move_forward()

    rng = np.random.default_rng([seed, 1])
    chunks = []
    with ProgressBar(total=1, disable=True) as disabled_bar:
        for start in range(0, len(roots), _WALKS_PER_CALL):
            chunk_roots = roots[start : start + _WALKS_PER_CALL].astype(np.uint32)
            # Only this private method accepts roots. Its length counts steps instead of items.
            walks = walker._random_walks(
                len(chunk_roots),
                walk_length - 1,
                int(rng.integers(2**31)),
                chunk_roots,
                has_neighbors,
                move_forward,
                disabled_bar,
            )
            chunks.append(walks[:, :walk_length].astype(np.int32))
            advance_progress(len(chunk_roots))
    return np.concatenate(chunks)


def _import_sparse_walker() -> Any:
    """Import PecanPy without nptyping, which fails on NumPy 2 and only supplies annotations."""
    annotation_names = ("Bool", "Float32", "NDArray", "Shape", "UInt32", "UInt64")
    placeholder: Any = SimpleNamespace(**dict.fromkeys(annotation_names, tuple))
    sys.modules.setdefault("nptyping", placeholder)
    try:
        from pecanpy.pecanpy import SparseOTF
    finally:
        if sys.modules["nptyping"] is placeholder:
            del sys.modules["nptyping"]
    return SparseOTF
