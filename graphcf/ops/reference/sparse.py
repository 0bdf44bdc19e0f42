"""The definition of `graphcf.ops.sparse`."""

import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor


class TensorCsr:
    """A CSR matrix as tensors on `device`. `values` may be replaced."""

    def __init__(self, matrix: csr_array, device: torch.device) -> None:
        self.indptr = torch.from_numpy(matrix.indptr).to(device, torch.int32)
        self.columns = torch.from_numpy(matrix.indices).to(device, torch.int32)
        self.values = torch.from_numpy(matrix.data).to(device)

    def multiply_dense(self, dense: Tensor, dtype: torch.dtype) -> Tensor:
        """Return `matrix @ dense`. Other back ends may round `dense` to `dtype`."""
        # A weighted bag of rows is a CSR product, and several times faster than torch's own.
        return F.embedding_bag(
            self.columns,
            dense.detach().contiguous(),
            self.indptr,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )
