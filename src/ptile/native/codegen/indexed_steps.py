"""The routines of the steps in `ir.indexed_steps`. Each tests the indices that it follows, whatever came before."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import reduce
from typing import Any

from ptile.ir.access import Access
from ptile.ir.formulas import COL, Formula, scalar
from ptile.ir.indexed_steps import COUNT_BITS, SORT_GROUP, Gather, Lookup, Merge, Pack, Scatter, Sort, Verify
from ptile.ir.steps import Step
from ptile.machine.dtypes import DType, i32, i64, u64
from ptile.native.codegen import formulas
from ptile.native.codegen.llvm import Int, element_type, vector_type
from ptile.native.codegen.routine import Grid, Routine

_WIDTH = 8  # of the vectors in which formulas are computed
_MOST_LISTS, _POSITIONS = 4, 1 << 29  # of a merge; no buffer holds so long a list


class Test(Step):
    """A `Verify` that sets the i64 `fault` to 1 or 0. The reference engine words the error."""

    verify: Verify
    fault: Access


class BoundFormula:
    """A formula inside a routine, with the grids that it loads."""

    def __init__(self, code: Routine, formula: Formula) -> None:
        self.code, self.formula = code, code.prepared(formula)
        self.grids = {node: Grid(code, node.data) for node in self.formula.nodes if node.op == "load"}

    def vector(self, row: Int, col: Int, width: int, adjacent: bool = False, **given: str) -> str:
        def leaf(node: Formula) -> str:
            if node.op == "load":
                return self.grids[node].load(row, col, width, adjacent and self.grids[node].dense)
            return given.get(node.op) or self.code.position(col if node.op == "col" else row, width, node.op == "col")

        return formulas.emit(self.code, self.formula, width, leaf, self.code.uniform)

    def element(self, row: Int, col: Int, **given: str) -> str:
        kind = vector_type(self.formula.dtype, 1)
        return self.code.op(f"extractelement {kind} {self.vector(row, col, 1, False, **given)}, i32 0")


def _spans(code: Routine, cols: Int, grids: list[Grid], widths: tuple[int, ...]) -> list[tuple[Int, Int, int]]:
    """Splits a row into (start, stop, width), with vectors as far as the dense grids allow."""
    dense = [grid for grid in grids if grid.dense]
    spans: list[tuple[Int, Int, int]] = []
    done: Int = 0
    for width in sorted({min([w, *(grid.cols.longest_run() for grid in dense)]) for w in widths} - {1}, reverse=True):
        conditions = [c for grid in dense for c in grid.cols.conditions(width, dense=True)]
        stop = code.round_down(cols, width)
        stop = code.select(code.all(conditions), stop, done) if conditions else stop
        spans.append((done, stop, width))
        done = stop
    return [span for span in (*spans, (done, cols, 1)) if span[0] != span[1]]


def _write_test(code: Routine, step: Test) -> None:
    verify = step.verify
    outside = BoundFormula(code, verify.index.convert(u64) >= scalar(verify.limit).convert(u64))
    fault, (rows, cols) = code.parameter("ptr", step.fault), map(code.integer, verify.shape)
    spans = _spans(code, cols, [*outside.grids.values()], (_WIDTH,))
    code.do(f"store i64 0, ptr {fault}")
    with code.loop(0, rows) as row:
        for col, width in code.loops(*spans):
            found = code.op(f"bitcast <{width} x i1> {outside.vector(row.index, col, width, True)} to i{width}")
            with code.when(code.op(f"icmp ne i{width} {found}, 0")):
                code.do(f"store i64 1, ptr {fault}")


class LookupWriter:
    """Writes the routine of a gather or a scatter. It visits the positions in row-major order. A subclass says what
    happens where they hit the table, and miss it.
    """

    def __init__(self, code: Routine, step: Lookup) -> None:
        self.code, self.table = code, Grid(code, step.table)
        self.rows, self.cols = map(code.integer, step.shape)
        self.height, self.width = map(code.integer, step.table.shape)
        self.row, self.col = BoundFormula(code, step.row), None if step.col is None else BoundFormula(code, step.col)
        self.grids = [self.table]

    def hit(self, row: Int, col: Int, width: int, address: str) -> None:
        raise NotImplementedError

    def miss(self, row: Int, col: Int, width: int) -> None:
        """Nothing, unless there is a destination to fill."""

    def write(self) -> None:
        code, line = self.code, self.table.cols
        if self.col is None:
            self._whole_rows()
        elif not line.sizes or line.start != 0:
            self._elements(self.col, line.offset)
        else:  # the levels of a flattened table usually follow on from each other, and then no division is needed
            levels = zip(line.sizes, line.strides, line.strides[1:])
            linear = code.all([code.compare("eq", code.mul(size, stride), outer) for size, stride, outer in levels])
            with code.when(linear):
                self._elements(self.col, lambda col: code.mul(col, line.strides[0]))
            with code.when(_not(code, linear)):
                self._elements(self.col, line.offset)

    def _whole_rows(self) -> None:
        code, table = self.code, self.table
        widths = (code.cpu.vector_bytes * 8 // table.dtype.bits, _WIDTH) if table.dense else ()
        spans = _spans(code, self.cols, self.grids, widths)
        with code.loop(0, self.rows) as row:
            picked = self.row.element(row.index, 0)
            inside = code.compare("ult", picked, self.height)
            with code.when(inside):
                for col, width in code.loops(*spans):
                    self.hit(row.index, col, width, table.address(picked, col))
            with code.when(_not(code, inside)):
                for col, width in code.loops(*spans):
                    self.miss(row.index, col, width)

    def _elements(self, column: BoundFormula, along: Callable[[Int], Int]) -> None:
        code, table = self.code, self.table
        with code.loop(0, self.rows) as row, code.loop(0, self.cols) as col:
            i, j = (formula.element(row.index, col.index) for formula in (self.row, column))
            inside = code.all([code.compare("ult", i, self.height), code.compare("ult", j, self.width)])
            with code.when(inside):
                offset = code.add(table.rows.offset(i), along(j))
                self.hit(row.index, col.index, 1, code.offset(table.pointer, offset, table.kind))
            with code.when(_not(code, inside)):
                self.miss(row.index, col.index, 1)


def _not(code: Routine, condition: str) -> str:
    return code.op(f"xor i1 {condition}, true")


class GatherWriter(LookupWriter):
    """Writes the routine of a `Gather`."""

    def __init__(self, code: Routine, step: Gather) -> None:
        super().__init__(code, step)
        self.dst, self.otherwise = Grid(code, step.dst), BoundFormula(code, step.otherwise)
        self.grids.append(self.dst)

    def hit(self, row: Int, col: Int, width: int, address: str) -> None:
        found = self.code.once(f"load {vector_type(self.dst.dtype, width)}, ptr {address}, align 1")
        self.dst.store(row, col, width, self.dst.dense, found)

    def miss(self, row: Int, col: Int, width: int) -> None:
        self.dst.store(row, col, width, self.dst.dense, self.otherwise.vector(row, col, width))


class ScatterWriter(LookupWriter):
    """Writes the routine of a `Scatter`."""

    def __init__(self, code: Routine, step: Scatter) -> None:
        super().__init__(code, step)
        self.value = BoundFormula(code, step.value)
        self.combine = None if step.combine is None else BoundFormula(code, step.combine)
        self.grids += self.value.grids.values()

    def hit(self, row: Int, col: Int, width: int, address: str) -> None:
        kind, value = vector_type(self.table.dtype, width), self.value.vector(row, col, width, adjacent=True)
        if self.combine is not None:
            old = self.code.once(f"load {kind}, ptr {address}, align 1")
            value = self.combine.vector(row, col, width, old=old, new=value)
        self.code.do(f"store {kind} {value}, ptr {address}, align 1")


def _write_pack(code: Routine, step: Pack) -> None:
    """It tests a vector of elements at once, and then visits the set bits of the result."""
    table, keep, value = Grid(code, step.table), BoundFormula(code, step.keep), BoundFormula(code, step.value)
    (rows, cols), room = map(code.integer, step.shape), code.integer(step.table.cols.count)
    spans = _spans(code, cols, [*keep.grids.values()], (4 * _WIDTH,))
    with code.loop(0, rows) as row:
        count = "0"
        for start, stop, width in spans:
            with code.loop(start, stop, width, [("i64", count)]) as col:
                kept = code.op(f"bitcast <{width} x i1> {keep.vector(row.index, col.index, width, True)} to i{width}")
                bits = code.op(f"zext i{width} {kept} to i64")
                end = code.minimum(code.add(col.values[0], code.call("llvm.ctpop.i64", "i64", ("i64", bits))), room)
                with code.loop(col.values[0], end, 1, [("i64", bits)]) as place:
                    left = place.values[0]
                    lane = code.call("llvm.cttz.i64", "i64", ("i64", left), ("i1", "true"))
                    element = value.element(row.index, code.add(col.index, lane))
                    code.do(f"store {table.kind} {element}, ptr {table.address(row.index, place.index)}, align 1")
                    place.next = [code.op(f"and i64 {left}, {code.sub(left, 1)}")]
                col.next = [str(end)]
            count = col.values[0]


class SortWriter:
    """Writes the routine of a `Sort`, as a rank sort. An element's place is the number of keys that go before its own,
    which vectors count without a branch.
    """

    def __init__(self, code: Routine, step: Sort) -> None:
        self.code, self.dst, self.formulas = (
            code,
            Grid(code, step.dst),
            [BoundFormula(code, step.key), BoundFormula(code, step.value)],
        )
        self.rows, self.cols = map(code.integer, step.dst.shape)
        self.keys, self.values, self.places = (
            code.once(f"alloca {vector_type(dtype, SORT_GROUP)}, align 64") for dtype in (i64, step.value.dtype, i32)
        )

    def write(self) -> None:
        code, dst, counts = self.code, self.dst, vector_type(i32, SORT_GROUP)
        with code.loop(0, self.rows) as row, code.loop(0, self.cols, SORT_GROUP) as group:
            length = code.call("llvm.smin.i64", "i64", ("i64", code.sub(self.cols, group.index)), ("i64", SORT_GROUP))
            self._stage(row.index, group.index, length)
            # The high halves of the keys usually differ, and are cheaper. Then the places add up to 0 + 1 + 2 + ...
            places = self._count(length, i32, lambda own, other, _: other > own)
            total = code.call(f"llvm.vector.reduce.add.v{SORT_GROUP}i32", "i32", (counts, places))
            with code.when(code.op(f"icmp ne i32 {total}, {sum(range(SORT_GROUP))}")):
                self._count(length, i64, lambda own, other, at: (other > own) | (other.eq(own) & (at < COL)))
            with code.loop(0, length) as k:
                place = code.once(f"load i32, ptr {code.offset(self.places, k.index, 'i32')}")
                value = code.once(f"load <1 x {dst.kind}>, ptr {code.offset(self.values, k.index, dst.kind)}, align 1")
                dst.store(row.index, code.add(group.index, code.op(f"zext i32 {place} to i64")), 1, True, value)

    def _stage(self, row: Int, first: Int, length: Int) -> None:
        code = self.code
        code.do(f"store {vector_type(i64, SORT_GROUP)} {formulas.constant(i64.lowest, i64)}, ptr {self.keys}")
        grids = [grid for formula in self.formulas for grid in formula.grids.values()]
        for k, width in code.loops(*_spans(code, length, grids, (_WIDTH,))):
            for formula, memory in zip(self.formulas, (self.keys, self.values)):
                dtype, vector = formula.formula.dtype, formula.vector(row, code.add(first, k), width, True)
                address = code.offset(memory, k, element_type(dtype))
                code.do(f"store {vector_type(dtype, width)} {vector}, ptr {address}, align 1")

    def _count(self, length: Int, dtype: DType, precedes: Callable[[Formula, Formula, Formula], Formula]) -> str:
        """Stores, for every key, how many others precede it, going by as many high bits as `dtype` has.

        `precedes` takes the key, the other, and the other's column.
        """
        code, counts = self.code, vector_type(i32, SORT_GROUP)
        own, other, at, count = (
            Formula("own", dtype),
            Formula("other", dtype),
            Formula("at", i32),
            Formula("count", i32),
        )
        top = (Formula("key", i64) >> 64 - dtype.bits).convert(dtype)
        keys = code.once(f"load {vector_type(i64, SORT_GROUP)}, ptr {self.keys}")
        given = {"own": formulas.emit(code, top, SORT_GROUP, lambda _: keys)}
        given["col"] = code.position(0, SORT_GROUP, True)
        with code.loop(0, length, 1, [(counts, "zeroinitializer")]) as k:
            key = code.once(f"load <1 x i64>, ptr {code.offset(self.keys, k.index, 'i64')}, align 8")
            given |= {
                "other": formulas.splat(code, formulas.emit(code, top, 1, lambda _: key), dtype, SORT_GROUP),
                "count": k.values[0],
            }
            given["at"] = code.position(k.index, SORT_GROUP, False)
            k.next = [
                formulas.emit(code, count + precedes(own, other, at).convert(i32), SORT_GROUP, lambda n: given[n.op])
            ]
        code.do(f"store {counts} {k.values[0]}, ptr {self.places}")
        return k.values[0]


class MergeWriter:
    """Writes the routine of a `Merge`, with no branch that depends on the keys.

    An element's *priority* has its key, then its list, then its position there. The loop carries the priorities of the
    lists' heads, highest first. That of the element after each head is computed a turn early, so that no turn waits
    for a load and a key.
    """

    _START, _LENGTH, _SECOND, _GIVEN = _FIELDS = range(4)  # the words that are kept for each list

    def __init__(self, code: Routine, step: Merge) -> None:
        self.code, self.step, self.key = code, step, BoundFormula(code, step.key)
        self.dst, self.lists = Grid(code, step.dst), [Grid(code, access) for access in step.lists]
        self.lengths = [code.integer(access.cols.count) for access in step.lists]
        self.rows, self.room = map(code.integer, step.dst.shape)
        self.taken = None if step.taken is None else code.parameter("ptr", step.taken)
        self.kind = element_type(step.dst.dtype)
        self.words = code.once(f"alloca i64, i32 {len(self._FIELDS) * (_MOST_LISTS + 1)}")
        self.spare = code.once(f"alloca {self.kind}")  # stands in for an element past the end of a list
        code.do(f"store {self.kind} zeroinitializer, ptr {self.spare}")

    def _state(self, rank: Int) -> str:
        """The words of a list. The first list has the highest `rank`, and the last at least 1."""
        return self.code.offset(self.words, self.code.mul(rank, len(self._FIELDS)), "i64")

    def _priority(self, state: str, place: Int) -> str:
        """`place` has the list's rank above the position. Past the end of the list, it is the lowest number."""
        code, position = self.code, self.code.divmod(place, _POSITIONS)[1]
        inside = code.compare("slt", position, code.word(state, self._LENGTH))
        address = code.offset(code.word(state, self._START, "ptr"), position, self.kind)
        element = code.once(f"load <1 x {self.kind}>, ptr {code.select(inside, address, self.spare, 'ptr')}, align 1")
        key = code.op(f"zext i32 {self.key.element(0, 0, element=element)} to i64")
        return code.select(inside, code.add(code.mul(key, 1 << 32), place), i64.lowest)

    def _inserted(self, priority: str, others: list[str]) -> list[str]:
        """In falling order, as the others are."""
        result = []
        for other in others:
            pair = ("i64", priority), ("i64", other)
            result.append(self.code.call("llvm.smax.i64", "i64", *pair))
            priority = self.code.call("llvm.smin.i64", "i64", *pair)
        return [*result, priority]

    def write(self) -> None:
        code, total = self.code, reduce(self.code.add, self.lengths)
        ranks = range(_MOST_LISTS, _MOST_LISTS - len(self.lists), -1)
        with code.loop(0, self.rows) as row:
            heads: list[str] = []
            for rank, grid, length in zip(ranks, self.lists, self.lengths):
                state = self._state(rank)
                code.set_word(state, self._START, grid.address(row.index, 0), "ptr")
                code.set_word(state, self._LENGTH, length)
                code.set_word(state, self._SECOND, self._priority(state, rank * _POSITIONS + 1))
                code.set_word(state, self._GIVEN, 0)
                heads = self._inserted(self._priority(state, rank * _POSITIONS), heads)
            # Unless the counts are wanted, nothing shows how the merge would go on once `dst` is full.
            turns = code.minimum(total, self.room) if self.taken is None else total
            with code.loop(0, turns, 1, [("i64", head) for head in heads]) as turn:
                turn.next = self._turn(row.index, turn.index, turn.values)
            if self.taken is not None:
                given = (code.word(self._state(rank), self._GIVEN) for rank in ranks)
                fields = [code.mul(count, 1 << COUNT_BITS * k) for k, count in enumerate(given)]
                code.do(f"store i64 {reduce(code.add, fields)}, ptr {self.taken}, align 1")

    def _turn(self, row: Int, turn: Int, heads: list[str]) -> list[str]:
        code, place = self.code, self.code.divmod(heads[0], 1 << 32)[1]
        rank, position = code.divmod(place, _POSITIONS)
        state, going = self._state(rank), code.compare("ne", heads[-1], i64.lowest)
        following = self._inserted(code.word(state, self._SECOND), heads[1:])
        with code.when(going) if self.step.stops_early else nullcontext():
            address = code.offset(code.word(state, self._START, "ptr"), position, self.kind)
            with nullcontext() if self.taken is None else code.when(code.compare("slt", turn, self.room)):
                element = code.once(f"load {self.kind}, ptr {address}, align 1")
                code.do(f"store {self.kind} {element}, ptr {self.dst.address(row, turn)}, align 1")
            code.set_word(state, self._SECOND, self._priority(state, code.add(place, 2)))
            if self.taken is not None:
                code.set_word(state, self._GIVEN, code.add(position, 1))
        return [code.select(going, *pair) for pair in zip(following, heads)] if self.step.stops_early else following


WRITERS: dict[type[Step], Callable[[Routine, Any], None]] = {
    Test: _write_test,
    Gather: lambda code, step: GatherWriter(code, step).write(),
    Scatter: lambda code, step: ScatterWriter(code, step).write(),
    Pack: _write_pack,
    Sort: lambda code, step: SortWriter(code, step).write(),
    Merge: lambda code, step: MergeWriter(code, step).write(),
}
