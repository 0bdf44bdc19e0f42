import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import torch

from graphcf.ops.cpu.tile import BLOCK_COLUMNS, multiply_tiles, pack_left, pack_right

PRINT_ASSEMBLY = """
import numba
from graphcf.ops.cpu.tile import multiply_tiles
signature = "void(float32[:, ::1], uint32[:, ::1], uint32[:, ::1], boolean, boolean)"
print(*numba.njit(signature)(multiply_tiles.py_func).inspect_asm().values())
"""


@pytest.mark.parametrize("is_bfloat16", [False, True])
@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("depth", [2, 64, 66, 300])
def test_product_matches_float64(is_bfloat16, accumulate, depth):
    generator = torch.Generator().manual_seed(depth)
    column_count = 2 * BLOCK_COLUMNS
    left, right, output = (
        torch.randn(shape, generator=generator).bfloat16().float().numpy()
        for shape in [(8, depth), (depth, column_count + 16), (8, column_count)]
    )
    expected = left.astype(np.float64) @ right[:, :column_count] + accumulate * output
    word_count = depth // 2 if is_bfloat16 else depth
    left_words = np.empty((len(left), word_count), np.uint32)
    right_words = np.empty((word_count, right.shape[1]), np.uint32)
    pack_left(left, left_words, is_bfloat16)
    pack_right(right, right_words, is_bfloat16)

    multiply_tiles(output, left_words, right_words, is_bfloat16, accumulate)

    np.testing.assert_allclose(output, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the instruction is x86's")
def test_product_compiles_for_native_bfloat16():
    target = {"NUMBA_CPU_NAME": "cooperlake", "NUMBA_CPU_FEATURES": "+avx512f,+avx512bf16"}
    assembly = subprocess.check_output(
        [sys.executable, "-c", PRINT_ASSEMBLY], env=os.environ | target, text=True
    )
    assert "vdpbf16ps" in assembly
