"""Tiles whose sharing of bytes is meant. The checker warns of a clobber only between different `owners`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ptile.ir.analysis import TileChoices, tiles_of
from ptile.ir.program import Call, Declare, Program, every, walk
from ptile.ir.steps import ExpandedCall, Scratch
from ptile.isa.declare.table import TABLE
from ptile.machine.enums import TileType
from ptile.machine.layouts import TileSpec


def families(program: Program) -> dict[int, int]:
    """For each tile, the first of its family: those that are views of one another, or that are declared to be."""
    choices, groups = TileChoices(program.body), {number: {number} for number in range(len(program.tiles))}
    related: dict[object, list[int]] = {}
    for number, tile in enumerate(program.tiles):
        if tile.family is not None:
            related.setdefault(tile.family, []).append(number)
    for stmt in walk(program.body):
        if isinstance(stmt, Call) and TABLE[stmt.op].moves and len(tiles := list(tiles_of(stmt))) > 1:
            related[stmt] = [number for _, tile in tiles for number in choices(tile)]
    for numbers in related.values():
        joined = set().union(*(groups[number] for number in numbers))
        groups |= dict.fromkeys(joined, joined)
    return {number: min(group) for number, group in groups.items()}


def near_the_end(program: Program) -> frozenset[int]:
    """The views that may pass the end of a device's buffer: their sources lie near it, or at no constant address."""
    tiles, moves = program.tiles, [call for call in every(Call, program) if TABLE[call.op].moves]
    has_views = any(call.op == "tsubview" for call in moves) or any(tile.family is not None for tile in tiles)
    if not (has_views and program.target.is_device):
        return frozenset()
    family, choices = families(program), TileChoices(program.body)
    views = choices.among([call for call in moves if "src" in call.arguments], ("dst",))
    moved = choices.among([call for call in moves if "src" not in call.arguments])
    size: dict[int, int] = defaultdict(int)  # of a family's largest view
    for stmt in every(Declare, program):
        if tiles[stmt.tile].family is not None and not isinstance(stmt.addr, int):
            views.add(stmt.tile)
    for number in views:
        size[family[number]] = max(size[family[number]], tiles[number].spec.nbytes)
    near = {family[number] for number in moved}
    for stmt in every(Declare, program):
        spec, root = tiles[stmt.tile].spec, family[stmt.tile]
        if not isinstance(stmt.addr, int) or stmt.addr + spec.nbytes + size[root] > program.target.capacity[spec.loc]:
            near.add(root)
    return frozenset(number for number in views if family[number] in near)


class _Extent(NamedTuple):
    """The bytes of a buffer that a tile covers."""

    loc: TileType
    start: int
    stop: int

    def holds(self, other: "_Extent") -> bool:
        return self.loc == other.loc and self.start <= other.start and other.stop <= self.stop


def owners(program: Program, lowered: Sequence[Program]) -> dict[int, int | None]:
    """For each tile, a number that it shares with those that hold the same value; None if it is only a window.

    An address says nothing of intent: kernels lay tiles over one another on purpose as often as by mistake. Use does.
    Two tiles that are each given a value and each read are rivals for their bytes. A window is no one's rival. It
    lies inside another tile, and is never read, or only changes what is there, or is one row that moves about.
    Tiles that are the same bytes under different shapes or kinds of valid size are one tile, as after `treshape`.
    """
    family, addresses = families(program), _addresses(program)
    valued, specs = _valued(lowered, family), [tile.spec for tile in program.tiles]
    roots = sorted(set(family.values()))
    extents = {
        k: {_Extent(specs[k].loc, at, at + specs[k].nbytes) for at in addresses[k] if at is not None} for k in roots
    }
    holders: dict[_Extent, list[int]] = defaultdict(list)
    for root in roots:
        for extent in extents[root]:
            holders[extent].append(root)

    @cache
    def around(extent: _Extent) -> list[int]:
        return [root for outer, found in holders.items() if outer.holds(extent) for root in found]

    def is_window(root: int) -> bool:
        moves = len(addresses[root]) > 1 or None in addresses[root]
        if root in valued and not (moves and 1 in (specs[root].rows, specs[root].cols)):
            return False

        def hosts(others: Iterable[int]) -> bool:
            fits = (other for other in others if other != root and specs[other].loc == specs[root].loc)
            return any(root not in valued or _is_line_of(specs[root], specs[other]) for other in fits)

        return all(hosts(around(extent)) for extent in extents[root]) and (None not in addresses[root] or hosts(roots))

    owner: dict[int, int | None] = {root: None if is_window(root) else root for root in roots}
    static = _static_sizes(program)
    for found in holders.values():
        by_dtype: dict[object, list[int]] = defaultdict(list)
        for root in (root for root in found if owner[root] is not None and len(addresses[root]) == 1):
            by_dtype[specs[root].dtype].append(root)
        for alike in by_dtype.values():
            if len({(specs[root], static[root]) for root in alike}) > 1:
                owner |= dict.fromkeys(alike, alike[0])
    return {number: owner[root] for number, root in family.items()}


def _is_line_of(line: TileSpec, matrix: TileSpec) -> bool:
    return line.dtype is matrix.dtype and 1 not in (matrix.rows, matrix.cols) and line.nbytes < matrix.nbytes


def _addresses(program: Program) -> dict[int, set[int | None]]:
    """Where each tile is put. None stands for an address that only the run knows."""
    choices, declared, assigned = TileChoices(program.body), defaultdict(set), defaultdict(set)
    for stmt in walk(program.body):
        if isinstance(stmt, Declare):
            declared[stmt.tile].add(stmt.addr if isinstance(stmt.addr, int) else None)
        elif isinstance(stmt, Call) and stmt.op == "tassign":
            for number in choices.among([stmt]):
                assigned[number].add(at if isinstance(at := stmt.arguments.get("addr"), int) else None)
    return {number: assigned[number] or declared[number] or {None} for number in range(len(program.tiles))}


def _static_sizes(program: Program) -> list[object]:
    """For each tile, which axes of its valid size are constants, and which constants."""
    sizes = {stmt.tile: stmt.valid for stmt in walk(program.body) if isinstance(stmt, Declare)}
    known = [tuple(n if isinstance(n, int) else None for n in sizes.get(k, ())) for k in range(len(program.tiles))]
    typed = program.static_axes or ()
    return [(known[k], tile.static_axes, (k, 0) in typed, (k, 1) in typed) for k, tile in enumerate(program.tiles)]


def _valued(lowered: Sequence[Program], family: Mapping[int, int]) -> set[int]:
    """The families that are both given a value and read, other than by an instruction that updates them in place."""
    given, read = set[int](), set[int]()
    for part in lowered:
        choices = TileChoices(part.body)
        for call in every(ExpandedCall, part):
            reads, writes, scratch = set[int](), set[int](), set[int]()
            for step in call.steps:
                for access, mode in step.accesses():
                    used = scratch if isinstance(step, Scratch) else reads if mode == "read" else writes
                    used.update(family[number] for number in (choices(access.tile) if access.tile else ()))
            scratch -= reads | writes
            given |= writes - reads | scratch
            read |= scratch if call.call.op.startswith("tfillpad") else reads - writes | scratch
    return given & read
