"""The program that carries out plans. Each of its blocks is a task, which reads records and makes their calls."""

from dataclasses import replace

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Op, Value, Var, apply, minimum
from ptile.ir.formulas import Formula
from ptile.ir.program import BLOCK_IDX, Assign, Body, For, If, every
from ptile.ir.steps import ExpandedCall, Reach, Reduce
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import TileType
from ptile.native import frame
from ptile.native.regroup.plans import LEAST_LANES, SCRATCH
from ptile.native.regroup.records import FORM, SHAPE, WORD, CallForm, RecordLayout, shape_of, varying_axes
from ptile.native.tuning import Tuned
from ptile.native.tuning.steps import Hinted, with_accesses, with_formulas
from ptile.native.tuning.switches import Pass

_CALLS, _TASKS, _WIDTH = Var("calls"), Var("tasks"), Var("width")
_CALL, _FIRST, _LANES, _ROOM = Var("call"), Var("first lane"), Var("lanes"), Var("room")
_PADDING = 16  # columns, so that the rows of a tile do not all fall in the same sets of the cache


def _word(address: Value, position: int) -> Value:
    return Op("word", (apply("wadd", address, WORD * position),), "int")


def replaying(tuned: Tuned, layout: RecordLayout, axis: int, coefficients: tuple[Var, ...]) -> Tuned:
    """The program for plans with lanes along `axis`. After the kernel's own arguments, it takes the coefficients, the
    addresses of the calls and of the tasks, and the width of a task.
    """
    program, prefetches = tuned.program, Pass.PREFETCH in tuned.setting.passes
    model = replace(next(every(ExpandedCall, program)), checks=())
    choice: Body = ()
    for number, form in reversed(list(enumerate(layout.forms, 1))):
        body: Body = (replace(model, steps=(_widened(form, layout, axis, prefetches),)),)
        choice = (If(_word(_CALL, FORM) == number, body, choice, location=None),) if choice else body
    task = _TASKS + 3 * WORD * BLOCK_IDX
    lanes = Assign((_LANES,), (minimum(_WIDTH, _word(_CALL, SHAPE + axis) - _FIRST),), location=None)
    fuel = Assign((frame.FUEL,), (frame.FUEL - _LANES * _word(_CALL, SHAPE + 1 - axis),), location=None)
    trip = lanes, If(_LANES > 0, (*choice, fuel), location=None)
    body = (
        replace(model, steps=(Reach(TileType.Vec, SCRATCH + SCRATCH // LEAST_LANES * _PADDING),)),
        Assign((_FIRST, _ROOM), (_word(task, 2), _WIDTH + _PADDING * axis), location=None),
        For(_CALL, _CALLS + _word(task, 0), _CALLS + _word(task, 1), WORD * layout.words, trip, location=None),
    )
    params = *program.params, *coefficients, _CALLS, _TASKS, _WIDTH
    return Tuned(replace(program, params=params, body=body), tuned.setting, frozenset())


def _widened(form: CallForm, layout: RecordLayout, axis: int, prefetches: bool) -> Hinted:
    """The step of a form, for the lanes of a task. What was constant across the lanes stays so."""
    step, positions = form.step, {access: k for k, access in layout.placed(form.step)}
    depth = shape_of(step)[1 - axis]
    depth = depth if isinstance(depth, int) else _word(_CALL, SHAPE + 1 - axis)

    def moved(access: Access) -> Access:
        k, (is_tall, is_wide) = positions[access], varying_axes(step, access, axis)
        base, pitch = _word(_CALL, layout.bases.start + k), access.rows.strides[0]
        if isinstance(access.space, ArrayParam):
            space: str | ArrayParam = access.space
            pitch = pitch if isinstance(pitch, int) else _word(_CALL, layout.pitches.start + k)
            base += _FIRST * (int(is_wide) if axis else pitch) * (access.dtype.bits // 8)
        else:
            space, base, pitch = TileType.Vec, base * _ROOM, _ROOM if axis else pitch if is_wide else 1
        across = 1 if isinstance(step, Reduce) and access is step.dst else depth
        rows, cols = (across, _LANES) if axis else (_LANES, across)
        return Access(space, access.dtype, base, Axis(rows, (pitch if is_tall else 0,)), Axis(cols, (int(is_wide),)))

    def recalled(node: Formula) -> Formula:
        if node.op != "scalar" or node.data not in words:
            return node
        word = _word(_CALL, words[node.data])
        return replace(node, data=apply("f64_from_bits", word) if node.data.kind == "float" else word)

    words = {var: k for k, var in enumerate(form.scalars, layout.pitches.stop)}
    wide = with_formulas(with_accesses(step, moved), recalled)
    wide = replace(wide, length=depth) if isinstance(wide, Reduce) else wide
    ahead = tuple(access for access in (*wide.reads, wide.dst) if isinstance(access.space, ArrayParam))
    return Hinted(wide, ahead if prefetches else (), near=True, streams=form.streams)
