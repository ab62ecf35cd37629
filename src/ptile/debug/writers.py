"""Finds the instruction that last wrote one element of an argument."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ptile.check.accesses import sites_of
from ptile.errors import Location, PtileError
from ptile.ir.access import Access
from ptile.ir.arrays import Array, host_array
from ptile.ir.indexed_steps import Indexed
from ptile.ir.program import Program
from ptile.ir.steps import ExpandedCall, Step
from ptile.ir.tensor import ArrayParam
from ptile.reference.core import CoreState
from ptile.reference.indexed_steps import picked
from ptile.reference.interpreter import Interpreter
from ptile.reference.observer import Observer
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId


@dataclass(frozen=True)
class LastWrite:
    """The result of `Kernel.last_writer`: the `instruction` that last wrote an element, its `location` and its `block`.

    `loops` has the values of the loop variables, and `position` is the element's row and column within what was moved.
    """

    instruction: str
    location: Location | None
    block: int
    loops: dict[str, int]
    position: tuple[int, int] | None

    def __str__(self) -> str:
        loops = "".join(f", {name} = {value}" for name, value in self.loops.items())
        source = f", from {self.position} of its tile" if self.position else ""
        heading = f"last written by {self.instruction} in block {self.block}{loops}{source}"
        return "\n".join([heading, *(self.location.describe() if self.location else ())])


def _written(core: CoreState, step: Step) -> Iterator[tuple[Access, Array]]:
    """The accesses by which a step writes arguments, each with the offsets of its elements."""
    for access in step.writes:
        if isinstance(access.space, ArrayParam):
            yield access, picked(core, step)[1] if isinstance(step, Indexed) else core.place(access).offsets()


def last_writer(lowered: tuple[Program, ...], launch: Launch, output: Any, index: Any) -> LastWrite | None:
    array = host_array(output)
    try:
        element = array.array[(*np.atleast_1d(index).tolist(), ...)]
    except IndexError as error:
        raise PtileError("out-of-bounds", str(error), f"give an index into the shape {array.shape}") from None
    if element.ndim:
        raise PtileError("operand", f"{index} is not one element of the shape {array.shape}", "index every axis")
    if not any(np.may_share_memory(element, argument.array) for argument in launch.arrays().values()):
        raise PtileError("operand", "`output` is not one of the arguments", "pass the same array as both")
    loops = {site.stmt: site.loops for program in lowered for site in sites_of(program, program.body)}
    last = None

    class WriteObserver(Observer):
        def __init__(self, who: CoreId, core: CoreState) -> None:
            super().__init__(core)
            self.who = who

        def step(self, issue: ExpandedCall, step: Step) -> None:
            nonlocal last
            for access, offsets in _written(self.core, step):
                assert isinstance(access.space, ArrayParam)
                start = self.core.arrays[access.space].address + self.core.value(access.base) - element.ctypes.data
                bits = start * 8 + offsets * access.dtype.bits
                hits = np.argwhere((bits > -access.dtype.bits) & (bits < element.itemsize * 8))
                if len(hits):
                    variables = {var.name: self.core.value(var) for var in loops[issue]}
                    position = (int(hits[-1][0]), int(hits[-1][1])) if offsets.ndim == 2 else None
                    last = LastWrite(issue.call.op, issue.location, self.who.block, variables, position)
            self.core.execute(step)

    Interpreter(lowered).scheduler(launch, WriteObserver).run()
    return last
