"""PTO's enumerations. A member is also its PTO name as a string."""

from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any, Self

from ptile.errors import PtileError


class Choice(StrEnum):
    """An enumeration whose members equal their names, so that options can be given as strings."""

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
    """The on-chip buffer that holds a tile."""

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
    """The order of a tile's elements, or of its fractals if it has them."""

    RowMajor = auto()
    ColMajor = auto()


class SLayout(Choice):
    """The order of the elements inside a fractal. A `NoneBox` tile has no fractals."""

    NoneBox = auto()
    RowMajor = auto()
    ColMajor = auto()


class Layout(Choice):
    """How a tensor in global memory is laid out."""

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
    """The value with which the part of a tile outside its valid region is filled."""

    Null = auto()
    Zero = auto()
    Max = auto()
    Min = auto()
    Custom = auto()


class CompactMode(Choice):
    """Whether a tile's fractals are spaced by its shape (`Null`) or by its valid size."""

    Null = auto()
    Normal = auto()
    RowPlusOne = auto()
    RowAlignedPadding = auto()


class Pipe(Choice):
    """One of a core's instruction queues. `ALL` is only for barriers."""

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
    """How `tcvt` rounds."""

    CAST_NONE = auto()
    CAST_RINT = auto()
    CAST_ROUND = auto()
    CAST_FLOOR = auto()
    CAST_CEIL = auto()
    CAST_TRUNC = auto()
    CAST_ODD = auto()


class SaturationMode(Choice):
    """Whether a conversion clamps values that are out of range."""

    ON = auto()
    OFF = auto()


class Precision(Choice):
    """Which of a device's two algorithms an instruction uses."""

    DEFAULT = auto()
    HIGH_PRECISION = auto()


class AtomicType(Choice):
    """Whether a store replaces what is in global memory or adds to it."""

    AtomicNone = auto()
    AtomicAdd = auto()


class ReluPreMode(Choice):
    """Whether ReLU is applied to values as they leave the accumulator."""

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
    """Which cores `syncall` joins: the vector cores, the cube cores, or both."""

    AIVOnly = auto()
    AICOnly = auto()
    Mix = auto()


class Direction(Choice):
    """A FIFO's direction: cube to vector, the reverse, or both. On A5, only the `_GM` forms use global memory."""

    DIR_C2V = auto()
    DIR_V2C = auto()
    DIR_BOTH = auto()
    DIR_C2V_GM = auto()
    DIR_V2C_GM = auto()
    DIR_BOTH_GM = auto()


class TileSplitAxis(Choice):
    """How a tile in a FIFO is divided between the two vector cores."""

    TILE_NO_SPLIT = auto()
    TILE_UP_DOWN = auto()
    TILE_LEFT_RIGHT = auto()
    TILE_UP_DOWN_ODD = auto()
    TILE_LEFT_RIGHT_ODD = auto()


class NotifyOp(Choice):
    """How `tnotify` changes a signal word."""

    AtomicAdd = auto()
    Set = auto()


class WaitCmp(Choice):
    """The comparison that `twait` and `ttest` apply to a signal word."""

    EQ = auto()
    NE = auto()
    GT = auto()
    GE = auto()
    LT = auto()
    LE = auto()


class ReduceOp(Choice):
    """How `treduce` combines the values of the ranks."""

    Sum = auto()
    Max = auto()
    Min = auto()


class FillPadMode(Choice):
    """Whether `tfillpad` copies to a tile of the same shape, pads in place, or copies to a larger tile."""

    Normal = auto()
    InPlace = auto()
    Expand = auto()


class ScatterAxis(Choice):
    """The axis along which `tscatter` applies a mask pattern."""

    SCATTER_ROW = auto()
    SCATTER_COL = auto()


class GatherAxis(Choice):
    """The axis along which `tgather` applies a mask pattern."""

    GATHER_ROW = auto()
    GATHER_COL = auto()


class MaskPattern(Choice):
    """Which of every four elements are selected. The digits read from right to left."""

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
    """The comparison of `tcmp` and `tcmps`."""

    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    GT = auto()
    GE = auto()


class Coalesce(Choice):
    """Whether an index of `mgather` or `mscatter` names a row or an element."""

    Row = auto()
    Elem = auto()


class GatherOOB(Choice):
    """What `mgather` does with an index that is out of bounds."""

    Undefined = auto()
    Clamp = auto()
    Wrap = auto()
    Zero = auto()


class ScatterOOB(Choice):
    """What `mscatter` does with an index that is out of bounds."""

    Undefined = auto()
    Skip = auto()
    Clamp = auto()
    Wrap = auto()


class ScatterAtomicOp(Choice):
    """How `mscatter` combines a value with the one in global memory."""

    NONE = "None"
    Add = auto()
    Max = auto()
    Min = auto()


class ScatterConflict(Choice):
    """Which value `mscatter` keeps when two indices are equal."""

    Last = auto()
    Default = auto()


class HistByte(Choice):
    """Which byte of each element `thistogram` counts."""

    BYTE_0 = auto()
    BYTE_1 = auto()
    BYTE_2 = auto()
    BYTE_3 = auto()


class QuantType(Choice):
    """The format that `tquant` converts to."""

    MXFP8 = auto()
    MXFP4_E2M1 = auto()
    INT8_SYM = auto()
    INT8_ASYM = auto()


class QuantScaleAlg(Choice):
    """The algorithm by which `tquant` chooses an MX scale."""

    OCP = auto()
    NV = auto()


class MxQuantAlg(Choice):
    """An MX format together with the algorithm for its scales."""

    OcpMxFp8E4M3 = auto()
    NvMxFp8E4M3 = auto()
    OcpMxFp4E2M1 = auto()
    NvMxFp4E2M1 = auto()


class VecStoreMode(Choice):
    """The layout that `tquant` prepares its results for. `NZ` also needs `exp_zz`."""

    ND = auto()
    NZ = auto()


class PrintFormat(Choice):
    """The width and precision with which `tprint` shows numbers."""

    Width8_Precision4 = auto()
    Width8_Precision2 = auto()
    Width10_Precision6 = auto()


class SetFmatrixMode(Choice):
    """Which set of convolution registers `timg2col` uses, and whether it sets them itself (`AUTO`)."""

    FMATRIX_A_AUTO = auto()
    FMATRIX_B_AUTO = auto()
    FMATRIX_A_MANUAL = auto()
    FMATRIX_B_MANUAL = auto()


class TInsertMode(Choice):
    """The variants of `tinsert` that split its transfer into two or four."""

    SPLIT2 = auto()
    SPLIT4 = auto()


class GatherExec(Choice):
    """Which of a device's units carries out an `mgather`."""

    Scalar = auto()
    Simt = auto()


class QuantMode(Choice):
    """How `tpush` converts an accumulator. Names that start with V quantise by column, and those with F32
    only convert.
    """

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
    QF322HIF8_PRE = auto()
    QF322FP8_PRE = auto()


class LayoutMode(Choice):
    """The layout in which `tpush` leaves an accumulator in a vector core's buffer."""

    NZ2NZ = auto()
    NZ2ND = auto()
    NZ2DN = auto()


if not TYPE_CHECKING:  # a type checker cannot compute this list, and takes every public name instead
    __all__ = [choice.__name__ for choice in Choice.__subclasses__()]
