"""Keeps the objects that stand in for run-time values from passing as the values themselves.

A run-time scalar is a Python object with a hash, a name and a type of its own, and so is a tile that is chosen at run
time. A dict look-up or `str` would use those, and be wrong in silence. ptile needs them, so while a kernel is traced
they are refused to the user's code alone, whichever library it goes through.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ptile.errors import is_users
from ptile.ir.expr import Expr, Float, Op, Var, is_number, kind_of, lift
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor
from ptile.python.bytecode import inspects_values, reads_outside
from ptile.python.comparisons import COMPARISONS, compared
from ptile.python.messages import REPORT_FIX, reporting
from ptile.python.numpy_scalars import METHODS
from ptile.python.regions import Tracer
from ptile.python.state import attributes_of, held_by, imported, is_inert, readers_of

_tracer: ContextVar[Tracer | None] = ContextVar("ptile_tracer", default=None)
# These only pass on what the user's code asks
_FOR_THE_USER = ("ptile.python.builtins", "ptile.python.calls", "ptile.python.control")
_LOCK = threading.Lock()
_traces = 0  # under way, on any thread


def _asked_by_user() -> bool:
    frame: FrameType | None = sys._getframe(2)
    passed_on = False
    while frame and not is_users(frame.f_code.co_filename):
        module = frame.f_globals.get("__name__", "")
        passed_on |= module in _FOR_THE_USER
        if module.startswith("ptile.") and not (passed_on and module.startswith("ptile.python.")):
            return False
        frame = frame.f_back
    return True


def _guarded(method: Callable[..., Any], need: str, fix: str) -> Callable[..., Any]:
    def guarded(self: Any, *others: Any) -> Any:
        tracer = _tracer.get()
        if tracer and need == "text" and reporting.get():
            tracer.inexact_texts += 1
        elif tracer and _asked_by_user():
            if isinstance(self, Expr):
                tracer.refuse(f"`{self}` is known only at run time, and this needs its {need} at compile time", fix)
            if any(id(item) in tracer.merger.copies for item in (self, *others)):
                tracer.refuse(CHOSEN, "compare the index or the condition that chose it")
        return method(self, *others)

    return guarded


def _noted(method: Callable[..., Any]) -> Callable[..., Any]:
    """Tells `try` of a division that may fail at run time, or of a refusal that a library may disguise."""

    def noted(*operands: Any) -> Any:
        if tracer := _tracer.get():
            tracer.demands += 1
        return method(*operands)

    return noted


def _as_numpy(method: Callable[..., Any], name: str, reflected: bool) -> Callable[..., Any]:
    def operate(*operands: Any) -> Any:
        if not (tracer := _tracer.get()):
            return method(*operands)
        numpy, other = tracer.merger.numpy, operands[-1]
        if type(other) not in (int, Op, Var) and _is_other_number(other) and _asked_by_user():
            message = f"`{operands[0]}` is known only at run time, and cannot be combined with a {type(other).__name__}"
            tracer.refuse(message, "use an int or a float")
        if any(map(numpy.noted, operands)) and all(map(is_number, operands)) and _asked_by_user():
            return numpy.computed(name, operands[::-1] if reflected else operands)
        if name in COMPARISONS and _is_int_and_float(*operands) and _asked_by_user():
            return compared(name, *operands)
        return method(*operands)

    return operate


def _is_other_number(value: object) -> bool:
    kinds = np.ndarray, np.complexfloating, complex, *imported("decimal.Decimal", "fractions.Fraction")
    return isinstance(value, kinds)


def _is_int_and_float(first: Expr, second: Any) -> bool:
    return is_number(second) and {first.kind, kind_of(lift(second))} == {"int", "float"}


CHOSEN = "this object is chosen at run time, and this code needs to know at compile time which one it is"
_MAY_RAISE: tuple[str, ...] = (
    "__index__",
    "__float__",
    "__bool__",
    "__pow__",
    "__rpow__",
    "__rlshift__",
    "__rrshift__",
)
_MAY_RAISE += tuple(f"__{side}{name}__" for side in ("", "r") for name in ("floordiv", "truediv", "mod", "divmod"))
_HASH_FIX = "compare it with `==`, or index a list, tuple or dict of constants with it"
_GUARDS: dict[tuple[type, str], Any] = {
    (Expr, "__hash__"): _guarded(object.__hash__, "value", _HASH_FIX),
    (Expr, "__reduce_ex__"): _guarded(object.__reduce_ex__, "value", "keep it in a variable"),
    **{(Expr, name): lambda self, memo=None: self for name in ("__copy__", "__deepcopy__")},
    **{(Expr, name): _noted(getattr(Expr, name)) for name in _MAY_RAISE},
    **{(kind, "__repr__"): _guarded(kind.__repr__, "text", REPORT_FIX) for kind in (Var, Op, Float)},
    **{
        (kind, name): _guarded(getattr(kind, name), "identity", "")
        for kind in (Tile, TileTensor, GlobalTensor)
        for name in ("__eq__", "__hash__")
    },
}
_GUARDS |= {
    (Expr, name): _as_numpy(_GUARDS.get((Expr, name), getattr(Expr, name)), *operation)
    for name, operation in METHODS.items()
}
_USUAL = {(kind, name): vars(kind).get(name) for kind, name in _GUARDS}


def _count_trace(change: int) -> None:
    """The guards are in place only during traces: the passes and the checker hash scalars too often to pay for them."""
    global _traces
    with _LOCK:
        _traces += change
        for (kind, name), method in (_GUARDS if _traces else _USUAL).items():
            if method is None:
                delattr(kind, name)
            else:
                setattr(kind, name, method)


def holds_run_time_value(items: Iterable[Any]) -> bool:
    """Whether a run-time scalar is among these objects, or in their items and attributes."""
    pending, seen = [*items], {}
    while pending:
        item = pending.pop()
        if isinstance(item, Expr):
            return True
        if not (id(item) in seen or is_inert(item) or isinstance(item, type | ModuleType | FunctionType)):
            seen[id(item)] = item
            states = [read(item) for read in readers_of(item) or ()]
            pending += [*held_by(item), *attributes_of(item).values(), *(x for state in states for x in state)]
    return False


def _monitor(tracer: Tracer, debugger: Any) -> Callable[..., Any]:
    """Python calls operators, properties and generators itself, so their code runs as it was written."""

    def entered(frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        tracer.volatile |= reads_outside(code) and is_users(code.co_filename)
        if is_users(code.co_filename) and inspects_values(code) and holds_run_time_value(frame.f_locals.values()):
            message = (
                f"`{code.co_name}` has a run-time value and uses `is`, `try` or a test of type, "
                "but Python calls it in a way that ptile cannot follow"
            )
            tracer.refuse(message, "move that code to a plain function or method, and call it from the kernel")
        return debugger(frame, event, argument) if debugger else None

    return entered


@contextmanager
def guarding(tracer: Tracer, inspects: bool) -> Iterator[None]:
    """`inspects` says that calls must be monitored, as reachable code `inspects_values` or `reads_outside`."""
    token, debugger = _tracer.set(tracer), sys.gettrace()
    _count_trace(1)
    if inspects:
        sys.settrace(_monitor(tracer, debugger))
    try:
        yield
    finally:
        if inspects:
            sys.settrace(debugger)
        _count_trace(-1)
        _tracer.reset(token)
