"""Chooses flags that remove hazards. It uses few, and sets each early and waits for it late, so that pipes overlap.

A flag's set and wait lie in the same block, so they pair up whichever branches are taken and however often loops run.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from ptile.machine.enums import Pipe
from ptile.passes.flags.build_tree import Survey
from ptile.passes.flags.hazards import Hazard, Table
from ptile.passes.flags.tree import BlockNode, FlagNode, Key, LoopNode, Mark, Node, Touch, WorkNode

Clock = dict[Pipe, int]  # for each pipe, the index of the node up to which its work is complete
_CAREFUL_ROUNDS = 6  # after which blocks at every depth get their flags at once, so that cost stays linear
_KEYED_TRIES = 2  # after which an access gets a flag that does not depend on the buffer that is chosen


class Edge(NamedTuple):
    """An order that a block needs: node `later` must follow node `earlier`, whose index is negative in an
    earlier trip.
    """

    source: Pipe
    destination: Pipe
    earlier: int
    later: int
    flag: FlagNode
    hazard: Hazard


def _meeting(hazard: Hazard) -> tuple[BlockNode, int, int, bool]:
    """The block for a hazard's flag, the indices there of the nodes that hold its accesses, and if it is carried."""
    earlier, later = hazard.earlier.work.ancestry, hazard.later.work.ancestry
    for first, second in zip(earlier, later):
        if first.block is not second.block:
            if isinstance(first.block.owner, LoopNode):  # the head and the body of a `while`
                return second.block, second.index - 1, second.index, False
            break
        found = first.block, first.index, second.index, hazard.depth > 0
        if first is not second or (isinstance(first, LoopNode) and 0 < hazard.depth <= len(first.block.nest)):
            break
    return found


def _needed(given: Iterable[Edge], wanted: Iterable[Edge]) -> list[Edge]:
    """The wanted edges that no chain of other edges implies: a transitive reduction.

    Edges are visited in the order of their waits, with a vector clock for each pipe. An edge is implied if its
    destination's clock has already reached its source node.
    """
    edges = [(edge, False) for edge in given] + [(edge, True) for edge in wanted]
    history: dict[Pipe, tuple[list[int], list[Clock]]] = {pipe: ([], [{}]) for pipe in Pipe}
    needed = []
    for edge, optional in sorted(edges, key=lambda pair: (pair[0].later, pair[1], -pair[0].earlier)):
        if history[edge.destination][1][-1].get(edge.source, edge.earlier - 1) >= edge.earlier:
            continue
        if optional:
            needed.append(edge)
        done = edge.later - 1 if edge.flag.is_adjacent else edge.earlier
        times, clocks = history[edge.source]
        told = clocks[bisect_right(times, done)] | {edge.source: done}
        for pipe in history if edge.destination == Pipe.S else (edge.destination,):
            times, clocks = history[pipe]
            times.append(edge.later)
            clocks.append(clocks[-1] | {p: index for p, index in told.items() if index >= clocks[-1].get(p, index)})
    return needed


