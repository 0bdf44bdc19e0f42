"""K-means over embeddings: NCL's E-step, and an order that keeps similar rows together."""

import logging
import math

import numpy as np
import torch
from torch import Tensor, nn

from graphcf.ops.kmeans import fit_kmeans

logger = logging.getLogger(__name__)

_COLD_ITERATIONS = 25
_WARM_ITERATIONS = 5
_ORDERING_ITERATIONS = 10


class Prototypes(nn.Module):
    """At most `count` centroids of `embeddings`, whose rows are each a `node_name`.

    Attributes:
        centroids: Shape `(count, dim)`. It is a buffer, like the others, so checkpoints hold it.
        clusters: Each row's centroid index, of shape `(row_count,)`.
        started: Whether `update_centroids` has run.
    """

    centroids: Tensor
    clusters: Tensor
    started: Tensor

    def __init__(self, node_name: str, embeddings: Tensor, count: int) -> None:
        super().__init__()
        row_count, embedding_dim = embeddings.shape
        if count > row_count:
            message = "Lowering %s prototypes from %d to the number of %ss, %d."
            logger.info(message, node_name, count, node_name, row_count)
        self.register_buffer("centroids", torch.zeros(min(count, row_count), embedding_dim))
        self.register_buffer("clusters", torch.zeros(row_count, dtype=torch.long))
        self.register_buffer("started", torch.tensor(False))

    def update_centroids(
        self, embeddings: Tensor, gamma: float | None, rng: np.random.Generator
    ) -> float | None:
        """Apply Eq. 19, with Eq. 21 unless `gamma` is None. Return ‖C − C′‖² if there is a C′."""
        points = embeddings.detach()
        has_previous = bool(self.started)
        is_warm = has_previous and gamma is not None
        centroids, clusters = fit_kmeans(
            points,
            len(self.centroids),
            _WARM_ITERATIONS if is_warm else _COLD_ITERATIONS,
            int(rng.integers(2**31)),
            self.centroids if is_warm else None,
        )
        if is_warm and gamma:
            # The minimum of Σ‖x − c‖² + γ‖c − c′‖² is c = (Σx + γc′) / (n + γ).
            sums = (gamma * self.centroids).index_add(0, clusters, points)
            centroids = sums / (clusters.bincount(minlength=len(sums)) + gamma)[:, None]
        drift = float((centroids - self.centroids).square().sum()) if has_previous else None
        self.centroids.copy_(centroids)  # in place, for a captured step
        self.clusters.copy_(clusters)
        self.started.fill_(True)
        return drift


def order_by_cluster(
    rows: np.ndarray,
    cluster_size: int,
    rng: np.random.Generator,
    device: torch.device | str = "cpu",
) -> np.ndarray:
    """Return an order of `rows` in which each K-means cluster, found on `device`, is contiguous."""
    points = torch.from_numpy(rows).to(device)
    cluster_count = math.ceil(len(rows) / cluster_size)
    _, clusters = fit_kmeans(points, cluster_count, _ORDERING_ITERATIONS, int(rng.integers(2**31)))
    return np.argsort(clusters.cpu().numpy(), kind="stable")
