"""What is fixed about a tile at compile time, and how its elements lie in its bytes."""

from dataclasses import dataclass
from functools import cached_property

from ptile.errors import PtileError
from ptile.machine.convolution import Convolution
from ptile.machine.dtypes import FP4, DType, i4
from ptile.machine.enums import BLayout, CompactMode, PadValue, SLayout, TileType
from ptile.machine.targets import BLOCK, Target

_LARGEST_OVERHANG = 16 << 20  # bytes of a tile that is larger than its buffer
MX_GROUP = 32  # elements that share a scale
FRACTAL_BYTES = 512  # the cube reads its operands in fractals of this size
LAYOUTS = {
    "ND": (BLayout.RowMajor, SLayout.NoneBox),
    "DN": (BLayout.ColMajor, SLayout.NoneBox),
    "NZ": (BLayout.ColMajor, SLayout.RowMajor),
    "ZN": (BLayout.RowMajor, SLayout.ColMajor),
    "ZZ": (BLayout.RowMajor, SLayout.RowMajor),
    "NN": (BLayout.ColMajor, SLayout.ColMajor),
}
_NAMES = {pair: name for name, pair in LAYOUTS.items()}
_USUAL = {
    TileType.Mat: ("NZ", 512),
    TileType.Right: ("ZN", 512),
    TileType.Acc: ("NZ", 1024),
    TileType.ScaleLeft: ("ZZ", 32),
    TileType.ScaleRight: ("NN", 32),
}


def usual_layout(loc: TileType, target: Target) -> tuple[BLayout, SLayout, int]:
    """The layout and fractal size of a tile that names neither."""
    name, fractal = (target.left_layout, 512) if loc == TileType.Left else _USUAL.get(loc, ("ND", 512))
    return *LAYOUTS[name], fractal


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


@dataclass(frozen=True)
class TileSpec:
    """The type of a tile: its dtype, capacity, buffer and layout, and all else that is fixed at compile time."""

    dtype: DType
    rows: int
    cols: int
    loc: TileType = TileType.Vec
    blayout: BLayout = BLayout.RowMajor
    slayout: SLayout = SLayout.NoneBox
    fractal: int = 512
    pad: PadValue = PadValue.Null
    pad_bits: int = 0
    compact: CompactMode = CompactMode.Null
    k_aligned: bool = False
    conv: Convolution | None = None
    packs_anywhere: bool = False  # being compact changes its pitch even in Vec and Mat, as it did in the first release

    def __str__(self) -> str:
        return f"{self.loc} {self.dtype} {self.rows}x{self.cols} {self.layout}"

    @cached_property
    def layout(self) -> str:
        return _NAMES[self.blayout, self.slayout]

    @property
    def boxed(self) -> bool:
        return self.slayout != SLayout.NoneBox

    @property
    def has_half_blocks(self) -> bool:
        """Whether its rows end in half a block. C++ can declare such a tile, as it counts a byte for each fp4."""
        return self.dtype in FP4 and (self.loc, self.layout, self.cols % (2 * BLOCK)) == (TileType.Vec, "ND", BLOCK)

    @property
    def adjustable(self) -> dict[str, int]:
        """What can change at run time, beside the address and the valid size."""
        return self.conv.adjustable if self.conv else {}

    @cached_property
    def box(self) -> tuple[int, int]:
        """Rows and columns of one fractal."""
        if not self.boxed:
            return 1, 1
        depth = {512: self.dtype.per_block, 1024: 16, 32: 2}[self.fractal]
        if self.slayout == SLayout.ColMajor:
            return depth, 16
        return (1 if self.rows == 1 else 16), depth

    @cached_property
    def stored(self) -> tuple[int, int]:
        """Rows and columns that take up memory: the capacity, in whole fractals where the layout needs them."""
        height, width = self.box
        rows = self.rows if self.layout == "NZ" else round_up(self.rows, height)
        cols = self.cols if self.layout == "ZN" else round_up(self.cols, width)
        if self.compact == CompactMode.RowPlusOne and rows % 16 != 1:
            rows += 1
        if self.dtype is i4:  # PTO counts a byte for each element of the pitch, and packs a row into the first half
            cols *= 2
        return rows, cols

    @cached_property
    def nbytes(self) -> int:
        return -(-self.stored[0] * self.stored[1] * self.dtype.bits // 8)

    def verify(self, target: Target, by_use: bool = False) -> None:
        """Refuses a tile that cannot exist on the target.

        One that is judged `by_use` can be larger than its buffer, and can have half blocks.
        """
        if self.fractal not in (32, 512, 1024):
            raise PtileError("operand", f"there is no fractal of {self.fractal} bytes", "use 512, 1024 or 32")
        if self.conv:
            self.conv.verify(self.dtype, self.loc)
        if self.conv and (self.layout, self.rows, self.cols) != ("ND", *self.conv.matrix):
            message = f"a tile of {self} does not hold the {self.conv.layout} shape {self.conv.shape}"
            raise PtileError("operand", message, "make it a row-major {}x{}".format(*self.conv.matrix))
        capacity = target.capacity[self.loc]
        if not capacity:
            raise PtileError("operand", f"{target} has no {self.loc} buffer", 'use target="a5"')
        if self.nbytes > (_LARGEST_OVERHANG if by_use and target.is_device else capacity):
            message = (
                f"a tile of {self} takes {self.nbytes} bytes, and the {self.loc} buffer of {target} has {capacity}"
            )
            raise PtileError("capacity" if target.is_device else "limit", message, "use a smaller tile and a loop")
        if not target.is_device or self.conv or (by_use and self.has_half_blocks):
            return
        height, width = self.box
        if not self.boxed:
            height, width = (1, self.dtype.per_block) if self.layout == "ND" else (self.dtype.per_block, 1)
        elif self.loc == TileType.Vec or self.rows == 1 or self.fractal == 32:
            height = 1
        if self.rows % height or self.cols % width:
            line, length = ("row", self.cols) if self.layout == "ND" else ("column", self.rows)
            reason = f"a {line} has {length * self.dtype.bits / 8:g} bytes, and {target} needs a multiple of {BLOCK}"
            if self.boxed:
                reason = f"{target} needs whole fractals of {self.box[0]}x{self.box[1]}"
            shape = round_up(self.rows, height), round_up(self.cols, width)
            fix = f"declare it as {shape} with valid=({self.rows}, {self.cols})"
            raise PtileError("alignment", f"a tile of {self} is misaligned: {reason}", fix)
