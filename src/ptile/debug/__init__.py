"""Finding where a bad value came from: stepping through a kernel's Python, and observers of the interpreter."""
