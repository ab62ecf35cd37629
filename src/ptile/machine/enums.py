"""PTO's enumerations. A member is also its PTO name as a string."""

from enum import StrEnum, auto
from typing import Any, Self

from ptile.errors import PtileError


class Choice(StrEnum):
    @staticmethod
    def _generate_next_value_(name: str, *_: Any, **__: Any) -> str:
        return name

    @classmethod
    def parse(cls, value: object) -> Self:
        if isinstance(value, str):
            name = value.removeprefix("PIPE_")
            if name in cls._value2member_map_:
                return cls(name)
        raise PtileError("operand", f"{value!r} is not a {cls.__name__}", f"use one of: {', '.join(cls)}")


class TileType(Choice):
    Vec = auto()
    Mat = auto()
    Left = auto()
    Right = auto()
    Acc = auto()
    Bias = auto()
    Scaling = auto()
    ScaleLeft = auto()
    ScaleRight = auto()


class BLayout(Choice):
    RowMajor = auto()
    ColMajor = auto()


class SLayout(Choice):
    NoneBox = auto()
    RowMajor = auto()
    ColMajor = auto()


class Layout(Choice):
    ND = auto()
    DN = auto()
    NZ = auto()
    MX_A_ND = auto()
    MX_A_DN = auto()
    MX_A_ZZ = auto()
    MX_B_ND = auto()
    MX_B_DN = auto()
    MX_B_NN = auto()
    NC1HWC0 = auto()
    NHWC = auto()
    NCHW = auto()
    NCDHW = auto()
    NDC1HWC0 = auto()
    FRACTAL_Z = auto()
    FRACTAL_Z_3D = auto()


class PadValue(Choice):
    Null = auto()
    Zero = auto()
    Max = auto()
    Min = auto()
    Custom = auto()


class CompactMode(Choice):
    Null = auto()
    Normal = auto()
    RowPlusOne = auto()
    RowAlignedPadding = auto()


class Pipe(Choice):
    S = auto()
    V = auto()
    M = auto()
    MTE1 = auto()
    MTE2 = auto()
    MTE3 = auto()
    FIX = auto()
    SDMA = auto()  # the engine of asynchronous copies between ranks, which no flag or barrier reaches
    ALL = auto()


class RoundMode(Choice):
    CAST_NONE = auto()
    CAST_RINT = auto()
    CAST_ROUND = auto()
    CAST_FLOOR = auto()
    CAST_CEIL = auto()
    CAST_TRUNC = auto()
    CAST_ODD = auto()


class SaturationMode(Choice):
    ON = auto()
    OFF = auto()


class Precision(Choice):
    DEFAULT = auto()
    HIGH_PRECISION = auto()


class AtomicType(Choice):
    AtomicNone = auto()
    AtomicAdd = auto()


class ReluPreMode(Choice):
    NoRelu = auto()
    NormalRelu = auto()


class Phase(Choice):
    """A unit flag: PTO's AccPhase on a matmul and STPhase on a read of the accumulator."""

    Unspecified = auto()
    Partial = auto()
    Final = auto()


class AccToVecMode(Choice):
    """Which of a block's vector cores an accumulator goes to."""

    SingleModeVec0 = auto()
    SingleModeVec1 = auto()
    DualModeSplitM = auto()
    DualModeSplitN = auto()


class SyncCoreType(Choice):
    AIVOnly = auto()
    AICOnly = auto()
    Mix = auto()


class Direction(Choice):
    """Of a FIFO: cube to vector, the reverse, or both. On A5, only the `_GM` forms go through global memory."""

    DIR_C2V = auto()
    DIR_V2C = auto()
    DIR_BOTH = auto()
    DIR_C2V_GM = auto()
    DIR_V2C_GM = auto()
    DIR_BOTH_GM = auto()


class TileSplitAxis(Choice):
    TILE_NO_SPLIT = auto()
    TILE_UP_DOWN = auto()
    TILE_LEFT_RIGHT = auto()
    TILE_UP_DOWN_ODD = auto()
    TILE_LEFT_RIGHT_ODD = auto()


class NotifyOp(Choice):
    AtomicAdd = auto()
    Set = auto()


class WaitCmp(Choice):
    EQ = auto()
    NE = auto()
    GT = auto()
    GE = auto()
    LT = auto()
    LE = auto()


class ReduceOp(Choice):
    Sum = auto()
    Max = auto()
    Min = auto()


class FillPadMode(Choice):
    Normal = auto()
    InPlace = auto()
    Expand = auto()


class ScatterAxis(Choice):
    SCATTER_ROW = auto()
    SCATTER_COL = auto()


class GatherAxis(Choice):
    GATHER_ROW = auto()
    GATHER_COL = auto()


class MaskPattern(Choice):
    P0101 = auto()
    P1010 = auto()
    P0001 = auto()
    P0010 = auto()
    P0100 = auto()
    P1000 = auto()
    P1111 = auto()

    @property
    def period(self) -> int:
        return 4 // self.count("1")

    @property
    def phase(self) -> int:
        """The first selected position. The digits read from right to left."""
        return self[::-1].index("1")


class CmpMode(Choice):
    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    GT = auto()
    GE = auto()


class Coalesce(Choice):
    Row = auto()
    Elem = auto()


class GatherOOB(Choice):
    Undefined = auto()
    Clamp = auto()
    Wrap = auto()
    Zero = auto()


class ScatterOOB(Choice):
    Undefined = auto()
    Skip = auto()
    Clamp = auto()
    Wrap = auto()


class ScatterAtomicOp(Choice):
    NONE = "None"
    Add = auto()
    Max = auto()
    Min = auto()


class ScatterConflict(Choice):
    Last = auto()
    Default = auto()


class HistByte(Choice):
    BYTE_0 = auto()
    BYTE_1 = auto()
    BYTE_2 = auto()
    BYTE_3 = auto()


class QuantType(Choice):
    MXFP8 = auto()
    MXFP4_E2M1 = auto()
    INT8_SYM = auto()
    INT8_ASYM = auto()


class QuantScaleAlg(Choice):
    OCP = auto()
    NV = auto()


class MxQuantAlg(Choice):
    OcpMxFp8E4M3 = auto()
    NvMxFp8E4M3 = auto()
    OcpMxFp4E2M1 = auto()
    NvMxFp4E2M1 = auto()


class VecStoreMode(Choice):
    ND = auto()
    NZ = auto()


class PrintFormat(Choice):
    Width8_Precision4 = auto()
    Width8_Precision2 = auto()
    Width10_Precision6 = auto()


class SetFmatrixMode(Choice):
    FMATRIX_A_AUTO = auto()
    FMATRIX_B_AUTO = auto()
    FMATRIX_A_MANUAL = auto()
    FMATRIX_B_MANUAL = auto()


class TInsertMode(Choice):
    SPLIT2 = auto()
    SPLIT4 = auto()


class GatherExec(Choice):
    Scalar = auto()
    Simt = auto()


class QuantMode(Choice):
    """What `tpush` makes of an accumulator. A name with V in front quantises by column; F32 ones only convert."""

    NoQuant = auto()
    F322F16 = auto()
    F322BF16 = auto()
    QF322F16_PRE = auto()
    QF322BF16_PRE = auto()
    QF322B8_PRE = auto()
    VQF322B8_PRE = auto()
    DEQF16 = auto()
    VDEQF16 = auto()
    QS322BF16_PRE = auto()
    VQS322BF16_PRE = auto()
    REQ8 = auto()
    VREQ8 = auto()
