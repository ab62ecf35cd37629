"""The driver: a program's control flow and checks, around calls of shared routines.

It is `i32 run(ptr frame, i32 site)`. Site 0 starts it, and it returns 0 when no block is left. Any other result is a
site at which it has stopped for Python: to report a fault, to run a step that has no native form, or to refuel.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ptile.ir import steps
from ptile.ir.access import Access, flat
from ptile.ir.analysis import variables_in
from ptile.ir.expr import Expr, Value, Var, all_of, cast, negate, same, select
from ptile.ir.irregular import Scatter, Verify
from ptile.ir.program import BLOCK_IDX, Assign, Body, For, If, Program, Stmt, While
from ptile.ir.steps import Issue, Step
from ptile.machine.dtypes import f64, i64
from ptile.machine.layouts import round_up
from ptile.native import frame, irregular, matmul
from ptile.native.cpu import Cpu
from ptile.native.maps import write_map
from ptile.native.matmul import TEMP
from ptile.native.reductions import write_reduce
from ptile.native.routine import Routine
from ptile.native.scalars import NEVER, TYPES, Scalars
from ptile.native.text import Function, Module
from ptile.runtime.buffers import buffer_sizes

_FRAME = "frame"  # the space of a variable's own slot
_STATEMENT_COST = 32  # in the unit of fuel, which is about the time to move one element
_WRITERS: dict[type[Step], Callable[[Routine, Any], None]] = {
    steps.Map: write_map,
    steps.Reduce: write_reduce,
    matmul.Product: matmul.write_product,
    **irregular.WRITERS,
}


@dataclass(frozen=True)
class Site:
    """At a fault, the reference engine evaluates the statement's checks and `values` again, and raises the error."""

    kind: Literal["done", "refuel", "fault", "step"]
    stmt: Stmt | None = None
    values: tuple[Value, ...] = ()
    step: Step | None = None


