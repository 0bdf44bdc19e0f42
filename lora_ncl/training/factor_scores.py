"""The scores of a `Factors` scorer in torch, for validation on the training device."""

import torch
from scipy.sparse import csr_array
from torch import Tensor

from graphcf.ops.backend import is_device_resident
from lora_ncl.training.trainable import ScoreFunction


def build_factor_score_function(
    arrays: list[Tensor], train: csr_array, device: torch.device
) -> ScoreFunction | None:
    """Return a score function on `device`, or None where the scorer's own kernels are faster.

    Args:
        arrays: A result of `Model.export_arrays`.
        train: Users × items: the histories to which item-item weights apply.
    """
    if not is_device_resident(device):
        return None
    users, items, bias, *csr_arrays = [array.to(device) for array in arrays]
    if not csr_arrays:
        return lambda user_indices: torch.addmm(bias, users[user_indices], items.T)
    weights, weight_columns, weight_indptr = csr_arrays
    history_indptr = torch.from_numpy(train.indptr).to(device)
    history_items = torch.from_numpy(train.indices).to(device)

    def compute_scores(user_indices: Tensor) -> Tensor:
        scores = torch.addmm(bias, users[user_indices], items.T)
        rows, history_offsets = _expand_rows(history_indptr, user_indices)
        sources, weight_offsets = _expand_rows(weight_indptr, history_items[history_offsets])
        coordinates = (rows[sources], weight_columns[weight_offsets].long())
        return scores.index_put_(coordinates, weights[weight_offsets], accumulate=True)

    return compute_scores


def _expand_rows(indptr: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return, for each entry in `rows` of a CSR layout, its position in `rows` and its offset."""
    starts = indptr[rows].long()
    lengths = indptr[rows + 1] - starts
    positions = torch.repeat_interleave(lengths)
    shifts = starts + lengths - lengths.cumsum(0)
    return positions, torch.arange(len(positions), device=rows.device) + shifts[positions]
