"""The kernels of `ptile demo`. They use only the public API, and `examples/` and `benchmarks/` run them too."""
