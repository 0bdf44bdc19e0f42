"""The plain torch or NumPy definition of each op, against which its kernels are tested."""
