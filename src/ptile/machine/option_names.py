"""The type of each option: a member of its enumeration, or the name of one as a string."""

from typing import Literal

from ptile.machine import enums

AtomicTypeName = enums.AtomicType | Literal["AtomicNone", "AtomicAdd"]
BLayoutName = enums.BLayout | Literal["RowMajor", "ColMajor"]
CmpModeName = enums.CmpMode | Literal["EQ", "NE", "LT", "LE", "GT", "GE"]
CoalesceName = enums.Coalesce | Literal["Row", "Elem"]
CompactModeName = enums.CompactMode | Literal["Null", "Normal", "RowPlusOne", "RowAlignedPadding"]
DirectionName = enums.Direction | Literal["DIR_C2V", "DIR_V2C", "DIR_BOTH", "DIR_C2V_GM", "DIR_V2C_GM", "DIR_BOTH_GM"]
FillPadModeName = enums.FillPadMode | Literal["Normal", "InPlace", "Expand"]
GatherAxisName = enums.GatherAxis | Literal["GATHER_ROW", "GATHER_COL"]
GatherExecName = enums.GatherExec | Literal["Scalar", "Simt"]
GatherOOBName = enums.GatherOOB | Literal["Undefined", "Clamp", "Wrap", "Zero"]
HistByteName = enums.HistByte | Literal["BYTE_0", "BYTE_1", "BYTE_2", "BYTE_3"]
LayoutModeName = enums.LayoutMode | Literal["NZ2NZ", "NZ2ND", "NZ2DN"]
MaskPatternName = enums.MaskPattern | Literal["P0101", "P1010", "P0001", "P0010", "P0100", "P1000", "P1111"]
NotifyOpName = enums.NotifyOp | Literal["AtomicAdd", "Set"]
PadValueName = enums.PadValue | Literal["Null", "Zero", "Max", "Min", "Custom"]
PhaseName = enums.Phase | Literal["Unspecified", "Partial", "Final"]
_Pipes = Literal["S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX", "SDMA", "ALL"]
PipeName = (
    enums.Pipe
    | Literal[
        _Pipes, "PIPE_S", "PIPE_V", "PIPE_M", "PIPE_MTE1", "PIPE_MTE2", "PIPE_MTE3", "PIPE_FIX", "PIPE_SDMA", "PIPE_ALL"
    ]
)
PrecisionName = enums.Precision | Literal["DEFAULT", "HIGH_PRECISION"]
PrintFormatName = enums.PrintFormat | Literal["Width8_Precision4", "Width8_Precision2", "Width10_Precision6"]
QuantModeName = (
    enums.QuantMode
    | Literal[
        "NoQuant",
        "F322F16",
        "F322BF16",
        "QF322F16_PRE",
        "QF322BF16_PRE",
        "QF322B8_PRE",
        "VQF322B8_PRE",
        "DEQF16",
        "VDEQF16",
        "QS322BF16_PRE",
        "VQS322BF16_PRE",
        "REQ8",
        "VREQ8",
        "QF322HIF8_PRE",
        "QF322FP8_PRE",
    ]
)
ReduceOpName = enums.ReduceOp | Literal["Sum", "Max", "Min"]
ReluPreModeName = enums.ReluPreMode | Literal["NoRelu", "NormalRelu"]
RoundModeName = (
    enums.RoundMode
    | Literal["CAST_NONE", "CAST_RINT", "CAST_ROUND", "CAST_FLOOR", "CAST_CEIL", "CAST_TRUNC", "CAST_ODD"]
)
SLayoutName = enums.SLayout | Literal["NoneBox", "RowMajor", "ColMajor"]
SaturationModeName = enums.SaturationMode | Literal["ON", "OFF"]
ScatterAtomicOpName = enums.ScatterAtomicOp | Literal["None", "Add", "Max", "Min"]
ScatterAxisName = enums.ScatterAxis | Literal["SCATTER_ROW", "SCATTER_COL"]
ScatterConflictName = enums.ScatterConflict | Literal["Last", "Default"]
ScatterOOBName = enums.ScatterOOB | Literal["Undefined", "Skip", "Clamp", "Wrap"]
SetFmatrixModeName = (
    enums.SetFmatrixMode | Literal["FMATRIX_A_AUTO", "FMATRIX_B_AUTO", "FMATRIX_A_MANUAL", "FMATRIX_B_MANUAL"]
)
SyncCoreTypeName = enums.SyncCoreType | Literal["AIVOnly", "AICOnly", "Mix"]
TileSplitAxisName = (
    enums.TileSplitAxis
    | Literal["TILE_NO_SPLIT", "TILE_UP_DOWN", "TILE_LEFT_RIGHT", "TILE_UP_DOWN_ODD", "TILE_LEFT_RIGHT_ODD"]
)
TileTypeName = (
    enums.TileType | Literal["Vec", "Mat", "Left", "Right", "Acc", "Bias", "Scaling", "ScaleLeft", "ScaleRight"]
)
WaitCmpName = enums.WaitCmp | Literal["EQ", "NE", "GT", "GE", "LT", "LE"]
MxQuantAlgName = enums.MxQuantAlg | Literal["OcpMxFp8E4M3", "NvMxFp8E4M3", "OcpMxFp4E2M1", "NvMxFp4E2M1"]
QuantScaleAlgName = enums.QuantScaleAlg | Literal["OCP", "NV"]
QuantTypeName = enums.QuantType | Literal["MXFP8", "MXFP4_E2M1", "INT8_SYM", "INT8_ASYM"]
VecStoreModeName = enums.VecStoreMode | Literal["ND", "NZ"]
AccToVecModeName = enums.AccToVecMode | Literal["SingleModeVec0", "SingleModeVec1", "DualModeSplitM", "DualModeSplitN"]
TInsertModeName = enums.TInsertMode | Literal["SPLIT2", "SPLIT4"]
