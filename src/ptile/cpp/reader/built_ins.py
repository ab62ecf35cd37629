"""The device's built-ins that are not simply an instruction of the table."""

import re
from collections.abc import Callable, Hashable, Iterator
from itertools import product
from typing import Any

from ptile.cpp.reader.between_cores import send_message
from ptile.cpp.reader.operands import HANDLERS, MAKERS, CallScope, for_each_choice, view
from ptile.cpp.reader.values import NUMBER, Datum
from ptile.errors import PtileError
from ptile.ir.expr import Value, cast, same
from ptile.ir.tensor import GlobalTensor
from ptile.isa.control.raw import BufferBursts, copy_bursts, print_text
from ptile.isa.control.scalar import dcci, load_scalar, store_scalar
from ptile.machine import dtypes
from ptile.machine.enums import Layout, Pipe
from ptile.machine.targets import EVENT_IDS, SECOND_VEC

ATOMIC, ATOMIC_TYPE, _CLOCK, _FLAG_ADDRESS = "atomic", "atomic type", "clock", "flag address"
ATOMIC_TYPES = [None, dtypes.f32, dtypes.f16, dtypes.bf16, dtypes.i32, dtypes.i16, dtypes.i8]
_TICKS = 100  # between two readings of the clock, so that a loop which waits for a time ends
_CONVERSION = re.compile(r"%([-+ #0]*\d{0,3}(?:\.\d{0,3})?)(hh?|ll?|[jzt])?([diuoxXcfFeEgGsp%])|%")


def registers(text: str) -> Iterator[Hashable]:
    """Those that the built-ins in this LLVM text can change."""
    if '"set_atomic' in text:
        yield from (ATOMIC, ATOMIC_TYPE)
    if '"get_sys_cnt' in text or "SYS_CNT" in text:
        yield _CLOCK
    if '"next_event_id' in text:
        yield from product(Pipe, Pipe)


@HANDLERS.of("unsupported")
def _unsupported(scope: CallScope, what: str, fix: str) -> None:
    scope.state.refuse(what, fix)


@HANDLERS.of("next_event_id")
def _next_event_id(scope: CallScope, source: Pipe, destination: Pipe) -> Value:
    """The `Event`s of a pair of pipes take the ids in turn, as they are made."""
    current = scope.read((source, destination))
    scope.write((source, destination), (current + 1) % EVENT_IDS)
    return current


@HANDLERS.of("get_sys_cnt")
def read_clock(scope: CallScope) -> Value:
    scope.write(_CLOCK, scope.read(_CLOCK) + _TICKS)
    return scope.read(_CLOCK)


@HANDLERS.of("set_atomic")
def _set_atomic(scope: CallScope, adds: Datum) -> None:
    scope.write(ATOMIC, int(adds.value))


@HANDLERS.of("set_atomic_type")
def _set_atomic_type(scope: CallScope, dtype: str) -> None:
    scope.write(ATOMIC_TYPE, ATOMIC_TYPES.index(dtypes.BY_NAME[dtype]))


def _on_element(scope: CallScope, pointer: Datum, dtype: str, act: Callable[[GlobalTensor], Any]) -> Any:
    return for_each_choice(scope, lambda operands: act(operands[0]), [view(scope, pointer, dtype)])


@HANDLERS.of("flush_line")
def _flush_line(scope: CallScope, pointer: Datum) -> None:
    """A line outside the arguments, or of the vector buffer, holds nothing that ptile follows."""
    for condition, base in scope.state.alternatives(pointer):
        if base.kind == "argument":
            with scope.state.when(condition):
                dcci(scope.state.tensor(base, pointer.value, dtypes.u8))


@HANDLERS.of("load_uncached")
def _load_uncached(scope: CallScope, pointer: Datum, dtype: str) -> Any:
    def load(element: GlobalTensor) -> Value | None:
        return scope.state.builder.call(load_scalar.name, 0, {"src": element, "cached": False}, "int")

    return _on_element(scope, pointer, dtype, load)


@HANDLERS.of("set_ffts_base_addr")
def _set_ffts_base_addr(scope: CallScope, pointer: Datum) -> None:
    scope.objects[_FLAG_ADDRESS] = pointer


@HANDLERS.of("store_uncached")
def _store_uncached(scope: CallScope, pointer: Datum, dtype: str, value: Datum) -> None:
    """A store to the address of the cross-core flags is a message that raises one."""
    flags = scope.objects.get(_FLAG_ADDRESS)
    if flags and flags.bases == pointer.bases and same(flags.value, pointer.value):
        send_message(scope, Pipe.S, value)
    else:
        _on_element(scope, pointer, dtype, lambda element: store_scalar(element, value.value, False))


@MAKERS.of("bursts")
def _bursts(scope: CallScope, space: str, start: Datum, pitch: Datum) -> Any:
    """In global memory it is a view whose shape is yet to be filled in."""
    if not space:
        return view(scope, start, "u8", Layout.ND, Datum(0, "i64"), Datum(0, "i64"), pitch, Datum(1, "i64"))
    if start.bases - {NUMBER}:
        raise PtileError("operand", f"a pointer into global memory is given for {space}", "pass a tile's data()")
    return BufferBursts(SECOND_VEC if space == "second Vec" else space, start.value, pitch.value)


@HANDLERS.of("copy_bursts")
def _copy_bursts(scope: CallScope, dst: Any, src: Any, count: Datum, length: Datum) -> None:
    if isinstance(dst, GlobalTensor):
        message = "ptile does not model a raw copy that adds atomically"
        scope.state.check(scope.read(ATOMIC) == 0, "syntax", message, fix="use TSTORE with AtomicType::AtomicAdd")
    operands = {"dst": dst, "src": src, "count": count.value, "length": length.value}
    scope.state.builder.call(copy_bursts.name, 0, operands, None)


@HANDLERS.of("printf")
def _printf(scope: CallScope, format: str, *operands: str | Datum) -> None:
    """Makes a format for Python's `%` operator, which takes no length and has no unsigned conversion."""
    given, values = iter(operands), list[Value]()

    def conversion(found: re.Match[str]) -> str:
        flags, length, kind = found.groups()
        if kind == "%":
            return "%%"
        operand = next(given, None)
        if kind is None or operand is None or isinstance(operand, str) != (kind == "s"):
            message = f"printf has no fitting argument for the conversion {found[0]}"
            raise PtileError("operand", message, "give a number for each, or a string literal for %s")
        if isinstance(operand, str):
            return (f"%{flags}s" % operand).replace("%", "%%")
        if kind in "fFeEgG":
            values.append(cast(operand.value, "float"))
            return f"%{flags}{kind}"
        mask = 0xFF if kind == "c" else 0xFFFFFFFF if kind in "uoxX" and not (length or "h").startswith("l") else -1
        values.append(cast(operand.value, "int") & mask)
        return f"%{flags}{'x' if kind == 'p' else kind}"

    text = _CONVERSION.sub(conversion, format)
    scope.state.builder.call(print_text.name, 0, {"format": text, "values": tuple(values)}, None)
