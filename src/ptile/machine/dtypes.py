"""Element types, and the sets of them that instructions accept."""

from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np

from ptile.errors import PtileError


class DType:
    """An element type of PTO, and the NumPy types that hold it. There is one object for each, which never changes."""

    def __init__(
        self, name: str, bits: int, kind: Literal["float", "signed", "unsigned", "bool"], numpy: str = ""
    ) -> None:
        self.name, self.bits, self.kind = name, bits, kind
        self.numpy_name = numpy  # empty where neither NumPy nor ml_dtypes has the type
        self.is_float, self.is_integer = kind == "float", kind in ("signed", "unsigned")
        self.lowest = -(1 << bits - 1) if kind == "signed" else 0  # of an integer type
        self.highest = self.lowest + (1 << bits) - 1
        self.per_block = 256 // bits  # elements in a 32-byte block: PTO's C0
        self.per_square = max(self.per_block, 16)  # the side of the squares that a device transposes

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        """Types are compared by identity, so one is pickled as its name in this module."""
        return "boolean" if self is boolean else self.name

    @cached_property
    def storage(self) -> np.dtype[Any]:
        """What the engines hold an element in. Formats that NumPy itself lacks are held as their bits."""
        name = self.numpy_name if hasattr(np, self.numpy_name) else f"u{max(self.bits // 8, 1)}"
        return np.dtype(name)

    @cached_property
    def array(self) -> np.dtype[Any]:
        """The dtype of users' arrays."""
        if not self.numpy_name or hasattr(np, self.numpy_name):
            return self.storage
        import ml_dtypes  # takes most of a second, so only when one of its types is asked for

        found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.numpy_name))
        return found

    @property
    def public(self) -> Any:
        """What users see as a tile's or tensor's `dtype`."""
        return self.array if self.numpy_name else self


f64 = DType("f64", 64, "float", "float64")
f32 = DType("f32", 32, "float", "float32")
f16 = DType("f16", 16, "float", "float16")
bf16 = DType("bf16", 16, "float", "bfloat16")
i8, i16, i32, i64 = (DType(f"i{bits}", bits, "signed", f"int{bits}") for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (DType(f"u{bits}", bits, "unsigned", f"uint{bits}") for bits in (8, 16, 32, 64))
f8e4m3 = DType("f8e4m3", 8, "float", "float8_e4m3fn")
f8e5m2 = DType("f8e5m2", 8, "float", "float8_e5m2")
f8e8m0 = DType("f8e8m0", 8, "float", "float8_e8m0fnu")
hif8 = DType("hif8", 8, "float")
f4e2m1x2 = DType("f4e2m1x2", 4, "float")
f4e1m2x2 = DType("f4e1m2x2", 4, "float")
i4 = DType("i4", 4, "signed")  # only `tcvt` takes it, so it is not in EVERY
boolean = DType("bool", 8, "bool", "bool")
bit = DType("bit", 1, "bool", "bool")  # a comparison's result, and one element of a packed mask

DTypes = frozenset[DType]

NONE: DTypes = frozenset()
F = frozenset({f16, f32})
FLOATS = F | {bf16}
ARITHMETIC = F | {i16, i32}
BYTES = frozenset({i8, u8})
INTS = BYTES | {i16, u16, i32, u32}
LONGS = frozenset({i64, u64})
STANDARD = FLOATS | INTS
WIDE = STANDARD | LONGS
NUMBERS = WIDE | {f64}
FP8 = frozenset({f8e4m3, f8e5m2, hif8})
FP4 = frozenset({f4e2m1x2, f4e1m2x2})
EVERY = NUMBERS | FP8 | FP4 | {f8e8m0, boolean}

BY_NAME = {dtype.name: dtype for dtype in EVERY | {i4}}
_BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in EVERY if dtype.numpy_name}


def unsigned(bits: int) -> DType:
    return BY_NAME[f"u{max(bits, 8)}"]


def signed(bits: int) -> DType:
    return BY_NAME[f"i{max(bits, 8)}"]


def sized(*bits: int) -> DTypes:
    """Every type of these widths, for instructions that only move bits."""
    return frozenset(dtype for dtype in EVERY if dtype.bits in bits)


def listed(dtypes: Iterable[DType]) -> str:
    return " ".join(dtype.name for dtype in sorted(dtypes, key=lambda d: (d.kind, d.bits, d.name)))


@cache
def from_numpy(dtype: np.dtype[Any]) -> DType:
    if not dtype.isnative:
        raise PtileError("operand", f"dtype {dtype} has a foreign byte order", "convert it with astype()")
    if dtype.name not in _BY_NUMPY_NAME:
        raise PtileError("operand", f"PTO has no element type {dtype}", f"use one of: {listed(EVERY)}")
    return _BY_NUMPY_NAME[dtype.name]


def parse(dtype: object) -> DType:
    """The element type that a user means by a NumPy, ml_dtypes or torch dtype, or by a name."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, type | np.dtype):
        return from_numpy(np.dtype(dtype))
    name = str(dtype).removeprefix("torch.")
    if found := BY_NAME.get(name) or _BY_NUMPY_NAME.get(name):
        return found
    raise PtileError("operand", f"{dtype!r} is not a dtype", f"use a NumPy dtype or one of: {listed(EVERY)}")
