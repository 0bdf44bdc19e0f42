"""NGCF (Wang et al., 2019): graph convolution with weights, a product term and a nonlinearity."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphcf.data.split import Split
from graphcf.ops.dense import apply_linear
from graphcf.ops.margins import compute_margins
from graphcf.ops.unit import normalize_embeddings
from graphcf.runtime.run import Run
from graphcf.scorers import Factors
from graphcf.settings import Fraction
from lora_ncl.layers.initialization import initialize_xavier
from lora_ncl.layers.propagation import Embeddings, convolve_graph
from lora_ncl.losses import compute_margin_loss, rows_of
from lora_ncl.models.lightgcn import LightGCN, LightGCNSettings
from lora_ncl.trainer import train
from lora_ncl.training.sampling import Triples

_NEGATIVE_SLOPE = 0.2


class NGCFSettings(LightGCNSettings):
    """The keys of conf/model/ngcf.yaml."""

    message_dropout: Fraction


class NGCF(LightGCN):
    """Its final embeddings are the concatenation of all layers."""

    capturable = True

    def __init__(self, split: Split, settings: NGCFSettings, run: Run) -> None:
        super().__init__(split, settings, run)
        dim = run.settings.embedding.size
        rng = np.random.default_rng(run.settings.seed).spawn(1)[0]
        self.weights = nn.ParameterList()  # each layer's W₁ above its W₂
        self.biases = nn.ParameterList()
        for _ in range(settings.layers):
            blocks = [initialize_xavier(dim, dim, rng), initialize_xavier(dim, dim, rng)]
            self.weights.append(torch.tensor(np.vstack(blocks)))
            self.biases.append(torch.zeros(dim))
        self.message_dropout = settings.message_dropout

    def apply_layer(self, e: Tensor, neighbors: Tensor, layer: int, dropout: float) -> Tensor:
        """Return LeakyReLU((L + I) E W₁ + (L E ⊙ E) W₂) with unit rows. `neighbors` is L E."""
        messages = [neighbors + e, neighbors * e]
        output = apply_linear(messages, self.weights[layer], self.biases[layer])
        output = F.leaky_relu(output, _NEGATIVE_SLOPE)
        if dropout:
            output = output * (self.uniform_like(output) >= dropout)
        return normalize_embeddings(output)

    def compute_layers(self, dropout: float = 0) -> list[Embeddings]:
        """Return layers 0 to L, each with message `dropout`."""
        z = [Embeddings(self.users, self.items)]
        for layer in range(self.settings.layers):
            neighbors = convolve_graph(self.graph, z[-1])
            users = self.apply_layer(z[-1].users, neighbors.users, layer, dropout)
            items = self.apply_layer(z[-1].items, neighbors.items, layer, dropout)
            z.append(Embeddings(users, items))
        return z

    def final_embeddings(self) -> Embeddings:
        """Return the concatenated layers."""
        sides = zip(*self.compute_layers(), strict=True)
        return Embeddings(*(torch.cat(layers, dim=1) for layers in sides))

    def losses(self, batch: Triples) -> dict[str, Tensor]:
        """Return the BPR and L2 terms of the concatenated layers."""
        z = self.compute_layers(self.message_dropout)
        # An inner product of concatenated rows is a sum over the layers, and so is a squared norm.
        margins = torch.stack([compute_margins(*layer, *batch) for layer in z]).sum(0)
        norms = Embeddings(*map(_compute_layer_norms, zip(*z, strict=True)))
        return {"bpr": compute_margin_loss(margins), "l2": self.l2(rows_of(norms, batch))}


def fit(split: Split, settings: NGCFSettings, run: Run) -> Factors:
    """Train NGCF on `split`, and return the scorer of its best epoch."""
    return train(NGCF, split, settings, run, width=settings.layers + 1)


def _compute_layer_norms(layers: Sequence[Tensor]) -> Tensor:
    """Return shape `(node_count, len(layers))`. After layer 0, a norm is constant."""
    matrices = [layers[0], *(matrix.detach() for matrix in layers[1:])]
    return torch.stack([matrix.norm(dim=1) for matrix in matrices], dim=1)
