"""Each step of a program, as a call of a routine or as a stop for Python."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from ptile.ir import steps
from ptile.ir.access import Access, flat
from ptile.ir.analysis import values_in
from ptile.ir.expr import Expr, Op, Value, all_of, negate, same
from ptile.ir.indexed_steps import Scatter, Verify
from ptile.ir.program import For, Program, Stmt, While, bodies, walk
from ptile.ir.steps import ExpandedCall, Step
from ptile.machine.dtypes import f64, i64
from ptile.machine.layouts import round_up
from ptile.native import frame
from ptile.native.codegen import indexed_steps, matmul, pack_cache, products
from ptile.native.codegen.entry import EntryFunction, StopSite
from ptile.native.codegen.maps import write_map
from ptile.native.codegen.matmul import TEMP
from ptile.native.codegen.prefetch import predicted
from ptile.native.codegen.reductions import write_reduce
from ptile.native.codegen.routine import Ahead, Routine
from ptile.native.codegen.row_merge import RowMerger
from ptile.native.codegen.scalars import TYPES
from ptile.native.tuning.steps import Hinted, Log, Skipped, identical

_FRAME = "frame"  # the space of a variable's own slot
_WRITERS: dict[type[Step], Callable[[Routine, Any], None]] = {
    steps.Map: write_map,
    steps.Reduce: write_reduce,
    products.Product: products.write_product,
    products.ThinProduct: products.write_thin_product,
    **indexed_steps.WRITERS,
}


class Callee(NamedTuple):
    """A step, with the routine that carries it out and that routine's name."""

    step: Step
    routine: Routine
    name: str


def _hinted(stmts: Iterator[Stmt]) -> Iterator[Hinted]:
    return (step for stmt in stmts if isinstance(stmt, ExpandedCall) for step in stmt.steps if isinstance(step, Hinted))


