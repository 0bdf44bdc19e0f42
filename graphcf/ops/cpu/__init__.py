"""numba kernels. Only the public modules of `graphcf.ops`, and other kernels, import them."""

from graphcf.ops.cpu.cache import install_cache_locators

install_cache_locators()
