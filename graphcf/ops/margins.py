"""The score differences of (query, positive key, negative key) triples."""

import torch
from torch import Tensor

from graphcf.ops.backend import select_backend
from graphcf.ops.cpu.margins import Margins
from graphcf.ops.gather import gather_row_groups, gather_rows


def compute_margins(
    queries: Tensor,
    keys: Tensor,
    query_indices: Tensor,
    positive_indices: Tensor,
    negative_indices: Tensor,
) -> Tensor:
    """Return query · (positive − negative) for each triple of row indices, which must be in range.

    Args:
        queries: Shape `(query_count, width)`.
        keys: Shape `(key_count, width)`.
    """
    if select_backend(queries) == "cpu":
        return Margins.apply(queries, keys, query_indices, positive_indices, negative_indices)
    positives, negatives = gather_row_groups(keys, [positive_indices, negative_indices])
    return torch.linalg.vecdot(gather_rows(queries, query_indices), positives - negatives)
