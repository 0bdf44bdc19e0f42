"""A matrix in 8 bits an entry. Memory bandwidth limits a matrix-vector product, so it is faster."""

from dataclasses import dataclass

import numpy as np

from graphcf.ops.cpu.quantized_rows import multiply_codes

_MAX_CODE = 127


@dataclass(frozen=True)
class QuantizedRows:
    """Row `i` is `scales[i] * codes[i]`.

    Attributes:
        codes: int8 of shape `(row_count, dim)`.
        scales: float32 of shape `(row_count,)`.
    """

    codes: np.ndarray
    scales: np.ndarray

    @classmethod
    def from_array(cls, rows: np.ndarray) -> "QuantizedRows":
        """Round each entry of the float32 `rows` by at most 1/254 of its row's largest."""
        scales = np.abs(rows).max(axis=1) / _MAX_CODE
        codes = np.rint(rows / np.where(scales > 0, scales, 1)[:, None])
        return cls(codes.astype(np.int8), scales)

    def to_array(self) -> np.ndarray:
        """Return the rows in float32."""
        return self.codes * self.scales[:, None]

    def multiply_vector(self, vector: np.ndarray) -> np.ndarray:
        """Return `to_array() @ vector`, for a float32 `vector` of shape `(dim,)`."""
        return multiply_codes(self.codes, self.scales, vector)