class RoutineCalls:
    """Emits the call of a routine for each step. `sizes` collects the working memory that the calls need."""

    def __init__(self, entry: EntryFunction, program: Program) -> None:
        self.entry, self.code, self._core = entry, entry.code, program.core
        self._grows = not program.target.is_device
        self.sizes: dict[str, int] = {}
        self._temp_in_use = 0
        self._recipes: dict[tuple[str, ...], int] = {}
        self._mergers: dict[Hinted, tuple[Callee, RowMerger]] = {}
        if self.code.cpu.is_x86 and any(step.streams is not False for step in _hinted(walk(program.body))):
            self.code.module.declare("llvm.x86.sse.sfence", "void", [])  # streamed stores are not ordered without it
            entry.before_leaving.append("call void @llvm.x86.sse.sfence()")

    def step(self, issue: ExpandedCall, step: Step) -> None:
        entry, hints = self.entry, step if isinstance(step, Hinted) else Hinted(step)
        step = hints.step
        if hints.merges:
            callee, merger = self._mergers[hints]
            merger.add(issue, lambda: self._arguments(issue, callee))
        elif type(step) in _WRITERS:
            self._call(issue, step, hints)
        elif isinstance(step, steps.Matmul):
            self._matmul(issue, step, hints)
        elif isinstance(step, Skipped):
            entry.values(issue, [value for value in values_in(step.step) if isinstance(value, Op)])
        elif isinstance(step, Log):
            cursor, *values = entry.values(issue, [step.cursor, *step.values])
            for position, value in enumerate(values):
                self.code.set_word(self.code.op(f"inttoptr i64 {cursor} to ptr"), position, value)
            entry.store(step.cursor, self.code.add(cursor, 8 * len(values)))
        elif isinstance(step, steps.Read):
            dtype = f64 if step.target.kind == "float" else i64
            self._call(issue, steps.Map(flat(_FRAME, dtype, entry.layout[step.target] * 8, 1), step.value), hints)
            self.code.available.pop(f"load {TYPES[step.target.kind]}, ptr {entry.slot(step.target)}", None)
        elif isinstance(step, Verify):
            self._call(issue, indexed_steps.Test(step, flat(_FRAME, i64, entry.layout[Verify] * 8, 1)), hints)
            fault = self.code.word("%frame", entry.layout[Verify])
            entry.stop_if(self.code.compare("ne", fault, 0), StopSite("step", issue, step=step))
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
            entry.stop_if(entry.scalars.emit(negate(step.sound))[0], StopSite("step", issue, step=step))
        elif isinstance(step, steps.Signal | steps.Await):
            entry.stop_if(entry.values(issue, [step.when])[0], StopSite("step", issue, step=step))
        elif not isinstance(step, steps.Order | steps.Flush | steps.Scratch):
            entry.stop_if("true", StopSite("step", issue, step=step))

    @contextmanager
    def merging(self, loop: Stmt) -> Iterator[None]:
        """Around a loop: if it puts a map off, that runs wherever the code stops inside the loop, and after it."""
        inside = [stmt for body in bodies(loop) for stmt in walk(body)]
        innermost = not any(isinstance(stmt, For | While) for stmt in inside)
        hints = next((step for step in _hinted(iter(inside)) if step.merges), None) if innermost else None
        if hints is None:
            yield
            return
        assert isinstance(hints.step, steps.Map)
        merger = RowMerger(self.entry, hints.step)
        callee = self._callee(merger.step, replace(hints, near=True))
        self._mergers[hints] = callee, merger
        self.entry.before_leaving.append(merger.prepare(callee.routine, callee.name))
        yield
        self.code.do(self.entry.before_leaving.pop())

    def _matmul(self, issue: ExpandedCall, step: steps.Matmul, hints: Hinted) -> None:
        plan, unhinted = matmul.MatmulPlan(step, self.code.cpu), Hinted(step)
        self._need_temp(plan.size)
        self._temp_in_use = plan.size

        def call_all(parts: list[Step], hints: Hinted = unhinted) -> None:
            for part in parts:
                self._call(issue, part, hints)

        def blocked() -> None:
            shelved = [self._pack(issue, packing, hints) for packing in plan.packings]
            ahead = (plan.product.a, plan.product.b) if hints.ahead and any(shelved) else ()
            call_all([plan.product], replace(unhinted, ahead=ahead))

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

    def _pack(self, issue: ExpandedCall, packing: matmul.Packing, hints: Hinted) -> bool:
        """Whether the operand may be on the shelf."""
        entry, code = self.entry, self.code
        home = code.offset(entry.load(TEMP, "ptr"), packing.home)
        entry.store(packing.space, home, "ptr")
        callees = [self._callee(step, Hinted(step, hints.ahead, near=True)) for step in packing.steps]
        sources = [parameter for callee in callees for parameter in callee.routine.parameters]
        given = [(k, s) for k, s in sources if not (isinstance(s, Access) and s.space in (TEMP, packing.space))]
        steady = all(any(identical(s, a) for a in hints.steady) for _, s in given if isinstance(s, Access))
        if not (hints.steady and steady and pack_cache.holds(packing.size, len(given))):
            for callee in callees:
                self._invoke(callee, self._arguments(issue, callee))
            return False
        key = [(kind, value) for (kind, _), value in zip(given, self._evaluated(issue, [s for _, s in given]))]
        number = self._recipes.setdefault(tuple(callee.name for callee in callees), len(self._recipes))
        recipe = 2 * number + (self._core == "vector")  # the cores of a block share a shelf
        place, missing = pack_cache.look_up(entry, recipe, key, packing.size, home)
        entry.store(packing.space, place, "ptr")
        with code.when(missing):
            for callee in callees:
                self._invoke(callee, self._arguments(issue, callee))
        return True

    def _need_temp(self, size: int) -> None:
        self.sizes[TEMP] = max(self.sizes.get(TEMP, 0), size)

    def _callee(self, step: Step, hints: Hinted) -> Callee:
        routine = Routine(self.code.module, hints)
        _WRITERS[type(step)](routine, step)
        return Callee(step, routine, routine.finish())

    def _call(self, issue: ExpandedCall, step: Step, hints: Hinted) -> None:
        callee = self._callee(step, hints)
        self._invoke(callee, self._arguments(issue, callee))

    def _evaluated(self, issue: ExpandedCall, sources: list[Value | Access | Ahead]) -> list[str]:
        """An access gives its address."""
        entry, plain = self.entry, [source.access if isinstance(source, Ahead) else source for source in sources]
        values = entry.values(issue, [source.base if isinstance(source, Access) else source for source in plain])
        for k, source in enumerate(plain):
            if isinstance(source, Access):
                space = "%frame" if source.space == _FRAME else entry.load(source.space, "ptr")
                values[k] = self.code.offset(space, values[k])
        return values

    def _arguments(self, issue: ExpandedCall, callee: Callee) -> list[str]:
        sources, temp = [source for _, source in callee.routine.parameters], round_up(self._temp_in_use, 64)
        values = self._evaluated(issue, sources)
        for k, source in enumerate(sources):
            if isinstance(source, Ahead):
                values[k] = predicted(self.entry, values[k])
            elif isinstance(source, Access) and (clash := _clash(callee.step, source)) is not False:
                assert source.tile is not None
                values[k] = self._set_aside(issue, source, values[k], clash, temp)
                self._need_temp(temp := temp + round_up(source.tile.nbytes, 64))
        return values

    def _invoke(self, callee: Callee, values: list[str]) -> None:
        code, atomic = self.code, isinstance(callee.step, steps.Map | Scatter) and callee.step.atomic
        if atomic:
            self._lock()
        code.invoke(callee.name, *((kind, value) for (kind, _), value in zip(callee.routine.parameters, values)))
        if atomic:
            code.do(f"store atomic i64 0, ptr {self.entry.load(frame.LOCK, 'ptr')} release, align 8")

    def _set_aside(self, issue: ExpandedCall, source: Access, pointer: str, clash: Value, temp: int) -> str:
        """A routine streams, so it reads a copy of a source that its own writes could reach first."""
        code = self.code
        needed, size = self.entry.values(issue, [all_of(clash, negate(source.is_empty)), source.end() - source.base])
        copy = code.offset(self.entry.load(TEMP, "ptr"), temp)
        with code.when(needed):
            code.effect("llvm.memcpy.p0.p0.i64", ("ptr", copy), ("ptr", pointer), ("i64", size), ("i1", 0))
        return code.select(needed, copy, pointer, "ptr")

    def _lock(self) -> None:
        """One lock for the process. Vector adds under it are far faster than an atomic operation on each element."""
        code, lock = self.code, self.entry.load(frame.LOCK, "ptr")
        spin, held = code.fresh("spin"), code.fresh("held")
        code.jump(spin)
        code.label(spin)
        code.branch(code.compare("eq", code.once(f"atomicrmw xchg ptr {lock}, i64 1 acquire"), 0), held, spin)
        code.label(held)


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
