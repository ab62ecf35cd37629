"""Finds the work in a formula that only one side of a select needs, so that a branch can skip it.

A formula has no branches, so one that treats rare values apart pays for them at every element. Compiled code tests the
select's condition first, and takes the *detour* only if some lane of the vector chooses that side. The values are the
same either way, as the work has no effect but its result.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ptile.ir.formulas import Formula

_WORTH = 32  # operations. Skipping fewer would not make up for the test, and for the branches that are mispredicted


class Detour(NamedTuple):
    """Selects with one condition, and the `work` that is needed only for their argument number `side`."""

    selects: list[Formula]
    side: int
    work: list[Formula]


def is_nan_test(node: Formula) -> bool:
    return node.op == "ne" and node.args[0] is node.args[1] and node.args[0].dtype.is_float


def with_detours(nodes: Sequence[Formula], for_nan: bool) -> Iterable[Formula | Detour]:
    """The nodes, which have operands before their users, in such an order again, with some gathered into detours.

    NaN is so rare that `for_nan` makes a detour even of a select that only replaces it with a number.
    """
    if not any(node.op == "select" for node in nodes):
        return nodes
    users: dict[Formula, list[tuple[Formula, int]]] = defaultdict(list)
    for node in nodes:
        for position, arg in enumerate(node.args):
            users[arg].append((node, position))

    def downstream(sources: Sequence[Formula], among: Sequence[Formula]) -> dict[Formula, None]:
        found: dict[Formula, None] = {}
        for node in among:
            if any(arg in found or arg in sources for arg in node.args):
                found[node] = None
        return found

    def detours(among: Sequence[Formula]) -> Iterator[Detour]:
        choices: dict[Formula, list[Formula]] = defaultdict(list)
        for node in among:
            if node.op == "select":
                choices[node.args[0]].append(node)
        for alike in choices.values() if len(among) > _WORTH else ():
            later = downstream(alike, among) if len(alike) > 1 else {}
            selects = [select for select in alike if select not in later]
            for side in (1, 2):
                work: dict[Formula, None] = {}
                for node in reversed(among):
                    uses = users[node] if node.args else []
                    if uses and all(user in work or (position == side and user in selects) for user, position in uses):
                        work[node] = None
                yield Detour(selects, side, [*reversed(work)])

    def ordered(among: Sequence[Formula]) -> Iterator[Formula | Detour]:
        found = [each for each in detours(among) if sum(node.op != "bitcast" for node in each.work) >= _WORTH]
        found += [
            Detour([node], 1, [])
            for node in among
            if for_nan and node.op == "select" and is_nan_test(node.args[0]) and node.args[1].op == "const"
        ]
        if not found:
            yield from among
            return
        best = max(found, key=lambda each: len(each.work))
        after = downstream(best.selects, among)
        moved = {*best.work, *best.selects, *after}
        yield from ordered([node for node in among if node not in moved])
        yield best
        yield from ordered([*after])

    return ordered(nodes)
