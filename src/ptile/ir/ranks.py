"""Operands and steps that reach other ranks.

Another rank's memory is an ordinary view, a whole number of `RANK_PITCH` bytes away from the same place in this rank's.
That is far outside the argument, so only the communication instructions can use such a view.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ptile.errors import PtileError, at_call_site
from ptile.ir.access import Access
from ptile.ir.expr import Value, Var, integer
from ptile.ir.formulas import Formula
from ptile.ir.steps import Await, Step
from ptile.ir.tensor import ArrayParam, GlobalTensor, as_tensor
from ptile.machine.enums import Pipe, WaitCmp

RANK_PITCH = 1 << 40


@dataclass(eq=False, init=False)
class Group:
    """PTO's `ParallelGroup`: a view on each rank of a collective, and the position of the root, which calls it."""

    tensors: tuple[GlobalTensor, ...]
    root: Value

    def __init__(self, tensors: Sequence[Any], root: Value) -> None:
        with at_call_site():
            self.tensors, self.root = tuple(map(as_tensor, tensors)), integer(root, "a group's root")
            if not self.tensors:
                raise PtileError("operand", "a group has no ranks", "give it a view for each rank")


class Far(NamedTuple):
    """An access to another rank's memory: the same place as `access`, on the rank that is `hop` further on."""

    access: Access
    hop: Value


class Communication(Step):
    """A step of a communication instruction. Each names its own pipe, as one instruction may use several. `reads` and
    `writes` leave out which rank is meant.
    """

    pipe: Pipe

    def ends(self, fields: tuple[str, ...]) -> Iterator[Far]:
        """The accesses in its `read_fields` or its `written_fields`, each with its rank."""
        for item in (getattr(self, name) for name in fields):
            yield from (item,) if isinstance(item, Far) else (x if isinstance(x, Far) else Far(x, 0) for x in item)


class Stage(Communication):
    """The use of staging tiles, through which a device passes the data piece by piece. The engines leave them alone."""

    loaded: tuple[Far, ...]
    tiles: tuple[Access, ...]

    read_fields, written_fields = ("loaded",), ("tiles",)


class Deliver(Communication):
    """Sets `dst` from `parts`, folded in turn by `combine`, a formula of the leaves `a` and `b`.

    If `atomic`, what `dst` holds comes first in the fold. On the SDMA pipe it is the core's copy number `event`.
    """

    dst: Far
    parts: tuple[Far, ...]
    combine: Formula | None = None
    atomic: bool = False
    event: Value = 0

    read_fields, written_fields = ("parts",), ("dst",)


class AwaitCopies(Communication):
    """Holds up the core until its asynchronous copies up to number `event` are complete."""

    event: Value


class Notify(Communication):
    """Sets one i32 of global memory, or adds to it, atomically. A barrier's `target` gets what the word held before."""

    word: Far
    value: Value
    adds: bool
    target: Var | None = None

    written_fields = ("word",)


class Poll(Await):
    """Waits until the `comparison` with `value` holds for all the `words`. With a `target`, it only sets that to
    whether they do.
    """

    words: Access = field(kw_only=True)
    comparison: WaitCmp = field(kw_only=True)
    value: Value = field(kw_only=True)
    target: Var | None = field(kw_only=True)

    read_fields = ("words",)

    def __str__(self) -> str:
        assert isinstance(self.words.space, ArrayParam)
        return f"a signal in `{self.words.space.name}` ({self.comparison} {self.value})"
