"""Invalidating numba's cache when a kernel's dependencies change.

numba compiles callees and constants into a kernel, but stamps the cache with the kernel's own file
only. The stamp here also covers the contents of the project's files from which it imports either.
"""

import ast
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching

_PACKAGES = ("graphcf", "lora_ncl", "itemgraph2vec")
_SOURCE_ROOT = Path(__file__).parents[3]


def install_cache_locators() -> None:
    """Apply the stamp to each kernel of the project that is defined from now on."""
    bases = [
        caching.UserProvidedCacheLocator,
        caching.InTreeCacheLocator,
        caching.UserWideCacheLocator,
    ]
    locators: list[Any] = [type(base.__name__, (_DependencyStampMixin, base), {}) for base in bases]
    caching.CacheImpl._locator_classes[:0] = locators


def find_kernel_sources(path: Path) -> set[Path]:
    """Return `path` and the files from which it imports kernels or constants, transitively."""
    sources = {path}
    pending = [path]
    while pending:
        new_sources = _find_direct_sources(pending.pop()) - sources
        sources |= new_sources
        pending += new_sources
    return sources


class _DependencyStampMixin:
    _py_file: str
    _lineno: int

    def get_disambiguator(self) -> str:
        # In the file name, because a stale index may refer to classes that no longer exist, and
        # numba unpickles an index before it compares stamps.
        return f"{self._lineno}-{_compute_stamp(Path(self._py_file))}"

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> Any:
        if py_func.__module__.partition(".")[0] not in _PACKAGES:
            return None
        return super().from_function(py_func, py_file)  # type: ignore[misc]


@cache
def _compute_stamp(path: Path) -> str:
    contents = [source.read_bytes() for source in sorted(find_kernel_sources(path))]
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:16]


@cache
def _find_direct_sources(path: Path) -> set[Path]:
    imports: list[tuple[str, bool]] = []  # a module name, and whether a constant comes from it
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import):
            imports += [(alias.name, True) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports.append((str(node.module), any(alias.name.isupper() for alias in node.names)))
            imports += [(f"{node.module}.{alias.name}", True) for alias in node.names]
    sources = set()
    for module, has_constant in imports:
        source = _SOURCE_ROOT / f"{module.replace('.', '/')}.py"
        is_project_file = module.partition(".")[0] in _PACKAGES and source.is_file()
        if is_project_file and (has_constant or b"numba" in source.read_bytes()):
            sources.add(source)
    return sources
