"""The control-flow graph of a function, and the nesting of blocks and loops that it has.

The method is Ramsey's ("Beyond Relooper", 2022). A block with one way in is written where it is jumped to. Any other
is written after its immediate dominator, so that a jump to it leaves a labelled block. A block that a loop exits to is
written after that loop. This works for every graph whose loops each have one entry, which is all C++ but a `goto`
into a loop.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence


class IrreducibleLoop(Exception):
    """A loop can be entered in its middle, from the block that this carries."""


class Graph:
    """The control-flow graph of a function, with the nesting of its loops and branches.

    `successors` gives the blocks that a block may jump to. `order` has those that `entry` leads to, and only a jump to
    the header of a loop goes backwards in it. `loops` has the blocks of each loop, by its header.

    `followers` are the blocks that come after a block's own code, in order, and `exits` those that come after a loop.
    """

    def __init__(self, entry: str, successors: Callable[[str], Sequence[str]]) -> None:
        self.successors = successors
        self.order = self._reverse_postorder(entry)
        self._rank = {name: k for k, name in enumerate(self.order)}
        self.predecessors: dict[str, list[str]] = defaultdict(list)
        for name in self.order:
            for successor in self.successors(name):
                self.predecessors[successor].append(name)
        self._dominator: dict[str, str] = {}
        self.loops: dict[str, set[str]] = {}
        self.followers: dict[str, list[str]] = defaultdict(list)
        self.exits: dict[str, list[str]] = defaultdict(list)
        self._find_dominators()
        self._find_loops()
        self._place_joins()

    def _reverse_postorder(self, entry: str) -> list[str]:
        seen, order = {entry}, []
        stack: list[tuple[str, Iterator[str]]] = [(entry, reversed(self.successors(entry)))]
        while stack:
            if (name := next((name for name in stack[-1][1] if name not in seen), None)) is None:
                order.append(stack.pop()[0])
            else:
                seen.add(name)
                stack.append((name, reversed(self.successors(name))))
        return order[::-1]

    def _earlier(self, name: str) -> list[str]:
        return [other for other in self.predecessors[name] if self._rank[other] < self._rank[name]]

    def _find_dominators(self) -> None:
        """A jump back goes to a dominator, so it cannot change one, and one pass in order is enough."""
        for name in self.order[1:]:
            common, *others = self._earlier(name)
            for other in others:
                while common != other:
                    common, other = sorted((common, other), key=self._rank.__getitem__)
                    other = self._dominator[other]
            self._dominator[name] = common

    def _find_loops(self) -> None:
        for header in self.order:
            stack = [name for name in self.predecessors[header] if self._rank[name] >= self._rank[header]]
            if stack:
                self.loops[header] = inside = {header}
                while stack:
                    if (name := stack.pop()) not in inside:
                        if self._rank[name] < self._rank[header]:
                            raise IrreducibleLoop(name)
                        inside.add(name)
                        stack += self.predecessors[name]

    def _place_joins(self) -> None:
        around: dict[str, list[str]] = defaultdict(list)  # each block's loops, from the outermost in
        for header, inside in self.loops.items():
            for name in inside:
                around[name].append(header)
        for name in self.order[1:]:
            dominator = self._dominator[name]
            if left := [header for header in around[dominator] if name not in self.loops[header]]:
                self.exits[left[0]].append(name)
            elif len(self._earlier(name)) > 1:
                self.followers[dominator].append(name)
