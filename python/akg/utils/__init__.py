"""Building and launching kernels, and helpers for writing operators."""
