"""The kernels of a planned program, and the entry point that runs them."""
