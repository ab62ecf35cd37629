"""Each step of a program, as a call of a routine or as a stop for Python."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, cast

from ptile.ir import steps
from ptile.ir.access import Access, flat
from ptile.ir.analysis import steps_in, values_in
from ptile.ir.expr import Expr, Op, Value, all_of, negate, same
from ptile.ir.indexed_steps import Scatter, Verify
from ptile.ir.program import Program
from ptile.ir.steps import ExpandedCall, Step
from ptile.machine.dtypes import f64, i64
from ptile.machine.layouts import round_up
from ptile.native import frame
from ptile.native.codegen import formulas, indexed_steps, matmul, pack_cache, products
from ptile.native.codegen.call_queue import CallQueue
from ptile.native.codegen.entry import EntryFunction, StopSite
from ptile.native.codegen.forms import Callee, Source, StepForm
from ptile.native.codegen.ledger import LedgerWriter
from ptile.native.codegen.llvm import LlvmFunction, element_type, vector_type
from ptile.native.codegen.maps import MapWriter
from ptile.native.codegen.math import legalised
from ptile.native.codegen.matmul import TEMP
from ptile.native.codegen.pack_cache import Shelved
from ptile.native.codegen.prefetch import Predictors
from ptile.native.codegen.reductions import ReduceWriter
from ptile.native.codegen.routine import Ahead, Routine
from ptile.native.codegen.row_merge import COLUMNS, ROWS, RowMerger, widened
from ptile.native.codegen.scalars import TYPES
from ptile.native.tuning.steps import (
    Expect,
    Forget,
    Hinted,
    Log,
    Prefetch,
    Recall,
    Remember,
    Skipped,
    TableRead,
    identical,
)
from ptile.runtime.buffers import HOST_CACHE_LINE

_FRAME = "frame"  # the space of a variable's own slot
_WRITERS: dict[type[Step], Callable[[Routine, Any], None]] = {
    steps.Map: lambda code, step: MapWriter(code, step).write(),
    steps.Reduce: lambda code, step: ReduceWriter(code, step).write(),
    products.Product: lambda code, step: products.ProductWriter(code, step).write(),
    products.ThinProduct: lambda code, step: products.ThinProductWriter(code, step).write(),
    **indexed_steps.WRITERS,
}


class RoutineCalls:
    """Emits the call of a routine for each step. `sizes` collects the working memory that the calls need."""

    def __init__(self, entry: EntryFunction, program: Program) -> None:
        self.entry, self.code, self._core = entry, entry.code, program.core
        self._grows = not program.target.is_device
        self.sizes: dict[str, int] = {}
        self._temp_in_use = 0
        self._recipes: dict[tuple[str, ...], int] = {}
        self._written: dict[Hashable, tuple[StepForm, Callee]] = {}
        self._predictors = Predictors(entry)
        self.merger: RowMerger | None = None
        every = list(steps_in(program))
        self.guesses = any(isinstance(step, Expect) for step in every)
        ledgers = dict.fromkeys(step.ledger for step in every if isinstance(step, Remember))
        self.ledgers = {ledger: LedgerWriter(entry, ledger) for ledger in ledgers}
        if self.code.cpu.is_x86 and any(isinstance(step, Hinted) and step.streams is not False for step in every):
            self.code.module.declare("llvm.x86.sse.sfence", "void", [])  # streamed stores are not ordered without it
            entry.before_leaving.append("call void @llvm.x86.sse.sfence()")
        self.queue: CallQueue | None = None
        if any(isinstance(step, Hinted) and step.queued for step in every):
            self.queue = CallQueue(entry, self._make)
            entry.before_leaving.append(self.queue.flush)

    def catch_up(self) -> None:
        """Makes the calls that wait in the queue, before the driver itself touches what they may."""
        if self.queue:
            self.code.do(self.queue.flush)

    def step(self, issue: ExpandedCall, step: Step) -> None:
        entry, hints = self.entry, step if isinstance(step, Hinted) else Hinted(step)
        step = hints.step
        if type(step) in _WRITERS or isinstance(step, steps.Matmul):
            with self._unless_rehearsing():
                self._work(issue, step, hints)
        elif isinstance(step, Skipped):
            entry.values(issue, [value for value in values_in(step.step) if isinstance(value, Op)])
        elif isinstance(step, Forget | Remember | Recall):
            self.ledgers[step.ledger].step(issue, step)
        elif isinstance(step, Expect):
            entry.stop_if(entry.values(issue, [negate(step.condition)])[0], StopSite("fault", issue, guess=step.call))
        elif isinstance(step, Prefetch):
            first = self.code.offset(entry.load(step.array, "ptr"), entry.values(issue, [step.base])[0])
            for line in range(0, step.size, HOST_CACHE_LINE):
                self.code.prefetch(self.code.offset(first, line))
        elif isinstance(step, Log):
            cursor, *values = entry.values(issue, [step.cursor, *step.values])
            for position, value in enumerate(values):
                self.code.set_word(self.code.op(f"inttoptr i64 {cursor} to ptr"), position, value)
            self.code.available.clear()  # they may be words that were loaded
            entry.store(step.cursor, self.code.add(cursor, 8 * len(values)))
        elif isinstance(step, TableRead) and step.reads[0].dtype.bits >= 8:
            self._look_up(issue, step)
        elif isinstance(step, steps.Read):
            dtype = f64 if step.target.kind == "float" else i64
            with self._unless_rehearsing() if any(isinstance(a.space, str) for a in step.reads) else nullcontext():
                self._call(issue, steps.Map(flat(_FRAME, dtype, entry.layout[step.target] * 8, 1), step.value), hints)
            self.code.available.pop(f"load {TYPES[step.target.kind]}, ptr {entry.slot(step.target)}", None)
        elif isinstance(step, Verify):
            with self._unless_rehearsing():
                self._call(issue, indexed_steps.Test(step, flat(_FRAME, i64, entry.layout[Verify] * 8, 1)), hints)
            self._hand_over_if(self.code.compare("ne", self.code.word("%frame", entry.layout[Verify]), 0), issue, step)
        elif isinstance(step, steps.Reach):
            if isinstance(step.end, Expr):
                end = entry.values(issue, [step.end])[0]
                if self._grows:
                    is_short = self.code.compare("sgt", end, entry.load(frame.size(step.space)))
                    entry.stop_if(is_short, StopSite("step", issue, step=step))
                    end = entry.values(issue, [step.end])[0]  # no register outlasts a stop
                old = entry.load(frame.reach(step.space))
                entry.store(frame.reach(step.space), self.code.select(self.code.compare("sgt", end, old), end, old))
        elif isinstance(step, steps.Inspection):
            self._hand_over_if(entry.scalars.emit(negate(step.sound))[0], issue, step)
        elif isinstance(step, steps.Signal | steps.Await):
            self._hand_over_if(entry.values(issue, [step.when])[0], issue, step)
        elif not isinstance(step, steps.Order | steps.Flush | steps.Scratch):
            self._hand_over_if("true", issue, step)

    def is_real(self) -> str:
        return self.code.compare("eq", self.entry.load(frame.REHEARSES), 0)

    def _unless_rehearsing(self) -> AbstractContextManager[None]:
        return self.code.when(self.is_real()) if self.guesses else nullcontext()

    def _look_up(self, issue: ExpandedCall, step: TableRead) -> None:
        """Without a routine, as a kernel may do this for every tile."""
        code, (element,) = self.code, step.reads
        address = self._evaluated(issue, [element.repeat_row(1).repeat_col(1)])[0]
        loaded = code.once(f"load {vector_type(element.dtype, 1)}, ptr {address}, align 1")
        value = formulas.emit(code, legalised(step.value, code.cpu), 1, lambda _: loaded)
        value = code.op(f"extractelement {vector_type(step.value.dtype, 1)} {value}, i32 0")
        self.entry.store(step.target, value, element_type(step.value.dtype))

    def _hand_over_if(self, condition: str, issue: ExpandedCall, step: Step) -> None:
        """Stops for Python to carry out the step."""
        condition = self.code.all([condition, self.is_real()]) if self.guesses else condition
        self.entry.stop_if(condition, StopSite("step", issue, step=step))

    def _work(self, issue: ExpandedCall, step: Step, hints: Hinted) -> None:
        if isinstance(step, matmul.JoinedMatmul):
            self.code.invoke(
                self.code.module.shared(step, lambda: self._finishing(issue, step, hints)), ("ptr", "%frame")
            )
        elif isinstance(step, steps.Matmul):
            self._matmul(issue, step, hints)
        elif self.merger is None:
            self._call(issue, step, hints)
        else:
            assert isinstance(step, steps.Map)
            rows, cols, pitch = self.entry.values(issue, [*step.dst.shape, step.dst.rows.strides[0]])
            self.entry.write(ROWS, rows)
            self.entry.write(COLUMNS, cols)
            values = [*self._arguments(issue, self._merged(hints)), rows, pitch]
            self.code.invoke(self.merger.add, ("ptr", "%frame"), *zip(self.merger.kinds, values, strict=True))

    def _merged(self, hints: Hinted) -> Callee:
        merged = widened(hints)
        return self._callee(merged.step, merged)

    @contextmanager
    def merging(self, model: Hinted) -> Iterator[None]:
        """Around a stretch of maps like `model`. The one that waits runs wherever the code stops, and at the end."""
        callee = self._merged(model)
        self.merger = RowMerger(self.entry, callee, self._invoke_from)
        self.entry.before_leaving.append(self.merger.flush)
        yield
        self.code.do(self.entry.before_leaving.pop())
        self.merger = None

    def _finishing(self, issue: ExpandedCall, step: steps.Matmul, hints: Hinted) -> str:
        """The routine that multiplies a chain out, which the driver may have to do in many places."""
        inner = copy(self)
        inner.entry = self.entry.subroutine()
        inner.code, inner._predictors = inner.entry.code, Predictors(inner.entry)
        inner._matmul(issue, step, hints)
        return cast(Routine, inner.code).finish()

    def _matmul(self, issue: ExpandedCall, step: steps.Matmul, hints: Hinted) -> None:
        plan, unhinted = matmul.MatmulPlan(step, self.code.cpu), Hinted(step)
        self._need_temp(plan.size)
        self._temp_in_use = plan.size

        def call_all(parts: list[Step], hints: Hinted = unhinted) -> None:
            for part in parts:
                self._call(issue, part, hints)

        def blocked() -> None:
            shelved = [self._pack(issue, packing, hints, side) for side, packing in enumerate(plan.packings)]
            ahead = (plan.product.a, plan.product.b) if hints.ahead and any(shelved) else ()
            call_all([plan.product], replace(unhinted, ahead=ahead))
            for tile in filter(None, shelved):
                self.code.release(tile.pin)

        def thin() -> None:
            call_all(plan.thin[:-1])
            call_all(plan.thin[-1:], hints)

        call_all(plan.before)
        one_row = hints.thin and bool(plan.thin) and (step.most[0] == 1 or step.dst.rows.count == 1)
        if isinstance(one_row, Expr):
            self.code.either(self.entry.values(issue, [one_row])[0], thin, blocked)
        else:
            (thin if one_row else blocked)()
        call_all(plan.after)
        self._temp_in_use = 0

    def _pack(self, issue: ExpandedCall, packing: matmul.Packing, hints: Hinted, side: int) -> Shelved | None:
        """Packs an operand, and says where it is if that may be on the shelf."""
        entry, code = self.entry, self.code
        home = code.offset(entry.load(TEMP, "ptr"), packing.home)
        entry.store(packing.space, home, "ptr")
        callees = [self._callee(step, Hinted(step, hints.ahead, hints.near)) for step in packing.steps]
        sources = [
            parameter for callee in callees for parameter in callee.parameters if not isinstance(parameter[1], Ahead)
        ]
        given = [(k, s) for k, s in sources if not (isinstance(s, Access) and s.space in (TEMP, packing.space))]
        steady = all(any(identical(s, a) for a in hints.steady) for _, s in given if isinstance(s, Access))
        if not (hints.steady and steady and pack_cache.holds(packing.most, len(given))):
            for callee in callees:
                self._invoke(callee, self._arguments(issue, callee))
            return None
        key = [(kind, value) for (kind, _), value in zip(given, self._evaluated(issue, [s for _, s in given]))]
        number = self._recipes.setdefault(tuple(callee.name for callee in callees), len(self._recipes))
        recipe = 2 * number + (self._core == "vector")  # the cores of a block share a shelf
        tile = pack_cache.look_up(entry, recipe, key, entry.values(issue, [packing.size])[0], home, side)
        entry.store(packing.space, tile.place, "ptr")
        with code.when(tile.is_missing):
            for callee in callees:
                self._invoke(callee, self._arguments(issue, callee))
            code.release(tile.pin, code.op(f"and i64 {code.word(tile.pin, 0)}, -2"))  # it is packed now
        return tile

    def _need_temp(self, size: int) -> None:
        self.sizes[TEMP] = max(self.sizes.get(TEMP, 0), size)

    def _callee(self, step: Step, hints: Hinted) -> Callee:
        form = StepForm(step, replace(hints, step=Step(), steady=()))
        if form.key in self._written:
            model, callee = self._written[form.key]
            known = [(kind, form.counterpart(source, model)) for kind, source in callee.parameters]
            if len(parameters := [(kind, source) for kind, source in known if source is not None]) == len(known):
                return Callee(step, callee.name, parameters, hints)
        routine = Routine(self.code.module, hints)
        _WRITERS[type(step)](routine, step)
        self._written[form.key] = form, (callee := Callee(step, routine.finish(), routine.parameters, hints))
        return callee

    def _call(self, issue: ExpandedCall, step: Step, hints: Hinted) -> None:
        callee = self._callee(step, hints)
        self._invoke(callee, self._arguments(issue, callee))

    def _evaluated(self, issue: ExpandedCall, sources: list[Source]) -> list[str]:
        """An access gives its address."""
        entry, plain = self.entry, [source.access if isinstance(source, Ahead) else source for source in sources]
        values = entry.values(issue, [source.base if isinstance(source, Access) else source for source in plain])
        for k, source in enumerate(plain):
            if isinstance(source, Access):
                space = "%frame" if source.space == _FRAME else entry.load(source.space, "ptr")
                values[k] = self.code.offset(space, values[k])
        return values

    def _arguments(self, issue: ExpandedCall, callee: Callee) -> list[str]:
        sources, temp = [source for _, source in callee.parameters], round_up(self._temp_in_use, 64)
        values = self._evaluated(issue, sources)
        for k, source in enumerate(sources):
            if isinstance(source, Ahead):
                values[k] = self._predictors.distance(values[k], (callee.name, k, source.access.space))
            elif isinstance(source, Access) and (clash := _clash(callee.step, source)) is not False:
                assert source.tile is not None
                values[k] = self._set_aside(issue, source, values[k], clash, temp)
                self._need_temp(temp := temp + round_up(source.tile.nbytes, 64))
        return values

    def _invoke(self, callee: Callee, values: list[str]) -> None:
        self._invoke_from(self.code, "%frame", callee, values)

    def _invoke_from(self, code: LlvmFunction, slots: str, callee: Callee, values: list[str]) -> None:
        """In any function that has the frame."""
        (self.queue.add if self.queue and callee.hints.queued else self._make)(code, slots, callee, values)

    def _make(self, code: LlvmFunction, slots: str, callee: Callee, values: list[str]) -> None:
        """Vector adds under one lock are far faster than an atomic operation on each element."""
        if lock := callee.is_atomic and code.word(slots, self.entry.layout[frame.LOCK], "ptr"):
            code.acquire(lock)
        code.invoke(callee.name, *zip(callee.kinds, values))
        if lock:
            code.release(lock)

    def _set_aside(self, issue: ExpandedCall, source: Access, pointer: str, clash: Value, temp: int) -> str:
        """A routine streams, so it reads a copy of a source that its own writes could reach first."""
        code = self.code
        needed, size = self.entry.values(issue, [all_of(clash, negate(source.is_empty)), source.end() - source.base])
        copy = code.offset(self.entry.load(TEMP, "ptr"), temp)
        with code.when(needed):
            self.catch_up()
            code.effect("llvm.memcpy.p0.p0.i64", ("ptr", copy), ("ptr", pointer), ("i64", size), ("i1", 0))
        return code.select(needed, copy, pointer, "ptr")


def _clash(step: Step, source: Access) -> Value:
    """Whether a step's writes may change one of its sources before it is read."""
    if source.tile is None or not any(source is read for read in step.reads):
        return False
    dst = step.writes[0]
    if dst.space != source.space or (source is dst and isinstance(step, Scatter)):
        return False
    meet = all_of(dst.base < source.end(), source.base < dst.end())
    if dst.tile is not None and isinstance(source.base, int) and isinstance(dst.base, int):
        meet = all_of(meet, dst.base < source.base + source.tile.nbytes, source.base < dst.base + dst.tile.nbytes)
    in_place = isinstance(step, steps.Map) and dst.same_elements(source)
    clash = all_of(meet, dst.base != source.base) if in_place else meet
    return False if same(clash, False) else clash
