"""What an instruction does, in the few kinds of step that engines run and observers watch.

`passes.expand` replaces each `Call` of a program with an `ExpandedCall`. A step acts as if it read all its
sources before it wrote anything, however they overlap.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

from ptile.errors import Kind, PtileError
from ptile.ir import formulas
from ptile.ir.access import Access
from ptile.ir.expr import Value, Var
from ptile.ir.formulas import Formula
from ptile.ir.program import Call, Stmt
from ptile.ir.records import Frozen
from ptile.ir.tensor import ArrayParam
from ptile.ir.tile import Tile
from ptile.machine.dtypes import DType
from ptile.machine.enums import Pipe


class Require(Frozen):
    """A condition that is tested at run time. `message` takes the values, through `str.format`."""

    condition: Value
    kind: Kind
    message: str
    values: tuple[Value | str, ...]
    fix: str

    def error(self, values: tuple[Any, ...]) -> PtileError:
        return PtileError(self.kind, self.message.format(*values), self.fix)


# How a step uses its bytes. `add` is an atomic update. `line` stands for the whole cache line round a scalar store to
# global memory: the cache writes the line's other bytes back as it fetched them.
Mode = Literal["read", "write", "add", "line"]

# For each mode, the modes of the accesses to the same bytes that it must be ordered with.
CONFLICTS: dict[Mode, tuple[Mode, ...]] = {
    "read": ("write", "add"),
    "add": ("write", "read", "line"),
    "write": ("write", "add", "read", "line"),
    "line": ("write", "add"),
}


class Step(Frozen):
    """One effect of an instruction. Each kind names the fields that hold the accesses which it reads and writes."""

    read_fields = written_fields = tuple[str, ...]()

    @cached_property
    def reads(self) -> tuple[Access, ...]:
        return _accesses_in(tuple(getattr(self, name) for name in self.read_fields))

    @cached_property
    def writes(self) -> tuple[Access, ...]:
        return _accesses_in(tuple(getattr(self, name) for name in self.written_fields))

    @property
    def write_modes(self) -> tuple[Mode, ...]:
        """How it uses each of its `writes`."""
        return ("write",)

    def accesses(self) -> list[tuple[Access, Mode]]:
        """Every access with its mode, reads first. An atomic step's read of its destination is part of its add."""
        writes, modes = self.writes, self.write_modes
        added = writes[0] if "add" in modes else None
        reads: list[tuple[Access, Mode]] = [(access, "read") for access in self.reads if access is not added]
        return reads + [(access, mode) for access in writes for mode in modes]


def _accesses_in(item: object) -> tuple[Access, ...]:
    if isinstance(item, tuple):
        return tuple(access for part in item for access in _accesses_in(part))
    return tuple(item.loads()) if isinstance(item, Formula) else (item,) if isinstance(item, Access) else ()


class Map(Step):
    """An elementwise step: `dst[r, c] = value[r, c]`.

    Every load has the shape of `dst`. No two atomic steps ever run at once."""

    dst: Access
    value: Formula
    atomic: bool = False

    read_fields, written_fields = ("value",), ("dst",)

    @property
    def write_modes(self) -> tuple[Mode, ...]:
        return ("add",) if self.atomic else ("line", "write") if self.dst.cached else ("write",)


Fold = Literal["sum", "prod", "max", "min"]
FOLDS: dict[Fold, Callable[[Formula, Formula], Formula]] = {
    "sum": lambda a, b: a + b,
    "prod": lambda a, b: a * b,
    "max": formulas.maximum,
    "min": formulas.minimum,
}
REDUCE_LANES = 32  # fixed, so that sums are the same on every CPU


def neutral(fold: Fold, dtype: DType) -> Formula:
    """The value that a fold starts from."""
    low, high = (-math.inf, math.inf) if dtype.is_float else (dtype.lowest, dtype.highest)
    return formulas.const({"sum": -0.0, "prod": 1, "max": low, "min": high}[fold], dtype)


