"""Cases for every form of every instruction, with expected values from NumPy or worked by hand.

They follow the instructions' documented meaning, and use nothing of `ptile.isa`, so that a wrong meaning fails here.
"""

from tests.support.form_cases import cores, cube, elementwise, ordering, quantising, ranks, rearranging, transfers
from tests.support.form_cases.cases import CASES, SingleCall

__all__ = [
    "CASES",
    "SingleCall",
    "cores",
    "cube",
    "elementwise",
    "ordering",
    "quantising",
    "ranks",
    "rearranging",
    "transfers",
]
