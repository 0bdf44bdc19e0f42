"""Triton kernels. Each is deterministic, has static shapes, and never waits for the host."""

import os

# Fuse multiplications with additions. Triton 3.9 warns that this will cease to be its default.
os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")
