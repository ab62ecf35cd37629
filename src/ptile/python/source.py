"""Finds the source that a function was compiled from, and makes its rewritten twin."""

import __future__

import ast
import linecache
import pickle
import re
import threading
import warnings
from collections.abc import Callable
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from ptile.errors import is_users
from ptile.python.bytecode import nested, operands
from ptile.python.syntax import RUNTIME, snippet, within

_PARSING = threading.Lock()  # `ast.parse` is not thread-safe in every CPython
_LEFT_ALONE = ("numpy", "torch", "ml_dtypes")
_LIBRARIES = ("ptile.tileop", "ptile.kernels")  # written in the public API, as users' code is

Function = ast.FunctionDef | ast.Lambda


def is_library(module: str) -> bool:
    return module.startswith(_LIBRARIES)


def by_user(function: FunctionType) -> bool:
    module = function.__globals__.get("__name__") or ""
    return is_users(function.__code__.co_filename) and module.partition(".")[0] not in _LEFT_ALONE


def wants_rewriting(function: FunctionType) -> bool:
    if RUNTIME in function.__code__.co_freevars:
        return False
    return by_user(function) or is_library(function.__globals__.get("__name__") or "")


def source_of(function: FunctionType, afresh: bool = False) -> str:
    """The whole file or notebook cell, or nothing if Python has not kept it.

    Python trusts its copy of a file while the size and time are the same. `afresh` reads the file all the same.
    """
    file = function.__code__.co_filename
    if afresh and linecache.cache.get(file, (None, None))[1:2] != (None,):
        linecache.cache.pop(file, None)
    linecache.checkcache(file)
    return "".join(linecache.getlines(file, function.__globals__))


@lru_cache(maxsize=32)
def _functions(source: str, flags: int) -> dict[tuple[str, int], tuple[list[Function], list[CodeType]]]:
    """The syntax and the code of the functions in a file, by name and first line."""
    found: dict[tuple[str, int], tuple[list[Function], list[CodeType]]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # the import has given them already
            tree = ast.parse(source)
            module = compile(tree, "", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return found
    for code in nested(module):
        found.setdefault((code.co_name, code.co_firstlineno), ([], []))[1].append(code)
    for node in within([tree]):
        if isinstance(node, Function):
            first = node.decorator_list[0] if isinstance(node, ast.FunctionDef) and node.decorator_list else node
            found.setdefault((getattr(node, "name", "<lambda>"), first.lineno), ([], []))[0].append(node)
    return found


def _syntax_of(code: CodeType, source: str) -> Function | None:
    """None unless the source compiles to this very code: the file may have been edited since it was imported."""
    functions = _functions(source, code.co_flags & __future__.annotations.compiler_flag)
    nodes, codes = functions.get((code.co_name, code.co_firstlineno), ([], []))
    if len(nodes) > 1:  # of several lambdas on a line, the innermost one that spans the code
        spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if d]
        nodes = [n for n in nodes if spans and all(_spans(n.body, *span) for span in spans)][-1:]
    if not nodes or code in codes:
        return nodes[0] if nodes else None
    asserts = [node for node in ast.walk(nodes[0]) if isinstance(node, ast.Assert)]
    by_pytest = any(name.startswith("@py") for part in nested(code) for name in part.co_names)
    in_cell = linecache.cache.get(code.co_filename, ())[1:2] == (None,)  # a notebook compiles each statement alone
    skipped = {line for node in asserts if by_pytest for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    alike = (by_pytest or in_cell) and any(operands(other, skipped) == operands(code, skipped) for other in codes)
    return nodes[0] if alike else None


def _spans(node: Any, start: Any, end: Any) -> bool:
    return bool((node.lineno, node.col_offset) <= start and end <= (node.end_lineno, node.end_col_offset))


def _with_inner_lambdas_marked(code: CodeType) -> CodeType:
    """So that a chain of calls leaves them out, like the other functions that rewriting adds."""
    constants = [_with_inner_lambdas_marked(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    is_lambda = [isinstance(c, CodeType) and c.co_name == "<lambda>" for c in constants]
    marked = (c.replace(co_name="_ptile_lambda") if yes else c for c, yes in zip(constants, is_lambda))
    return code.replace(co_consts=tuple(marked))


@lru_cache(maxsize=1024)
def rewritten(code: CodeType, file: str, source: str, change: Callable[[Function], None]) -> CodeType | None:
    """None if the source does not hold this function. `file` is in the key, as code objects ignore it."""
    with _PARSING:
        node = _syntax_of(code, source)
        return None if node is None else _rewritten(code, file, pickle.loads(pickle.dumps(node)), change)


def _rewritten(code: CodeType, file: str, node: Function, change: Callable[[Function], None]) -> CodeType:
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)  # the twin borrows them
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    change(node)
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list, node.returns = "_ptile_twin", [], None
    body: list[ast.stmt] = [node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)]
    if classes := re.findall(r"(\w+)\.(?!<locals>)", code.co_qualname):
        body = snippet(f"class _____{classes[-1]}: BODY", node, BODY=body)  # mangles `__names` as the real class does
    outer = snippet(f"def _ptile_outer({', '.join((RUNTIME, *code.co_freevars))}): BODY", node, BODY=body)
    flags = code.co_flags & __future__.annotations.compiler_flag
    module = compile(ast.Module(outer, []), file, "exec", flags, dont_inherit=True)
    twin = next(part for part in nested(module) if part.co_name in ("_ptile_twin", "<lambda>"))
    return _with_inner_lambdas_marked(twin).replace(co_name=code.co_name, co_qualname=code.co_qualname)


def twin_of(function: FunctionType, code: CodeType, runtime: object) -> FunctionType:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ())) | {RUNTIME: CellType(runtime)}
    closure = tuple(cells[name] for name in code.co_freevars)
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
