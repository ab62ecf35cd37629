"""Loops, branches, sections and calls. A call is read in place, as if its function stood there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from ptile.errors import PtileError
from ptile.ir.c_types import TypedVar
from ptile.ir.expr import Expr, Value, Var, same, select
from ptile.ir.join_values import Mismatch, zipped
from ptile.ir.program import SUBBLOCK_IDX, Assign, CoreKind, For, If, Stmt, While
from ptile.ir.tensor import GlobalTensor
from ptile.isa.declare.table import TABLE
from ptile.pto.reader.arith import CHOICE_FIX
from ptile.pto.reader.blocks import read_blocks
from ptile.pto.reader.fifos import is_for_first_core
from ptile.pto.reader.flags import SYNC_OPERATIONS
from ptile.pto.reader.state import TERMINATORS, CallFrame, FunctionReader, Reader, handles
from ptile.pto.scalars import kind_of_type
from ptile.pto.syntax.tree import SyntaxOperation, SyntaxRegion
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


def _variable(name: str, type: Type) -> Var:
    name = "" if name[:1].isdigit() else name.replace("#", "_")
    return TypedVar(name, type) if isinstance(type, str) and kind_of_type(type) else Var(name)


def _merged(a: Any, b: Any, join: Any) -> Any:
    try:
        return zipped(a, b, join)
    except Mismatch as mismatch:
        raise PtileError("operand", f"a run-time path cannot choose this: {mismatch}", CHOICE_FIX) from None


def _assigned(r: Reader, pairs: Sequence[tuple[Var, Value]]) -> list[Stmt]:
    targets, values = zip(*pairs) if pairs else ((), ())
    return [Assign(targets, values, location=r.location)] if pairs else []


def _is_instruction(name: str) -> bool:
    return name.removeprefix("pto.") in TABLE or name in (*SYNC_OPERATIONS, "func.call") or name.startswith("pto.comm.")


@handles("scf.if")
def _if(r: Reader, op: SyntaxOperation) -> tuple[Any, ...]:
    condition, regions = r.scalar(op, "condition", "bool"), _regions(op, (), ())
    if not isinstance(condition, Expr):
        dead = (inner for outer in regions[bool(condition)].operations for inner in outer.walk())
        r.skipped += [r.place(inner) for inner in dead if _is_instruction(inner.name)]
        return tuple(_yielded(r, regions[not condition], (), op.types))
    bodies, arms = [], []
    for region in regions:
        with r.builder.block() as body:
            arms.append(_yielded(r, region, (), op.types))
        bodies.append(body)
    ends: tuple[list[tuple[Var, Value]], ...] = ([], [])

    def join(name: str, type: Type, a: Value, b: Value) -> Value:
        if same(a, b) or not any(bodies):
            return select(condition, a, b)
        var = _variable(name, type)
        r.bounds.learn(var, a, b)
        ends[0].append((var, a))
        ends[1].append((var, b))
        return var

    names = op.results or [""] * len(op.types)
    results = tuple(_merged(a, b, partial(join, name, type)) for name, type, a, b in zip(names, op.types, *arms))
    if any(bodies):
        then, orelse = ((*body, *_assigned(r, end)) for body, end in zip(bodies, ends))
        r.builder.emit(If(condition, then, orelse, location=r.location))
    return results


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


def _carried(r: Reader, region: SyntaxRegion, first: list[Any], fixed: Sequence[bool] = ()) -> list[Any]:
    """A loop's values, with a variable for each number that may change. Gives those their first values."""
    pairs: list[tuple[Var, Value]] = []

    def start(name: str, type: Type, value: Value, _: Value) -> Value:
        pairs.append((_variable(name, type), value))
        return pairs[-1][0]

    carried = []
    for position, (argument, value) in enumerate(zip(region.arguments[-len(first) :], first)):
        if position >= len(fixed) or not fixed[position]:
            if isinstance(value, GlobalTensor):
                value = GlobalTensor.of(replace(value.view, limits=(), raw=True))
            value = zipped(value, value, partial(start, *argument))
        carried.append(value)
    for stmt in _assigned(r, pairs):
        r.builder.emit(stmt)
    return carried


def _next(r: Reader, carried: list[Any], last: list[Any]) -> list[Stmt]:
    pairs: list[tuple[Var, Value]] = []
    for old, new in zip(carried, last):
        if old is not new:
            _merged(old, new, lambda var, value: var if same(var, value) else pairs.append((var, value)) or var)  # type: ignore[func-returns-value]
    return _assigned(r, pairs)


@handles("scf.for")
def _for(r: Reader, op: SyntaxOperation) -> tuple[Any, ...]:
    start, stop, step = (r.scalar(op, role) for role in ("start", "stop", "step"))
    (region,) = _regions(op, [r.type_of(op, "start"), *op.types])
    if isinstance(step, int) and step < 1:
        raise PtileError("operand", f"the step of `scf.for` is {step}", "use a positive step")
    var = Var(_variable(*region.arguments[0]).name)
    r.bounds.spans[var] = r.bounds.counter(start, stop, step)
    carried = _carried(r, region, r.values_as(op, op.types), _unchanged(region) if op.types else ())
    with r.builder.block() as body:
        last = _yielded(r, region, [var, *carried], op.types)
    r.builder.emit(For(var, start, stop, step, (*body, *_next(r, carried, last)), location=r.location))
    return tuple(carried)


@handles("scf.while")
def _while(r: Reader, op: SyntaxOperation) -> tuple[Any, ...]:
    types = [r.lookup(use)[1] for use in op.operands["values"]]
    before, after = _regions(op, types, op.types)
    carried = _carried(r, before, r.values_as(op, types))

    def test(end: SyntaxOperation) -> tuple[Value, list[Any]]:
        return r.scalar(end, "condition", "bool"), r.values_as(end, op.types)

    with r.builder.block() as head:
        condition, passed = r.region(before, carried, test, "scf.condition")
    with r.builder.block() as body:
        last = _yielded(r, after, passed, types)
    r.builder.emit(While(tuple(head), condition, (*body, *_next(r, carried, last)), location=r.location))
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


def invoke(r: Reader, function: FunctionReader, arguments: Sequence[Any]) -> tuple[Any, ...]:
    (body,), results = _regions(function.op, function.signature.inputs), function.signature.results
    with on_core(r, function.kind, function.op):
        r.frames.append(CallFrame(function, r.location if r.frames else None))
        if any(op.name == "cf.block" for op in body.operations):
            returned = read_blocks(r, body, arguments, results)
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
