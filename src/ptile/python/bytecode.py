"""What a function's bytecode shows of it. Unlike its source, that is always at hand and never out of date."""

import dis
import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from ptile.python.syntax import RUNTIME

_LAYOUT = "shape|dtype|ndim|size|itemsize|strides|nbytes"
_MEASURES = re.compile(rf"LOAD_ATTR ({_LAYOUT});")
_TALLIES = re.compile(r"LOAD_(ATTR|METHOD) append;|LOAD_(CONST|SMALL_INT) [^;]*;(BINARY_OP \+=;STORE_|COPY ;COPY )")
_NUMBER_TYPES = {"int", "float", "bool", "Number", "Real", "Integral", "Rational", "integer", "floating"}
_OUTSIDE = {"open", "read_text", "read_bytes", "loadtxt", "fromfile", "globals", "time", "datetime", "random"}
_INSPECTORS = {"id", "hasattr", "isscalar", "is_", "is_not"}


class Dependence(IntEnum):
    """How much of a variable's value a function can depend on."""

    TALLY = 0  # nothing: it only counts in it, or appends to it
    LAYOUT = 1  # an array's shape and dtype
    WHOLE = 2


class Mentions(NamedTuple):
    """The names in a function and in those that it defines."""

    globals: dict[str, Dependence]
    cells: dict[str, Dependence]
    attributes: frozenset[str]
    attributes_read: frozenset[str]
    modules: frozenset[str]
    inspects: bool  # whether any of them `inspects_values` or `reads_outside`


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


@lru_cache(maxsize=4096)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [op for op in dis.get_instructions(code) if op.opname not in ("EXTENDED_ARG", "NOP")]


@lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    globals_: dict[str, Dependence] = {}
    cells: dict[str, Dependence] = {}
    modules: set[str] = set()
    read: set[str] = set()
    texts: set[str] = set()
    for part in nested(code):
        instructions = _instructions(part)
        for position, op in enumerate(instructions):
            if op.opcode in dis.hasname and not op.opname.startswith("STORE_"):
                read.add(op.argval)
            if op.opname == "LOAD_CONST" and isinstance(op.argval, str):
                texts.add(op.argval)
            elif op.opname == "MATCH_CLASS":  # a pattern reads attributes whose names are data
                read.add("getattr")
            elif op.opname == "IMPORT_NAME":
                modules |= {op.argval, op.argval.partition(".")[0]}
            elif op.opname.endswith(("_GLOBAL", "_NAME", "DEREF")):
                uses = cells if op.opname.endswith("DEREF") else globals_
                use = _use(instructions[position + 1 : position + 4]) if "LOAD" in op.opname else Dependence.TALLY
                uses[op.argval] = max(use, uses.get(op.argval, use))
    read |= texts if read & {"getattr", "setattr", "vars", "__dict__"} else set()  # they may be names of attributes
    attributes = frozenset(read).union(*(part.co_names for part in nested(code)))
    inspects = any(inspects_values(part) or reads_outside(part) for part in nested(code))
    return Mentions(globals_, cells, attributes, frozenset(read), frozenset(modules), inspects)


def _use(following: list[dis.Instruction]) -> Dependence:
    text = "".join(f"{op.opname} {op.argval if op.opcode in dis.hasname else op.argrepr};" for op in following)
    return (
        Dependence.LAYOUT if _MEASURES.match(text) else Dependence.TALLY if _TALLIES.match(text) else Dependence.WHOLE
    )


@lru_cache(maxsize=4096)
def inspects_values(code: CodeType) -> bool:
    """Whether code that was not rewritten asks of a value what a run-time scalar would answer wrongly, and silently.

    That is its identity, its type, or whether an operation on it raises.
    """
    if RUNTIME in code.co_freevars:
        return False
    names, instructions = set(code.co_names), _instructions(code)
    kinds = {op.opname for op in instructions}
    if names & _INSPECTORS or kinds & {"CHECK_EXC_MATCH", "CHECK_EG_MATCH"}:
        return True
    if names & _NUMBER_TYPES and (names & {"isinstance", "type", "__class__"} or "MATCH_CLASS" in kinds):
        return True
    pairs = zip(instructions, instructions[1:])  # noqa: RUF007
    return any(op.opname == "IS_OP" and isinstance(before.argval, int) for before, op in pairs)


def reads_outside(code: CodeType) -> bool:
    """Whether code that was not rewritten, so that its calls go unseen, names a file, a clock or a random generator."""
    return RUNTIME not in code.co_freevars and not _OUTSIDE.isdisjoint(code.co_names)


def operands(code: CodeType, skipped: set[int]) -> set[object]:
    """Each name, constant and operator outside the `skipped` lines, with its place in the source.

    Two compilations of one text agree on these, even where a test runner has rewritten the assertions in one.
    """
    return {
        (op.positions, repr(op.argval))
        for part in nested(code)
        for op in _instructions(part)
        if op.positions and op.positions.lineno and op.positions.lineno not in skipped
        if op.opname.startswith(("LOAD_", "STORE_", "BINARY_OP", "COMPARE_OP")) and op.opname != "LOAD_CLOSURE"
        if not (op.argval is None or isinstance(op.argval, CodeType))
    }
