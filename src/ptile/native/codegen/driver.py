"""The driver: a program's control flow and checks, around calls of shared routines.

It is `i32 run(ptr frame, i32 site)`. Site 0 starts it, and it returns 0 when no block is left. Any other result is a
site at which it has stopped for Python: to report a fault, to run a step that has no native form, or to refuel.
"""

from contextlib import nullcontext

from ptile.ir import steps
from ptile.ir.analysis import assignments, steps_in, targets_of
from ptile.ir.expr import Expr, Var, cast, select
from ptile.ir.program import BLOCK_IDX, BLOCK_NUM, Assign, Body, For, If, Program, While, transform
from ptile.ir.steps import ExpandedCall
from ptile.native import frame
from ptile.native.codegen.calls import RoutineCalls
from ptile.native.codegen.chains import chained, has_links, product_stretches, whole_sizes
from ptile.native.codegen.entry import EntryFunction, StopSite
from ptile.native.codegen.llvm import LlvmModule
from ptile.native.codegen.row_merge import Stretches
from ptile.native.cpu import Cpu
from ptile.native.tuning import Tuned
from ptile.native.tuning.steps import Hinted, Recall, Skipped, without_work
from ptile.runtime.buffers import buffer_sizes

_MOST_REUSED = 2000  # instructions. Each branch copies the record of them, so it must not grow with a long program
_MOST_TAKINGS = 512  # of blocks, in a launch of a program with a queue
_TAKEN = "taken"  # the slot for the end of the blocks that the thread has taken
_STATEMENT_COST = 32  # in the unit of fuel, which is about the time to move one element


