"""What is fixed about a `ConvTile`: the order of its axes, and the convolution that it is unfolded for."""

from dataclasses import dataclass, fields
from math import prod

from ptile.errors import PtileError
from ptile.machine.dtypes import DType
from ptile.machine.enums import TileType

# Outermost first. Channel c of a blocked layout is at (C1, C0) = divmod(c, C0). K1 stands for all that a filter has
# but its C0 axis, and filter n is at (N1, N0).
AXES = {
    "NC1HWC0": ["N C1 H W C0"],
    "NDC1HWC0": ["N D C1 H W C0"],
    "FRACTAL_Z": ["K1 N1 N0 C0", "C1 H W N C0"],
    "FRACTAL_Z_3D": ["K1 N1 N0 C0"],
    "NCHW": ["N C H W"],
    "NCDHW": ["N C D H W"],
    "GNCHW": ["G N C H W"],
    "GNC1HWC0": ["G N C1 H W C0"],
}
FEATURE_MAPS = ("NC1HWC0", "NDC1HWC0")
FILTERS = ("FRACTAL_Z", "FRACTAL_Z_3D")
SIDES = ("left", "right", "top", "bottom")
FRACTAL_ROWS = 16
LARGEST = 65535
_SMALL_BLOCKS = (4, 8, 16)  # the channel counts below 32 bytes that the cube can unfold
_NUMBERS = {"repeat_time": 255, "repeat_stride": LARGEST, "repeat_mode": 1, "dst_m_position": LARGEST}


def _require_constants(values: object, counts: list[int], least: int, what: str) -> None:
    sized = isinstance(values, tuple) and len(values) in counts
    if not sized or not all(isinstance(n, int) and least <= n <= LARGEST for n in values):  # type: ignore[attr-defined]
        fix = f"give {' or '.join(map(str, counts))} constant integers from {least} to {LARGEST}"
        fix += "; pt.set_conv takes run-time values" * (what in ("shape", "padding"))
        raise PtileError("operand", f"a ConvTile cannot have the {what} {values!r:.80}", fix)


@dataclass(frozen=True)
class Convolution:
    """The shape, layout and settings of a `pt.ConvTile`, which describes the fields."""

    shape: tuple[int, ...]
    filter: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[int, ...]
    pad_value: float
    layout: str = "NC1HWC0"
    transpose: bool = False
    repeat_time: int = 1
    repeat_stride: int = 0
    repeat_mode: int = 0
    dst_m_position: int = 0

    @property
    def axes(self) -> list[str]:
        return next(axes for order in AXES[self.layout] if len(axes := order.split()) == len(self.shape))

    @property
    def extents(self) -> dict[str, int]:
        return dict(zip(self.axes, self.shape))

    @property
    def inner(self) -> int:
        """How many of the last axes make up a row of the tile."""
        return 1 if self.axes[-1] == "C0" else 2

    @property
    def matrix(self) -> tuple[int, int]:
        """The tile's rows and columns."""
        return prod(self.shape[: -self.inner]), prod(self.shape[-self.inner :])

    @property
    def adjustable(self) -> dict[str, int]:
        """What `set_conv` can change, by name, as it is declared."""
        sizes = {axis: size for axis, size in self.extents.items() if axis not in ("N0", "C0")}
        return sizes | dict(zip(SIDES, self.padding))

    @property
    def rare(self) -> dict[str, int]:
        """The settings after `layout` that are not at their defaults."""
        settings = [field for field in fields(self) if field.name in RARE_SETTINGS]
        return {f.name: int(getattr(self, f.name)) for f in settings if getattr(self, f.name) != f.default}

    def reach(self, axis: int) -> int:
        """The height (0) or width (1) that one position of the filter spans."""
        return self.dilation[axis] * (self.filter[axis] - 1) + 1

    def verify(self, dtype: DType, loc: str) -> None:
        in_l1 = (*FEATURE_MAPS, *FILTERS)
        if loc not in (TileType.Mat, TileType.Vec) or self.layout not in (in_l1 if loc == TileType.Mat else AXES):
            fix = f'use one of {", ".join(in_l1)} in "Mat", or of {", ".join(AXES)} with loc="Vec"'
            raise PtileError("operand", f"there is no {self.layout:.60} ConvTile in {loc}", fix)
        _require_constants(self.shape, [len(order.split()) for order in AXES[self.layout]], 1, "shape")
        for name in ("filter", "stride", "dilation"):
            _require_constants(getattr(self, name), [2], 1, name)
        _require_constants(self.padding, [4], 0, "padding")
        if not isinstance(self.pad_value, int | float):
            raise PtileError("operand", f"the pad value {self.pad_value!r} is not a constant", "give a number")
        for name, most in _NUMBERS.items():
            if not isinstance(value := getattr(self, name), int) or not 0 <= value <= most:
                raise PtileError("operand", f"`{name}` cannot be {value!r:.60}", f"give a constant from 0 to {most}")
        if dtype.bits < 8:
            raise PtileError("operand", f"there is no ConvTile of {dtype}", "use a dtype of 8 bits or more")
        if loc == TileType.Mat and self.layout in FILTERS:
            self.verify_blocks(dtype)
        if self.layout in FEATURE_MAPS:
            left, right, top, bottom = self.padding
            if self.extents["H"] + top + bottom < self.reach(0) or self.extents["W"] + left + right < self.reach(1):
                raise PtileError("operand", "the filter is larger than the padded feature map", "add padding")

    def verify_blocks(self, dtype: DType) -> None:
        """Refuses blocks that the cube cannot read. A feature map may have them until it is unfolded."""
        extents = self.extents
        small = [size for size in _SMALL_BLOCKS if size < dtype.per_block and self.layout in FEATURE_MAPS]
        if extents["C0"] != dtype.per_block and (extents["C0"] not in small or extents["C1"] > 1):
            fix = f"make it {dtype.per_block}"
            if small:
                fix += f"; with C1 = 1, it may be {' or '.join(map(str, small))}"
            raise PtileError("operand", f"C0 is {extents['C0']}, which is not 32 bytes", fix)
        if extents.get("N0", FRACTAL_ROWS) != FRACTAL_ROWS:
            raise PtileError("operand", f"N0 is {extents['N0']}", f"make it {FRACTAL_ROWS}")


RARE_SETTINGS = ("transpose", *_NUMBERS)
