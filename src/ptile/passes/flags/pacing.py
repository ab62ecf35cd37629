"""Bounds how many trips of a loop one pipe can fall behind another.

An index that wraps, as a C `uint32_t` does, comes back to old addresses only after very many trips. By then the old
access has long been complete, if the pipes hand a tile to one another in every trip, and so it needs no flag.

Say that in every trip the pipes P and Q make conflicting accesses to one place on the chip, and that P's access has n
possible extents. Among any n + 1 trips, two use the same extent. The flags order P's access in the first of them before
Q's in the second, and a flag covers all the earlier work of its pipe. So P's work is complete before Q starts its work
of n + 2 trips later. Along a chain of such pairs the bounds add up, also for one that leads from P back to P.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from itertools import permutations, product

from ptile.machine.enums import Pipe
from ptile.passes.flags.tree import BlockNode, LoopNode, Touch, WorkNode

Lags = Mapping[tuple[Pipe, Pipe], float]


def _certain_blocks(block: BlockNode) -> Iterator[BlockNode]:
    """The block, and those in it that run whenever it does."""
    yield block
    for node in block.nodes:
        if isinstance(node, LoopNode) and node.takes_a_trip:
            yield from _certain_blocks(node.body)


def lags(loop: LoopNode, extents: Mapping[Touch, Collection[range]]) -> Lags:
    """For two pipes, the most trips between unfinished work on the first and later work on the second."""
    places: dict[Hashable, dict[Hashable, Touch]] = defaultdict(dict)
    for block in _certain_blocks(loop.body):
        for touch in (touch for node in block.nodes if isinstance(node, WorkNode) for touch in node.touches):
            if isinstance(touch.space, str) and touch.box and touch.box.reach.low == 0:
                places[block, touch.space, touch.box.start][touch.work.pipe, touch.mode] = touch
    found: dict[tuple[Pipe, Pipe], float] = defaultdict(lambda: math.inf)
    for first, second in (pair for touches in places.values() for pair in permutations(touches.values(), 2)):
        if first.work.pipe != second.work.pipe and first.mode in second.follows:
            pipes = first.work.pipe, second.work.pipe
            found[pipes] = min(found[pipes], len(extents[first]) + 2)
    for via, source, destination in product(Pipe, repeat=3):  # Floyd and Warshall's shortest paths
        found[source, destination] = min(found[source, destination], found[source, via] + found[via, destination])
    return found
