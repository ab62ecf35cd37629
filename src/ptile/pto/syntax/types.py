"""The types of values. A scalar's type, or that of a handle such as `!pto.pipe`, is just its name."""

from dataclasses import astuple, dataclass, replace
from typing import Any, TypeAlias

from ptile.machine import dtypes
from ptile.machine.dtypes import DType
from ptile.machine.enums import BLayout, CompactMode, PadValue, SLayout, TileType
from ptile.machine.layouts import TileSpec
from ptile.machine.targets import Target

Extent: TypeAlias = int | None  # None is `?`

_SPELLINGS = {dtype: f"ui{dtype.bits}" if dtype.kind == "unsigned" else dtype.name for dtype in dtypes.BY_NAME.values()}
_SPELLINGS |= {dtypes.f8e4m3: "f8E4M3FN", dtypes.f8e5m2: "f8E5M2", dtypes.f8e8m0: "f8E8M0FNU", dtypes.boolean: "i1"}
_SPELLINGS |= {dtypes.hif8: "!pto.hif8", dtypes.f4e2m1x2: "!pto.f4E2M1x2", dtypes.f4e1m2x2: "!pto.f4E1M2x2"}
ELEMENTS = {name: dtype for dtype, name in _SPELLINGS.items()}
ELEMENTS |= {"f8E4M3": dtypes.f8e4m3, **{f"si{bits}": dtypes.signed(bits) for bits in (8, 16, 32, 64)}}

SPACES = {loc.lower(): loc for loc in TileType}
TILE_OPTIONS: dict[str, dict[str, Any]] = {  # in the order of their numbers
    "blayout": {"row_major": BLayout.RowMajor, "col_major": BLayout.ColMajor},
    "slayout": {"none_box": SLayout.NoneBox, "row_major": SLayout.RowMajor, "col_major": SLayout.ColMajor},
    "pad": {pad.lower(): pad for pad in PadValue},
    "compact": dict(zip(("null", "normal", "row_plus_one", "row_aligned_padding"), CompactMode)),
}
_SCALE_BUFFERS = {"ZZ": TileType.ScaleLeft, "NN": TileType.ScaleRight}


def element_name(dtype: DType) -> str:
    return _SPELLINGS[dtype]


def _extents(*extents: Extent) -> str:
    return "x".join("?" if extent is None else str(extent) for extent in extents)


@dataclass(frozen=True)
class Pointer:
    dtype: DType

    def __str__(self) -> str:
        return f"!pto.ptr<{element_name(self.dtype)}>"


@dataclass(frozen=True)
class Shaped:
    """A `!pto.tensor_view`, a `!pto.partition_tensor_view`, a `!pto.local_array`, a `vector` or a `memref`.

    A memref in global memory has no `loc`, and a dense one no `strides`.
    """

    kind: str
    dtype: DType
    shape: tuple[Extent, ...]
    loc: TileType | None = None
    strides: tuple[Extent, ...] | None = None
    offset: Extent = 0

    def __str__(self) -> str:
        space = f", #pto.address_space<{self.loc.lower()}>" if self.loc else ""
        return f"{self.kind}<{_extents(*self.shape)}{'x' * bool(self.shape)}{element_name(self.dtype)}{space}>"


@dataclass(frozen=True)
class TileBuf:
    spec: TileSpec
    valid: tuple[Extent, Extent]

    def on(self, target: Target) -> TileSpec:
        """PTOAS gives a left tile its device's layout whatever is written, and has one name for three buffers."""
        spec = self.spec
        if spec.loc == TileType.Left and target.is_device:
            return replace(spec, blayout=BLayout.ColMajor if target.left_layout == "NZ" else BLayout.RowMajor)
        if spec.loc == TileType.Scaling and spec.layout in _SCALE_BUFFERS and spec.dtype.bits < 64:
            return replace(spec, loc=loc) if target.capacity[loc := _SCALE_BUFFERS[spec.layout]] else spec
        return spec

    def __str__(self) -> str:
        spec, plain = self.spec, TileSpec(self.spec.dtype, 1, 1)
        loc = TileType.Scaling if _SCALE_BUFFERS.get(spec.layout) == spec.loc else spec.loc
        parts = [loc.lower(), f"{spec.rows}x{spec.cols}x{element_name(spec.dtype)}"]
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
class EventIds:
    size: int

    def __str__(self) -> str:
        return f"!pto.eventid_array<{self.size}>"


@dataclass(frozen=True)
class Signature:
    inputs: tuple["Type", ...]
    results: tuple["Type", ...]


Type: TypeAlias = str | Pointer | Shaped | TileBuf | EventIds | Signature


def agree(a: Type, b: Type) -> bool:
    """Where MLIR leaves out the name of a view's type, it may be either kind."""
    if isinstance(a, Shaped) and isinstance(b, Shaped) and "" in (a.kind, b.kind):
        return (a.dtype, a.shape) == (b.dtype, b.shape)
    return a is b or a == b
