"""Which values a pointer may come from, as far as the text of its function shows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from ptile.pto.syntax.tree import SyntaxOperation, SyntaxRegion

_LOADS = ("pto.load_scalar", "memref.load", "pto.get_tensor_view_dim", "pto.get_tensor_view_stride", "memref.dim")
_WITH_OFFSET = ("arith.addi", "arith.subi", "arith.andi", "arith.ori")


def _names(op: SyntaxOperation, *roles: str) -> list[str]:
    return [use.name for use in op.uses(*roles)]


def _yielded(region: SyntaxRegion) -> list[str]:
    return _names(region.operations[-1], "values") if region.operations else []


def _handovers(op: SyntaxOperation, blocks: dict[str, SyntaxRegion]) -> Iterator[tuple[list[str], list[str]]]:
    """The names that a loop, a branch or a jump gives values to, each list with the names of those values."""
    arguments = [[argument.name for argument in region.arguments] for region in op.regions]
    ends = list(map(_yielded, op.regions))
    if op.name == "scf.for" and ends:
        carried = arguments[0][1:]
        yield from ((carried, _names(op, "values")), (carried, ends[0]), (op.results, carried))
    elif op.name == "scf.while" and len(ends) == 2:
        yield from zip((arguments[0], arguments[1], op.results, arguments[0]), (_names(op, "values"), ends[0], *ends))
    elif op.name in ("cf.br", "cf.cond_br"):
        for role in ("values", "otherwise"):
            if block := blocks.get(str(op.attributes.get(role))):
                yield [argument.name for argument in block.arguments], _names(op, role)
    else:
        yield from ((op.results, end) for end in ends)


class Origins:
    """The edges from each value of a function to those that it is made of. A reused name has more edges."""

    def __init__(self, operations: Sequence[SyntaxOperation]) -> None:
        self._bases: dict[str, list[str]] = defaultdict(list)
        self._offsets: dict[str, list[str]] = defaultdict(list)  # second operands, which are seldom the address
        blocks: dict[str, SyntaxRegion] = {
            str(op.attributes.get("name")): region
            for op in operations
            if op.name == "cf.block"
            for region in op.regions
        }
        for op in operations:
            for targets, values in _handovers(op, blocks):
                for target, value in zip(targets, values):
                    self._bases[target].append(value)
            for result in op.results if not op.regions and op.name not in _LOADS else ():
                self._bases[result] += _names(op, "source", "a", "values")
                (self._offsets if op.name in _WITH_OFFSET else self._bases)[result] += _names(op, "b")

    def of(self, name: str, is_end: Callable[[str], bool], with_offsets: bool = True) -> list[str]:
        """The names that pass the test, and from which a path leads to this one through none that do."""
        seen, pending = {name: None}, [name]
        while pending:
            if not is_end(last := pending.pop()):
                earlier = self._bases[last] + self._offsets[last] * with_offsets
                pending += (new := [each for each in dict.fromkeys(earlier) if each not in seen])
                seen |= dict.fromkeys(new)
        return list(filter(is_end, seen))
