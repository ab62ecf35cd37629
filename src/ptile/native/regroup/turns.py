"""Gives each block a run of the trips of a loop, where the kernel has blocks take them in turn.

A block that takes every eighth tile makes a pass of its own over the arrays. In runs, a thread goes through them once.
That needs no plan, so it suits a kernel whose tables change at every launch, and a batch of small products.

It changes nothing if the trips are independent. `in_runs` proves that of their scalars and tiles. For the arrays, a
*dry run* before the launch makes the kernel's checks, and tests that every store lies past those before it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from ptile.errors import PtileError
from ptile.ir.access import Access
from ptile.ir.analysis import assignments, steps_in, targets_of, variables_in, variables_set, with_sources
from ptile.ir.expr import Op, Value, Var, all_of, any_of, ceil_div, maximum, minimum, same, select
from ptile.ir.program import BLOCK_IDX, BLOCK_NUM, Assign, Body, For, If, Program, Stmt, bodies, transform, walk
from ptile.ir.steps import ExpandedCall, Map, Matmul, Reduce
from ptile.ir.tensor import ArrayParam
from ptile.native.engine import NativeCode
from ptile.native.jobs import Job
from ptile.native.tuning import Tuned
from ptile.native.tuning.flow import COMPUTING, INERT, assigned_in
from ptile.native.tuning.steps import Expect, Hinted, Idle, TableRead, identical, needing, without_work
from ptile.runtime.launch import Launch
from ptile.runtime.recent import Recent

_LONGEST_STEP = 1 << 20  # times the number of blocks, it cannot overflow
_BELOW_ALL = -1 << 62


def _uses(stmt: Stmt) -> set[Var]:
    return set(Counter(variables_in(stmt)) - Counter(variables_set(stmt)))


def _after(body: Body, known: set[Var]) -> set[Var] | None:
    """The variables that are `known` or sure to be set after a body. None if it may use another before it sets that."""
    for stmt in body:
        inner = [_after(arm, known | {*variables_set(stmt)}) for arm in bodies(stmt)]
        if None in inner or not _uses(stmt) <= known:
            return None
        if isinstance(stmt, If):
            known = set.intersection(*(arm or set() for arm in inner))
        elif not inner:
            known = known | {*variables_set(stmt)}
    return known


def _multiple(value: Value, var: Var, before: Body) -> int:
    """The positive number that the variable is multiplied by to give the value after these statements, or else 0."""
    if value is var:
        return 1
    if isinstance(value, Var) and Counter(assigned_in(before))[value] == 1 and (given := assignments(before)[value]):
        return _multiple(given[0], var, tuple(stmt for stmt in before if value not in set(variables_set(stmt))))
    if isinstance(value, Op) and value.name in ("mul", "max"):
        other, number = sorted(value.args, key=lambda arg: type(arg) is int)
        is_factor = value.name == "mul" or (var is BLOCK_NUM and same(number, 1))  # C++'s loops step by at least 1
        return number * _multiple(other, var, before) if is_factor and type(number) is int and number > 0 else 0
    return 0


def _has_work(body: Body) -> bool:
    return any(isinstance(step, Hinted) for step in steps_in(body))


def in_runs(tuned: Tuned) -> Program | None:
    """None unless all the work is in one loop whose trips blocks take in turn, and no trip uses what another left."""
    program = tuned.program
    working = [k for k, stmt in enumerate(program.body) if _has_work((stmt,))]
    if len(working) != 1 or not isinstance(loop := program.body[working[0]], For) or not same(loop.until, False):
        return None
    before, after = program.body[: working[0]], program.body[working[0] + 1 :]
    guesses = any(isinstance(step, Expect) for step in steps_in(program))
    if tuned.cleared != frozenset() or guesses or any(map(bodies, before)):  # a trip may read an older tile
        return None
    step = _multiple(loop.start, BLOCK_IDX, before)
    if not 0 < step <= _LONGEST_STEP or step != _multiple(loop.step, BLOCK_NUM, before):
        return None
    alike, changed = program.given - {BLOCK_IDX}, set(assigned_in((loop,)))  # the same in every block
    for stmt in before:
        alike = alike | {*variables_set(stmt)} if _uses(stmt) <= alike else alike - {*variables_set(stmt)}
    if not alike.issuperset(variables_in(loop.stop)) or _after(loop.body, (alike - changed) | {loop.var}) is None:
        return None
    if any(changed & _uses(stmt) for stmt in walk(after)):
        return None
    length = ceil_div(loop.stop, BLOCK_NUM * step) * step
    first = BLOCK_IDX * maximum(length, 0)
    run = replace(loop, start=first, stop=minimum(first + length, loop.stop), step=step)
    return replace(program, body=(*before, run, *after))


class _StoreOrder:
    """What a dry run knows of the stores to one array, in bytes from its first element.

    They form bands, each of which starts at or past the `end` of all before it. The latest band starts at `first`, its
    rows lie `pitch` apart, and its first row is filled as far as `right`.
    """

    def __init__(self) -> None:
        self.variables = Var("end"), Var("first"), Var("pitch"), Var("right")

    def noting(self, issue: ExpandedCall, dst: Access) -> Stmt:
        """Fails unless this store starts a band, or lies to the right of all in the latest."""
        (end, first, pitch, right), size = self.variables, dst.dtype.bits // 8
        (rows, cols), start, own = dst.shape, dst.base, dst.rows.strides[0] * size
        stop, is_below = start + cols * size, start >= end
        is_beside = all_of(own == pitch, start >= right, stop <= first + pitch)
        is_apart = all_of(any_of(rows == 1, own >= cols * size), any_of(is_below, is_beside))
        values = maximum(end, stop + (rows - 1) * own), select(is_below, start, first), own, stop
        test = needing(issue, is_apart)
        return If(all_of(rows > 0, cols > 0), (test, Assign(self.variables, values, location=None)), location=None)


def _stores_plainly(step: Map | Reduce | Matmul, written: set[object]) -> bool:
    """Whether it writes whole rows, and reads an array that is written only where it writes that itself."""
    dst = step.dst
    has_rows = dst.dtype.bits >= 8 and all(not axis.sizes and same(axis.start, 0) for axis in (dst.rows, dst.cols))
    has_rows &= same(dst.cols.strides, (1,)) or same(dst.cols.count, 1)
    in_place = (identical(access, dst) for access in step.reads if access.space in written)
    return type(step) in COMPUTING and (has_rows or dst.space not in written) and all(in_place)


def _looks_up_sources(program: Program, work: list[Map | Reduce | Matmul]) -> bool:
    addresses, values = tuple(access.base for step in work for access in step.reads), assignments(program)
    deciding = with_sources(variables_in(addresses), values)
    return not deciding.isdisjoint(var for step in steps_in(program) for var in targets_of(step))


class RunsOfTrips:
    """The code of a program whose blocks take runs of trips, and that of its dry run."""

    def __init__(self, tuned: Tuned, orders: dict[object, _StoreOrder]) -> None:
        def dry(stmt: Stmt) -> Iterator[Stmt]:
            if not isinstance(stmt, ExpandedCall):
                yield stmt
                return
            yield without_work(stmt)
            for dst in (dst for step in stmt.steps if isinstance(step, Hinted) for dst in step.step.writes):
                yield from [orders[dst.space].noting(stmt, dst)] if dst.space in orders else ()

        program, state = tuned.program, [var for order in orders.values() for var in order.variables]
        self._dry_run = replace(program, params=(*program.params, *state), body=transform(program.body, dry))
        self._dry_code, self._state = NativeCode(replace(tuned, program=self._dry_run)), (_BELOW_ALL,) * len(state)
        self._tuned, self._verdicts = tuned, Recent[bool]()
        self._has_tables = any(isinstance(step, TableRead) for step in steps_in(program))

    @staticmethod
    def of(tuned: Tuned) -> "RunsOfTrips | None":
        """None if the trips may depend on one another.

        Also None for single rows that lie wherever a table says, as those gain less than the dry run costs.
        """
        active = [step for step in steps_in(tuned.program) if not isinstance(step, (Idle, TableRead, *INERT))]
        work = [step.step for step in active if isinstance(step, Hinted) and isinstance(step.step, COMPUTING)]
        written: set[object] = {step.dst.space for step in work if isinstance(step.dst.space, ArrayParam)}
        if len(work) < len(active) or tuned.setting.overlapping or not all(_stores_plainly(s, written) for s in work):
            return None
        has_single_rows = all(same(access.rows.count, 1) for step in work for access in step.reads)
        if (has_single_rows and _looks_up_sources(tuned.program, work)) or not (program := in_runs(tuned)):
            return None
        spaces = dict.fromkeys(step.dst.space for step in work if step.dst.space in written)
        return RunsOfTrips(replace(tuned, program=program), {space: _StoreOrder() for space in spaces})

    def job(self, launch: Launch, threads: int | None) -> Job | None:
        """None if the blocks must take their turns. Without tables, one dry run answers for all launches of a size."""
        if launch.blocks == 1:
            return None
        if self._has_tables or (serves := self._verdicts.get(launch.sizes())) is None:
            serves = self._verdicts.keep(launch.sizes(), self.serves(launch))
        return Job(self._code, launch, lasts=not self._has_tables) if serves else None

    @cached_property
    def _code(self) -> NativeCode:
        return NativeCode(self._tuned)

    def serves(self, launch: Launch) -> bool:
        """Whether the launch has no fault, and writes no byte twice."""
        try:
            self._dry_code.run(Launch(self._dry_run, (*launch.arguments, *self._state), launch.blocks), threads=1)
        except PtileError:
            return False
        return True
