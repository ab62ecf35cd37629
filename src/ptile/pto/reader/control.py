"""Loops, branches, sections and calls. A call is read in place, as if its function stood there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from ptile.errors import PtileError
from ptile.ir.expr import Expr, Value, Var
from ptile.ir.program import SUBBLOCK_IDX, CoreKind, For, If, While
from ptile.isa.declare.table import TABLE
from ptile.pto.reader.blocks import BlockReader
from ptile.pto.reader.fifos import is_for_first_core
from ptile.pto.reader.flags import SYNC_OPERATIONS
from ptile.pto.reader.paths import branch, carried, next_trip, variable
from ptile.pto.reader.state import TERMINATORS, CallFrame, PtoFunction, Reader, handles
from ptile.pto.syntax.tree import Argument, SyntaxOperation, SyntaxRegion
from ptile.pto.syntax.types import Type, agree


def _regions(op: SyntaxOperation, *arguments: Sequence[Type]) -> list[SyntaxRegion]:
    """The operation's regions, which must have arguments of these types."""
    found = [[argument.type for argument in region.arguments] for region in op.regions]
    if [*map(len, found)] != [*map(len, arguments)] or not all(
        all(map(agree, *pair)) for pair in zip(found, arguments)
    ):
        raise PtileError("syntax", f"the regions of `{op.name}` do not have the arguments that it gives", "match them")
    return op.regions


def _yielded(r: Reader, region: SyntaxRegion, arguments: Sequence[Any], types: Sequence[Type]) -> list[Any]:
    return r.region(region, arguments, lambda end: r.values_as(end, types), "scf.yield")


def _is_instruction(name: str) -> bool:
    return name.removeprefix("pto.") in TABLE or name in (*SYNC_OPERATIONS, "func.call") or name.startswith("pto.comm.")


@handles("scf.if")
def _if(r: Reader, op: SyntaxOperation) -> tuple[Any, ...]:
    condition, regions = r.scalar(op, "condition", "bool"), _regions(op, (), ())
    if not isinstance(condition, Expr):
        dead = (inner for outer in regions[bool(condition)].operations for inner in outer.walk())
        r.skipped += [r.place(inner) for inner in dead if _is_instruction(inner.name)]
        return tuple(_yielded(r, regions[not condition], (), op.types))
    arms = [partial(_yielded, r, region, (), op.types) for region in regions]
    return tuple(branch(r, condition, arms, list(map(Argument, op.results or [""] * len(op.types), op.types))))


def _forwarded(region: SyntaxRegion) -> list[str | None]:
    """For each value that a region yields, the argument or outer value that it always is, if any.

    PyPTO threads every tensor through every loop and branch. Seeing that keeps their shapes constant.
    """
    origins: dict[str, str | None] = {}
    names: list[str | None] = []
    for op in region.operations:
        uses = [use.name for use in op.uses("values")]
        names = [origins.get(name, name) for name in uses]
        passed: list[str | None] = []
        if op.name == "scf.for" and op.regions:
            passed = [name if kept else None for name, kept in zip(names, _unchanged(op.regions[0]))]
        elif op.name == "scf.if" and len(op.regions) == 2:
            passed = [origins.get(a, a) if a and a == b else None for a, b in zip(*map(_forwarded, op.regions))]
        origins |= dict.fromkeys(op.results) | dict(zip(op.results, passed))
    return names


def _unchanged(body: SyntaxRegion) -> list[bool]:
    return [argument.name == name for argument, name in zip(body.arguments[1:], _forwarded(body))]


@handles("scf.for")
def _for(r: Reader, op: SyntaxOperation) -> tuple[Any, ...]:
    start, stop, step = (r.scalar(op, role) for role in ("start", "stop", "step"))
    (region,) = _regions(op, [r.type_of(op, "start"), *op.types])
    if isinstance(step, int) and step < 1:
        raise PtileError("operand", f"the step of `scf.for` is {step}", "use a positive step")
    var = Var(variable(*region.arguments[0]).name)
    r.bounds.spans[var] = r.bounds.counter(start, stop, step)
    values = carried(r, region.arguments[1:], r.values_as(op, op.types), _unchanged(region))
    with r.builder.block() as body:
        last = _yielded(r, region, [var, *values], op.types)
    r.builder.emit(For(var, start, stop, step, (*body, *next_trip(r, values, last)), location=r.location))
    return tuple(values)


