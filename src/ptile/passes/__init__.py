"""From program to program: supply scratch, place the tiles, add flags, then expand each call into checks and steps."""

from contextlib import suppress

from ptile.errors import PtileError
from ptile.ir.program import Program
from ptile.ir.verify import inspected
from ptile.passes.cores import check_own_values, parts, settle_syncall
from ptile.passes.expand import expand_for
from ptile.passes.memory.place import place
from ptile.passes.prune import prune
from ptile.passes.same_matrix import mark_same_matrices
from ptile.passes.supply_scratch import supply_scratch


def complete(program: Program) -> Program:
    """The program with every address filled in. An engine keeps program order, so it needs no more.

    With automatic flags, scratch is planned together with the other tiles. Running uses no scratch, so where there is
    no room for it, the error is left to `synchronize`.
    """
    program = settle_syncall(inspected(program, "read"))
    if program.sync == "auto" and (supplied := supply_scratch(program)) is not program:
        with suppress(PtileError):
            return mark_same_matrices(inspected(place(inspected(supplied, "scratch")), "place"))
    return mark_same_matrices(inspected(place(program), "place"))


def synchronize(program: Program) -> Program:
    """A complete program as a device would run it: with all its scratch, and with `sync="auto"` the missing flags.

    No tile moves. Manual flags cannot order the uses of bytes that the author never saw shared, so with those, scratch
    gets bytes of its own.
    """
    if (supplied := supply_scratch(program)) is not program:
        program = inspected(place(inspected(supplied, "scratch"), may_share=program.sync == "auto"), "place")
    return with_flags(program)


def with_flags(program: Program) -> Program:
    """A complete program, with the flags that `sync="auto"` adds."""
    if program.sync == "manual":
        return program
    from ptile.passes.flags import insert_flags  # running a kernel seldom loads it

    return inspected(insert_flags(program), "flags")


def lower(program: Program) -> tuple[Program, ...]:
    """A complete program, as the engines run it: one program, or the cube core's and the vector cores'."""
    expanded = (inspected(expand_for(program, core), "expand") for core in parts(program))
    lowered = tuple(inspected(prune(part), "prune") for part in expanded)
    for part in lowered:
        if part.core:
            check_own_values(part)
    return lowered
