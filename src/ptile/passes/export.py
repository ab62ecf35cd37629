"""Prepares a complete program to be written out, as `.pto` or as C++."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace

from ptile.errors import PtileError
from ptile.ir.analysis import parts_of, variables_in
from ptile.ir.c_types import ratio
from ptile.ir.expr import Expr, Op, Value, Var, kind_of, same
from ptile.ir.program import Call, If, Program, edited, every, walk
from ptile.ir.records import Frozen
from ptile.ir.steps import ExpandedCall
from ptile.ir.tensor import ArrayParam, View, dense_strides
from ptile.ir.verify import inspected
from ptile.isa.declare.table import TABLE
from ptile.passes.prune import prune
from ptile.passes.static_sizes import static_valid_sizes
from ptile.passes.substitute import substitute
from ptile.passes.supply_scratch import spell_scratch


class Export(Frozen):
    """A program with no checks or dead assignments, and with just the scratch operands that PTO has.

    `sizes` are the sizes and strides of arrays that become trailing arguments, in this order. `valid`
    has each tile's valid size by number, or None where that is dynamic. Tiles that stand in for one another agree.
    `unit_axes` has the axis of each array whose stride is taken to be 1.
    """

    program: Program
    sizes: tuple[Var, ...]
    valid: tuple[tuple[int, int] | None, ...]
    written: frozenset[ArrayParam]
    unit_axes: Mapping[ArrayParam, int] = field(default_factory=dict)


def export(program: Program, written: Iterable[ArrayParam], unit_axes: Mapping[ArrayParam, int]) -> Export:
    """`program` has its scratch, addresses and flags, and has been verified. `written` are its output arrays."""
    for stmt in every(Call, program):
        if TABLE[stmt.op].role == "unwritten":
            message = "a raw pointer, a raw transfer, a FIFO's own signal or a printf cannot be written out"
            raise PtileError("operand", message, "use PTO's instructions in its place", stmt.location)
    arrays = [param for param in program.params if isinstance(param, ArrayParam)]
    fixed: dict[Expr, Value] = {array.strides[axis]: 1 for array, axis in unit_axes.items()}
    for array in (array for array in arrays if array.passing == "contiguous"):
        fixed |= zip(array.strides, dense_strides(array.shape))
    program = _with_values(spell_scratch(program), fixed)
    read = {var for stmt in walk(_without_checks(program, None).body) for var in variables_in(stmt)}
    program = inspected(_without_checks(program, read), "export")
    sizes = tuple(
        var
        for array in arrays
        for var in (*array.shape, *array.strides)
        if var in read or (array.passing != "as read" and var not in fixed)
    )
    return Export(program, sizes, static_valid_sizes(program), frozenset(written), unit_axes)


def unit_stride_axes(lowered: Sequence[Program]) -> dict[ArrayParam, int]:
    """For each strided array, the axis along which a device takes its elements to be adjacent.

    That is the last axis, unless the transfers demand it of another. If they demand it of several, the kernel chooses
    among them as it runs, and needs every stride.
    """
    if not lowered[0].target.is_device:
        return {}
    tests = parts_of(tuple(check.condition for call in every(ExpandedCall, *lowered) for check in call.checks))
    demanded = {test.args[0] for test in tests if isinstance(test, Op) and test.name == "eq" and same(test.args[1], 1)}
    found: dict[ArrayParam, int] = {}
    for array in lowered[0].params:
        if isinstance(array, ArrayParam) and array.passing == "strided" and array.rank:
            axes = [axis for axis, stride in enumerate(array.strides) if stride in demanded] or [array.rank - 1]
            found |= {array: axes[0]} if len(axes) == 1 else {}
    return found


def _with_values(program: Program, fixed: Mapping[Expr, Value]) -> Program:
    def filled(value: Expr) -> Value:
        if isinstance(value, Op) and value.name == "mul" and value.kind == "int":
            return next((a for a, b in (value.args, value.args[::-1]) if same(b, 1) and kind_of(a) == "int"), value)
        return fixed.get(value, value)

    return substitute(program, filled) if fixed else program


def _without_checks(program: Program, known: set[Var] | None) -> Program:
    """A view still says what it was sliced from, where that takes only the `known` variables."""

    def unguarded(value: Expr) -> Value:
        if not isinstance(value, Op):
            return value
        if value.name == "select" and isinstance(last := value.args[-1], Op) and last.name == "truediv":
            return last if same(value, ratio(*last.args)) else value  # a device divides by zero as C does
        return value.args[0] if value.name == "defined" else value

    def bare(view: View) -> View:
        keeps = known is not None and known.issuperset(variables_in(view.limits))
        return view if keeps else replace(view, limits=(), raw=True)

    program = edited(program, Call, lambda call: None if TABLE[call.op].role in ("check", "implied") else call)
    return prune(edited(prune(substitute(program, unguarded, bare)), If, lambda s: s if s.body or s.orelse else None))
