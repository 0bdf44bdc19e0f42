"""Many small weighted ridge regressions on rows of one matrix. No torch here."""

import numpy as np

from graphcf.ops.cpu.ridge import write_ridge_solutions
from graphcf.ops.row_blocks import run_row_blocks

_BLOCK_SIZE = 1024


def solve_ridge_regressions(
    basis: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    iteration_count: int,
) -> np.ndarray:
    """For each row, minimize ‖x‖² + Σ_c weights[c] (x · basis[indices[c]] − targets[c])².

    Args:
        basis: float32, of shape `(basis_count, dim)`.
        indices: Rows of `basis`, of shape `(row_count, column_count)`.
        weights: Non-negative float32, of the same shape. So is `targets`, of any sign.
        iteration_count: The maximum number of conjugate gradient steps.

    Returns:
        Each x, of shape `(row_count, dim)`.
    """
    solutions = np.zeros((len(indices), basis.shape[1]), np.float32)
    indices = indices.astype(np.uint32)

    def solve_block(rows: slice) -> None:
        problems = indices[rows], weights[rows], targets[rows]
        write_ridge_solutions(basis, *problems, iteration_count, solutions[rows])

    run_row_blocks(solve_block, len(indices), _BLOCK_SIZE)
    return solutions
