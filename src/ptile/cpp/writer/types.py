"""The C++ types of elements, tiles and views."""

from collections.abc import Sequence

from ptile.cpp.spelling import CUSTOM_PAD
from ptile.ir.expr import Value
from ptile.isa.vector.padding import pad_bits
from ptile.machine.dtypes import DType
from ptile.machine.enums import CompactMode, PadValue, TileType
from ptile.machine.layouts import TileSpec, usual_layout
from ptile.machine.targets import Target

_ELEMENTS = {"f64": "double", "f32": "float", "f16": "half", "bf16": "bfloat16_t", "hif8": "hifloat8_t"}
_ELEMENTS |= {"f8e4m3": "float8_e4m3_t", "f8e5m2": "float8_e5m2_t", "f8e8m0": "float8_e8m0_t", "bool": "uint8_t"}
_ELEMENTS |= {"f4e2m1x2": "float4_e2m1x2_t", "f4e1m2x2": "float4_e1m2x2_t", "i4": "int4b_t"}

# These take the usual layout of whichever device, or simulator, the file is compiled for.
_ALIASES = {TileType.Left: "TileLeft", TileType.Right: "TileRight", TileType.Acc: "TileAcc"}
_ALIASES |= {TileType.ScaleLeft: "TileLeftScale", TileType.ScaleRight: "TileRightScale"}


def element_type(dtype: DType) -> str:
    return _ELEMENTS.get(dtype.name) or f"{'u' * (dtype.kind == 'unsigned')}int{dtype.bits}_t"


def without_defaults(values: Sequence[object], defaults: Sequence[object]) -> list[str]:
    """The values up to the last that is not its default. `defaults` covers the end of the list."""
    texts, usual = list(map(str, values)), list(map(str, defaults))
    while usual and texts[-1] == usual.pop():
        texts.pop()
    return texts


def tile_type(spec: TileSpec, valid: tuple[int | str, int | str] | None, target: Target) -> str:
    capacity = spec.rows, spec.cols
    size, whole = ("{}, {}".format(*pair) for pair in (valid or ("DYNAMIC", "DYNAMIC"), capacity))
    element = element_type(spec.dtype)
    if spec.conv:
        dynamic = () if valid else spec.adjustable
        shape = ", ".join("DYNAMIC" if axis in dynamic else str(size) for axis, size in spec.conv.extents.items())
        layout = f"Layout::{spec.conv.layout}"
        return f"ConvTile<TileType::{spec.loc}, {element}, {spec.nbytes}, {layout}, ConvTileShape<{shape}>>"
    usual = (spec.blayout, spec.slayout, spec.fractal) == usual_layout(spec.loc, target) and spec.pad == PadValue.Null
    if usual and spec.loc in _ALIASES and spec.compact in (CompactMode.Null, CompactMode.Normal):
        name = _ALIASES[spec.loc] + "Compact" * (spec.compact == CompactMode.Normal)
        return f"{name}<{', '.join(without_defaults([element, *capacity, size], [whole]))}>"
    pad = f"PadValue::{spec.pad}"
    if spec.pad == PadValue.Custom:
        pad = f"PadValue({CUSTOM_PAD | pad_bits(spec) % (1 << min(spec.dtype.bits, 32)):#x})"
    values = [f"TileType::{spec.loc}", element, *capacity, f"BLayout::{spec.blayout}", size]
    values += [f"SLayout::{spec.slayout}", spec.fractal, pad, f"CompactMode::{spec.compact}"]
    defaults = ["BLayout::RowMajor", whole, "SLayout::NoneBox", 512, "PadValue::Null", "CompactMode::Null"]
    return f"Tile<{', '.join(without_defaults(values, defaults))}>"


def tensor_type(dtype: DType, shape: Sequence[Value], strides: Sequence[Value], layout: str) -> str:
    """PTO writes -1 for an entry that the constructor is given. The device compiler has a `Stride` of its own."""
    sizes, steps = (", ".join(str(n) if is_static(n) else "-1" for n in entries) for entries in (shape, strides))
    values = [element_type(dtype), f"pto::Shape<{sizes}>", f"pto::Stride<{steps}>", f"Layout::{layout}"]
    return f"GlobalTensor<{', '.join(without_defaults(values, ['Layout::ND']))}>"


def is_static(entry: Value) -> bool:
    return isinstance(entry, int) and entry != -1