@handles("scf.while")
def _while(r: Reader, op: SyntaxOperation) -> tuple[Any, ...]:
    types = [r.lookup(use)[1] for use in op.operands["values"]]
    before, after = _regions(op, types, op.types)
    values = carried(r, before.arguments, r.values_as(op, types))

    def test(end: SyntaxOperation) -> tuple[Value, list[Any]]:
        return r.scalar(end, "condition", "bool"), r.values_as(end, op.types)

    with r.builder.block() as head:
        condition, passed = r.region(before, values, test, "scf.condition")
    with r.builder.block() as body:
        last = _yielded(r, after, passed, types)
    r.builder.emit(While(tuple(head), condition, (*body, *next_trip(r, values, last)), location=r.location))
    return tuple(passed)


@contextmanager
def _on_first_vector_core(r: Reader) -> Iterator[None]:
    place = r.location
    with r.builder.block() as body:
        yield
    r.builder.emit(If(SUBBLOCK_IDX == 0, tuple(body), location=place))


@contextmanager
def on_core(r: Reader, kind: CoreKind | None, op: SyntaxOperation) -> Iterator[None]:
    """Reads the code of a function or a section, which is `op`."""
    outer = r.core
    if outer and kind and kind != outer:
        message = f"{kind} code cannot run inside {outer} code"
        raise PtileError("operand", message, "put the two side by side, in a function of neither kind")
    r.core = kind or outer
    with (
        r.builder.section(kind) if r.sectioned and kind and not outer else nullcontext(),
        _on_first_vector_core(r) if kind == "vector" and is_for_first_core(r, op) else nullcontext(),
    ):
        yield
    r.core = outer


@handles("pto.section.cube", "pto.section.vector")
def _section(r: Reader, op: SyntaxOperation) -> None:
    with on_core(r, "cube" if op.name.endswith("cube") else "vector", op):
        _yielded(r, _regions(op, ())[0], (), ())


@handles("pto.fusion_region", "scf.execute_region")
def _inline(r: Reader, op: SyntaxOperation) -> tuple[Any, ...]:
    terminator = f"{op.name.partition('.')[0]}.yield"
    return tuple(r.region(_regions(op, ())[0], (), lambda end: r.values_as(end, op.types), terminator))


def invoke(r: Reader, function: PtoFunction, arguments: Sequence[Any]) -> tuple[Any, ...]:
    (body,), results = _regions(function.op, function.signature.inputs), function.signature.results
    with on_core(r, function.kind, function.op):
        r.frames.append(CallFrame(function, r.location if r.frames else None))
        if any(op.name == "cf.block" for op in body.operations):
            returned = BlockReader(r, body, results).read(arguments)
        else:
            returned = r.region(body, arguments, lambda end: r.values_as(end, results), "func.return")
        r.frames.pop()
    return tuple(returned)


@handles("func.call")
def _call(r: Reader, op: SyntaxOperation) -> tuple[Any, ...]:
    function = r.functions[op.get("callee", str)]
    if not all(map(agree, op.types, function.signature.results)):
        raise PtileError("operand", f"`@{function.name}` returns other types than this call has", "match them")
    return invoke(r, function, r.values_as(op, function.signature.inputs))


@handles(*TERMINATORS, "func.func", "builtin.module", "ptile.target", "cf.block")
def _misplaced(r: Reader, op: SyntaxOperation) -> None:
    fix = "put it last in its own kind of region" if op.name in TERMINATORS else "put it at the top of the file"
    raise PtileError("syntax", f"`{op.name}` cannot stand here", fix)


@handles("pto.trap")
def _trap(r: Reader, op: SyntaxOperation) -> None:
    never = Var("", "bool")  # a variable, so that the trap is an error only if it is reached
    r.builder.assign([never], [False])
    arguments = {"condition": never, "message": "the kernel stops here", "fix": "see what leads to this line"}
    r.builder.call("check_that", 0, {**arguments, "kind": "operand", "name": "trap", "values": None}, None)
