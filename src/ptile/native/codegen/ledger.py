"""The code of the steps that keep a `TileLedger`, which lies in the frame.

It is a count of entries, a blank entry, and the entries. Each has two *extents*: the bytes of its tile, and those of
its source if the kernel writes that array. An extent is a range of numbers, with a range for each buffer and array. One
with a pitch is only the first `width` bytes of every `pitch`.

The tiles of entries never overlap, and a loop comes back to the same few. So a step first tries the entry that a search
last found near its address, its *hint*, and searches only if that is another tile's.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable

from ptile.ir.access import Access
from ptile.ir.expr import Value, kind_of, select
from ptile.ir.steps import ExpandedCall
from ptile.ir.tensor import ArrayParam
from ptile.native.codegen.entry import EntryFunction
from ptile.native.codegen.llvm import Int, LlvmFunction
from ptile.native.codegen.routine import Routine
from ptile.native.codegen.scalars import TYPES
from ptile.native.tuning.steps import Forget, Recall, Remember, TileLedger

_ENTRIES = 32  # a tile that finds no room is not noted, so the guess about it fails
_COUNT, _CHOSEN, _BLANK = range(3)  # `chosen` is the address of the entry that a routine picked
_RECIPE, _TILE, _SOURCE, _VALUES = 0, 1, 3, 7  # the words of an entry. One with no recipe is free
_HINTS = 16  # for each buffer and size of tile
_ROOM = 1 << 54  # numbers for each buffer or array, half of them before its start


def _holds(code: LlvmFunction, entry: str, byte: Int) -> list[str]:
    """The conditions for an entry's tile to hold a byte."""
    return [code.compare("sle", code.word(entry, _TILE), byte), code.compare("slt", byte, code.word(entry, _TILE + 1))]


