"""Loops over the parts of TileTensors."""

from collections.abc import Callable, Sequence

from ptile.ir.expr import Value, same


def for_each(extents: Sequence[Value], body: Callable[..., None], *outer: Value) -> None:
    """Calls `body` with every index below `extents`. An axis that is known to have one position gets no loop."""
    if len(outer) == len(extents):
        body(*outer)
    elif same(extents[len(outer)], 1):
        for_each(extents, body, *outer, 0)
    else:
        for index in range(extents[len(outer)]):
            for_each(extents, body, *outer, index)
