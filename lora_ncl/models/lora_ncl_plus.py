"""LoRA-NCL+: low-rank initialization, graph propagation, and prediction of masked edges.

Equation numbers are those of docs/lora-ncl-plus.md.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, get_args

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy.sparse import csr_array
from torch import Tensor, nn

from graphcf.data.matrices import compute_row_degrees
from graphcf.data.split import Split, SplitMethod
from graphcf.errors import DataError
from graphcf.ops.generators import StepGenerator, sample_mask, spawn_step_generators
from graphcf.ops.normalization import normalize_rows
from graphcf.ops.sampled_softmax import SampledSoftmax
from graphcf.ops.sparse import SparseMatrix
from graphcf.ops.svd import compute_randomized_svd, normalize_by_degree
from graphcf.runtime.devices import select_device
from graphcf.runtime.run import Run
from graphcf.scorers import Factors
from graphcf.scorers.sharding import fit_on_shards
from graphcf.scorers.two_stage import TwoStage
from graphcf.settings import Fraction
from lora_ncl.layers.initialization import initialize_noisy_embeddings
from lora_ncl.layers.item_kernel import KernelSettings, build_item_kernel, require_kernel_memory
from lora_ncl.layers.item_weights import ItemWeightSettings, SparseItemWeights
from lora_ncl.layers.propagation import Embeddings, sum_propagated_layers
from lora_ncl.layers.prototypes import order_by_cluster
from lora_ncl.models.base import Model
from lora_ncl.reranking.fitting import TwoStageSettings, fit_reranker, require_reranker_memory
from lora_ncl.reranking.score_weights import compute_log_popularity, select_score_weights
from lora_ncl.trainer import train

MIN_TEMPERATURE = 0.02
USER_BLOCK_SIZE = 512  # users who share a sample of negatives
_SVD_ITERATIONS = 3


class PlusSettings(ItemWeightSettings, TwoStageSettings):
    """The `model` group. conf/model/lora_ncl_plus.yaml describes each key."""

    is_distributed: ClassVar[bool] = True
    shard_split_methods: ClassVar[tuple[str, ...]] = get_args(SplitMethod)

    svd_rank: PositiveInt
    svd_weight: NonNegativeFloat
    layers: int = Field(ge=0, le=16)
    degree_power: float = Field(ge=0, le=1)
    hidden_share: Fraction = Field(gt=0)
    user_power: float = Field(ge=0, le=1)
    negatives: PositiveInt
    local_share: Fraction
    temperature_scale: PositiveFloat
    cooling: float = Field(gt=0, le=1)
    popularity_weight: float = Field(ge=0, le=1.5)
    average_decay: Fraction
    steps_per_epoch: PositiveInt
    kernel: KernelSettings


class LoRANCLPlus(Model):
    """The first stage, Eq. 1 to 8. Its user rows are in `user_order`.

    On a shard, it holds only that shard's users and edges, and a replica of the item side.
    """

    capturable = True
    cpu_peak_matrix_count = 14  # measured, for the trainer's memory estimate
    divides_batches = True
    user_tensors = ("users", "average_users")

    average_users: Tensor
    average_items: Tensor
    average_links: Tensor
    temperature: Tensor
    user_order: Tensor
    edge_values: Tensor
    edge_weights: Tensor

    def __init__(self, split: Split, settings: PlusSettings, run: Run) -> None:
        super().__init__(split, run)
        self.settings = settings
        self.group = group = split.group
        rng = np.random.default_rng(run.settings.seed)
        embedding_dim = run.settings.embedding.size
        rank = min(settings.svd_rank, embedding_dim)
        user_factors, _, item_factors = compute_randomized_svd(
            normalize_by_degree(split.train, group=group), rank, rng, _SVD_ITERATIONS, group
        )
        rng = group.spawn_rng(rng)  # the trainer broadcasts the leader's item embeddings
        # Similar users become adjacent, so that they share their negatives.
        user_order = order_by_cluster(
            normalize_rows(user_factors), USER_BLOCK_SIZE, rng, self.device
        )

        def initialize_parameter(factors: np.ndarray) -> nn.Parameter:  # Eq. 1
            rows = initialize_noisy_embeddings(factors, embedding_dim, settings.svd_weight, rng)
            return nn.Parameter(torch.tensor(rows))

        self.users = initialize_parameter(user_factors[user_order])
        self.items = initialize_parameter(item_factors)
        self.links = SparseItemWeights(split.train, settings, group)
        self.register_buffer("average_users", self.users.detach().clone())
        self.register_buffer("average_items", self.items.detach().clone())
        self.register_buffer("average_links", self.links.scaled.detach().clone())
        self.bias = settings.popularity_weight * compute_log_popularity(split.item_degrees)
        inverse_density = (
            group.sum(split.user_count) * split.item_count / group.sum(split.train.nnz)
        )
        temperature = settings.temperature_scale / np.log1p(inverse_density)  # Eq. 7
        self.register_buffer("temperature", torch.tensor(max(temperature, MIN_TEMPERATURE)))
        self._build_graph(user_order)

    def before_epoch(self, epoch: int, rng: np.random.Generator) -> dict[str, float]:
        return {"temperature": self.temperature.item()}

    def batches(self, rng: np.random.Generator) -> Sequence[StepGenerator]:
        """A step covers every user, so a batch is only a random generator."""
        rng = self.group.spawn_rng(rng)
        return spawn_step_generators(rng, self.noise, self.settings.steps_per_epoch)

    def losses(self, generator: StepGenerator) -> dict[str, Tensor]:
        is_masked = sample_mask(self.edge_values, self.settings.hidden_share, generator)
        graph = self.graph.with_values(self.edge_values * ~is_masked)  # Eq. 2
        embeddings = Embeddings(self.users, self.items)
        z = sum_propagated_layers(graph, embeddings, self.settings.layers, self.group)  # Eq. 3
        edge_loss = self.softmax(  # Eq. 4 and 5
            z.users,
            z.items,
            self.links.compute_weights(),
            self.edge_weights * is_masked,
            self.temperature,
            self.softmax.sample_negatives(generator),
        )
        return {"hidden_edges": edge_loss, "links": self.links.compute_penalty()}  # Eq. 6

    @torch.no_grad()
    def after_step(self) -> None:
        self.temperature.mul_(self.settings.cooling).clamp_(min=MIN_TEMPERATURE)  # Eq. 7
        update_weight = 1 - self.settings.average_decay
        self.average_users.lerp_(self.users, update_weight)  # Eq. 8
        self.average_items.lerp_(self.items, update_weight)
        self.average_links.lerp_(self.links.scaled, update_weight)

    def final_embeddings(self) -> Embeddings:
        """Eq. 3 and 4 on the moving averages, without edge masking."""
        averages = Embeddings(self.average_users, self.average_items)
        z = sum_propagated_layers(self.graph, averages, self.settings.layers, self.group)
        users = F.normalize(z.users)[self.user_order.argsort()]
        return Embeddings(users, F.normalize(z.items) / self.temperature)

    def item_bias(self) -> Tensor:
        return torch.from_numpy(self.bias)

    def item_links(self) -> csr_array | None:
        return self.links.build_matrix(self.average_links) if self.links.pattern.nnz else None

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Adopt the checkpoint's `user_order`, since K-means gives another on another device."""
        state_dict = {"user_order": self.user_order, **state_dict}  # format 1 lacks it
        global_users = self._split.get_global_users(np.arange(self._split.user_count))
        self._build_graph(global_users.searchsorted(state_dict["user_order"].cpu().numpy()))
        self.to(self.users.device)
        return super().load_state_dict(state_dict, *args, **kwargs)

    def _build_graph(self, user_order: np.ndarray) -> None:
        """Build all that depends on the order of the users."""
        settings = self.settings
        global_order = torch.tensor(self._split.get_global_users(user_order)).long()
        self.register_buffer("user_order", global_order)
        self.interactions = edges = self._split.train[user_order]
        normalized_edges = normalize_by_degree(edges, settings.degree_power, self.group)
        self.graph = SparseMatrix(normalized_edges)
        edge_values = normalized_edges.data / (1 - settings.hidden_share)  # Eq. 2
        self.register_buffer("edge_values", torch.from_numpy(edge_values), persistent=False)
        degrees = compute_row_degrees(edges)
        weights = np.repeat(degrees, degrees).astype(np.float32) ** -settings.user_power
        mean_total = self.group.sum(weights.sum()) / self.group.size  # the losses are averaged
        weights /= mean_total * settings.hidden_share  # Eq. 5
        self.register_buffer("edge_weights", torch.from_numpy(weights), persistent=False)
        sampling = USER_BLOCK_SIZE, settings.negatives, settings.local_share
        self.softmax = SampledSoftmax(edges, self.bias, self.links.pattern, *sampling, self.device)


