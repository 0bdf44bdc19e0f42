"""The numba kernel of `graphcf.ops.ridge`."""

import numba
import numpy as np

from graphcf.ops.cpu.common import FAST_SUMS, add_scaled, compute_dot


@numba.njit(cache=True, nogil=True, fastmath=FAST_SUMS)
def write_ridge_solutions(
    basis: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    iteration_count: int,
    solutions: np.ndarray,
) -> None:
    """Add the result of `solve_ridge_regressions` to `solutions`, which is zero."""
    dim = basis.shape[1]
    for row in range(len(indices)):
        solution = solutions[row]
        residual = np.zeros(dim, np.float32)
        for column, index in enumerate(indices[row]):
            add_scaled(residual, weights[row, column] * targets[row, column], basis[index])
        direction = residual.copy()
        squared_norm = compute_dot(residual, residual)
        tolerance = np.float32(1e-10) * squared_norm
        for _ in range(iteration_count):
            if squared_norm <= tolerance:
                break
            product = direction.copy()
            for column, index in enumerate(indices[row]):
                projection = compute_dot(basis[index], direction)
                add_scaled(product, weights[row, column] * projection, basis[index])
            step_size = squared_norm / compute_dot(direction, product)
            add_scaled(solution, step_size, direction)
            add_scaled(residual, -step_size, product)
            previous_squared_norm = squared_norm
            squared_norm = compute_dot(residual, residual)
            direction *= squared_norm / previous_squared_norm
            direction += residual
