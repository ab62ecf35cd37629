"""What instructions cost, in cycles. The figures are those of upstream's cost model, unless marked as calibrated.

A vector instruction names its `Cost` in its declaration. Transfers and products cost the same whatever issues them.
"""

from __future__ import annotations

from ptile.ir.records import Frozen
from ptile.machine.dtypes import DType

CLOCK_HZ = 1.85e9
CORES = {"cube": 24, "vector": 48}  # of an A3; no count is published for A5
A5_START = 55


class Cost(Frozen):
    """The cycles of a vector instruction on A2A3, as a linear function of its repeats.

    `head` is paid by an idle pipe, `slope` for each repeat, and `tail` by the next flag or barrier.

    Rows that are contiguous are merged into whole repeats, unless `row_by_row`. `per_row` is paid for each row of a
    dependent chain. `a5` is the slope on A5, where it is published.
    """

    head: float
    slope: float
    tail: float
    a5: float | None = None
    row_by_row: bool = False
    per_row: float = 0
    integers: Cost | None = None
    in_place: Cost | None = None

    def variant(self, dtype: DType, in_place: bool) -> Cost:
        return (self.integers if dtype.is_integer else self.in_place if in_place else None) or self


def two_tiles(head: float, slope: float, tail: float, a5: float = 1.247) -> Cost:
    return Cost(head, slope, tail, a5, row_by_row=True)


UNCALIBRATED = Cost(6, 2, 0)
ADD = two_tiles(10, 2, 14)  # and subtraction, maximum and minimum
MULTIPLY = two_tiles(10, 2, 15)
DIVIDE = two_tiles(11, 4, 19, a5=4)
LOGIC = two_tiles(8, 2, 12)
SUBTRACT_AND_EXP = two_tiles(37, 4, 18, a5=5.247)  # the two, with a barrier between them
FILL = Cost(11, 1, 13, a5=1)  # and a copy
ROW_FOLD = Cost(14, 7, 32, row_by_row=True)
COLUMN_FOLD = Cost(10, 2, 14, row_by_row=True, per_row=24)
# Calibrated on upstream's reference cycles, which its own formulas miss by 21 to 36%:
ADD_SCALAR = Cost(13, 1, 18, a5=1, integers=Cost(7, 1, 5, a5=1))
SQUARE_ROOT = Cost(14, 2, 28, row_by_row=True, in_place=Cost(14, 2, 28))
CONVERT = Cost(14, 1, 18, a5=1)

GM = "GM"
GM_LATENCY = 265  # from the reference cycles of TLOAD; inferred to hold for stores, and to overlap the next transfer
_BYTES_PER_CYCLE = {
    (GM, "Vec"): 128,  # also from those reference cycles
    (GM, "Mat"): 78.4,
    ("Vec", GM): 109.4,
    ("Acc", GM): 40.6,
    ("Acc", "Mat"): 74.3,
    ("Mat", "Left"): 256,
    ("Mat", "Right"): 128,
    ("Acc", "Vec"): 74.3,  # A5's direct paths borrow the nearest of A2A3's
    ("Vec", "Mat"): 109.4,
    (GM, GM): 109.4,
}
_SLOW_PATH = 18.6


def transfer(source: str, destination: str, size: int) -> tuple[float, float]:
    """The cycles for which it occupies its pipe, and its latency after those."""
    return size / _BYTES_PER_CYCLE.get((source, destination), _SLOW_PATH), GM_LATENCY * (GM in (source, destination))


def product(m: int, k: int, n: int, dtype: DType) -> int:
    return 6 + (2 if dtype.bits >= 32 else 1) * -(-m // 16) * -(-n // 16) * -(-k // dtype.per_block)
