"""Writes a program as C++ for PTO's header library."""

from ptile.cpp.writer.file import write

__all__ = ["write"]
