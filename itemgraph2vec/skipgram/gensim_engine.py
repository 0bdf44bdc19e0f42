"""Skip-gram by gensim's Word2Vec.

The tests also run this module in the peers' Python 3.11 environment, so it imports no graphcf.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from itemgraph2vec.skipgram.interface import (
    MAX_SEQUENCE_LENGTH,
    Corpus,
    SkipGramParameters,
    SkipGramWeights,
)


@dataclass(frozen=True)
class _Sentences:
    """The iterable that gensim reads once per epoch. It yields lists: gensim hangs on arrays."""

    corpus: Corpus
    item_tokens: np.ndarray
    advance_progress: Callable[[float], None]

    def __iter__(self) -> Iterator[list[str]]:
        for sequence in self.corpus():
            self.advance_progress(len(sequence))
            if len(sequence) <= MAX_SEQUENCE_LENGTH:
                yield self.item_tokens[sequence].tolist()
                continue
            chunk_count = math.ceil(len(sequence) / MAX_SEQUENCE_LENGTH)
            for chunk in np.array_split(sequence, chunk_count):
                yield self.item_tokens[chunk].tolist()


def train_with_gensim(
    corpus: Corpus,
    item_counts: np.ndarray,
    parameters: SkipGramParameters,
    advance_progress: Callable[[float], None],
) -> SkipGramWeights:
    """Return the weights of the items that occur in `corpus`. See `train_with_builtin_engine`."""
    from gensim.models import Word2Vec

    model = Word2Vec(
        sg=1,
        vector_size=parameters.embedding_dim,
        window=parameters.window,
        negative=parameters.negative_count,
        alpha=parameters.initial_learning_rate,
        min_alpha=parameters.final_learning_rate,
        sample=parameters.subsample_threshold,
        min_count=1,
        workers=parameters.worker_count,
        seed=parameters.seed,
    )
    # gensim confuses integer tokens with row indices, and then samples negatives by wrong counts.
    item_tokens = np.arange(len(item_counts)).astype(str).astype(object)
    model.build_vocab_from_freq(
        {item_tokens[item]: count for item, count in enumerate(item_counts.tolist()) if count}
    )
    initial_embeddings = model.wv.vectors.copy()
    with threadpool_limits(1, user_api="blas"):
        model.train(
            _Sentences(corpus, item_tokens, advance_progress),
            total_words=int(item_counts.sum()),
            epochs=parameters.epoch_count,
        )
    items = np.array(model.wv.index_to_key, int)
    return SkipGramWeights(items, initial_embeddings, model.wv.vectors, model.syn1neg)