def fit(
    split: Split, settings: PlusSettings, run: Run, model: type[Model] = LoRANCLPlus
) -> Factors | TwoStage:
    """Train both stages. The result is the first alone if the re-ranker is off or does not help.

    Args:
        model: The class of the first stage.

    Raises:
        DataError: The temperature decays, and there is no validation set to stop it.
    """
    if settings.cooling < 1 and not (split.has_validation or run.prior_selection):
        raise DataError(
            "lora_ncl_plus selects its temperature on the validation set, which is empty. Keep "
            "dataset.valid_share above 0 and add refit=true to train on all the data. If no user "
            "has three interactions, use model=itemknn."
        )

    def fit_stages(shard: Split) -> Factors | TwoStage:
        require_kernel_memory(settings.kernel, shard.item_count)
        require_reranker_memory(settings.shortlist, shard)
        retriever = train(model, shard, settings, run)
        with run.timer.time_stage("Building the item kernel"):
            kernel = build_item_kernel(retriever, settings.kernel, shard)  # Eq. 9 and 10
        retriever = replace(retriever, kernel=kernel)
        retriever = select_score_weights(retriever, settings.popularity_weight, shard, run)
        device = select_device(run.settings.device)
        return fit_reranker(retriever, settings, shard, run, device)  # Eq. 12 to 15

    return fit_on_shards(fit_stages, split)
