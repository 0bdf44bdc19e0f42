"""Types, options and primitives that the numba kernels share."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from scipy.sparse import csr_array

# indptr, indices and values. The first two are unsigned, so that numba omits its wraparound checks.
Csr = tuple[np.ndarray, np.ndarray, np.ndarray]
# Options for a kernel that allocates nothing. Reference counting can cost more than its work.
NO_REFCOUNT: dict[str, Any] = {"cache": True, "nogil": True, "_nrt": False}
# Lets sums be reordered for vectorization. fastmath=True would also approximate roots and division,
# and a callee would then round differently when freshly compiled and when loaded from the cache.
FAST_SUMS = {"reassoc", "contract"}

_CACHE_LINE_BYTES = 64


def get_csr_arrays(matrix: csr_array) -> Csr:
    """Return the arrays of `matrix` as uint32, uint32 and float32, so a kernel compiles once."""
    indptr = matrix.indptr.astype(np.int32, copy=False).view(np.uint32)
    indices = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return indptr, indices, matrix.data.astype(np.float32, copy=False)


def partition_rows(indptr: np.ndarray, count: int) -> np.ndarray:
    """Return the `count + 1` bounds of row ranges that hold about equally many entries."""
    first_entries = np.arange(count) * int(indptr[-1]) // count
    return np.append(np.searchsorted(indptr, first_entries), len(indptr) - 1)


@numba.njit(fastmath=FAST_SUMS, **NO_REFCOUNT)
def compute_dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    """Return the inner product of two float32 vectors."""
    total = np.float32(0)
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@numba.njit(inline="always")
def add_scaled(total: np.ndarray, scale: np.float32, vector: np.ndarray) -> None:
    """Add `scale * vector` to `total`, in place."""
    for index in range(len(total)):
        total[index] += scale * vector[index]


def emit_prefetch(
    builder: ir.IRBuilder, address: ir.Value, line_count: int = 2, cache_level: int = 1
) -> None:
    """Emit a prefetch of `line_count` cache lines from `address`, which need not be valid."""
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    flags = [cgutils.int32_t(flag) for flag in (0, 4 - cache_level, 1)]  # read, locality, data
    byte_address = builder.bitcast(address, cgutils.voidptr_t)
    for offset in range(0, line_count * _CACHE_LINE_BYTES, _CACHE_LINE_BYTES):
        builder.call(prefetch, [builder.gep(byte_address, [cgutils.int32_t(offset)]), *flags])


def _type_prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, values: list) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        emit_prefetch(builder, builder.gep(data, [values[1]]))

    return numba.void(array, numba.intp), generate_code


# prefetch_element(array, index) starts to load the 128 bytes at array[index].
prefetch_element: Any = intrinsic(_type_prefetch)
