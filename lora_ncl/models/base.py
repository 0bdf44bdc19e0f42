"""The base class of models that score by the inner product of embeddings."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from graphcf.data.matrices import compute_row_degrees
from graphcf.data.split import Split
from graphcf.runtime.run import Run
from graphcf.scorers import Factors
from lora_ncl.layers.propagation import Embeddings
from lora_ncl.training.factor_scores import build_factor_score_function
from lora_ncl.training.fold_in import fit_history_embeddings
from lora_ncl.training.sampling import sample_triples
from lora_ncl.training.trainable import ScoreFunction, TrainableModel


class Model(TrainableModel[Factors]):
    """A model whose scorer is `Factors`. A subclass defines `losses` and `final_embeddings`.

    Attributes:
        interactions: Users × items, from which `batches` samples.
    """

    def __init__(self, split: Split, run: Run) -> None:
        super().__init__(run)
        self.interactions = split.train
        self.batch_size = run.settings.trainer.batch_size
        self._split = split

    def batches(self, rng: np.random.Generator) -> Sequence[Any]:
        """Return an epoch of (user, positive item, negative item) triples."""
        return sample_triples(self.interactions, self.batch_size, rng, self.device)

    @abstractmethod
    def final_embeddings(self) -> Embeddings:
        """Return the embeddings whose inner product, plus `item_bias`, is the score."""

    def item_bias(self) -> Tensor:
        """Return the term that each item adds to its scores, of shape `(item_count,)`."""
        return torch.zeros(self.interactions.shape[1])

    def item_links(self) -> csr_array | None:
        """Return item-item weights: [j, i] adds to the score of i for a user who has j."""
        return None

    def export_arrays(self) -> list[Tensor]:
        """Return the user and item embeddings, the bias, and the CSR arrays of `item_links`."""
        users, items = self.final_embeddings()
        # A row without an interaction still has its random initial value, so it is zeroed.
        user_mask = torch.from_numpy(compute_row_degrees(self._split.train) > 0).to(users.device)
        item_mask = torch.from_numpy(self._split.trained_items).to(items.device)
        arrays = [users * user_mask[:, None], items * item_mask[:, None], self.item_bias()]
        if (weights := self.item_links()) is not None:
            arrays += map(torch.from_numpy, (weights.data, weights.indices, weights.indptr))
        return arrays

    def build_scorer(self, arrays: list[Tensor]) -> Factors:
        """Return a scorer for the users of the training set."""
        users, items, bias, *csr_arrays = [array.numpy() for array in arrays]
        weights = csr_array(tuple(csr_arrays), (len(items), len(items))) if csr_arrays else None
        return Factors(users, items, bias, items, weights)

    def build_final_scorer(self, arrays: list[Tensor]) -> Factors:
        """Return a scorer that also folds in new users."""
        scorer = self.build_scorer(arrays)
        split = self._split
        history = fit_history_embeddings(split.train, scorer.users, self.device, split.group)
        return replace(scorer, history=history)

    def build_score_function(self, arrays: list[Tensor]) -> ScoreFunction | None:
        """Return the scores of `build_scorer` as a function on a GPU, or None on the CPU."""
        return build_factor_score_function(arrays, self._split.train, self.device)
