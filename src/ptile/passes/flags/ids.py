"""Gives flags their event ids, and writes them as calls.

Where ids run short, flags share one, or a set moves down to its wait. Either can only make the order stricter.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ptile.ir.expr import Value, pick
from ptile.ir.program import Call
from ptile.machine.enums import Pipe
from ptile.machine.targets import EVENT_IDS
from ptile.passes.flags.tree import FlagNode, Mark, Node, WorkNode

Pair = tuple[Pipe, Pipe]
_CALLS = {"set": "set_flag", "prime": "set_flag", "wait": "wait_flag", "drain": "wait_flag", "both": "set_wait_flag"}
_PRIVATE = {(Pipe.V, Pipe.S), (Pipe.S, Pipe.V)}  # PTO's library uses id 0 of these inside some instructions


def _stretch(flag: FlagNode) -> tuple[int, int]:
    """The positions between which a flag's id can serve no other."""
    nodes = flag.block.nodes
    if flag.carried:
        return nodes[flag.waited_before].start, nodes[flag.set_after].end
    return nodes[flag.set_after].end + 1, nodes[flag.waited_before].start


class Ids:
    """Allocates event ids to the added flags, as a register allocator would, avoiding the ids that the kernel uses
    itself.

    Each pair of pipes keeps one id spare. A flag that gets no id of its own is set and waited for in one place, with
    that id.
    """

    def __init__(self, works: list[WorkNode], flags: list[FlagNode]) -> None:
        self._free: dict[Pair, list[int]] = {
            (a, b): list(range((a, b) in _PRIVATE, EVENT_IDS - 1))  # the last id is left to libraries
            for a in Pipe
            for b in Pipe
        }
        for order, form in (order for work in works for order in work.orders if len(order[0].pipes) == 2):
            pair = order.pipes[0], order.pipes[1]
            self._free[pair] = [number for number in self._free[pair] if not form.span.low <= number <= form.span.high]
        self._ids: dict[FlagNode, list[int]] = {}
        self._expressions: dict[tuple[int, ...], Value] = {}
        by_pair: dict[Pair, list[FlagNode]] = defaultdict(list)
        for flag in flags:
            if flag.key or not flag.is_adjacent:
                by_pair[flag.source, flag.destination].append(flag)
        for pair, group in by_pair.items():
            self._allocate(sorted(group, key=_stretch), self._free[pair][1:])
        self._keep_low(flags)

    def _allocate(self, flags: list[FlagNode], free: list[int]) -> None:
        """A carried flag's id stays raised between its uses, so other carried flags may use it, but no plain one."""
        nests: dict[Node, list[FlagNode]] = defaultdict(list)
        for flag in flags:
            if flag.carried:
                nests[flag.block.outermost_loop].append(flag)
        taken: set[int] = set()
        for group in nests.values():
            taken |= self._share(group, free)
        self._share([flag for flag in flags if not flag.carried], [n for n in free if n not in taken])

    def _share(self, flags: list[FlagNode], free: list[int]) -> set[int]:
        """Gives each flag the ids that have been idle for longest, and returns all the ids that were used."""
        widest = len(free) if sum(flag.key.slots if flag.key else 1 for flag in flags) <= len(free) else 2
        idle_from = dict.fromkeys(free, -1)
        for flag in flags:
            start, end = _stretch(flag)
            idle = sorted((number for number in free if idle_from[number] < start), key=idle_from.__getitem__)
            if numbers := idle[: min(flag.key.slots, widest) if flag.key else 1]:
                self._ids[flag] = sorted(numbers)
                idle_from |= dict.fromkeys(numbers, end)
        return {number for number in free if idle_from[number] >= 0}

    def _keep_low(self, flags: list[FlagNode]) -> None:
        """Where no flag needs the spare id, the others move down into it."""
        spared = {(flag.source, flag.destination) for flag in flags if flag not in self._ids}
        spared |= {(source, Pipe.S) for source, destination in spared if not self._free[source, destination]}
        for flag, numbers in self._ids.items():
            if (pair := (flag.source, flag.destination)) not in spared:
                self._ids[flag] = [self._free[pair][self._free[pair].index(number) - 1] for number in numbers]

    def calls(self, marks: list[Mark], node: Node) -> list[Call]:
        calls, at_the_loop = [], set()
        for action, flag in marks:
            for op, arguments in self._spell(action, flag):
                if action in ("prime", "drain"):  # once, however many flags share the id
                    if (key := (op, *arguments.values())) in at_the_loop:
                        continue
                    at_the_loop.add(key)
                calls.append(Call(op, 0, arguments, location=node.stmt.location))
        return calls

    def _spell(self, action: str, flag: FlagNode) -> Iterator[tuple[str, dict[str, Any]]]:
        pipes = {"src_pipe": flag.source, "dst_pipe": flag.destination}
        if numbers := self._ids.get(flag):
            op = _CALLS[action]
            for number in numbers if action in ("prime", "drain") else [self._chosen(flag, numbers)]:
                yield op, pipes | {"event_id": number}
        elif action in ("set", "prime"):
            return
        elif flag.source == flag.destination:
            yield "pipe_barrier", {"pipe": flag.source}
        elif free := self._free[flag.source, flag.destination]:
            yield "set_wait_flag", pipes | {"event_id": free[0]}
        elif flag.source != Pipe.S and (free := self._free[flag.source, Pipe.S]):  # the kernel uses every id itself
            yield "set_wait_flag", pipes | {"dst_pipe": Pipe.S, "event_id": free[0]}
        else:
            yield "pipe_barrier", {"pipe": Pipe.ALL}

    def _chosen(self, flag: FlagNode, numbers: list[int]) -> Value:
        if flag.key is None or len(numbers) == 1:
            return numbers[0]
        if (key := (id(flag.key.value), *numbers)) not in self._expressions:
            slot = flag.key.value if len(numbers) == flag.key.slots else flag.key.value % len(numbers)
            self._expressions[key] = (
                slot + numbers[0] if numbers[-1] - numbers[0] < len(numbers) else pick(slot, numbers)
            )
        return self._expressions[key]
