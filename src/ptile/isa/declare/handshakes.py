"""The flags that PTO's library sets and waits for inside its instructions.

An instruction that does part of its work on the scalar unit orders that part with ordinary flags, mostly of id 0.
A kernel's own flag of the same pipes and id must not be pending then, since a flag holds only one signal.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from ptile.ir.expr import Value, all_of
from ptile.ir.steps import Order
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import Rule
from ptile.machine.enums import Pipe, TileType


def shaken(flags: str, id: int = 0, when: Value = True, amid: bool = False) -> list[Order]:
    """The steps for flags that are spelled as in "V->S S->V"."""
    return [Order("handshake", (*map(Pipe, flag.split("->")),), id, when, amid) for flag in flags.split()]


def handshakes(
    targets: tuple[str, ...],
    header: str,
    case: str = "",
    when: Callable[..., Value] = lambda op: True,
    *,
    first: str = "",
    amid: str = "",
    last: str = "",
    id: int = 0,
) -> Rule:
    """The rule that an instruction needs some flags for itself. It adds them to the call's steps, for the checker.

    The flags are spelled as in "V->S S->V". Those that come `first` or `last` order the instruction's work as a
    kernel's own would, before or after it. `when` takes operands as `Rule.holds` does, and `case` puts it in words.
    """

    @wraps(when)
    def holds(op: CallContext, **operands: Any) -> Value:
        if (condition := when(op, **operands)) is not False:
            op.steps[:0] = shaken(first, id, condition) + shaken(amid, id, condition, amid=True)
            op.steps += shaken(last, id, condition)
        return True

    flag, *others = dict.fromkeys(f"{first} {amid} {last}".split())
    more = f", and also id {id} of {', '.join(others)}" if others else ""
    subject = f"{case}, it" if case else "It"
    text = f"{subject} uses flag {flag} id {id} inside{more}. The kernel must not have such a flag pending."
    return Rule(targets, header, text, "give the kernel's flag another id", holds, "flag")


def is_one_element(op: CallContext, tile: Tile) -> Value:
    """Whether the tile's type says that it has one valid element."""
    return op.has_static_valid(tile) and all_of(*(size == 1 for size in op.valid(tile)))


def in_vec(*tiles: Tile) -> bool:
    return all(tile.loc == TileType.Vec for tile in tiles)


BY_SCALAR: dict[str, Any] = {"first": "V->S", "amid": "S->V"}  # S waits for the operands, and does the work
PARTLY: dict[str, Any] = {"amid": "V->S S->V"}  # the vector unit starts the work, and S finishes it
ON_INTEGERS: tuple[str, Callable[..., Value]] = "On integers", lambda op, dst: dst.spec.dtype.is_integer
