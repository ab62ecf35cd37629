"""Runs a piece of Python both plainly and as a kernel. It has `n`, a run-time int, and leaves its result in `r`."""

import itertools
import linecache
import textwrap

import numpy as np

import ptile as pt

PRELUDE = """
import bisect, collections, contextlib, copy, dataclasses, enum, functools, heapq, io, itertools, math, numbers
import fractions, logging, operator, os, pickle, random, sys, time, types
import numpy as np
import ptile as pt

G, TABLE, LOG = 0, {"k": 1}, []

@dataclasses.dataclass
class Rec:
    v: int = 0

class Box:
    shared = 0
    def __init__(self, v=0): self.v, self.__hidden = v, 5
    def bump(self): self.v += 1; return self.v
    def hidden(self, n):
        if n > 1: return self.__hidden
        return 0
    @property
    def ticket(self): self.v += 1; return self.v
    @property
    def twice(self): return self.v * 2
    def __call__(self, k): return k if k > 1 else self.v
    def __iadd__(self, k): self.v += k; return self
    def __getitem__(self, k): self.v += 1; return self.v
    def __mul__(self, k): return 7 if isinstance(k, int) else 9
    def __enter__(self): self.v += 1
    def __exit__(self, *error): return True

class Child(Box):
    def hidden(self, n):
        if n > 2: return super().hidden(n) + 1
        return 2

class Writer:
    def __init__(self): self.lines, self.size = (k for k in (1, 2)), 4
    def scaled(self, k): return k * self.size

class Slotted:
    __slots__ = ("v",)

class Mode(enum.IntEnum):
    A, B = 1, 2

def counter():
    count = 0
    def step():
        nonlocal count
        count += 1
        return count
    return step

def bump_global():
    global G
    G += 1
    return G

def remember(x, seen=[]):
    seen.append(x)
    return len(seen)

def halves():
    while True:
        yield 1
        yield 2
"""
_PRELUDE = None
_numbers = itertools.count()


def _compiled(source):
    name = f"<snippet {next(_numbers)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    return compile(source, name, "exec")


def _function(code):
    global _PRELUDE
    _PRELUDE = _PRELUDE or _compiled(PRELUDE)
    namespace = {"__name__": "snippet"}
    exec(_PRELUDE, namespace)
    exec(code, namespace)
    return namespace["kernel"]


def compiles(body, arguments=(0, 1, 3)):
    """Requires Python's result, or a refusal at compile time. Returns whether it was the result."""
    inner = textwrap.indent(f"r = 0\n{body}\nreturn r", "    ")
    code = _compiled(f"def result(out, n):\n{inner}\ndef kernel(out, n):\n    out[0] = result(out, n)\n")
    plain, kernel = _function(code), pt.kernel(target="generic")(_function(code))
    for n in arguments:
        expected, out = np.zeros(2), np.zeros(2)
        try:
            plain(expected, n)
        except (ValueError, KeyError, ZeroDivisionError, NameError):
            expected = None
        try:
            kernel.run(out, n, engine="reference")
        except pt.PtileError as error:
            if error.kind == "syntax":
                assert error.fix
                return False
            assert expected is None, f"n={n}: {error}\n{body}"
        else:
            assert expected is None or out.tolist() == expected.tolist(), f"n={n}: {out}, not {expected}\n{body}"
    return True
