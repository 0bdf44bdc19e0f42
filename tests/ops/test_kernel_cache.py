import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphcf.ops.als import fit_als
from graphcf.ops.cpu.cache import find_kernel_sources
from graphcf.ops.neighborhood_norms import compute_history_norms
from graphcf.ops.pair_products import compute_pair_products

REPOSITORY_ROOT = Path(__file__).parents[2]
CALLER_SOURCE = """
import numba

from graphcf.ops.cpu.callee import get_value

@numba.njit(cache=True)
def call_kernel():
    return get_value()
"""
CALLEE_SOURCE = """
import numba

from graphcf.constants import VALUE

@numba.njit(cache=True)
def get_value():
    return VALUE
"""


def print_digests():
    """Print digests of the kernels that reorder sums and that other kernels call."""
    rng = np.random.default_rng(0)
    interactions = csr_array(np.float32(rng.random((300, 200)) < 0.1))
    users, items = fit_als(interactions, 20, 0.1, 1.0, rng, sweeps=2)
    candidates = rng.integers(200, size=(300, 50))
    weights = rng.random(200, np.float32)
    for result in (
        users,
        compute_pair_products(interactions, users, items),
        compute_history_norms(interactions, candidates, items, weights),
    ):
        print(hashlib.sha256(result.tobytes()).hexdigest())


@pytest.mark.slow
def test_compiled_and_cached_kernels_round_identically(tmp_path):
    command = [sys.executable, __file__]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    compiled = subprocess.check_output(command, env=environment).split()
    cached = subprocess.check_output(command, env=environment).split()
    assert len(compiled) == 3 and compiled == cached


@pytest.mark.slow
def test_editing_indirect_dependency_invalidates_cache(tmp_path):
    package = tmp_path / "graphcf"
    (package / "ops/cpu").mkdir(parents=True)
    for name in ("ops/cpu/__init__.py", "ops/cpu/cache.py"):
        shutil.copy(REPOSITORY_ROOT / "graphcf" / name, package / name)
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER_SOURCE)
    (package / "ops/cpu/callee.py").write_text(CALLEE_SOURCE)
    script = "from graphcf.caller import call_kernel as f; print(f(), len(f.stats.cache_hits))"

    def run_kernel(value):
        (package / "constants.py").write_text(f"VALUE = {value}")
        return subprocess.check_output([sys.executable, "-Bc", script], cwd=tmp_path, text=True)

    assert [run_kernel(value) for value in (1, 2, 1)] == ["1 0\n", "2 0\n", "1 1\n"]


def test_every_kernel_with_dependencies_imports_cache_locators():
    """A kernel file is stamped only if `graphcf.ops.cpu` is imported before it is defined."""
    cpu_directory = REPOSITORY_ROOT / "graphcf/ops/cpu"
    packages = [REPOSITORY_ROOT / name for name in ("lora_ncl", "itemgraph2vec", "graphcf")]
    paths = [path for package in packages for path in package.rglob("*.py")]
    kernel_paths = [path for path in paths if b"@numba." in path.read_bytes()]
    assert len(kernel_paths) > 10
    for path in kernel_paths:
        sources = find_kernel_sources(path)
        assert len(sources) == 1 or any(
            source.parent == cpu_directory or b"from graphcf.ops." in source.read_bytes()
            for source in sources
        ), path


if __name__ == "__main__":
    print_digests()
