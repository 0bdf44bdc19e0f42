"""The arguments and the result that both skip-gram engines share."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

# Each call returns the next epoch's sequences of item indices.
Corpus = Callable[[], Iterable[np.ndarray]]

MAX_SEQUENCE_LENGTH = 10_000  # gensim silently truncates a longer sequence


class SkipGramParameters(NamedTuple):
    """Resolved hyperparameters. The learning rate decays linearly from initial to final."""

    embedding_dim: int
    window: int
    negative_count: int
    epoch_count: int
    initial_learning_rate: float
    final_learning_rate: float
    subsample_threshold: float
    worker_count: int
    seed: int


class SkipGramWeights(NamedTuple):
    """The embedding matrices, each float32 of shape `(len(items), embedding_dim)`.

    Attributes:
        items: The item index of each row.
        initial_embeddings: The input embeddings before training.
    """

    items: np.ndarray
    initial_embeddings: np.ndarray
    input_embeddings: np.ndarray
    output_embeddings: np.ndarray
