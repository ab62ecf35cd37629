"""The native engine: LLVM IR as text, with explicit vectors, compiled by llvmlite and run on a pool of threads."""
