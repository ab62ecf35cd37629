"""Looks at the flags that a kernel is given."""

from dataclasses import replace

from ptile import passes
from ptile.check.checker import Checker, Limits
from ptile.ir.program import Call, For, transform, walk

WEIGHTS = {"set_flag": 1, "wait_flag": 1, "set_wait_flag": 2, "pipe_barrier": 1}


def is_flag(stmt):
    return isinstance(stmt, Call) and stmt.op in WEIGHTS


def flags_in(body):
    return [stmt for stmt in walk(body) if is_flag(stmt)]


def count(body):
    """Sets, waits and barriers."""
    return sum(WEIGHTS[call.op] for call in flags_in(body))


def spelled(body):
    return [" ".join(map(str, (call.op, *call.arguments.values()))) for call in flags_in(body)]


def last_loop(program):
    return [stmt for stmt in walk(program.body) if isinstance(stmt, For)][-1]


def written(kernel, *args):
    """The program with its addresses, and only its own flags."""
    return kernel._launch(args, {}, 1, None)[0].program


def synced(program, without=lambda stmt: False):
    body = transform(program.body, lambda stmt: () if without(stmt) else (stmt,))
    return passes.synchronize(replace(program, body=body, sync="auto"))


def findings(program, kernel, *args):
    """What the checker says of a program that stands in for the kernel's."""
    launch = kernel._launch(args, {}, 1, None)[1]
    return Checker(passes.lower(program), {None: launch}, True, Limits()).watch().report().findings
