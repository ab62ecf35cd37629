"""Divides a very long or very deep program into regions, whose flags can be chosen one region at a time.

The analysis of a region costs more than in proportion to it, because its states are as wide as the region. So a part of
the tree that reaches a limit is fenced off by barriers of all pipes. No access is unfinished at such a barrier, so
nothing on one side matters to the other, and the whole cost is in proportion to the program. A device pays for two
barriers on each run of a thousand instructions, or of six nested loops. Smaller kernels are one region, and get none.
"""

from typing import NamedTuple

from ptile.passes.flags.tree import BlockNode, FencedNode, LoopNode, Node

MOST_NODES = 1000
MOST_LOOPS = 6  # nested in one another


class Bulk(NamedTuple):
    """How many nodes a part of the tree has outside its fences, and how deep its loops nest there."""

    nodes: int = 0
    loops: int = 0

    def beside(self, other: "Bulk") -> "Bulk":
        return Bulk(self.nodes + other.nodes, max(self.loops, other.loops))


def divide(root: BlockNode) -> list[FencedNode]:
    """Puts fences into the tree, from its leaves outwards, and returns them in that order."""
    fences: list[FencedNode] = []

    def fenced(block: BlockNode, nodes: list[Node]) -> FencedNode:
        fence = FencedNode(nodes[0].stmt, block, 0, nodes[0].start, nodes[-1].end)
        fence.body = BlockNode(fence, block.nest)
        _adopt(fence.body, nodes)
        fences.append(fence)
        return fence

    def of_node(node: Node) -> Bulk:
        bulk = Bulk(1)
        for block in node.blocks:
            bulk = bulk.beside(of_block(block))
        return Bulk(bulk.nodes, bulk.loops + isinstance(node, LoopNode))

    def of_block(block: BlockNode) -> Bulk:
        kept: list[Node] = []
        run: list[Node] = []
        bulk = Bulk()
        for node in block.nodes:
            own = of_node(node)
            if own.nodes > 2 * MOST_NODES or (own.loops == MOST_LOOPS and block.nest):
                node, own = fenced(block, [node]), Bulk(1)
            if run and bulk.nodes + own.nodes > MOST_NODES:
                kept.append(fenced(block, run))
                run, bulk = [], Bulk()
            run.append(node)
            bulk = bulk.beside(own)
        _adopt(block, kept + run)
        return bulk.beside(Bulk(len(kept)))

    of_block(root)
    return fences


def _adopt(block: BlockNode, nodes: list[Node]) -> None:
    block.nodes = nodes
    for index, node in enumerate(nodes):
        node.block, node.index = block, index
