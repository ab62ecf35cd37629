"""From program to program: place the tiles, add flags, then expand each call into checks and steps."""

from ptile.ir.program import Program
from ptile.passes.cores import check_own_values, settle_syncall, split
from ptile.passes.expand import expand
from ptile.passes.memory.place import place
from ptile.passes.prune import prune


def complete(program: Program) -> Program:
    """The program with every address filled in. An engine keeps program order, so it needs no more."""
    return place(settle_syncall(program))


def synchronize(program: Program) -> Program:
    """A complete program as a device would run it: with `sync="auto"`, the missing flags are added."""
    if program.sync == "manual":
        return program
    from ptile.passes.flags import insert_flags  # running a kernel never loads it

    return insert_flags(program)


def lower(program: Program) -> tuple[Program, ...]:
    """A complete program, as the engines run it: one program, or the cube core's and the vector cores'."""
    lowered = tuple(prune(expand(part)) for part in split(program))
    for part in lowered:
        if part.core:
            check_own_values(part)
    return lowered
