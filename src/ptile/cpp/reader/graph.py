"""The control-flow graph of a function in LLVM's text."""

from collections import defaultdict

from ptile.cpp.reader.llvm_text import BasicBlock, ParsedFunction
from ptile.ir.flow_graph import Graph

_LONG_CHAIN = 8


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


def graph_of(function: ParsedFunction) -> Graph:
    """Traps are checks, and no part of the graph."""
    blocks = function.blocks

    def successors(name: str) -> list[str]:
        return [label for label in blocks[name].body[-1].labels if trap_of(blocks[label]) is None]

    return Graph(next(iter(blocks)), successors)
