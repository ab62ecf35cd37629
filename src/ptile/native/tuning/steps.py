"""The steps that passes leave for the driver, and edits of steps."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Value, Var, same
from ptile.ir.formulas import Formula, load
from ptile.ir.program import Call
from ptile.ir.records import Frozen
from ptile.ir.steps import ExpandedCall, Read, Require, Step
from ptile.ir.tensor import ArrayParam

NARROW_ROW = 2048  # bytes; the processor's own prefetching follows longer rows


class Idle(Step):
    """A step that moves no data."""


class Skipped(Idle):
    """A step whose work is not needed. Its scalars are still computed, as that may be an error."""

    step: Step


class Hinted(Step):
    """A `Map`, `Reduce` or `Matmul`, with what may make it faster.

    For each access in `ahead`, the place that it will probably have next time is prefetched, or with `near` its own
    next lines. If `streams` holds, stores bypass the cache. One that `merges` may be put off until other work comes,
    and joined to the next one. `steady` has the loads whose bytes no one writes during the launch, and `thin`
    allows a product of one row its own routine. One that is `queued` may wait for its operands while the scalar code
    goes on; if one step of a program is, all are.
    """

    step: Step
    ahead: tuple[Access, ...] = ()
    near: bool = False
    streams: Value = False
    merges: bool = False
    steady: tuple[Access, ...] = ()
    thin: bool = False
    queued: bool = False


class TableRead(Read):
    """A read from a *table*, which is an array that no one writes during the launch. Other work may pass it."""


class Prefetch(Idle):
    """Asks the cache for `size` bytes from byte `base` of an array. They need not belong to it."""

    array: ArrayParam
    base: Value
    size: int


class Log(Step):
    """Stores integers at the address in `cursor`, and moves that past them. The program must see that there is room."""

    cursor: Var
    values: tuple[Value, ...]


class TileLedger(Frozen):
    """A table that compiled code keeps of the tiles whose contents it can compute again, with `words` for each."""

    words: int


class Forget(Idle):
    """Strikes out the entries that a write to `area` makes untrue: those of its tiles, or those that load its bytes.

    An `unbounded` area may reach any byte of its buffer or array.
    """

    ledger: TileLedger
    area: Access
    unbounded: bool = False


class Remember(Idle):
    """Notes that `area` holds formula number `recipe`, with these values. An access among them stands for its address.

    `source` is what the formula loads from an array that the kernel also writes.
    """

    ledger: TileLedger
    recipe: int
    area: Access
    values: tuple[Value | Access, ...]
    source: Access | None


class Recall(Idle):
    """Looks up the entry whose tile holds the first byte of `area`. It sets the `targets` to the entry's recipe, or to
    0 if there is none; to how far into the tile that byte is; and to the entry's values.

    `arrays` has, for each value that is an address, the array from whose start it is to count.
    """

    ledger: TileLedger
    area: Access
    targets: tuple[Var, ...]
    arrays: tuple[ArrayParam | None, ...]


class Expect(Idle):
    """A guess about the instruction `call`, which the code after it relies on. A rehearsal tests that it holds."""

    condition: Value
    call: Call


def without_work(call: ExpandedCall) -> ExpandedCall:
    """A call of a tuned program, with its checks and its scalars alone."""
    return replace(call, steps=tuple(Skipped(step.step) if isinstance(step, Hinted) else step for step in call.steps))


def needing(call: ExpandedCall, condition: Value) -> ExpandedCall:
    """A call in this one's place that only fails unless the condition holds. Its error is never shown."""
    return replace(call, checks=(Require(condition, "operand", "", (), ""),), steps=())


def with_formulas(step: Any, function: Callable[[Formula], Formula]) -> Any:
    """The step with `function` of each node of its formulas."""
    return replace(
        step, **{name: old.rewritten(function) for name, old in vars(step).items() if isinstance(old, Formula)}
    )


def with_accesses(step: Any, function: Callable[[Access], Access]) -> Any:
    step = with_formulas(step, lambda node: load(function(node.data)) if node.op == "load" else node)
    return step if isinstance(step, Read) else replace(step, dst=function(step.dst))


def identical(a: Access, b: Access) -> bool:
    return (
        a.space == b.space and a.dtype is b.dtype and same((a.base, a.shape), (b.base, b.shape)) and a.same_elements(b)
    )


def without_repeats(step: Any) -> Any:
    """The step with each part of its formulas computed once."""
    known: dict[Hashable, list[Formula]] = {}

    def first(node: Formula) -> Formula:
        equal = identical if node.op == "load" else same
        alike = known.setdefault((node.op, node.dtype, node.args, "" if node.op == "load" else repr(node.data)), [])
        if not (found := [other for other in alike if other.data is node.data or equal(other.data, node.data)]):
            alike.append(node)
        return found[0] if found else node

    return with_formulas(step, first)


def is_dense(axis: Axis) -> bool:
    """Whether neighbouring positions are, or will probably be, neighbours in memory."""
    return same(axis.strides[0], 1) or (axis.usually_dense and not isinstance(axis.strides[0], int))


def repeats(axis: Axis) -> bool:
    return same(axis.strides, (0,))