class Driver:
    """Generates the LLVM module of one program. `text` is the result, and `sizes` the memory that it needs.

    `limits` has the variables that it adds for the stop and the step of each `For`, in source order.
    """

    def __init__(self, tuned: Tuned, cpu: Cpu) -> None:
        self.module = LlvmModule(cpu)
        self.entry = EntryFunction(self.module, frame.FrameLayout(tuned.program.params), tuned.setting.unit_strides)
        self.code, self.calls = self.entry.code, RoutineCalls(self.entry, tuned.program)
        sizes, fixed = buffer_sizes(tuned.program)
        self._cleared = {space: n for space, n in fixed.items() if tuned.cleared is None or space in tuned.cleared}
        self.limits: list[Var] = []
        self._stretches = Stretches()
        self._has_links, self._joining = has_links(tuned.program.body), False
        learns = any(targets_of(step) and not isinstance(step, Recall) for step in steps_in(tuned.program))
        self._repeats_rehearsal = self.calls.guesses and not learns  # no scalar comes from memory
        self.text = self._program(tuned.program)
        self.sizes = sizes | self.calls.sizes

    def _refuel(self, body: Body) -> None:
        left = self.code.once(f"sub i64 {self.entry.load(frame.FUEL)}, {_cost(body)}")
        self.entry.store(frame.FUEL, left)
        self.entry.stop_if(self.code.compare("slt", left, 0), StopSite("refuel"))

    # Statements

    def _program(self, program: Program) -> str:
        code = self.code
        code.do("")  # the switch on the site, once all are known
        self._blocks(program)
        self.entry.leave(0)
        cases = " ".join(f"i32 {number}, label %past{number}" for number in self.entry.resumable)
        code.lines[1] = f"switch i32 %site, label %start [{cases}]"
        return self.module.text("define i32 @run(ptr %frame, i32 %site) #0 {\n" + "\n".join(code.lines) + "\n}")

    def _blocks(self, program: Program) -> None:
        """The loop that takes one block after another.

        Taking one waits for memory, which would undo the work of a queue. So with that, a thread takes several at once
        if there are very many.
        """
        code, entry, queue = self.code, self.entry, self.calls.queue
        entry.enter("start")
        count = code.add(code.divmod(entry.read(BLOCK_NUM), _MOST_TAKINGS)[0], 1) if queue else 1
        block = code.once(f"atomicrmw add ptr {entry.load(frame.NEXT_BLOCK, 'ptr')}, i64 {count} monotonic")
        entry.write(BLOCK_IDX, block)
        if queue:
            entry.store(_TAKEN, code.minimum(code.add(block, count), entry.load(frame.END_BLOCK)))
        code.branch(code.compare("slt", block, entry.load(frame.END_BLOCK)), "block", "done")
        entry.enter("block")
        self._refuel(program.body)
        with code.when(code.compare("ne", self.entry.load(frame.CLEARS), 0)):
            for space, fixed in self._cleared.items():  # so that results do not depend on which thread ran what before
                self.calls.catch_up()
                dirty = self.entry.load(frame.reach(space))
                code.effect(
                    "llvm.memset.p0.i64", ("ptr", self.entry.load(space, "ptr")), ("i8", 0), ("i64", dirty), ("i1", 0)
                )
                self.entry.store(frame.reach(space), fixed)
        code.available.clear()
        for ledger in self.calls.ledgers.values():
            ledger.clear()
        self._body(program.body)
        if queue:
            queue.end_block(code)
            entry.write(BLOCK_IDX, block := str(code.add(entry.read(BLOCK_IDX), 1)))
            code.branch(code.compare("slt", block, entry.load(_TAKEN)), "block", "start")
        else:
            code.jump("start")
        self.entry.enter("done")

    def _body(self, body: Body) -> None:
        for run, is_stretch in product_stretches(body) if self._has_links else [(body, False)]:
            (self._products if is_stretch else self._maps)(run)

    def _maps(self, body: Body) -> None:
        for run, model in [(body, None)] if self.calls.merger else self._stretches.split(body):
            with self.calls.merging(model) if model else nullcontext():
                self._statements(run)

    def _products(self, stretch: Body) -> None:
        """A trip's checks take a tenth as long as a small product, so if a rehearsal makes them, the run does not."""

        def join() -> None:
            self._joining, self.entry.is_rehearsed = True, self._repeats_rehearsal
            self._statements(chained(stretch))
            self._joining = self.entry.is_rehearsed = False

        if self._repeats_rehearsal:
            idle = transform(stretch, lambda stmt: [without_work(stmt) if isinstance(stmt, ExpandedCall) else stmt])
            self.code.either(self.calls.is_real(), join, lambda: self._statements(idle))
            self.code.available.clear()
        else:
            join()

    def _statements(self, body: Body) -> None:
        for stmt in body:
            if len(self.code.available) > _MOST_REUSED:
                self.code.available.clear()
            if isinstance(stmt, ExpandedCall):
                self.entry.values(stmt, (), [check.condition for check in stmt.checks])
                for step in stmt.steps:
                    self.calls.step(stmt, step)
            elif isinstance(stmt, Assign):
                values = self.entry.values(stmt, [cast(v, t.kind) for t, v in zip(stmt.targets, stmt.values)])
                for target, value in zip(stmt.targets, values):
                    self.entry.write(target, value)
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
        code.branch(self.entry.values(stmt, [stmt.condition])[0], then, otherwise)
        ends = []
        for label, body in ((then, stmt.body), (otherwise, stmt.orelse)):
            code.label(label)
            with code.scope():
                self._body(body)
                ends.append(code.available.items())
            code.jump(after)
        code.label(after)
        code.available = dict(ends[0] & ends[1])

    def _trip(self, body: Body) -> None:
        """A loop of small products with ragged edges gets a second body, for the many trips whose tiles are whole.

        There most checks have constant results. They would otherwise take half as long as the product.
        """
        code, scalars = self.code, self.entry.scalars
        if not (sizes := whole_sizes(body) if self._joining else []):
            self._body(body)
            return
        ahead = scalars.foreseen(assignments(body))
        whole = {ahead.emit(size)[0]: most for size, most in sizes}

        def for_whole_tiles() -> None:
            for register, most in whole.items():
                scalars.assume(register, most)
            self._body(body)

        is_whole = code.all([code.compare("eq", register, most) for register, most in whole.items()])
        code.either(is_whole, for_whole_tiles, lambda: self._body(body))
        code.available.clear()

    def _for(self, stmt: For) -> None:
        code, stop, step = self.code, Var("stop"), Var("step") if isinstance(stmt.step, Expr) else stmt.step
        head, body, after = code.fresh("head"), code.fresh("body"), code.fresh("after")
        for var, value in zip((stmt.var, stop, step), self.entry.values(stmt, [stmt.start, stmt.stop, stmt.step])):
            if isinstance(var, Var):
                self.entry.write(var, value)
        self.limits += [var for var in (stop, step) if isinstance(var, Var)]
        code.jump(head)
        self.entry.enter(head)
        code.branch(self.entry.scalars.emit(select(step > 0, stmt.var < stop, stmt.var > stop))[0], body, after)
        code.label(body)
        self._trip(stmt.body)
        self._refuel(stmt.body)
        until = self.entry.values(stmt, [stmt.until])[0]
        following, overflow = self.entry.scalars.emit(stmt.var + step)
        self.entry.write(stmt.var, following)
        code.branch(self.entry.scalars.either(until, overflow), after, head)
        self.entry.enter(after)

    def _while(self, stmt: While) -> None:
        code = self.code
        head, body, after = code.fresh("head"), code.fresh("body"), code.fresh("after")
        code.jump(head)
        self.entry.enter(head)
        self._body(stmt.head)
        code.branch(self.entry.values(stmt, [stmt.condition])[0], body, after)
        code.label(body)
        self._trip(stmt.body)
        self._refuel(stmt.head + stmt.body)
        code.jump(head)
        self.entry.enter(after)


def _cost(body: Body) -> int:
    """Roughly the work of one pass through a body, leaving out the loops in it, which count for themselves."""
    total = _STATEMENT_COST
    for stmt in body:
        if isinstance(stmt, If):
            total += max(_cost(stmt.body), _cost(stmt.orelse))
        if not isinstance(stmt, ExpandedCall):
            continue
        for step in stmt.steps:
            step = step.step if isinstance(step, Hinted | Skipped) else step
            if type(step) is steps.Matmul:  # a joined one is paid for by its links
                total += step.most[0] * step.most[1] * step.most[2] // 8
            tiles = [] if stmt.pipe == "S" else [a.tile for a in step.reads + step.writes]
            total += sum(tile.spec.rows * tile.spec.cols for tile in tiles if tile is not None)
    return total
