"""The program that carries out plans. Each of its blocks is a task, which reads records and makes their calls."""

from dataclasses import replace

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Value, Var, all_of, apply, minimum
from ptile.ir.formulas import Formula
from ptile.ir.program import BLOCK_IDX, Assign, Body, For, If, every
from ptile.ir.steps import ExpandedCall, Map, Reach, Reduce
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import TileType
from ptile.native import frame
from ptile.native.regroup.batches import WOVEN, may_weave
from ptile.native.regroup.plans import PADDING, PlanStyle
from ptile.native.regroup.records import (
    AHEAD,
    FORM,
    HEIGHT,
    SHAPE,
    WORD,
    CallForm,
    RecordLayout,
    period_of,
    plus,
    shape_of,
    varying_axes,
    word,
    works_by,
)
from ptile.native.regroup.slices import SLICE
from ptile.native.regroup.transposing import TransposedReduce, transposed
from ptile.native.tuning import Tuned
from ptile.native.tuning.steps import Hinted, Prefetch, repeats, with_accesses, with_formulas
from ptile.native.tuning.switches import Pass

_CALLS, _TASKS, _WIDTH = Var("calls"), Var("tasks"), Var("width")
_CALL, _FIRST, _LANES, _ROOM = Var("call"), Var("first lane"), Var("lanes"), Var("room")


def replaying(tuned: Tuned, layout: RecordLayout, style: PlanStyle, coefficients: tuple[Var, ...]) -> Tuned:
    """The program for plans of one style. After the kernel's own arguments, it takes the coefficients, the addresses of
    the calls and of the tasks, and the width of a task.
    """
    program, axis, has_lanes = tuned.program, style.axis or 0, style.axis is not None
    model, depth = replace(next(every(ExpandedCall, program)), checks=()), word(_CALL, SHAPE + 1 - axis)

    def call(form: CallForm, lanes: Value, depth: Value) -> Body:
        step = _widened(form, layout, style.axis, lanes, depth)
        if not has_lanes and may_weave(form.step):  # these are quicker without prefetches
            woven = _widened(form, layout, None, lanes, depth, is_woven=True)
            either = ((replace(model, steps=(Hinted(each),)),) for each in (woven, step))
            return (If(word(_CALL, HEIGHT) > 1, *either, location=None),)
        is_wanted = style.prefetches or (style.axis != 0 and works_by(form.step, 0))
        prefetches = is_wanted and Pass.PREFETCH in tuned.setting.passes
        ahead = tuple(access for access in (*step.reads, step.dst) if isinstance(access.space, ArrayParam))
        if isinstance(lanes, int) and isinstance(depth, int) and prefetches:
            fetches = [
                Prefetch(a.space, plus(a.base, word(_CALL, AHEAD)), lanes * depth * a.dtype.bits // 8)
                for a in ahead
                if isinstance(a.space, ArrayParam) and not (repeats(a.rows) or repeats(a.cols))
            ]
            return (replace(model, steps=(*fetches, Hinted(step, streams=form.streams))),)
        hints = Hinted(step, ahead * prefetches, near=True, streams=form.streams, queued=style.queued and prefetches)
        return (replace(model, steps=(hints,)),)

    choice: Body = ()
    for number, form in reversed(list(enumerate(layout.forms, 1))):
        own = known if isinstance(known := shape_of(form.step)[1 - axis], int) and has_lanes else depth
        body = call(form, _LANES, own)
        if usual := dict(style.usual_columns).get(number):
            rows = SLICE if has_lanes else _LANES
            body = (If(all_of(rows == _LANES, own == usual), call(form, rows, usual), body, location=None),)
        choice = (If(word(_CALL, FORM) == number, body, choice, location=None),) if choice else body
    task, lanes = plus(_TASKS, 3 * WORD, BLOCK_IDX), word(_CALL, SHAPE + axis)
    lanes = minimum(_WIDTH, plus(lanes, -1, _FIRST)) if has_lanes else lanes
    trip = (
        Assign((_LANES, frame.FUEL), (lanes, plus(frame.FUEL, -1, lanes, depth)), location=None),
        If(_LANES > 0, choice, location=None),
    )
    words = layout.words + (0 if has_lanes else layout.operands)
    body = (
        replace(model, steps=(Reach(TileType.Vec, style.scratch),)),
        Assign((_FIRST, _ROOM), (word(task, 2), _WIDTH + PADDING * axis), location=None),
        For(_CALL, _CALLS + word(task, 0), _CALLS + word(task, 1), WORD * words, trip, location=None),
    )
    params = *program.params, *coefficients, _CALLS, _TASKS, _WIDTH
    return Tuned(replace(program, params=params, body=body), tuned.setting, frozenset())


def _widened(
    form: CallForm, layout: RecordLayout, axis: int | None, lanes: Value, depth: Value, is_woven: bool = False
) -> Map | Reduce:
    """The step of a form for the lanes of a task, with `depth` elements in each. Without lanes, those are its rows
    and its columns, and any operand may have several rows, or several columns unless it repeats one.
    """
    step, positions = form.step, {access: k for k, access in layout.placed(form.step)}
    shape, folded = (depth, lanes) if axis else (lanes, depth), step.axis if isinstance(step, Reduce) else None

    def moved(access: Access) -> Access:
        k, (is_tall, is_wide) = positions[access], varying_axes(step, access, axis)
        base, pitch = word(_CALL, layout.bases.start + k), access.rows.strides[0]
        space = access.space if isinstance(access.space, ArrayParam) else TileType.Vec
        if axis is None:
            pitch, is_tall = word(_CALL, layout.pitches.start + k), True
            is_wide = access is step.dst or not repeats(access.cols)
        elif isinstance(space, ArrayParam):
            pitch = pitch if isinstance(pitch, int) else word(_CALL, layout.pitches.start + k)
            base = plus(base, access.dtype.bits // 8, int(is_wide) if axis else pitch, _FIRST)
        else:
            base, pitch = apply("wmul", base, _ROOM), _ROOM if axis else pitch if is_wide else 1
        rows, cols = (1 if access is step.dst and k == folded else count for k, count in enumerate(shape))
        down = Axis(rows, (pitch if is_tall else 0,), usually_dense=axis == 0 and not is_wide)
        if is_woven:
            down = Axis(rows, (pitch, word(_CALL, layout.words + k)), (WOVEN,))
        across = replace(access.cols, count=cols) if period_of(access) else Axis(cols, (int(is_wide),))
        return Access(space, access.dtype, base, down, across)

    def recalled(node: Formula) -> Formula:
        if node.op != "scalar" or node.data not in words:
            return node
        bits = word(_CALL, words[node.data])
        return replace(node, data=apply("f64_from_bits", bits) if node.data.kind == "float" else bits)

    words = {var: k for k, var in enumerate(form.scalars, layout.pitches.stop)}
    wide: Map | Reduce = with_formulas(with_accesses(step, moved), recalled)
    wide = replace(wide, length=shape[wide.axis]) if isinstance(wide, Reduce) else wide
    return transposed(wide) if isinstance(wide, TransposedReduce) else wide
