"""`.pto` files: the MLIR text that PyPTO and pto-dsl write and PTOAS compiles."""
