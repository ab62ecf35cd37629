"""Runs an expanded program, statement by statement."""

from ptile.errors import PtileError
from ptile.ir.program import (
    BLOCK_IDX,
    BLOCK_NUM,
    SUBBLOCK_IDX,
    SUBBLOCK_NUM,
    Assign,
    Body,
    For,
    If,
    Program,
    Stmt,
    While,
)
from ptile.ir.steps import Await, Issue, Signal
from ptile.reference.core import CoreState
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId, Plan, Request, Running, Scheduler


def located(error: PtileError, stmt: Stmt, core: CoreState) -> PtileError:
    """Says where a run-time fault happened."""
    if not error.details and core.value(BLOCK_NUM) > 1:
        error.details.append(f"in block {core.value(BLOCK_IDX)}")
    return error.at(stmt.location)


def run_body(body: Body, core: CoreState) -> Running:
    value, variables = core.value, core.variables
    for stmt in body:
        try:
            if isinstance(stmt, Issue):
                core.check(stmt)
                for step in stmt.steps:
                    if not isinstance(step, Signal | Await):
                        core.execute(step)
                    elif value(step.when):
                        yield Request(step, value(step.id), stmt)
            elif isinstance(stmt, Assign):
                variables.update(zip(stmt.targets, [value(v) for v in stmt.values]))
            elif isinstance(stmt, If):
                yield from run_body(stmt.body if value(stmt.condition) else stmt.orelse, core)
            elif isinstance(stmt, For):
                for index in range(value(stmt.start), value(stmt.stop), value(stmt.step)):
                    variables[stmt.var] = index
                    yield from run_body(stmt.body, core)
                    if value(stmt.until):
                        break
            else:
                assert isinstance(stmt, While)
                yield from run_body(stmt.head, core)
                while value(stmt.condition):
                    yield from run_body(stmt.body + stmt.head, core)
                    yield None  # the loop may be polling memory that another core of the block writes
        except PtileError as error:
            raise located(error, stmt, core) from None


class Interpreter:
    def __init__(self, programs: tuple[Program, ...]) -> None:
        self.plan, self.programs = Plan(programs), {program.core: program for program in programs}

    def run(self, launch: Launch, threads: int | None = None, buffers: Buffers | None = None) -> None:
        """On one thread. Each block has fresh buffers, unless some are given."""
        arrays, given = launch.arrays(), launch.variables()

        def start(core: CoreId, memory: Buffers) -> Running:
            identity = {BLOCK_IDX: core.block, BLOCK_NUM: launch.blocks}
            identity |= {SUBBLOCK_IDX: core.subblock, SUBBLOCK_NUM: core.subblocks}
            return run_body(self.programs[core.kind].body, CoreState(given | identity, buffers or memory, arrays))

        Scheduler(self.plan, launch.blocks, start).run()
