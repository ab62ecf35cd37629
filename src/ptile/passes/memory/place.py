"""The memory planner: gives an address to each tile that has none.

While a buffer has room, its tiles lie one after another. Otherwise two tiles may share bytes if they are never live at
the same time. That keeps every value: a tile is live from each write to the last read that can see it, so no other
tile's write falls in between. On a device the pipes must also keep that order, which is why flags are inserted after
this pass.

Finding the tightest layout is NP-hard, so the planner tries first fit in a few orders. It can fail where a layout
exists, and its error tells that case from one in which the live tiles exceed the buffer.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from ptile.errors import Location, PtileError
from ptile.ir.program import Declare, Program, TileDecl, edited
from ptile.machine.enums import Pipe, TileType
from ptile.machine.layouts import FRACTAL_BYTES, round_up
from ptile.machine.targets import A5, BLOCK, SCALING_UNIT, Target
from ptile.passes.cores import split
from ptile.passes.memory.lifetimes import Lifetimes
from ptile.passes.memory.storage import Storage, Storages

Plan = dict[Storage, int]
Conflicts = Mapping[Storage, set[Storage]]
_TILES_SHOWN = 12


def _alignment(target: Target, loc: TileType) -> int:
    if not target.is_device:
        return 2 * BLOCK  # a cache line of the host
    if loc == TileType.Scaling:
        return SCALING_UNIT
    return FRACTAL_BYTES if loc in (TileType.Left, TileType.Right, TileType.Acc) else BLOCK


def _joined(ranges: Iterable[range], unit: int = 1) -> list[range]:
    """In order, with each end rounded up to the unit, and those that touch made one."""
    result: list[range] = []
    for part in sorted(ranges, key=lambda part: part.start):
        stop = round_up(part.stop, unit)
        if result and part.start <= result[-1].stop:
            result[-1] = range(result[-1].start, max(result[-1].stop, stop))
        else:
            result.append(range(part.start, stop))
    return result


def _gap(size: int, taken: Iterable[range], unit: int, addr: int = 0) -> int:
    for used in _joined(taken, unit):
        if addr + size > used.start:
            addr = max(addr, used.stop)
    return addr


def first_gap(tile: TileDecl, taken: list[range], target: Target) -> int:
    spec = tile.spec
    addr, capacity = _gap(spec.nbytes, taken, _alignment(target, spec.loc)), target.capacity[spec.loc]
    if addr + spec.nbytes > capacity:
        message = f"`{tile.name}` needs {spec.nbytes} bytes of {spec.loc}, and {addr} of its {capacity} are taken"
        raise PtileError("capacity", message, "use smaller tiles, or fewer", tile.location)
    return addr


def _conflicts(storages: list[Storage]) -> Conflicts:
    """For each storage, those that are live at some time when it is."""
    conflicts: dict[Storage, set[Storage]] = {storage: set() for storage in storages}
    live: list[tuple[int, int]] = []
    for start, stop, number in sorted((r.start, r.stop, k) for k, s in enumerate(storages) for r in s.live):
        while live and live[0][0] <= start:
            heapq.heappop(live)
        for _, other in live:
            conflicts[storages[number]].add(storages[other])
            conflicts[storages[other]].add(storages[number])
        heapq.heappush(live, (stop, number))
    return conflicts


class Buffer:
    """Plans the addresses in one buffer. A method that finds no plan returns None, and leaves the storage that did not
    fit in `stuck`.
    """

    def __init__(self, target: Target, loc: TileType, storages: Storages) -> None:
        self.target, self.loc, self.capacity, self.unit = target, loc, target.capacity[loc], _alignment(target, loc)
        self.free = [storage for storage in storages.free.values() if storage.loc == loc]
        self.pinned = [storage for storage in storages.pinned if storage.loc == loc]
        self.has_unknown = loc in storages.unknown
        self.reserved = [target.hidden_scratch] if loc == TileType.Vec and target.hidden_scratch else []
        self.stuck: Storage | None = None

    def find(self, storage: Storage, taken: Iterable[range], start: int = 0) -> int | None:
        """The first gap for a storage. If some tile has an unbounded run-time address, the search starts far from 0,
        where those mostly lie.
        """
        unit, taken, end = self.unit, [*taken, *self.reserved], self.capacity
        if self.has_unknown and self.target.is_device:
            size = round_up(storage.size, unit)
            addr = end - size - _gap(size, (range(end - part.stop, end - part.start) for part in taken), unit)
        else:
            addr = _gap(storage.size, taken, unit, max(start, A5.capacity[self.loc] * self.has_unknown))
        if 0 <= addr <= end - storage.size:
            return addr
        self.stuck = storage
        return None

    def _start(self) -> Plan:
        return {storage: storage.pinned for storage in self.pinned if storage.pinned is not None}

    def apart(self) -> Plan | None:
        """A plan in which no two tiles overlap, except for the scratch of different TileOps."""
        plan = self._start()
        taken, unit = _areas(plan, plan), self.unit
        offsets: Plan = {}
        ends: Counter[int | None] = Counter()
        for storage in self.free:  # the scratch of all TileOps lies in one area
            if (scope := storage.tile.scope) is not None:
                offsets[storage] = ends[scope]
                ends[scope] += round_up(storage.size, unit)
        area = [Storage(next(iter(offsets)).tile, max(ends.values()))] if offsets else []
        for storage in [storage for storage in self.free if storage not in offsets] + area:
            if (addr := self.find(storage, taken)) is None:
                return None
            plan |= {part: addr + offset for part, offset in offsets.items()} if storage in area else {storage: addr}
            taken = _joined([*taken, range(addr, addr + storage.size)], unit)
        return plan

    def spread(self, conflicts: Conflicts) -> Plan | None:
        """A plan that shares as few bytes as it can. Sharing makes pipes wait, and least so between tiles that the same
        pipes use.
        """
        plan, cursor = self._start(), 0
        used: dict[frozenset[Pipe] | None, list[range]] = {None: _areas(plan, plan)}
        for storage in sorted(self.free, key=lambda storage: storage.live[0].start):
            busy = _areas(plan, conflicts[storage])
            unlike = [area for pipes, areas in used.items() if pipes != storage.pipes for area in areas]
            alike = used.get(storage.pipes, [])
            choices = (unlike + alike, 0), (unlike + busy, cursor), (unlike + busy, 0), (busy, cursor), (busy, 0)
            addr = next((addr for choice in choices if (addr := self.find(storage, *choice)) is not None), None)
            if addr is None:
                return None
            plan[storage], cursor = addr, round_up(addr + storage.size, self.unit)
            used[storage.pipes] = _joined([*alike, range(addr, cursor)])
        return plan

    def packed(self, conflicts: Conflicts, order: Callable[[Storage], tuple[int, ...]]) -> Plan | None:
        """A plan by first fit, taking the storages in this order."""
        plan = self._start()
        for storage in sorted(self.free, key=order):
            if (addr := self.find(storage, _areas(plan, conflicts[storage]))) is None:
                return None
            plan[storage] = addr
        return plan

    def shared(self, lines: list[Location | None], may_share: bool) -> Plan:
        self.free = [storage for storage in self.free if storage.live]
        if (plan := self.apart()) is not None:
            return plan
        if not may_share and (stuck := self.stuck):
            message = f"{self.loc} has no {stuck.size} unused bytes for the scratch tile that PTO needs here"
            raise PtileError("capacity", message, 'pass a tile as tmp=, or use sync="auto"', stuck.tile.location)
        for storage in self.free + self.pinned:
            storage.live = _joined(storage.live)
        self._refuse_peak(lines)
        conflicts = _conflicts(self.free + self.pinned)
        orders: list[Callable[[Storage], tuple[int, ...]]] = [
            lambda storage: (-storage.size, storage.live[0].start),
            lambda storage: (storage.live[0].start - storage.live[-1].stop, -storage.size),
            lambda storage: (-storage.live[-1].stop, storage.live[0].start),
        ]
        plan = self.spread(conflicts)
        for order in orders:
            plan = self.packed(conflicts, order) if plan is None else plan
        if plan is None:
            stuck = self.stuck
            assert stuck is not None
            message = f"the tiles that are live beside `{stuck.tile.name}` leave no gap of {stuck.size} bytes"
            raise self._error(f"{message} in {self.loc}", [stuck, *conflicts[stuck]], stuck.tile.location)
        return plan

    def _refuse_peak(self, lines: list[Location | None]) -> None:
        storages, room = self.free + self.pinned, self.capacity - sum(map(len, self.reserved))
        sizes = {storage: storage.size for storage in self.free}
        sizes |= {s: max(min(addr + s.size, room) - addr, 0) for s, addr in self._start().items()}
        changes = [(r.start, sizes[s]) for s in storages for r in s.live]
        changes += [(r.stop, -sizes[s]) for s in storages for r in s.live]
        total = peak = when = 0
        for position, change in sorted(changes):
            total += change
            if total > peak:
                peak, when = total, position
        if peak > room:
            live = [storage for storage in storages if any(when in part for part in storage.live)]
            last = [storage for storage in live if storage.pinned is None] or live
            needs = f"{len(live)} tiles are live at once and need" if len(live) > 1 else f"`{live[0].tile.name}` needs"
            message = f"{needs} {peak} bytes of {self.loc}, and {self.target} has {room}"
            error = self._error(message, live, last[-1].tile.location)
            if line := lines[when] if when < len(lines) else None:
                error.details.insert(0, f"live at {line}  {line.text}".rstrip())
            raise error

    def _error(self, message: str, live: list[Storage], location: Location | None) -> PtileError:
        error = PtileError("capacity", message, "use smaller tiles, or finish with some before others start", location)
        live = sorted(live, key=lambda storage: (-storage.size, storage.live[0].start, storage.tile.name))
        for storage in live[:_TILES_SHOWN]:
            pinned = "" if storage.pinned is None else f", at address {storage.pinned}"
            tile = storage.tile
            error.details.append(f"{storage.size:>8} bytes  `{tile.name}` ({tile.spec}{pinned})  {tile.location}")
        if rest := live[_TILES_SHOWN:]:
            error.details.append(f"{sum(storage.size for storage in rest):>8} bytes  in {len(rest)} more")
        for area in self.reserved:
            error.details.append(f"{len(area):>8} bytes  at address {area.start} are scratch for PTO's own library")
        return error


def _areas(plan: Plan, storages: Iterable[Storage]) -> list[range]:
    return [range(plan[storage], plan[storage] + storage.size) for storage in storages if storage in plan]


def place(program: Program, may_share: bool = True) -> Program:
    """Returns the program with an address for every tile. Unless `may_share`, tiles that do not fit side by side are an
    error.
    """
    storages = Storages(program)
    plan: Plan = {}
    lifetimes: list[Lifetimes] = []
    for loc in dict.fromkeys(storage.loc for storage in storages.free.values()):
        buffer = Buffer(program.target, loc, storages)
        if (addresses := buffer.apart()) is None:  # most kernels fit, and are spared the analysis
            lifetimes = lifetimes or [Lifetimes(part, storages) for part in split(program)]
            owner = lifetimes[-1 if loc == TileType.Vec else 0]
            buffer.reserved = buffer.reserved if owner.uses_hidden_scratch else []
            addresses = buffer.shared(owner.lines, may_share)
        plan |= addresses

    addrs = {number: plan.get(storage, 0) for number, storage in storages.free.items()}
    return edited(program, Declare, lambda s: replace(s, addr=addrs.get(s.tile, 0)) if s.addr is None else s)
