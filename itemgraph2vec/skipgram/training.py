"""Train item vectors on sequences of item indices, with the engine that the settings select."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from graphcf.runtime.run import Run
from graphcf.runtime.threads import get_thread_count
from graphcf.settings import Fraction, Settings
from itemgraph2vec.dependencies import require_package
from itemgraph2vec.skipgram.builtin_engine import train_with_builtin_engine
from itemgraph2vec.skipgram.gensim_engine import train_with_gensim
from itemgraph2vec.skipgram.interface import MAX_SEQUENCE_LENGTH, Corpus, SkipGramParameters

_MAX_AUTO_EPOCHS = 500  # limits the epochs that `min_tokens` adds, since each has a fixed cost
_FINAL_LEARNING_RATE = 1e-4


class SkipGramSettings(Settings):
    """The `model.skipgram` group. conf/model/item_parts/skipgram.yaml describes each key."""

    window: int = Field(gt=0, le=MAX_SEQUENCE_LENGTH)
    negatives: int = Field(gt=0, le=1000)
    epochs: PositiveInt
    min_tokens: NonNegativeInt
    learning_rate: float = Field(gt=0, le=0.5)
    subsample: Fraction
    add_contexts: bool
    engine: Literal["auto", "gensim"]
    workers: PositiveInt | Literal["all"]

    @property
    def uses_gensim(self) -> bool:
        """Whether gensim trains. The built-in engine has only one worker."""
        return self.engine == "gensim" or self.workers != 1

    @model_validator(mode="after")
    def _check_gensim_installed(self) -> Self:
        if self.uses_gensim:
            key = "engine" if self.engine == "gensim" else "workers"
            require_package(
                "gensim",
                setting=f"model.skipgram.{key}={getattr(self, key)}",
                alternative="model.skipgram.engine=auto model.skipgram.workers=1",
            )
        return self


def train_skipgram(
    corpus: Corpus, item_counts: np.ndarray, settings: SkipGramSettings, run: Run
) -> np.ndarray:
    """Return float32 item vectors of shape `(item_count, embedding_dim)`.

    A vector is zero if the norm of its training update does not exceed that of its random
    initialization.

    Args:
        item_counts: Each item's occurrences in one epoch of `corpus`, of shape `(item_count,)`.
    """
    token_count = int(item_counts.sum())
    parameters = resolve_parameters(settings, token_count, run)
    train_engine = train_with_gensim if settings.uses_gensim else train_with_builtin_engine
    run.model_metadata["skipgram_engine"] = "gensim" if settings.uses_gensim else "builtin"
    with run.timer.time_stage("skip-gram", parameters.epoch_count * token_count) as advance:
        weights = train_engine(corpus, item_counts, parameters, advance)

    embeddings = weights.input_embeddings
    if settings.add_contexts:
        embeddings = embeddings + weights.output_embeddings
    update_norms = np.linalg.norm(embeddings - weights.initial_embeddings, axis=1)
    trained_mask = update_norms > np.linalg.norm(weights.initial_embeddings, axis=1)
    vectors = np.zeros((len(item_counts), parameters.embedding_dim), np.float32)
    vectors[weights.items[trained_mask]] = embeddings[trained_mask]
    return vectors


def resolve_parameters(
    settings: SkipGramSettings, token_count: int, run: Run
) -> SkipGramParameters:
    """Return the engine's hyperparameters for a corpus of `token_count` tokens per epoch."""
    auto_epoch_count = min(settings.min_tokens // token_count, _MAX_AUTO_EPOCHS)
    return SkipGramParameters(
        embedding_dim=run.settings.embedding.size,
        window=settings.window,
        negative_count=settings.negatives,
        epoch_count=max(settings.epochs, auto_epoch_count),
        initial_learning_rate=settings.learning_rate,
        final_learning_rate=min(settings.learning_rate, _FINAL_LEARNING_RATE),
        subsample_threshold=settings.subsample,
        worker_count=get_thread_count() if settings.workers == "all" else settings.workers,
        seed=run.settings.seed,
    )
