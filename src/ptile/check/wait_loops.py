"""Finds the `while` loops that poll global memory."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from ptile.check.endless import deciding_state
from ptile.ir.analysis import TileChoices, steps_in, variables_in
from ptile.ir.program import Assign, Body, For, Program, Stmt, While, bodies, walk
from ptile.ir.ranks import Communication
from ptile.ir.steps import Await, Flush, Host, Read, Signal, Step
from ptile.ir.tensor import ArrayParam


class WaitLoop(NamedTuple):
    """A loop that only looks at memory, after the statements that give it a first look.

    `polls` are its steps that read `arrays`. It `leaks` if code outside it uses a variable or a tile that it sets.
    """

    statements: Body
    polls: frozenset[Step]
    arrays: frozenset[ArrayParam]
    leaks: bool


def wait_loops(program: Program, constant: Container[object]) -> Iterator[WaitLoop]:
    for body in (program.body, *(inner for stmt in walk(program.body) for inner in bodies(stmt))):
        for position, loop in enumerate(body):
            if isinstance(loop, While) and _only_looks(loop) and (arrays := _polled(loop, program, constant)):
                first = start = position
                while start and _only_looks(body[start - 1]) and not isinstance(body[start - 1], For | While):
                    start -= 1
                    first = start if any(_polls(body[start : start + 1], arrays)) else first
                statements = body[first : position + 1]
                yield WaitLoop(statements, frozenset(_polls(statements, arrays)), arrays, _leaks(statements, program))


def _only_looks(stmt: Stmt) -> bool:
    if any(isinstance(inner, While) and inner is not stmt for inner in walk((stmt,))):
        return False
    return not any(
        isinstance(step, Signal | Await | Communication | Host)
        or any(isinstance(a.space, ArrayParam) for a in step.writes)
        for step in steps_in((stmt,))
    )


def _polled(loop: While, program: Program, constant: Container[object]) -> frozenset[ArrayParam]:
    """On a device, a scalar load sees a new value only if its line is flushed in each trip."""
    steps = list(steps_in((loop,))) if deciding_state(loop)[1] else []
    flushed = {step.array for step in steps if isinstance(step, Flush)}
    return frozenset(
        access.space
        for step in steps
        for access in step.reads
        if isinstance(access.space, ArrayParam) and access.space not in constant
        if not (isinstance(step, Read) and program.target.is_device) or flushed & {None, access.space}
    )


def _polls(body: Body, arrays: frozenset[ArrayParam]) -> Iterator[Step]:
    return (step for step in steps_in(body) if any(access.space in arrays for access in step.reads))


def _leaks(statements: Body, program: Program) -> bool:
    inside, steps, choices = set(walk(statements)), set(steps_in(statements)), TileChoices(program.body)
    variables = {target for stmt in inside if isinstance(stmt, Assign) for target in stmt.targets}
    variables |= {step.target for step in steps if isinstance(step, Read)}
    for stmt in walk(program.body):
        used = variables_in(stmt.values if isinstance(stmt, Assign) else stmt)
        if stmt not in inside and not variables.isdisjoint(used):
            return True
    written = {number for step in steps for access in step.writes if access.tile for number in choices(access.tile)}
    elsewhere = (access for step in steps_in(program.body) if step not in steps for access in step.reads)
    return any(access.tile and not written.isdisjoint(choices(access.tile)) for access in elsewhere)
