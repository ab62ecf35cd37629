"""Plans for *direct* programs, in which every call is a map from arrays to an array.

If no two such calls write the same byte, they can run in any order. So a plan needs no strands: the survey joins each
call to the one on its left as it goes, and all that remains is to test that the results lie apart. That never lists a
great number of tiny tiles, and is quick enough for every launch of a kernel whose addresses or lengths are in a table.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ptile.ir.expr import Value, Var, all_of, apply, negate
from ptile.ir.program import BLOCK_IDX, BLOCK_NUM, Assign, Body, For, If, Stmt
from ptile.ir.steps import ExpandedCall, Map
from ptile.ir.tensor import ArrayParam
from ptile.native.regroup.plans import MOST_COLUMNS, GroupPlan, PlanStyle
from ptile.native.regroup.records import (
    BLANKS,
    CURSOR,
    FORM,
    LOG,
    NEXT,
    SHAPE,
    WORD,
    RecordLayout,
    Words,
    plus,
    storing,
    varying_axes,
    word,
)
from ptile.native.regroup.strands import lie_apart
from ptile.native.tuning.steps import Log

ENDS, ENDS_BITS = Var("ends"), 15  # the address of the hash table, and the bits of a position in it
_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)  # Fibonacci hashing
_TOUCHED, _LEFT, _NOTE = Var("touched"), Var("left"), Var("note")
_COLS = SHAPE + 1
_TASK = 1 << 15  # elements, about


def is_direct(layout: RecordLayout) -> bool:
    """A map may read the array that it writes, if that can be in place, but no other that is written."""

    def qualifies(step: Map) -> bool:
        changing = (access for access in step.reads if access.space in layout.written)
        return all(access.space is step.dst.space and access.same_elements(step.dst) for access in changing)

    in_arrays = all(isinstance(space, ArrayParam) for space in layout.spaces)
    return (
        in_arrays and layout.has_lanes(1) and all(isinstance(f.step, Map) and qualifies(f.step) for f in layout.forms)
    )


class CallJoiner:
    """Writes the statements with which a survey joins the calls of a direct program, and makes a plan of the result.

    A call's left neighbour is usually the block's previous call, or else the one that the previous block made at this
    point. So the records are linked in the order in which they were touched, and each block walks along that list.
    Where both guesses fail, a hash table may know a record that ends where the call starts. A guess need not be right,
    as the record is then compared word by word.
    """

    def __init__(self, layout: RecordLayout) -> None:
        self._layout, self._size, self._dst = layout, WORD * layout.words, layout.bases.stop - 1
        self._advance = np.zeros((1 + len(layout.forms), layout.words), np.int64)  # from one column to the next
        self._space = np.zeros(1 + len(layout.forms), np.int64)
        self._in_place: list[tuple[int, int]] = []
        for number, (step, _, _) in enumerate(layout.forms, 1):
            self._space[number] = layout.spaces.index(step.dst.space) << 48  # more than any address in it
            for k, access in layout.placed(step):
                is_wide = varying_axes(step, access, 1)[1]
                self._advance[number, layout.bases.start + k] = access.dtype.bits // 8 * is_wide
                if access.space in layout.written and k < len(step.reads):
                    self._in_place.append((number, layout.bases.start + k))

    def logging(self, room: ExpandedCall, form: int, record: Sequence[Value]) -> Body:
        """Widens the call's left neighbour, or else appends its record, after the check that there is `room`."""
        advance, dst, following = self._advance[form].tolist(), self._dst, word(_TOUCHED, NEXT)

        def follows(other: Value, k: int) -> Value:
            return plus(word(other, k), advance[k], word(other, _COLS)) == record[k]

        def note_for(address: Value) -> Value:
            mixed = apply("wmul", plus(address, form), _GOLDEN)
            return plus(ENDS, WORD, apply("ushr", mixed, 64 - ENDS_BITS))

        def unless_found(*statements: Stmt) -> Stmt:
            return If(negate(all_of(follows(_LEFT, FORM), follows(_LEFT, dst))), statements, location=None)

        noted, end = plus(LOG, word(note_for(record[dst]), 0)), plus(record[dst], advance[dst], record[_COLS])
        look_up = Assign((_LEFT, _NOTE), (noted, note_for(end)), location=None)
        adjoins = all_of(_LEFT < CURSOR, *(follows(_LEFT, k) for k in range(len(record)) if k not in (NEXT, _COLS)))
        linked = *record[:NEXT], word(following, NEXT), *record[NEXT + 1 :]
        append = (
            Assign((_LEFT,), (CURSOR,), location=None),
            replace(room, steps=(Log(CURSOR, linked),)),
            *storing(room, _TOUCHED, NEXT, _LEFT),
        )
        return (
            Assign((_LEFT, _NOTE), (_TOUCHED, 0), location=None),
            unless_found(Assign((_LEFT,), (following,), location=None), unless_found(look_up)),
            If(adjoins, storing(room, _LEFT, _COLS, plus(word(_LEFT, _COLS), record[_COLS])), append, location=None),
            Assign((_TOUCHED,), (_LEFT,), location=None),
            If(_NOTE != 0, storing(room, _NOTE, 0, apply("wsub", _LEFT, LOG)), location=None),
        )

    def around(self, block: Body, model: ExpandedCall) -> Iterator[Stmt]:
        """The code of a block. The last one logs all the records again, which joins those that have grown to meet."""
        head, first, old, end = plus(LOG, self._size), plus(LOG, BLANKS * self._size), Var("old"), Var("end")
        record, room = [word(old, k) for k in range(self._layout.words)], replace(model, checks=())
        forms = range(1, len(self._space))
        again = tuple(If(record[FORM] == k, self.logging(room, k, record), location=None) for k in forms)
        rewind = Assign((end, CURSOR, _TOUCHED), (CURSOR, first, head), location=None), *storing(room, head, NEXT, LOG)
        yield from (Assign((_TOUCHED,), (head,), location=None), *block)
        yield If(
            BLOCK_IDX == BLOCK_NUM - 1, (*rewind, For(old, first, end, self._size, again, location=None)), location=None
        )

    def plan(self, calls: Words, style: PlanStyle) -> GroupPlan | None:
        """None if the order of the calls may matter."""
        columns = FORM, SHAPE, _COLS, self._dst, self._layout.pitches.stop - 1
        form, rows, cols, start, pitch = (calls[:, k].copy() for k in columns)
        if any(((form == number) & (calls[:, k] != start)).any() for number, k in self._in_place):
            return None
        space, size = self._space.take(form), self._advance[:, self._dst].take(form)
        order = (space + start).argsort()
        for own in np.split(order, 1 + np.flatnonzero(np.diff(space.take(order)))):
            pitches = (pitch * size).take(own)[(heights := rows.take(own)) > 1]
            if not lie_apart(start.take(own), (cols * size).take(own), heights, pitches):
                return None
        sizes = rows * cols
        begins = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // _TASK, prepend=-1))
        return GroupPlan(style, calls.copy(), begins, np.arange(len(begins)), MOST_COLUMNS)