class Driver:
    def __init__(self, program: Program, cpu: Cpu) -> None:
        self.module, self.layout = Module(cpu), frame.Layout()
        self.code = Function(self.module)
        self.scalars = Scalars(self.code, self._read)
        self.sites = [Site("done")]
        self.sizes, self._fixed = buffer_sizes(program)
        self._resumable: list[int] = []
        self._temp_in_use = 0
        self.text = self._program(program)

    # The frame

    def _slot(self, key: Hashable) -> str:
        return self.code.op(f"getelementptr i64, ptr %frame, i64 {self.layout[key]}")

    def _load(self, key: Hashable, kind: str = "i64") -> str:
        return self.code.op(f"load {kind}, ptr {self._slot(key)}")

    def _store(self, key: Hashable, value: object, kind: str = "i64") -> None:
        self.code.do(f"store {kind} {value}, ptr {self._slot(key)}")
        self.code.available[f"load {kind}, ptr {self._slot(key)}"] = str(value)

    def _read(self, var: Var) -> str:
        return self.code.compare("ne", self._load(var), 0) if var.kind == "bool" else self._load(var, TYPES[var.kind])

    def _write(self, var: Var, value: str) -> None:
        if var.kind == "bool":
            self._store(var, self.code.op(f"zext i1 {value} to i64"))
        else:
            self._store(var, value, TYPES[var.kind])

    def _enter(self, label: str) -> None:
        """Starts a block that is reached from several places."""
        self.code.label(label)
        self.code.available.clear()

    # Sites

    def _stop_if(self, condition: str, site: Site) -> None:
        code, number = self.code, len(self.sites)
        self.sites.append(site)
        code.branch(condition, f"stop{number}", f"past{number}")
        code.label(f"stop{number}")
        code.do(f"ret i32 {number}")
        if site.kind == "fault":
            code.label(f"past{number}")
        else:
            self._resumable.append(number)
            self._enter(f"past{number}")
        for var in variables_in((site.stmt.checks if isinstance(site.stmt, Issue) else (), site.step)):
            self.layout[var]  # Python reads them there, although native code may not

    def _values(self, stmt: Stmt, values: Sequence[Value], conditions: Sequence[Value] = ()) -> list[str]:
        """Evaluates the values. It is a fault if that fails, or if one of the conditions does not hold."""
        results = [self.scalars.emit(value) for value in (*values, *conditions)]
        faults = [fault for _, fault in results]
        if conditions:
            faults.append(self.code.op(f"xor i1 {self.code.all([r for r, _ in results[len(values) :]])}, true"))
        if (fault := self.scalars.either(*faults)) != NEVER:
            self._stop_if(fault, Site("fault", stmt, tuple(values)))
        return [result for result, _ in results[: len(values)]]

    def _refuel(self, body: Body) -> None:
        left = self.code.once(f"sub i64 {self._load(frame.FUEL)}, {_cost(body)}")
        self._store(frame.FUEL, left)
        self._stop_if(self.code.compare("slt", left, 0), Site("refuel"))

    # Statements

    def _program(self, program: Program) -> str:
        code = self.code
        code.do("")  # the switch on the site, once all are known
        self._enter("start")
        block = code.once(f"atomicrmw add ptr {self._load(frame.NEXT_BLOCK, 'ptr')}, i64 1 monotonic")
        self._write(BLOCK_IDX, block)
        code.branch(code.compare("slt", block, self._load(frame.END_BLOCK)), "block", "done")
        code.label("block")
        self._refuel(program.body)
        with code.when(code.compare("ne", self._load(frame.CLEARS), 0)):
            for space, fixed in self._fixed.items():  # so that results do not depend on which thread ran what before
                dirty = self._load(frame.reach(space))
                code.effect(
                    "llvm.memset.p0.i64", ("ptr", self._load(space, "ptr")), ("i8", 0), ("i64", dirty), ("i1", 0)
                )
                self._store(frame.reach(space), fixed)
        code.available.clear()
        self._body(program.body)
        code.jump("start")
        code.label("done")
        code.do("ret i32 0")
        cases = " ".join(f"i32 {number}, label %past{number}" for number in self._resumable)
        code.lines[1] = f"switch i32 %site, label %start [{cases}]"
        return self.module.text("define i32 @run(ptr %frame, i32 %site) #0 {\n" + "\n".join(code.lines) + "\n}")

    def _body(self, body: Body) -> None:
        for stmt in body:
            if isinstance(stmt, Issue):
                self._values(stmt, (), [check.condition for check in stmt.checks])
                for step in stmt.steps:
                    self._step(stmt, step)
            elif isinstance(stmt, Assign):
                values = self._values(stmt, [cast(v, t.kind) for t, v in zip(stmt.targets, stmt.values)])
                for target, value in zip(stmt.targets, values):
                    self._write(target, value)
            elif isinstance(stmt, If):
                self._if(stmt)
            elif isinstance(stmt, For):
                self._for(stmt)
            else:
                assert isinstance(stmt, While)
                self._while(stmt)

    def _if(self, stmt: If) -> None:
        code = self.code
        then, otherwise, after = code.fresh("then"), code.fresh("else"), code.fresh("after")
        code.branch(self._values(stmt, [stmt.condition])[0], then, otherwise)
        for label, body in ((then, stmt.body), (otherwise, stmt.orelse)):
            self._enter(label)
            self._body(body)
            code.jump(after)
        self._enter(after)

    def _for(self, stmt: For) -> None:
        code, stop, step = self.code, Var("stop"), Var("step") if isinstance(stmt.step, Expr) else stmt.step
        head, body, after = code.fresh("head"), code.fresh("body"), code.fresh("after")
        for var, value in zip((stmt.var, stop, step), self._values(stmt, [stmt.start, stmt.stop, stmt.step])):
            if isinstance(var, Var):
                self._write(var, value)
        code.jump(head)
        self._enter(head)
        code.branch(self.scalars.emit(select(step > 0, stmt.var < stop, stmt.var > stop))[0], body, after)
        code.label(body)
        self._body(stmt.body)
        self._refuel(stmt.body)
        until = self._values(stmt, [stmt.until])[0]
        following, overflow = self.scalars.emit(stmt.var + step)
        self._write(stmt.var, following)
        code.branch(self.scalars.either(until, overflow), after, head)
        self._enter(after)

    def _while(self, stmt: While) -> None:
        code = self.code
        head, body, after = code.fresh("head"), code.fresh("body"), code.fresh("after")
        code.jump(head)
        self._enter(head)
        self._body(stmt.head)
        code.branch(self._values(stmt, [stmt.condition])[0], body, after)
        code.label(body)
        self._body(stmt.body)
        self._refuel(stmt.head + stmt.body)
        code.jump(head)
        self._enter(after)

    # Steps

    def _step(self, issue: Issue, step: Step) -> None:
        if type(step) in _WRITERS:
            self._call(issue, step)
        elif isinstance(step, steps.Matmul):
            parts, self._temp_in_use = matmul.split(step)
            self._need_temp(self._temp_in_use)
            for part in parts:
                self._call(issue, part)
            self._temp_in_use = 0
        elif isinstance(step, steps.Read):
            dtype = f64 if step.target.kind == "float" else i64
            self._call(issue, steps.Map(flat(_FRAME, dtype, self.layout[step.target] * 8, 1), step.value))
            self.code.available.pop(f"load {TYPES[step.target.kind]}, ptr {self._slot(step.target)}", None)
        elif isinstance(step, Verify):
            self._call(issue, irregular.Test(step, flat(_FRAME, i64, self.layout[Verify] * 8, 1)))
            fault = self.code.once(f"load i64, ptr {self._slot(Verify)}")
            self._stop_if(self.code.compare("ne", fault, 0), Site("step", issue, step=step))
        elif isinstance(step, steps.Reach):
            if isinstance(step.end, Expr):
                end, old = self._values(issue, [step.end])[0], self._load(frame.reach(step.space))
                self._store(frame.reach(step.space), self.code.select(self.code.compare("sgt", end, old), end, old))
        elif isinstance(step, steps.AvoidGaps):
            self._stop_if(self.scalars.emit(negate(step.dense))[0], Site("step", issue, step=step))
        elif isinstance(step, steps.Signal | steps.Await):
            self._stop_if(self._values(issue, [step.when])[0], Site("step", issue, step=step))
        elif not isinstance(step, steps.Order | steps.Scratch):
            self._stop_if("true", Site("step", issue, step=step))

    def _need_temp(self, size: int) -> None:
        self.sizes[TEMP] = max(self.sizes.get(TEMP, 0), size)

    def _call(self, issue: Issue, step: Step) -> None:
        code, routine = self.code, Routine(self.module)
        _WRITERS[type(step)](routine, step)
        wanted = [source.base if isinstance(source, Access) else source for _, source in routine.parameters]
        arguments, temp = [], round_up(self._temp_in_use, 64)
        for (kind, source), value in zip(routine.parameters, self._values(issue, wanted)):
            if isinstance(source, Access):
                value = code.offset("%frame" if source.space == _FRAME else self._load(source.space, "ptr"), value)
                if (clash := _clash(step, source)) is not False:
                    assert source.tile is not None
                    value = self._set_aside(issue, source, value, clash, temp)
                    self._need_temp(temp := temp + round_up(source.tile.nbytes, 64))
            arguments.append(f"{kind} {value}")
        atomic = isinstance(step, steps.Map | Scatter) and step.atomic
        if atomic:
            self._lock()
        code.do(f"call fastcc void {routine.finish()}({', '.join(arguments)})")
        if atomic:
            code.do(f"store atomic i64 0, ptr {self._load(frame.LOCK, 'ptr')} release, align 8")

    def _set_aside(self, issue: Issue, source: Access, pointer: str, clash: Value, temp: int) -> str:
        """A routine streams, so it reads a copy of a source that its own writes could reach first."""
        code = self.code
        needed, size = self._values(issue, [all_of(clash, negate(source.is_empty)), source.end() - source.base])
        copy = code.offset(self._load(TEMP, "ptr"), temp)
        with code.when(needed):
            code.effect("llvm.memcpy.p0.p0.i64", ("ptr", copy), ("ptr", pointer), ("i64", size), ("i1", 0))
        return code.select(needed, copy, pointer, "ptr")

    def _lock(self) -> None:
        """One lock for the process. Vector adds under it are far faster than an atomic operation on each element."""
        code, lock = self.code, self._load(frame.LOCK, "ptr")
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


def _cost(body: Body) -> int:
    """Roughly the work of one pass through a body, leaving out the loops in it, which count for themselves."""
    total = _STATEMENT_COST
    for stmt in body:
        if isinstance(stmt, If):
            total += max(_cost(stmt.body), _cost(stmt.orelse))
        for step in stmt.steps if isinstance(stmt, Issue) else ():
            if isinstance(step, steps.Matmul):
                total += step.most[0] * step.most[1] * step.most[2] // 8
            tiles = [] if isinstance(stmt, Issue) and stmt.pipe == "S" else [a.tile for a in step.reads + step.writes]
            total += sum(tile.spec.rows * tile.spec.cols for tile in tiles if tile is not None)
    return total