class Reduce(Step):
    """Folds `length` values along `axis` into the one column (axis 1) or one row (axis 0) of `dst`.

    Along a row, column j goes into running total j mod `REDUCE_LANES`, and then neighbouring totals are folded in
    pairs. Down a column the order is top to bottom. `result` turns the leaf `total` into what is stored.
    """

    dst: Access
    fold: Fold
    axis: int
    length: Value
    value: Formula
    result: Formula

    read_fields, written_fields = ("value",), ("dst",)


class Matmul(Step):
    """A matrix product: `dst = start + a @ b`, in the type of `dst`, which the three formulas already have.

    `depth` is K.

    `most` bounds M, K and N at compile time.
    """

    dst: Access
    a: Formula
    b: Formula
    depth: Value
    most: tuple[int, int, int]
    start: Formula | None

    read_fields, written_fields = ("a", "b", "start"), ("dst",)


class Read(Step):
    """Sets a variable from a formula of one element, as f64 or i64."""

    target: Var
    value: Formula

    read_fields = ("value",)


class Scratch(Step):
    """Bytes that a device overwrites with values of no meaning. The engines leave them alone."""

    area: Access

    written_fields = ("area",)


class Host(Step):
    """A step that calls back into Python.

    Python code, on either engine: `outputs = function(*inputs, *scalars)`, with 2-D arrays of storage dtypes.
    """

    function: Callable[..., Any]
    outputs: tuple[Access, ...]
    inputs: tuple[Access, ...]
    scalars: tuple[Value, ...] = ()

    read_fields, written_fields = ("inputs",), ("outputs",)


class Inspection(Step):
    """Examines each element of a view that has strides of its own, unless a quick test shows that it is `sound`."""

    area: Access
    sound: Value


class AvoidGaps(Inspection):
    """Refuses an access that falls between the elements of an argument that is not dense."""


class AvoidOverlap(Inspection):
    """Refuses a store of two elements to one place. An atomic add goes `by_row`, and its rows may meet."""

    by_row: bool


class Reach(Step):
    """Announces that a tile now lies in `space` up to byte `end`. Engines allocate and clear no more of a buffer than
    is reached.
    """

    space: str
    end: Value


class Order(Step):
    """Orders the pipes of one core. An engine keeps program order anyway, so only observers act on it.

    The actions on a flag have its source and destination in `pipes`; the others have one pipe. A `handshake`
    is a set and its wait, which PTO's library makes inside an instruction, and only `when` that holds. One
    that lies `amid` the instruction's own work gives no order that a kernel can rely on. A barrier on S that
    is for `flushes` completes only the write-backs of the scalar unit's cache, and not its writes to tiles.
    """

    action: Literal["set", "wait", "barrier", "get_buf", "rls_buf", "handshake"]
    pipes: tuple[Pipe, ...]
    id: Value = 0
    when: Value = True
    amid: bool = False
    flushes: bool = False


class Flush(Step):
    """Writes back and drops the line of the scalar unit's cache that holds a byte of `array`, or else every line.

    The engines have no such cache, so only observers act on it.
    """

    array: ArrayParam | None = None
    byte: Value = 0


Audience = Literal["peer", "partners", "pair", "kind", "all"]
SECOND_CORE = 16  # added to an id by which a cube core means its second vector core


class Signal(Step):
    """Raises a counting flag on other cores, once earlier work on `pipe` is complete.

    A `peer` signal is A5's, from one core of a block to another. The rest share A2A3's 16 flags. With `partners`, a
    cube core reaches both its vector cores, and it takes both of them to reach the cube core. With `pair`, `kind` and
    `all`, the flag rises on every core of that group once each has signalled. A FIFO's `credit` may be left unused.
    """

    audience: Audience
    pipe: Pipe
    id: Value
    when: Value = True
    credit: bool = False


class Await(Step):
    """Takes one count from a flag that other cores raise. It holds up `pipe`; S holds up the whole core."""

    from_peer: bool
    pipe: Pipe
    id: Value
    when: Value = True


class ExpandedCall(Stmt):
    """An instruction with its operands resolved: all the checks are made, then the steps run on `pipe`.

    `disjoint` lists the tiles that it forbids to overlap.
    """

    call: Call
    pipe: Pipe
    checks: tuple[Require, ...]
    steps: tuple[Step, ...]
    disjoint: tuple[tuple[Tile, Tile], ...] = ()
