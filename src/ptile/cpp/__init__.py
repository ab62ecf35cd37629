"""C++ for PTO's header library."""
