"""PTO's C++ names for ptile's dtypes and enumerations."""

import re
from typing import NamedTuple

from ptile.cpp import spelling
from ptile.cpp.writer.types import element_type
from ptile.isa.declare.table import TABLE
from ptile.machine import dtypes, enums
from ptile.machine.dtypes import DType
from ptile.machine.enums import Choice

_BUILT_IN = {"_Float16": "f16", "__bf16": "bf16", "char": "u8", "bool": "bool"}  # by clang's names for them
_BUILT_IN |= {"signed char": "i8", "short": "i16", "int": "i32", "long": "i64", "long long": "i64"}
_BUILT_IN |= {
    f"unsigned {name.removeprefix('signed ')}": f"u{dtype[1:]}" for name, dtype in _BUILT_IN.items() if dtype[0] == "i"
}
ELEMENTS = {element_type(dtype): dtype for dtype in (*dtypes.EVERY, dtypes.i4) if dtype is not dtypes.boolean}


class Enumeration(NamedTuple):
    """A C++ enumeration. `choice` is ptile's, whose members have the same names, and `numbers` has their values."""

    choice: type[Choice]
    numbers: dict[str, int]
    underlying: str = "uint8_t"
    is_scoped: bool = True


def _enumeration(
    choice: type[Choice], members: str = "", underlying: str = "uint8_t", scoped: bool = True
) -> Enumeration:
    """`members` are listed where C++ has others than ptile, or numbers them otherwise than from 0."""
    numbers: dict[str, int] = {}
    number = -1
    for member in members.split() or map(str, choice):
        name, _, given = member.partition("=")
        numbers[name] = number = int(given, 0) if given else number + 1
    return Enumeration(choice, numbers, underlying, scoped)


_LAYOUTS = """ND DN NZ SCALE MX_A_ND MX_A_DN MX_A_ZZ MX_B_ND MX_B_DN MX_B_NN HIF4_A_ZZ HIF4_B_NN NC1HWC0 GNC1HWC0 NCHW
    GNCHW NHWC NDC1HWC0 NCDHW FRACTAL_Z FRACTAL_Z_S16S8 FRACTAL_Z_3D MAX"""
_DIRECTIONS = "UNDEFINED DIR_C2V DIR_V2C DIR_BOTH DIR_V2C_CTRL DIR_C2V_GM DIR_V2C_GM DIR_BOTH_GM"
_PHASES = "Unspecified Partial=2 Final"
_IN_ORDER = """BLayout SLayout CompactMode RoundMode SaturationMode AtomicType ReluPreMode AccToVecMode SyncCoreType
    FillPadMode ScatterAxis GatherAxis CmpMode Coalesce GatherOOB ScatterOOB ScatterAtomicOp ScatterConflict HistByte
    QuantType QuantScaleAlg MxQuantAlg VecStoreMode PrintFormat SetFmatrixMode GatherExec NotifyOp WaitCmp ReduceOp"""
_ALGORITHMS = sorted({entry.cpp.algorithm for entry in TABLE.values()} - {""})

ENUMERATIONS = {
    **{spelling.ENUMERATIONS.get(name, name): _enumeration(getattr(enums, name)) for name in _IN_ORDER.split()},
    **{f"{name}Algorithm": _enumeration(enums.Precision) for name in _ALGORITHMS},
    "TileType": _enumeration(enums.TileType, " ".join([*enums.TileType, "Ctrl"]), "int"),
    "Layout": _enumeration(enums.Layout, _LAYOUTS, "int"),
    "PadValue": _enumeration(enums.PadValue, "Null Zero Max Min CustomBase=0x100000000", "uint64_t"),
    "MaskPattern": _enumeration(enums.MaskPattern, "P0101=1 P1010 P0001 P0010 P0100 P1000 P1111"),
    "STPhase": _enumeration(enums.Phase, _PHASES),
    "AccPhase": _enumeration(enums.Phase, f"{_PHASES} Unknown=0"),
    "TInsertMode": _enumeration(enums.TInsertMode, "SPLIT2=2 SPLIT4"),
    "TileSplitAxis": _enumeration(enums.TileSplitAxis, scoped=False),
    "Direction": _enumeration(enums.Direction, _DIRECTIONS, scoped=False),
    "LayoutMode_t": _enumeration(enums.LayoutMode),
    "::QuantMode_t": _enumeration(enums.QuantMode, scoped=False),
    "::pipe_t": _enumeration(
        enums.Pipe, "PIPE_S PIPE_V PIPE_M PIPE_MTE1 PIPE_MTE2 PIPE_MTE3 PIPE_ALL PIPE_FIX=10", "int", False
    ),
}


def dtype_named(name: str) -> DType | None:
    """The dtype of a C++ type, by the name that clang gives that type."""
    return dtypes.BY_NAME[_BUILT_IN[name]] if name in _BUILT_IN else ELEMENTS.get(name)


def as_written(name: str) -> str:
    """A template's name with its arguments as a user writes them, where clang spells out what they stand for."""

    def member(found: re.Match[str]) -> str:
        numbers = ENUMERATIONS[found[1]].numbers if found[1] in ENUMERATIONS else {}
        return next((f"{found[1]}::{name}" for name, number in numbers.items() if number == int(found[2])), found[0])

    def element(found: re.Match[str]) -> str:
        return found[0] if found[0] in ("int", "bool", "char") else element_type(dtypes.BY_NAME[_BUILT_IN[found[0]]])

    name = re.sub(r"\(pto::(\w+)\)'\\x(\w\w)'", lambda found: f"(pto::{found[1]}){int(found[2], 16)}", name)
    name = re.sub(r"\b(\d+)U?L{0,2}\b", r"\1", re.sub(r"\(pto::(\w+)\)(\d+)", member, name))
    types = "|".join(sorted(_BUILT_IN, key=len, reverse=True))
    return re.sub(rf"\b(?:{types})\b", element, name).replace("pto::", "").replace(" >", ">")
