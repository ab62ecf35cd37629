"""Writes a program as C++ for PTO's header library."""
