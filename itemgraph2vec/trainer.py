"""Item-Graph2vec (Yuan, Li and Cai): co-occurrence graph → random walks → skip-gram."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from scipy.sparse import csr_array, vstack

from graphcf.data.matrices import compute_column_degrees
from graphcf.data.split import Split
from graphcf.runtime.memory import require_memory
from graphcf.runtime.run import Run
from graphcf.scorers import ItemWeights
from graphcf.settings import Settings
from itemgraph2vec.dependencies import require_package
from itemgraph2vec.graph import (
    ItemGraph,
    build_all_pairs_graph,
    build_window_graph,
    compute_item_scales,
    prune_graph,
)
from itemgraph2vec.skipgram.interface import MAX_SEQUENCE_LENGTH
from itemgraph2vec.skipgram.training import SkipGramSettings, train_skipgram
from itemgraph2vec.vectors import VectorSettings, build_item_scorer, select_multi_item_users
from itemgraph2vec.walks.pecanpy_engine import sample_pecanpy_walks
from itemgraph2vec.walks.sampling import (
    build_walk_kernel,
    count_walks_per_root,
    sample_walks,
    select_walk_method,
)

_BYTES_PER_TOKEN = 12
_PECANPY_BYTES_PER_EDGE = 20
_ROWS_PER_CHUNK = 256


class GraphSettings(Settings):
    """The `model.graph` group. conf/model/item_graph2vec.yaml describes each key."""

    window: PositiveInt | None
    user_power: float = Field(ge=0, le=1)
    keep: PositiveInt | None
    item_power: float = Field(ge=0, le=1)
    shrink: NonNegativeFloat = Field(le=1e6)

    @model_validator(mode="after")
    def _check_item_power(self) -> Self:
        if self.item_power and not self.keep:
            raise ValueError(
                f"item_power={self.item_power} applies only to a pruned graph, but keep=null. "
                "Set model.graph.keep, or model.graph.item_power=0."
            )
        return self


class ItemGraph2vecSettings(VectorSettings):
    """The `model` group of `item_graph2vec` and `item_graph2vec_plus`."""

    graph: GraphSettings
    walker: Literal["builtin", "pecanpy"]
    roots: Literal["frequency", "uniform"]
    walks_per_item: PositiveInt
    walk_length: int = Field(ge=2, le=MAX_SEQUENCE_LENGTH)
    p: float = Field(ge=1e-12, le=1e12)
    q: float = Field(ge=1e-12, le=1e12)
    skipgram: SkipGramSettings

    @model_validator(mode="after")
    def _check_pecanpy_installed(self) -> Self:
        if self.walker == "pecanpy":
            for package in ("pecanpy", "gensim"):  # PecanPy imports gensim
                require_package(package, "model.walker=pecanpy", "model.walker=builtin")
        return self


def fit(split: Split, settings: ItemGraph2vecSettings, run: Run) -> ItemWeights:
    """Train Item-Graph2vec on `split.train`, and return its nearest-neighbor scorer."""
    interactions = select_multi_item_users(split)
    max_token_count = (settings.walks_per_item + 1) * split.item_count * settings.walk_length
    require_memory(
        _BYTES_PER_TOKEN * max_token_count,
        "The walk corpus",
        "Lower model.walks_per_item or model.walk_length.",
    )
    walks = build_walk_corpus(split, settings, run)
    item_counts = np.bincount(walks.ravel(), minlength=split.item_count)
    vectors = train_skipgram(lambda: walks, item_counts, settings.skipgram, run)
    return build_item_scorer(vectors, interactions, settings, run)


def build_walk_corpus(split: Split, settings: ItemGraph2vecSettings, run: Run) -> np.ndarray:
    """Return int32 item indices of shape `(walk_count, walk_length)`, with the rows shuffled."""
    seed = run.settings.seed
    item_degrees = compute_column_degrees(split.train)
    with run.timer.time_stage("graph"):
        graph = _build_graph(split, item_degrees, settings.graph)
    root_weights = graph.connected_mask * (item_degrees if settings.roots == "frequency" else 1)
    total_walk_count = settings.walks_per_item * int(graph.connected_mask.sum())
    walk_counts = count_walks_per_root(root_weights, total_walk_count)
    roots = np.random.default_rng(seed).permutation(
        np.repeat(np.arange(split.item_count), walk_counts)
    )
    run.model_metadata["walks"] = len(roots)

    if settings.walker == "pecanpy":
        run.model_metadata["walk_route"] = "pecanpy"
        with run.timer.time_stage("walk tables"):
            adjacency = _build_adjacency_matrix(graph)
        with run.timer.time_stage("walks", len(roots)) as advance_progress:
            return sample_pecanpy_walks(
                adjacency,
                settings.p,
                settings.q,
                roots,
                settings.walk_length,
                seed,
                advance_progress,
            )
    method = select_walk_method(graph, settings.p, settings.q)
    run.model_metadata["walk_route"] = method
    with run.timer.time_stage("walk tables", 1) as advance_progress:
        kernel = build_walk_kernel(graph, settings.p, settings.q, method, advance_progress)
    with run.timer.time_stage("walks", 1) as advance_progress:
        return sample_walks(kernel, roots, settings.walk_length, seed, advance_progress)


def _build_graph(split: Split, item_degrees: np.ndarray, settings: GraphSettings) -> ItemGraph:
    if settings.window:
        graph = build_window_graph(split.train_histories, settings.window, settings.user_power)
    else:
        graph = build_all_pairs_graph(split.train, settings.user_power)
    if not settings.keep:
        return graph
    item_scales = compute_item_scales(item_degrees, settings.shrink, settings.item_power)
    return prune_graph(graph, item_scales, settings.keep)


def _build_adjacency_matrix(graph: ItemGraph) -> csr_array:
    """Return W with every edge stored, as PecanPy requires."""
    max_degrees = np.minimum(graph.sum_over_cliques(graph.clique_sizes), graph.item_count)
    require_memory(
        _PECANPY_BYTES_PER_EDGE * max_degrees.sum(), "PecanPy's graph", "Set model.walker=builtin."
    )
    chunks = [
        csr_array(graph.compute_dense_rows(slice(start, start + _ROWS_PER_CHUNK)))
        for start in range(0, graph.item_count, _ROWS_PER_CHUNK)
    ]
    return vstack(chunks, "csr")
