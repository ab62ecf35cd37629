"""Stops at the first instruction that makes a NaN or an infinity."""

from collections.abc import Sequence

import numpy as np

from ptile.check.accesses import sites_of
from ptile.errors import PtileError
from ptile.ir.access import Access
from ptile.ir.arrays import Array
from ptile.ir.formulas import Formula, load
from ptile.ir.indexed_steps import Indexed, Merge, Sort
from ptile.ir.program import Program
from ptile.ir.steps import ExpandedCall, Map, Scratch, Step
from ptile.isa.numerics.formats import widen
from ptile.reference.core import CoreState
from ptile.reference.observer import Observer


def _badness(values: Array) -> Array:
    """0 for a finite value, 1 for an infinity and 2 for NaN."""
    return np.asarray(~np.isfinite(values) + np.isnan(values).astype(np.uint8))


class NonFinite(Observer):
    """An observer that raises at the first new NaN or infinity. Passing one on, as a copy or a mask of -inf does, is
    allowed.
    """

    def __init__(self, core: CoreState, lowered: Sequence[Program]) -> None:
        """`lowered` has the loops that an error names."""
        super().__init__(core)
        self._lowered = lowered

    def _trip(self, issue: ExpandedCall) -> list[str]:
        sites = (site for program in self._lowered for site in sites_of(program, program.body) if site.stmt is issue)
        loops = next((site.loops for site in sites), ())
        return [f"with {', '.join(f'{var} = {self.core.value(var)}' for var in loops)}"] * bool(loops)

    def step(self, issue: ExpandedCall, step: Step) -> None:
        outputs = [access for access in step.writes if access.dtype.is_float]
        if not outputs or not step.reads or isinstance(step, Scratch | Indexed | Merge | Sort):
            self.core.execute(step)
            return
        inputs = [self._values(access).copy() for access in step.reads]
        if isinstance(step, Map):
            scalars = [node for node in step.value.nodes if node.op == "scalar"]
            inputs += [self._formula(node, (1, 1)) for node in scalars]
        self.core.execute(step)
        for access in outputs:
            result = self._values(access)
            # A `Map` relates single elements. In other steps, any input may have reached any result.
            given = [_badness(x) if isinstance(step, Map) else _badness(x).max(initial=0) for x in inputs]
            made = np.argwhere(_badness(result) > np.max(np.broadcast_arrays(*given), axis=0))
            if len(made):
                row, col = made[0]
                error = PtileError(
                    "operand",
                    f"{issue.call.op} makes {result[row, col]} at ({row}, {col}), and {len(made)} such values in all",
                    "look at what it was given with debug=True and print(tile)",
                )
                if isinstance(step, Map):
                    operands = (str(np.broadcast_to(x, result.shape)[row, col]) for x in inputs)
                    error.message += f"; its operands there are {' and '.join(operands)}"
                error.details += self._trip(issue)
                raise error

    def _formula(self, formula: Formula, shape: tuple[int, int]) -> Array:
        with np.errstate(all="ignore"):
            return self.core.formula(formula, shape)

    def _values(self, access: Access) -> Array:
        return self._formula(widen(load(access)), self.core.place(access).shape)
