"""Where each variable and tile is declared: as late as possible, in a block that holds all its uses."""

from collections.abc import Hashable, Iterator

from ptile.ir.analysis import TileChoices, tiles_of, variables_in, variables_set
from ptile.ir.expr import Op, Var
from ptile.ir.fifo import Fifo
from ptile.ir.program import Assign, Body, Call, Declare, For, If, Program, Section, Stmt, While, bodies, walk
from ptile.ir.tile import Tile

Path = tuple[tuple[int, int], ...]  # from the outside in: which body of the enclosing statement, and where in it


def tile_arrays(program: Program) -> dict[int, tuple[int, ...]]:
    """The lists of tiles that are indexed at run time, and so become arrays, by the number of each member."""
    arrays: dict[int, tuple[int, ...]] = {}
    for stmt in walk(program.body):
        for _, tile in tiles_of(stmt) if isinstance(stmt, Call) else ():
            if isinstance(tile.which, Op) and tile.which.name == "pick":
                members = tuple(number for number in tile.which.args[1:] if isinstance(number, int))
                if len(set(members)) == len(tile.which.args) - 1 and not arrays.keys() & members:
                    arrays |= dict.fromkeys(members, members)
    return arrays


def _first_in_common_block(paths: list[Path]) -> Path:
    """In the innermost block that holds all these places, the statement that holds the first."""
    first, last = min(paths), max(paths)
    depth = 1
    while depth < min(len(first), len(last)) and first[:depth] == last[:depth] and first[depth][0] == last[depth][0]:
        depth += 1
    return first[:depth]


class Scopes:
    """Decides where each C++ declaration goes.

    What needs declaring is a `Var`, a tile's number, an array's numbers, or a `Fifo`.

    `early` has those that are declared, without a value, ahead of a statement. The rest are declared where they are
    first set. `changing` has the variables that are set in more than one place.
    """

    def __init__(self, program: Program, arrays: dict[int, tuple[int, ...]]) -> None:
        self._arrays, self._choices = arrays, TileChoices(program.body)
        self._uses: dict[Hashable, list[Path]] = {}
        self._statements: dict[Path, Stmt] = {}
        self._set: set[Hashable] = set()
        self.changing: set[Hashable] = set()
        self.early: dict[Stmt, list[Hashable]] = {}
        self._visit(program.body, (), 0)
        for item, paths in self._uses.items():
            if item in self._set:
                self._place(item, paths)
        for item, paths in self._uses.items():
            if isinstance(item, Fifo):
                self._place_fifo(item, paths)

    def is_used(self, item: Hashable) -> bool:
        return len(self._uses.get(item, ())) > 1

    def _visit(self, body: Body, outer: Path, which: int, start: int = 0) -> None:
        for position, stmt in enumerate(body, start):
            path = (*outer, (which, position))
            self._statements[path] = stmt
            for item in self._sets(stmt):
                (self.changing if item in self._set else self._set).add(item)
                self._uses.setdefault(item, []).append(path)
            if isinstance(stmt, While):  # its head, its test and its body are one block
                self._visit(stmt.head, path, 0)
                self._read(variables_in((stmt.condition,)), (*path, (0, len(stmt.head))))
                self._visit(stmt.body, path, 0, len(stmt.head) + 1)
                continue
            self._read(self._reads(stmt), path)
            for number, inner in enumerate(bodies(stmt)):
                self._visit(inner, path, number)

    def _read(self, items: Iterator[Hashable], path: Path) -> None:
        for item in items:
            self._uses.setdefault(item, []).append(path)

    def _sets(self, stmt: Stmt) -> tuple[Hashable, ...]:
        if isinstance(stmt, Declare):
            return (self._arrays.get(stmt.tile, stmt.tile),)
        return () if isinstance(stmt, For) else variables_set(stmt)

    def _reads(self, stmt: Stmt) -> Iterator[Hashable]:
        if isinstance(stmt, Call):
            for operand in stmt.arguments.values():
                if isinstance(operand, Tile):
                    yield from (self._arrays.get(number, number) for number in self._choices(operand))
                elif isinstance(operand, Fifo):
                    yield operand
            yield from variables_in(stmt.arguments)
        else:
            yield from variables_in(stmt.values if isinstance(stmt, Assign) else stmt)

    def _place_fifo(self, fifo: Fifo, paths: list[Path]) -> None:
        """Both ends must make and drain it once, so it stands outside all loops and branches."""
        place = _first_in_common_block(paths)
        in_section = isinstance(self._statements[place[:1]], Section)
        self.early.setdefault(self._statements[place[: 1 + in_section]], []).append(fifo)

    def _place(self, item: Hashable, paths: list[Path]) -> None:
        depth = len(place := _first_in_common_block(paths))
        stmt = self._statements.get(place)
        if stmt is None or not self._always_sets(stmt, item):  # then it may keep its value from one trip to the next
            loops = (n for n in range(1, depth) if isinstance(self._statements[place[:n]], For | While))
            stmt = self._statements[place[: next(loops, depth)]]
        elif not bodies(stmt) and not isinstance(item, tuple):
            return
        self.early.setdefault(stmt, []).append(item)

    def _always_sets(self, stmt: Stmt, item: Hashable) -> bool:
        if isinstance(stmt, If):
            return all(any(self._always_sets(inner, item) for inner in body) for body in bodies(stmt))
        reads_itself = isinstance(item, Var) and isinstance(stmt, Assign) and item in {*variables_in(stmt.values)}
        return item in {*self._sets(stmt)} and not reads_itself
