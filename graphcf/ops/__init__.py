"""The operations that determine speed.

Each module here is the public interface of one op. `reference/` holds its plain definition, `cpu/`
its numba kernels and `cuda/` its Triton kernels. `backend.select_backend` chooses among them. The
ops that serving uses import no torch.
"""
