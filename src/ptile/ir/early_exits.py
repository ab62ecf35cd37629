"""Early exits, and the pass that lowers them to the structured statements of a program.

There is one kind of exit: `Leave` jumps to the end of an enclosing `Labelled` block. `break` leaves a block around a
loop, `continue` one around its body, and `return` one around an inlined call. Any enclosing block will do, so an exit
may leave several loops at once.

Lowering gives each label a flag, which is cleared where its block starts and set by each exit. Between an exit and the
end of its block lie only the later statements of the bodies around the exit, and the later iterations of the loops
around it. So it is enough to guard those statements with the flag, and to end those loops on it.
"""

from collections import deque
from dataclasses import field, replace

from ptile.errors import Location
from ptile.ir.expr import Value, Var, any_of, cast, negate
from ptile.ir.program import Assign, Body, For, If, Section, Stmt, While
from ptile.ir.records import Mutable

# Each guard lies inside the one before it, so that analyses see that what came before has run. Past this depth guards
# follow one another instead, so that a long run of exits is not deep.
_DEEPEST_GUARD = 24


class Label:
    """The name of a block that can be left early. `Builder.labelled` makes one."""

    def __init__(self, name: str) -> None:
        self.left = Var(name, "bool")
        self.used = False


class Handover(Mutable):
    """Assignments that end a path, and so hand its values to the code where paths meet."""

    targets: list[Var] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)

    def add(self, target: Var, value: Value) -> Var:
        self.targets.append(target)
        self.values.append(cast(value, target.kind))
        return target

    def statements(self, location: Location | None) -> Body:
        return (Assign(tuple(self.targets), tuple(self.values), location=location),) if self.targets else ()


class Labelled(Stmt):
    """A block that a `Leave` can jump to the end of."""

    label: Label
    body: Body


class Leave(Stmt):
    """Makes the assignments of `handover`, and goes to the end of the block of `label`."""

    label: Label
    handover: Handover


Exits = dict[Label, None]  # the blocks that some statements may leave, as an ordered set


def lower_exits(body: Body, depth: int = 0) -> tuple[Body, Exits]:
    """The same statements without `Labelled` and `Leave`, and the enclosing blocks that they may leave."""
    pending = deque(body)
    lowered, exits = _nested_run(pending, depth)
    while pending:
        location = pending[0].location
        run, more = _nested_run(pending, depth + 1)
        lowered.append(If(negate(_taken(exits)), tuple(run), location=location))
        exits |= more
    return tuple(lowered), exits


def _taken(exits: Exits) -> Value:
    flags: list[Value] = [label.left for label in exits]
    while len(flags) > _DEEPEST_GUARD:  # in pairs, so that the expression is not as deep as the flags are many
        flags = [any_of(*flags[k : k + 2]) for k in range(0, len(flags), 2)]
    return any_of(*flags)


def _nested_run(pending: deque[Stmt], depth: int) -> tuple[list[Stmt], Exits]:
    """Takes statements until there is no more room to nest the guard that the next one needs."""
    lowered: list[Stmt] = []
    exits: Exits = {}
    while pending and not exits:
        stmt = pending.popleft()
        if isinstance(stmt, Leave):
            pending.clear()
        new, exits = _statement(stmt, depth)
        lowered += new
    if not pending or depth >= _DEEPEST_GUARD:
        return lowered, exits
    location = pending[0].location
    rest, more = _nested_run(pending, depth + 1)
    if isinstance(stmt, If) and isinstance(last := lowered[-1], If) and (arm := _arm_that_stays(stmt)):
        lowered[-1] = replace(last, **{arm: tuple(rest)})  # type: ignore[arg-type]
    else:
        lowered.append(If(negate(_taken(exits)), tuple(rest), location=location))
    return lowered, exits | more


def _arm_that_stays(stmt: If) -> str | None:
    """If one arm always leaves and the other is empty, what follows can go in the empty one and needs no flag."""
    arm, other = ("orelse", stmt.body) if stmt.body else ("body", stmt.orelse)
    return arm if not getattr(stmt, arm) and isinstance(other[-1], Leave) else None


def _statement(stmt: Stmt, depth: int) -> tuple[Body, Exits]:
    place = stmt.location
    if isinstance(stmt, Leave):
        handover = Handover([*stmt.handover.targets, stmt.label.left], [*stmt.handover.values, True])
        return handover.statements(place), {stmt.label: None}
    if isinstance(stmt, Labelled):
        body, exits = lower_exits(stmt.body, depth)
        exits.pop(stmt.label, None)
        return (Assign((stmt.label.left,), (False,), location=place), *body), exits
    if not isinstance(stmt, If | For | While | Section):
        return (stmt,), {}
    body, exits = lower_exits(stmt.body, depth + 1)
    if isinstance(stmt, If):
        orelse, more = lower_exits(stmt.orelse, depth + 1)
        return (replace(stmt, body=body, orelse=orelse),), exits | more
    if isinstance(stmt, For):
        return (replace(stmt, body=body, until=any_of(stmt.until, _taken(exits))),), exits
    if isinstance(stmt, Section):
        return (replace(stmt, body=body),), exits
    head, more = lower_exits(stmt.head, depth + 1)
    if not exits and not more:
        return (replace(stmt, head=head, body=body),), {}
    going = Var("going", "bool")  # after an exit, neither the head nor the condition may be evaluated again
    test: Body = (Assign((going,), (stmt.condition,), location=place),)
    for flags, before in ((more, head), (exits, (Assign((going,), (False,), location=place),))):
        test = (*before, If(negate(_taken(flags)), test, location=place)) if flags else (*before, *test)
    return (While(test, going, body, location=place),), exits | more
