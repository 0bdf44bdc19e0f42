"""Item2vec (Barkan and Koenigstein, 2016): skip-gram on each user's set of items."""

from collections.abc import Iterator

import numpy as np

from graphcf.data.matrices import compute_column_degrees
from graphcf.data.split import Split
from graphcf.runtime.run import Run
from graphcf.scorers import ItemWeights
from itemgraph2vec.skipgram.training import SkipGramSettings, train_skipgram
from itemgraph2vec.vectors import VectorSettings, build_item_scorer, select_multi_item_users


class Item2vecSettings(VectorSettings):
    """The `model` group of `item2vec`."""

    skipgram: SkipGramSettings


def fit(split: Split, settings: Item2vecSettings, run: Run) -> ItemWeights:
    """Train Item2vec on `split.train`, and return its nearest-neighbor scorer."""
    interactions = select_multi_item_users(split)
    indptr = interactions.indptr
    rng = np.random.default_rng(run.settings.seed)

    def shuffle_sequences() -> Iterator[np.ndarray]:
        """Reshuffle in each epoch, so that any two items of a user can fall in one window."""
        for user in rng.permutation(interactions.shape[0]):
            yield rng.permutation(interactions.indices[indptr[user] : indptr[user + 1]])

    item_counts = compute_column_degrees(interactions)
    vectors = train_skipgram(shuffle_sequences, item_counts, settings.skipgram, run)
    return build_item_scorer(vectors, interactions, settings, run)
