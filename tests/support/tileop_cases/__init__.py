"""For each TileOp, a function that draws operands and works out the results with NumPy or torch."""

from tests.support.tileop_cases import cube, elementwise, indexed, rearranging  # noqa: F401
from tests.support.tileop_cases.drawing import CASES as CASES
