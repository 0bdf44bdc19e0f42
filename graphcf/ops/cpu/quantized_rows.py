"""The numba kernel of `graphcf.ops.quantized_rows`."""

import numba
import numpy as np

from graphcf.ops.cpu.common import FAST_SUMS


@numba.njit(cache=True, nogil=True, fastmath=FAST_SUMS)
def multiply_codes(codes: np.ndarray, scales: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return `scales * (codes @ vector)` in float32."""
    products = np.empty(len(codes), np.float32)
    for row in range(len(codes)):
        total = np.float32(0)
        for column in range(codes.shape[1]):
            total += np.float32(codes[row, column]) * vector[column]
        products[row] = scales[row] * total
    return products
