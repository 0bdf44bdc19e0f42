"""Sparse item-item weights, for pairs that a low-rank model cannot fit, such as a film's sequel.

Equation numbers are those of docs/lora-ncl-plus.md.
"""

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat
from scipy.sparse import csr_array
from torch import Tensor, nn

from graphcf.ops.cooccurrence import find_top_cooccurrences
from graphcf.ops.sparse import replace_values
from graphcf.runtime.distributed import SINGLE_PROCESS, ProcessGroup
from graphcf.settings import Settings

_MIN_COMMON_USERS = 3
_SHRINKAGE = 5.0
# Adam's step size is the same for all parameters, and a weight has a wider range than an embedding.
WEIGHT_SCALE = 8.0


class ItemWeightSettings(Settings):
    """The number of weights for each item, and λ and κ of Eq. 6."""

    links: NonNegativeInt
    link_penalty: PositiveFloat
    link_evidence: PositiveFloat


class SparseItemWeights(nn.Module):
    """W in Eq. 4. Each process of `group` passes its users' rows of `interactions`.

    Attributes:
        pattern: Items × items. Each trainable entry holds the pair's number of common users.
        scaled: The entries of W divided by `WEIGHT_SCALE`, of shape `(pattern.nnz,)`.
    """

    huber_delta: Tensor

    def __init__(
        self,
        interactions: csr_array,
        settings: ItemWeightSettings,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        super().__init__()
        neighbor_count = min(settings.links, interactions.shape[1])
        _, self.pattern = find_top_cooccurrences(
            interactions, neighbor_count, _SHRINKAGE, _MIN_COMMON_USERS, True, group
        )
        self.scaled = nn.Parameter(torch.zeros(self.pattern.nnz))
        self.penalty_weight = settings.link_penalty / group.sum(interactions.nnz)
        count_std = torch.from_numpy(np.sqrt(self.pattern.data))
        huber_delta = settings.link_evidence * count_std / settings.link_penalty
        self.register_buffer("huber_delta", huber_delta, persistent=False)

    def compute_weights(self) -> Tensor:
        """Return the entries of W, of shape `(pattern.nnz,)`."""
        return WEIGHT_SCALE * self.scaled

    def compute_penalty(self) -> Tensor:
        """Return Eq. 6, a Huber penalty: quadratic up to `huber_delta`, and linear beyond."""
        magnitudes = self.compute_weights().abs()
        clipped = magnitudes.minimum(self.huber_delta)
        return self.penalty_weight * (clipped * (magnitudes - clipped / 2)).sum()

    def build_matrix(self, scaled: Tensor) -> csr_array:
        """Return the items × items matrix W for the parameter values `scaled`."""
        return replace_values(self.pattern, WEIGHT_SCALE * scaled.detach().cpu().numpy())
