"""lora_ncl_plus with NCL's structure and prototype losses, for the ablation."""

from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from graphcf.data.split import Split
from graphcf.runtime.run import Run
from graphcf.scorers import Scorer
from lora_ncl.layers.propagation import Embeddings, propagate_layers
from lora_ncl.layers.prototypes import Prototypes
from lora_ncl.losses import compute_prototype_loss, compute_structure_loss
from lora_ncl.models import lora_ncl_plus
from lora_ncl.models.lora_ncl_plus import LoRANCLPlus, PlusSettings

BATCH_SIZE = 1024
PROTOTYPE_COUNT = 1000
TEMPERATURE = 0.1


class WithNCLSettings(PlusSettings):
    """Each weight multiplies a mean over the batch, since the model's own loss is a mean."""

    structure_weight: NonNegativeFloat = 0
    prototype_weight: NonNegativeFloat = 0


class WithNCLLosses(LoRANCLPlus):
    """Each step adds the losses of the users and items of `BATCH_SIZE` random edges."""

    cpu_only = True
    settings: WithNCLSettings

    def __init__(self, split: Split, settings: WithNCLSettings, run: Run) -> None:
        super().__init__(split, settings, run)
        self.embeddings = Embeddings(self.users, self.items)
        self.prototypes = torch.nn.ModuleList(
            Prototypes(side, matrix, PROTOTYPE_COUNT)
            for side, matrix in zip(("user", "item"), self.embeddings, strict=True)
        )

    def before_epoch(self, epoch: int, rng: np.random.Generator) -> dict[str, float]:
        if self.settings.prototype_weight:
            for prototypes, matrix in zip(self.prototypes, self.embeddings, strict=True):
                prototypes.update_centroids(matrix, 1.0, rng)
        return super().before_epoch(epoch, rng)

    def losses(self, generator: Any) -> dict[str, Tensor]:
        losses = super().losses(generator)
        edges = generator.integers(self.interactions.nnz, size=BATCH_SIZE)
        users = np.searchsorted(self.interactions.indptr, edges, "right") - 1
        nodes = torch.tensor(users), torch.tensor(self.interactions.indices[edges]).long()
        temperatures = TEMPERATURE, TEMPERATURE
        if weight := self.settings.structure_weight:
            z = propagate_layers(self.graph, self.embeddings, 2)
            terms = map(compute_structure_loss, z[2], z[0], nodes, temperatures)
            losses["structure"] = weight * sum(terms) / BATCH_SIZE
        if weight := self.settings.prototype_weight:
            terms = map(
                compute_prototype_loss, self.embeddings, self.prototypes, nodes, temperatures
            )
            losses["prototype"] = weight * sum(terms) / BATCH_SIZE
        return losses


def fit(split: Split, settings: WithNCLSettings, run: Run) -> Scorer:
    """Train `lora_ncl_plus` with `WithNCLLosses` as its first stage."""
    return lora_ncl_plus.fit(split, settings, run, WithNCLLosses)
