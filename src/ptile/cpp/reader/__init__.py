"""Reads C++ kernels. clang compiles them to LLVM IR against ptile's own PTO headers, and a lifter builds the IR."""
