"""Machine code from Python: a writer of LLVM IR, the JIT, threads, and kernels for any size."""
