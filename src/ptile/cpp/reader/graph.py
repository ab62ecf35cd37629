"""The control-flow graph of a function, and the nesting of blocks and loops that it has.

The method is Ramsey's ("Beyond Relooper", 2022). A block with one way in is written where it is jumped to. Any other
is written after its immediate dominator, so that a jump to it leaves a labelled block. A block that a loop exits to is
written after that loop. This works for every graph whose loops each have one entry, which is all C++ but a `goto`
into a loop.
"""

from collections import defaultdict
from collections.abc import Iterator

from ptile.cpp.reader.llvm_text import BasicBlock, ParsedFunction

_LONG_CHAIN = 8


class IrreducibleLoop(Exception):
    """A loop can be entered in its middle, from the block that this carries."""


def trap_of(block: BasicBlock) -> int | None:
    """The code of the sanitizer's trap, if that is all that the block holds."""
    first = block.body[0]
    code = first.operands[0].value if first.detail == "@llvm.ubsantrap" else None
    return code if isinstance(code, int) else None


def merge_joins(function: ParsedFunction) -> None:
    """Gives a long chain of `else if` one join, where clang gives each `if` its own. Each would cost a flag."""
    blocks, following = function.blocks, dict[str, str]()
    sources: dict[str, list[str]] = defaultdict(list)
    for name, block in blocks.items():
        labels = block.body[-1].labels
        for label in labels:
            sources[label].append(name)
        if len(block.body) == len(labels) == 1 and all(end.startswith("%if.end") for end in (name, *labels)):
            following[name] = labels[0]
    inner = {outer: name for name, outer in following.items() if len(sources[outer]) > 1}
    for last in inner.keys() - following.keys():
        chain = [last]
        while chain[-1] in inner:
            chain.append(inner[chain[-1]])
        for name in chain[1:] if len(chain) > _LONG_CHAIN else ():
            if not set(sources[name]).isdisjoint(sources[last]):
                break
            _merge(blocks, name, last, sources[name])
            sources[last] += sources[name]


def _merge(blocks: dict[str, BasicBlock], name: str, into: str, sources: list[str]) -> None:
    """The block holds only phis and a jump, so only the phis of the block that it jumps to can read its own."""
    own = {phi.name: phi for phi in blocks.pop(name).phis}
    for phi in blocks[into].phis:
        k = phi.labels.index(name)
        source = own.get(str(phi.operands[k].value))
        operands, labels = (source.operands, source.labels) if source else ([phi.operands[k]] * len(sources), sources)
        phi.operands = [*phi.operands[:k], *phi.operands[k + 1 :], *operands]
        phi.labels = [*phi.labels[:k], *phi.labels[k + 1 :], *labels]
    for jump in (blocks[source].body[-1] for source in sources):
        jump.labels = [into if label == name else label for label in jump.labels]


class Graph:
    """The control-flow graph of a function, with the nesting of its loops and branches.

    `loops` has the blocks of each loop, by its header. Traps are checks, and no part of the graph.

    `followers` are the blocks that come after a block's own code, in order, and `exits` those that come after a loop.
    """

    def __init__(self, function: ParsedFunction) -> None:
        self.blocks = function.blocks
        self.order = self._reverse_postorder()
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

    def successors(self, name: str) -> list[str]:
        return [label for label in self.blocks[name].body[-1].labels if trap_of(self.blocks[label]) is None]

    def _reverse_postorder(self) -> list[str]:
        entry = next(iter(self.blocks))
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
