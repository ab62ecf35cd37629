"""Prepares a complete program to be written out, as `.pto` or as C++."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ptile.errors import PtileError
from ptile.ir.analysis import variables_in
from ptile.ir.c_types import ratio
from ptile.ir.expr import Expr, Op, Value, Var, same
from ptile.ir.program import Call, If, Program, Stmt, transform, walk
from ptile.ir.tensor import ArrayParam, View
from ptile.ir.verify import inspected
from ptile.isa.control.raw import IMPLIED, UNWRITTEN
from ptile.isa.control.scalar import CHECKS
from ptile.passes.prune import prune
from ptile.passes.static_sizes import static_valid_sizes
from ptile.passes.substitute import substitute
from ptile.passes.supply_scratch import spell_scratch


@dataclass(frozen=True)
class Export:
    """A program with no checks or dead assignments, and with just the scratch operands that PTO has.

    `sizes` are the sizes and strides of arrays that it reads, which become trailing arguments in this order. `valid`
    has each tile's valid size by number, or None where that is dynamic. Tiles that stand in for one another agree.
    """

    program: Program
    sizes: tuple[Var, ...]
    valid: tuple[tuple[int, int] | None, ...]
    written: frozenset[ArrayParam]


def export(program: Program, written: Iterable[ArrayParam]) -> Export:
    """`program` has its scratch, addresses and flags, and has been verified. `written` are its output arrays."""
    for stmt in walk(program.body):
        if isinstance(stmt, Call) and stmt.op in UNWRITTEN:
            message = "a raw pointer, a raw transfer, a FIFO's own signal or a printf cannot be written out"
            raise PtileError("operand", message, "use PTO's instructions in its place", stmt.location)
    program = spell_scratch(program)
    read = {var for stmt in walk(_without_checks(program, None).body) for var in variables_in(stmt)}
    program = inspected(_without_checks(program, read), "export")
    arrays = [param for param in program.params if isinstance(param, ArrayParam)]
    sizes = tuple(var for array in arrays for var in (*array.shape, *array.strides) if var in read)
    return Export(program, sizes, static_valid_sizes(program), frozenset(written))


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

    def strip(stmt: Stmt) -> Iterator[Stmt]:
        if not (isinstance(stmt, Call) and stmt.op in CHECKS | IMPLIED):
            yield stmt

    def drop_empty(stmt: Stmt) -> Iterator[Stmt]:
        if not isinstance(stmt, If) or stmt.body or stmt.orelse:
            yield stmt

    program = prune(substitute(replace(program, body=transform(program.body, strip)), unguarded, bare))
    return prune(replace(program, body=transform(program.body, drop_empty)))