class LedgerWriter:
    """Emits the steps of one ledger into the driver."""

    def __init__(self, entry: EntryFunction, ledger: TileLedger) -> None:
        self.entry, self.code, self._words = entry, entry.code, _VALUES + ledger.words
        self._first = entry.layout.reserve(_BLANK + (_ENTRIES + 2) * self._words)  # the last takes what finds no room
        self._spaces: dict[Hashable, int] = {}
        self._hints: dict[Hashable, int] = defaultdict(lambda: entry.layout.reserve(_HINTS))

    def clear(self) -> None:
        with self.code.loop(0, self.code.word(self._table(), _COUNT)) as loop:
            self.code.set_word(self._entry(self.code, self._table(), loop.index), _RECIPE, 0)
        self.code.set_word("%frame", self._first + _COUNT, 0)

    def step(self, issue: ExpandedCall, step: Forget | Remember | Recall) -> None:
        if isinstance(step, Recall):
            self._recall(issue, step)
            return
        code, extent = self.code, self._extent(issue, step.area, isinstance(step, Forget) and step.unbounded)

        def forget() -> None:
            forgetting = code.module.shared(self._forgetting, self._forgetting)
            code.invoke(forgetting, ("ptr", self._table()), *(("i64", word) for word in extent))

        if isinstance(step, Forget):
            forget()
            return
        source = self._extent(issue, step.source) if step.source else [0] * 4
        words = [step.recipe, *extent[:2], *source, *(self._word(issue, value) for value in step.values)]
        hinted = self._hinted(self._hint(issue, step.area))
        is_same = [code.compare("eq", code.word(hinted, k), at) for k, at in enumerate(extent[:2], _TILE)]
        free = self._unless(hinted, is_same, forget)
        for position, word in enumerate(words):
            code.set_word(free, position, word)

    def _hint(self, issue: ExpandedCall, area: Access) -> str:
        """The word that says how many bytes past the blank entry the hint for an area lies."""
        size = area.tile.nbytes if area.tile else 1
        number = self.entry.values(issue, [area.base // (1 << size.bit_length() - 1) % _HINTS])[0]
        return self.code.offset(self.code.offset("%frame", self._hints[area.space, size], "i64"), number, "i64")

    def _hinted(self, hint: str) -> str:
        return self.code.offset(self._entry(self.code, self._table(), -1), self.code.word(hint, 0))

    def _unless(self, hinted: str, tests: list[str], search: Callable[[], None]) -> str:
        """The hinted entry if it is in use and passes the tests, or else the one that `search` chooses."""
        code, before = self.code, self.code.block
        is_right = code.all([code.compare("ne", code.word(hinted, _RECIPE), 0), *tests])
        with code.when(code.op(f"xor i1 {is_right}, true"), is_rare=True):
            search()
            chosen, inside = code.word(self._table(), _CHOSEN, "ptr"), code.block
        return code.once(f"phi ptr [{hinted}, %{before}], [{chosen}, %{inside}]")

    def _table(self) -> str:
        return self.code.offset("%frame", self._first, "i64")

    def _origin(self, space: Hashable) -> int:
        return self._spaces.setdefault(space, (len(self._spaces) + 1) * _ROOM)

    def _extent(self, issue: ExpandedCall, area: Access, unbounded: bool = False) -> list[Int]:
        """Its start, end, pitch and width."""
        origin, size = self._origin(area.space), area.dtype.bits // 8
        if unbounded:
            return [origin - _ROOM // 2, origin + _ROOM // 2, 0, 0]
        parts: list[Value] = [area.base, area.end(), 0, 0]
        if isinstance(area.space, ArrayParam):
            pitch = area.rows.strides[0] * size
            start, end = (select(pitch < 0, side * _ROOM // 2, at) for side, at in zip((-1, 1), parts))
            parts = [start, end, pitch, area.cols.count * size]
        start, end, pitch, width = self.entry.values(issue, parts)  # type: ignore[assignment]
        return [self.code.add(start, origin), self.code.add(end, origin), pitch, width]  # type: ignore[arg-type,list-item]

    def _word(self, issue: ExpandedCall, value: Value | Access) -> Int:
        if isinstance(value, Access):
            return self.code.add(self._address(value.space), self.entry.values(issue, [value.base])[0])
        return self.code.as_word(TYPES[kind_of(value)], self.entry.values(issue, [value])[0])

    def _address(self, space: Hashable) -> str:
        return self.code.as_word("ptr", self.entry.load(space, "ptr"))

    def _recall(self, issue: ExpandedCall, step: Recall) -> None:
        code, entry = self.code, self.entry
        byte = code.add(entry.values(issue, [step.area.base])[0], self._origin(step.area.space))
        hinted = self._hinted(hint := self._hint(issue, step.area))

        def search() -> None:
            finding = code.module.shared(self._finding, self._finding)
            code.invoke(finding, ("ptr", self._table()), ("i64", byte), ("ptr", hint))

        found, (recipe, offset, *targets) = self._unless(hinted, _holds(code, hinted, byte), search), step.targets
        entry.write(recipe, code.word(found, _RECIPE))
        entry.write(offset, str(code.sub(byte, code.word(found, _TILE))))
        for position, (target, array) in enumerate(zip(targets, step.arrays), _VALUES):
            word = code.word(found, position, TYPES[target.kind])
            entry.write(target, str(code.sub(word, self._address(array))) if array else word)

    def _entry(self, code: LlvmFunction, table: str, number: Int) -> str:
        return code.offset(table, code.add(code.mul(number, self._words), _BLANK + self._words), "i64")

    def _finding(self) -> str:
        """The routine that chooses the entry whose tile holds a byte, or the blank one, and makes that a hint."""
        code = Routine(self.code.module)
        table, byte, hint = (code.parameter(kind, 0) for kind in ("ptr", "i64", "ptr"))
        blank = self._entry(code, table, -1)
        with code.loop(0, code.word(table, _COUNT), 1, [("ptr", blank)]) as loop:
            entry = self._entry(code, table, loop.index)
            tests = [code.compare("ne", code.word(entry, _RECIPE), 0), *_holds(code, entry, byte)]
            loop.next = [code.select(code.all(tests), entry, loop.values[0], "ptr")]
        code.set_word(table, _CHOSEN, loop.values[0], "ptr")
        code.set_word(hint, 0, code.sub(code.as_word("ptr", loop.values[0]), code.as_word("ptr", blank)))
        return code.finish()

    def _forgetting(self) -> str:
        """The routine that frees the entries that meet an extent, and chooses a free one."""
        code = Routine(self.code.module)
        table, (start, end, pitch, width) = code.parameter("ptr", 0), [code.parameter("i64", 0) for _ in range(4)]
        count = code.word(table, _COUNT)

        def meets(entry: str, first: int) -> str:
            low, high = code.word(entry, first), code.word(entry, first + 1)
            return code.all([code.compare("slt", low, end), code.compare("slt", start, high)])

        with code.loop(0, count, 1, [("i64", count)]) as loop:
            entry = self._entry(code, table, loop.index)
            with code.when(meets(entry, _TILE)):
                code.set_word(entry, _RECIPE, 0)
            with code.when(meets(entry, _SOURCE)):  # the two may still be different columns of the same rows
                own_start, own_pitch, own_width = (code.word(entry, _SOURCE + k) for k in (0, 2, 3))
                alike = code.all([code.compare("eq", own_pitch, pitch), code.compare("sgt", pitch, 0)])
                divisor = code.select(alike, pitch, 1)
                rest = code.op(f"srem i64 {code.sub(start, own_start)}, {divisor}")
                column = code.add(rest, code.select(code.compare("slt", rest, 0), divisor, 0))
                tests = [code.compare("sle", own_width, column), code.compare("sle", code.add(column, width), pitch)]
                code.set_word(entry, _RECIPE, code.select(code.all([alike, *tests]), code.word(entry, _RECIPE), 0))
            loop.next = [code.select(code.compare("eq", code.word(entry, _RECIPE), 0), loop.index, loop.values[0])]
        free = self._entry(code, table, loop.values[0])
        code.set_word(free, _RECIPE, 0)
        code.set_word(table, _CHOSEN, free, "ptr")
        is_new = code.all([code.compare("eq", loop.values[0], count), code.compare("slt", count, _ENTRIES)])
        code.set_word(table, _COUNT, code.add(count, code.select(is_new, 1, 0)))
        return code.finish()