class Chooser:
    """Adds flags to the tree in rounds, and collects them in `flags`."""

    def __init__(self, survey: Survey, table: Table, extents: Mapping[Touch, Iterable[range]]) -> None:
        self._survey, self._table, self._extents = survey, table, extents
        self.flags: list[FlagNode] = []
        self._stages_of = cache(self._stages)
        self._rounds: Counter[bool] = Counter()
        self._tries: Counter[tuple[Touch, Pipe, BlockNode]] = Counter()

    def add(self, hazards: list[Hazard]) -> None:
        """Adds flags for one round's hazards, which are all between two pipes or all within one.

        Inner blocks go first, since their flags often remove the hazards of outer blocks.
        """
        between_pipes = hazards[0].earlier.work.pipe != hazards[0].later.work.pipe
        by_block: dict[BlockNode, list[tuple[Hazard, int, int, bool]]] = defaultdict(list)
        for hazard in hazards:
            block, earlier, later, carried = _meeting(hazard)
            by_block[block].append((hazard, earlier, later, carried))
        outer = {node.block for block in by_block if block.owner for node in block.owner.ancestry}
        self._rounds[between_pipes] += 1
        for block, found in by_block.items():
            if block not in outer or self._rounds[between_pipes] > _CAREFUL_ROUNDS:
                stages = self._stages_of(block) if between_pipes else [range(k, k + 1) for k in range(len(block.nodes))]
                for edge in self._fewest(block, [self._edge(block, stages, *each) for each in found]):
                    self._tries[edge.hazard.later, edge.source, block] += 1
                    self._place(edge.flag)

    def _edge(
        self, block: BlockNode, stages: list[range], hazard: Hazard, earlier: int, later: int, carried: bool
    ) -> Edge:
        source, destination = hazard.earlier.work.pipe, hazard.later.work.pipe
        if source == destination:
            flag = FlagNode(source, destination, block, later - 1, later)
        else:
            if carried or (earlier >= 0 and stages[earlier][-1] < stages[later][0]):
                earlier, later = stages[earlier][-1], stages[later][0]
            flag = FlagNode(source, destination, block, earlier, later)
            if carried:
                flag.waited_before, flag.carried = min(stages[earlier][0], later), True
            if block.nest and earlier >= 0:
                first, last = min(earlier, flag.waited_before), max(earlier, stages[later][-1])
                flag.key = self._key(hazard, flag, block.nodes[first], block.nodes[last])
        return Edge(source, destination, earlier - len(block.nodes) * carried, later, flag, hazard)

    def _key(self, hazard: Hazard, flag: FlagNode, first: Node, last: Node) -> Key | None:
        """The key of a flag that has one id for each buffer, which is possible if both accesses choose their buffer
        alike.

        Only the next use of the same buffer then waits, and a pipe that runs ahead never sets a flag that is still
        raised.
        """
        keys = [touch.key for touch in (hazard.later, hazard.earlier) if touch.key]
        if (
            len(keys) < 2
            or keys[0].form != keys[1].form
            or self._tries[hazard.later, flag.source, flag.block] >= _KEYED_TRIES
        ):
            return None
        for key, touch in zip(keys, (hazard.later, hazard.earlier)):
            safe = touch.work.block is flag.block or not self._survey.may_fail(key)
            if safe and self._survey.is_steady(key, first, last):
                return key
        return None

    @staticmethod
    def _fewest(block: BlockNode, edges: list[Edge]) -> list[Edge]:
        size = len(block.nodes)
        forward = _needed((), (edge for edge in edges if edge.earlier >= 0 or not edge.hazard.depth))
        given = forward + [edge._replace(earlier=edge.earlier - size, later=edge.later - size) for edge in forward]
        by_key = defaultdict(list)
        for edge in edges:
            if edge.earlier < 0 and edge.hazard.depth:
                by_key[edge.flag.key and edge.flag.key.form].append(edge)
        plain = _needed(given, by_key.pop(None, []))
        return forward + plain + [edge for keyed in by_key.values() for edge in _needed(given + plain, keyed)]

    def _stages(self, block: BlockNode) -> list[range]:
        """For each node, the neighbours that share its flags: they are on one pipe, and feed the same later work."""
        table, nodes = self._table, block.nodes
        consumer: dict[Node, int] = {}
        unread = 0
        for node in nodes:
            for work in node.works:
                for touch in work.touches:
                    if isinstance(touch.space, str) and "read" not in touch.follows:
                        bits = unread & table.clashing(touch, next(iter(self._extents[touch])))[0]
                        unread ^= bits
                        for written in table.touches(bits):
                            consumer.setdefault(written.work, node.index)
            if isinstance(node, WorkNode):
                unread |= table.inside(node)
        stops = list(range(1, len(nodes) + 1))
        for first, second in reversed(list(pairwise(nodes))):
            if first in consumer and second in consumer and stops[consumer[first]] == stops[consumer[second]]:
                assert isinstance(first, WorkNode) and isinstance(second, WorkNode)
                keys = [{touch.key.form for touch in work.touches if touch.key} for work in (first, second)]
                if first.pipe == second.pipe and keys[0] == keys[1]:
                    stops[first.index] = stops[second.index]
        return [range(bisect_right(stops, stop - 1), stop) for stop in stops]

    def _place(self, flag: FlagNode) -> None:
        self.flags.append(flag)
        nodes = flag.block.nodes
        waiting = nodes[flag.waited_before]
        if flag.is_adjacent:
            waiting.before.insert(0, Mark("both", flag))
            return
        waiting.before.insert(0, Mark("wait", flag))
        nodes[flag.set_after].after.append(Mark("set", flag))
        if flag.carried:
            flag.block.outermost_loop.before.append(Mark("prime", flag))
            flag.block.outermost_loop.after.insert(0, Mark("drain", flag))
