"""The types of values. A scalar's type, or that of a handle such as `!pto.pipe`, is just its name."""

from dataclasses import astuple, dataclass, field, replace
from typing import Any, TypeAlias

from ptile.machine import dtypes
from ptile.machine.dtypes import DType
from ptile.machine.enums import BLayout, CompactMode, Layout, PadValue, SLayout, TileType
from ptile.machine.layouts import TileSpec
from ptile.machine.targets import Target

Extent: TypeAlias = int | None  # None is `?`

_SPELLINGS = {dtype: f"ui{dtype.bits}" if dtype.kind == "unsigned" else dtype.name for dtype in dtypes.BY_NAME.values()}
_SPELLINGS |= {dtypes.f8e4m3: "f8E4M3FN", dtypes.f8e5m2: "f8E5M2", dtypes.f8e8m0: "!pto.f8E8M0", dtypes.boolean: "i1"}
_SPELLINGS |= {dtypes.hif8: "!pto.hif8", dtypes.f4e2m1x2: "!pto.f4E2M1x2", dtypes.f4e1m2x2: "!pto.f4E1M2x2"}
SINGLES = {dtypes.f4e2m1x2: "!ptile.f4E2M1", dtypes.f4e1m2x2: "!ptile.f4E1M2"}  # one fp4 value; PTOAS has only pairs
ELEMENTS = {name: dtype for dtype, name in (*_SPELLINGS.items(), *SINGLES.items())}
ELEMENTS |= {"f8E4M3": dtypes.f8e4m3, "f8E8M0FNU": dtypes.f8e8m0}
ELEMENTS |= {f"si{bits}": dtypes.signed(bits) for bits in (8, 16, 32, 64)}
PAIRS = {"!pto.hif8x2": dtypes.u16, "!pto.bf16x2": dtypes.u32}  # only SIMT code computes with these; others move them
ELEMENTS |= PAIRS

SPACES = {loc.lower(): loc for loc in TileType}
TILE_OPTIONS: dict[str, dict[str, Any]] = {  # in the order of their numbers
    "blayout": {"row_major": BLayout.RowMajor, "col_major": BLayout.ColMajor},
    "slayout": {"none_box": SLayout.NoneBox, "row_major": SLayout.RowMajor, "col_major": SLayout.ColMajor},
    "pad": {pad.lower(): pad for pad in PadValue},
    "compact": dict(zip(("null", "normal", "row_plus_one", "row_aligned_padding"), CompactMode)),
}
_SCALE_BUFFERS = {"ZZ": TileType.ScaleLeft, "NN": TileType.ScaleRight}


_LOW_PRECISION = (dtypes.f8e4m3, dtypes.f8e5m2, *SINGLES)


def element_name(dtype: DType, exact: bool = False) -> str:
    return SINGLES[dtype] if exact and dtype in SINGLES else _SPELLINGS[dtype]


def packed_axis(layout: Layout, rank: int) -> int:
    """The axis of a view along which two fp4 values make a pair."""
    return rank - 1 - (layout == Layout.DN and rank > 1)


def widened_axis(spec: TileSpec) -> int | None:
    """PTOAS replaces a constant valid K of an fp8 or fp4 operand of the cube by its capacity. This is the axis of K."""
    if spec.dtype not in _LOW_PRECISION:
        return None
    return 0 if spec.loc == TileType.Right else 1 if spec.loc == TileType.Left and spec.rows > 1 else None


def _extents(*extents: Extent) -> str:
    return "x".join("?" if extent is None else str(extent) for extent in extents)


@dataclass(frozen=True)
class Sized:
    """A type whose sizes and offsets count elements. Unless it is `exact`, an fp4 element is a pair, as in PTOAS."""

    exact: bool = field(default=False, kw_only=True)

    def _values_in(self, dtype: DType) -> int:
        return 2 if dtype in SINGLES and not self.exact else 1


@dataclass(frozen=True)
class Pointer(Sized):
    """The type `!pto.ptr`: a pointer into global memory."""

    dtype: DType

    @property
    def unit(self) -> int:
        """How many values make an element."""
        return self._values_in(self.dtype)

    def __str__(self) -> str:
        return f"!pto.ptr<{element_name(self.dtype, self.exact)}>"


@dataclass(frozen=True)
class Shaped(Sized):
    """A `!pto.tensor_view`, a `!pto.partition_tensor_view`, a `!pto.local_array`, a `vector` or a `memref`.

    A memref in global memory has no `loc`, and a dense one no `strides`.
    """

    kind: str
    dtype: DType
    shape: tuple[Extent, ...]
    loc: TileType | None = None
    strides: tuple[Extent, ...] | None = None
    offset: Extent = 0

    @property
    def unit(self) -> int:
        """How many values make an element."""
        return self._values_in(self.dtype)

    def __str__(self) -> str:
        space = f", #pto.address_space<{self.loc.lower()}>" if self.loc else ""
        element = element_name(self.dtype, self.exact)
        return f"{self.kind}<{_extents(*self.shape)}{'x' * bool(self.shape)}{element}{space}>"


