"""Finds a function's source, and makes its rewritten twin."""

import ast
import copy
import inspect
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import NamedTuple

from ptile.errors import is_users
from ptile.python.jumps import RUNTIME, snippet
from ptile.python.rewrite import rewrite

_PARSING = threading.Lock()  # `ast.parse` is not thread-safe in every CPython
_LEFT_ALONE = ("numpy", "torch", "ml_dtypes")
_LIBRARIES = ("ptile.tileop", "ptile.kernels")  # written in the public API, as users' code is


Function = ast.FunctionDef | ast.Lambda


class Rewritten(NamedTuple):
    code: CodeType
    globals_read: frozenset[str]


def wants_rewriting(function: FunctionType) -> bool:
    code, module = function.__code__, function.__globals__.get("__name__") or ""
    if RUNTIME in code.co_freevars or module.partition(".")[0] in _LEFT_ALONE:
        return False
    return is_users(code.co_filename) or module.startswith(_LIBRARIES)


@lru_cache(maxsize=32)
def _functions(source: str) -> dict[tuple[str, int], list[Function]]:
    found: dict[tuple[str, int], list[Function]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            found.setdefault((node.name, first.lineno), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
    return found


def source_of(code: CodeType) -> str:
    """The whole file or notebook cell, or nothing if Python has not kept it."""
    try:
        return "".join(inspect.findsource(code)[0])
    except OSError:
        return ""


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that a function mentions."""
    return {name for part in _nested(code) for name in part.co_names}


def _with_inner_lambdas_marked(code: CodeType) -> CodeType:
    """So that a chain of calls leaves them out, like the other functions that rewriting adds."""
    constants = [_with_inner_lambdas_marked(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    is_lambda = [isinstance(c, CodeType) and c.co_name == "<lambda>" for c in constants]
    marked = (c.replace(co_name="_ptile_lambda") if yes else c for c, yes in zip(constants, is_lambda))
    return code.replace(co_consts=tuple(marked))


@lru_cache(maxsize=1024)
def rewritten(code: CodeType, file: str, source: str, change: Callable[[Function], None] = rewrite) -> Rewritten | None:
    """None if the source does not hold exactly one such function. `file` is in the key, as code objects ignore it."""
    with _PARSING:
        return _rewritten(code, file, source, change)


def _rewritten(code: CodeType, file: str, source: str, change: Callable[[Function], None]) -> Rewritten | None:
    try:
        matches = _functions(source).get((code.co_name, code.co_firstlineno), [])
    except SyntaxError:
        return None
    if len(matches) != 1:
        return None
    node = copy.deepcopy(matches[0])
    mentioned = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)  # the twin borrows them
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    change(node)
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list, node.returns = "_ptile_twin", [], None
    inner = node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)
    outer = snippet(f"def _ptile_outer({', '.join((RUNTIME, *code.co_freevars))}): BODY", node, BODY=[inner])
    module = compile(ast.Module(outer, []), file, "exec", dont_inherit=True)
    twin = next(part for part in _nested(module) if part.co_name in ("_ptile_twin", "<lambda>"))
    twin = _with_inner_lambdas_marked(twin)
    read = names_in(twin) & mentioned
    return Rewritten(twin.replace(co_name=code.co_name, co_qualname=code.co_qualname), frozenset(read))


def twin_of(function: FunctionType, code: CodeType, runtime: object) -> FunctionType:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ())) | {RUNTIME: CellType(runtime)}
    closure = tuple(cells[name] for name in code.co_freevars)
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
