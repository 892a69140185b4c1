"""The Numba back end: each definition becomes an LLVM vector kernel, and compiled interpreters call the kernels."""