@dataclass(frozen=True)
class TileBuf(Sized):
    """The type `!pto.tile_buf`: a tile, with those of its valid sizes that are constants."""

    spec: TileSpec
    valid: tuple[Extent, Extent]

    @staticmethod
    def of(spec: TileSpec, valid: tuple[int, int] | None, target: Target) -> "TileBuf":
        """The type of a tile. One of fp4 is counted in pairs if a device is known to have whole ones."""
        down, across = TileBuf(spec, (None, None)).units(target)
        if down == across:
            return TileBuf(spec, valid or (None, None))
        if not (valid and target.is_device) or valid[0] % down or valid[1] % across or spec.rows % down:
            return TileBuf(spec, valid or (None, None), exact=True)
        pairs = replace(spec, rows=spec.rows // down, cols=spec.cols // across)
        return TileBuf(pairs, (valid[0] // down, valid[1] // across))

    def units(self, target: Target) -> tuple[int, int]:
        """How many values make an element, down and across. Pairs of fp4 lie along the axis that `blayout` names."""
        unit = self._values_in(self.spec.dtype)
        return (1, unit) if self._placed(target).blayout == BLayout.RowMajor else (unit, 1)

    def on(self, target: Target) -> TileSpec:
        """The tile that the type stands for."""
        spec, (down, across) = self._placed(target), self.units(target)
        return spec if down == across else replace(spec, rows=spec.rows * down, cols=spec.cols * across)

    def _placed(self, target: Target) -> TileSpec:
        """PTOAS gives a left tile its device's layout whatever is written, and has one name for three buffers."""
        spec = self.spec
        if spec.loc == TileType.Left and target.is_device:
            return replace(spec, blayout=BLayout.ColMajor if target.left_layout == "NZ" else BLayout.RowMajor)
        holds_scales = spec.dtype is dtypes.f8e8m0 or (spec.dtype.bits < 64 and (self.exact or not target.is_device))
        if spec.loc == TileType.Scaling and spec.layout in _SCALE_BUFFERS and holds_scales:
            return replace(spec, loc=loc) if target.capacity[loc := _SCALE_BUFFERS[spec.layout]] else spec
        return spec

    def __str__(self) -> str:
        spec, plain = self.spec, TileSpec(self.spec.dtype, 1, 1)
        loc = TileType.Scaling if _SCALE_BUFFERS.get(spec.layout) == spec.loc else spec.loc
        parts = [loc.lower(), f"{spec.rows}x{spec.cols}x{element_name(spec.dtype, self.exact)}"]
        if self.valid != (spec.rows, spec.cols):
            parts.append(f"valid={_extents(*self.valid)}")
        for key in ("blayout", "slayout", "fractal", "pad", "compact", "pad_bits", "k_aligned"):
            value, words = getattr(spec, key), TILE_OPTIONS.get(key, {})
            if value != getattr(plain, key):
                number = [*words.values()].index(value) if words else int(value)
                parts.append(f"{key}={[*words][number] if key.endswith('layout') else number}")
        if conv := spec.conv:
            entries = [str(list(numbers)) for numbers in astuple(conv)[:5]]
            entries += [f'"{conv.pad_value!r}"', f'"{conv.layout}"', *(f"{k}={n}" for k, n in conv.rare.items())]
            parts.append(f"conv=[{', '.join(entries)}]")
        return f"!pto.tile_buf<{', '.join(parts)}>"


@dataclass(frozen=True)
class MultiTileBuf:
    """The type `!pto.multi_tile_buf`: several tiles of one type, for multiple buffering."""

    slot: TileBuf
    count: int

    def __str__(self) -> str:
        return f"!pto.multi_tile_buf<{self.slot}, count={self.count}>"


@dataclass(frozen=True)
class StructFields:
    """The type `!pto.struct`."""

    members: tuple["Type", ...]

    def __str__(self) -> str:
        return f"!pto.struct<{', '.join(map(str, self.members))}>"


@dataclass(frozen=True)
class EventIds:
    """The type `!pto.eventid_array`."""

    size: int

    def __str__(self) -> str:
        return f"!pto.eventid_array<{self.size}>"


@dataclass(frozen=True)
class Signature:
    """The type of a function."""

    inputs: tuple["Type", ...]
    results: tuple["Type", ...]


Type: TypeAlias = str | Pointer | Shaped | TileBuf | MultiTileBuf | StructFields | EventIds | Signature


def agree(a: Type, b: Type) -> bool:
    """Where the name of a view's type is left out, it may be either kind, and a `?` may stand for a known size."""
    if isinstance(a, Shaped) and isinstance(b, Shaped) and "" in (a.kind, b.kind):
        sizes = all(x == y or None in (x, y) for x, y in zip(a.shape, b.shape))
        return (a.dtype, a.exact, len(a.shape)) == (b.dtype, b.exact, len(b.shape)) and sizes
    return a is b or a == b
