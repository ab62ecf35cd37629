"""One core's program as flag insertion sees it: blocks of work that touches memory, in branches and loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from ptile.ir.expr import Value
from ptile.ir.program import Stmt
from ptile.ir.steps import Mode, Order
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import Pipe
from ptile.passes.flags.disjoint import Box
from ptile.passes.flags.forms import Atom, Form, Nest

Moves = list[tuple[Atom, Form]]  # what the variables that join paths become, all at once


class Key(NamedTuple):
    """A run-time value in `range(slots)` that chooses one of several buffers, as `i % 2` does in `tiles[i % 2]`."""

    value: Value
    form: Form
    slots: int


@dataclass(eq=False)
class Touch:
    """One access of an instruction to a buffer or an array.

    It must follow earlier overlapping accesses whose mode is in `follows`, and later accesses see it as having `mode`.
    A FIFO's signals and waits count as accesses too, standing for those of the other core. They are marked `in_step`,
    because they need no barrier against their own pipe.
    """

    work: WorkNode
    space: str | ArrayParam
    mode: Mode | None
    follows: tuple[Mode, ...]
    box: Box | None = None  # without one, all of `areas`, or of the array
    areas: list[range] = field(default_factory=list)  # on chip, the bytes that it cannot leave
    size: int | None = None  # of its tile
    key: Key | None = None
    in_step: bool = False


@dataclass(eq=False)
class FlagNode:
    """A flag that the pass adds: `source` sets it after one node of a block, and `destination` waits for it before
    another.

    A `carried` flag has its wait above its set, so it orders one run of the block after the previous run. With a `key`,
    that is the previous run that chose the same buffer. It is set once before the outermost loop, so that the first
    wait passes, and waited for once after that loop. A flag from a pipe to itself stands for a barrier.
    """

    source: Pipe
    destination: Pipe
    block: BlockNode
    set_after: int
    waited_before: int
    carried: bool = False
    key: Key | None = None

    @property
    def is_adjacent(self) -> bool:
        """Whether it is set and waited for in one place."""
        return self.source == self.destination or (not self.carried and self.set_after == self.waited_before - 1)


class Mark(NamedTuple):
    """One use of an added flag beside a node. `prime` and `drain` are the extra set and wait round the
    outermost loop.
    """

    action: Literal["set", "wait", "both", "prime", "drain"]
    flag: FlagNode


@dataclass(eq=False)
class Node:
    """A statement in the tree: `stmt` of the unexpanded program, which spans the positions from `start` to `end`."""

    stmt: Stmt
    block: BlockNode
    index: int
    start: int
    end: int = 0
    before: list[Mark] = field(default_factory=list)
    after: list[Mark] = field(default_factory=list)

    @property
    def blocks(self) -> Sequence[BlockNode]:
        """The blocks that it holds, unless they lie behind a fence."""
        return ()

    @property
    def works(self) -> Iterator[WorkNode]:
        """Its instructions in program order, without those behind a fence."""
        for block in self.blocks:
            yield from block.works

    @property
    def last(self) -> Stmt:
        """The statement that its `after` marks follow."""
        return self.stmt

    @cached_property
    def ancestry(self) -> list[Node]:
        """The nodes that hold this one, from the outside in, and then itself."""
        return [*self.block.owner.ancestry, self] if self.block.owner else [self]

    @cached_property
    def loops(self) -> list[LoopNode]:
        """The loops of its `ancestry`."""
        return [node for node in self.ancestry if isinstance(node, LoopNode)]


@dataclass(eq=False)
class BlockNode:
    """A sequence of nodes: the whole program, one arm of a branch, or the head or body of a loop."""

    owner: Node | None
    nest: Nest
    nodes: list[Node] = field(default_factory=list)
    moves: Moves = field(default_factory=list)  # at its end

    @property
    def works(self) -> Iterator[WorkNode]:
        for node in self.nodes:
            yield from node.works

    @cached_property
    def outermost_loop(self) -> Node:
        assert self.owner
        return self.owner.loops[0]


@dataclass(eq=False)
class WorkNode(Node):
    """An instruction that touches memory or orders pipes."""

    pipe: Pipe = Pipe.S
    touches: list[Touch] = field(default_factory=list)
    orders: list[tuple[Order, Form]] = field(default_factory=list)  # the kernel's own, each with its id

    @property
    def works(self) -> Iterator[WorkNode]:
        yield self


@dataclass(eq=False)
class BranchNode(Node):
    """An `if`, with a block for each arm."""

    arms: list[BlockNode] = field(default_factory=list)

    @property
    def blocks(self) -> Sequence[BlockNode]:
        return self.arms


@dataclass(eq=False)
class LoopNode(Node):
    """A `for` or `while` loop. Each trip runs `head`, may leave the loop, and then runs `body`."""

    head: BlockNode = field(init=False)
    body: BlockNode = field(init=False)
    entering: Moves = field(default_factory=list)
    leaving: Moves = field(default_factory=list)
    takes_a_trip: bool = False

    @property
    def blocks(self) -> Sequence[BlockNode]:
        return self.head, self.body


@dataclass(eq=False)
class FencedNode(Node):
    """A run of statements, from `stmt` to `last`, that has a barrier of all pipes at each end (see `regions`)."""

    body: BlockNode = field(init=False)

    @property
    def last(self) -> Stmt:
        return self.body.nodes[-1].last
