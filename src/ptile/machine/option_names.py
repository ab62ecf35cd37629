"""The members of each enumeration as strings, so that a type checker can refuse a misspelt option."""

from typing import Literal

AtomicTypeName = Literal["AtomicNone", "AtomicAdd"]
BLayoutName = Literal["RowMajor", "ColMajor"]
CmpModeName = Literal["EQ", "NE", "LT", "LE", "GT", "GE"]
CoalesceName = Literal["Row", "Elem"]
CompactModeName = Literal["Null", "Normal", "RowPlusOne", "RowAlignedPadding"]
DirectionName = Literal["DIR_C2V", "DIR_V2C", "DIR_BOTH", "DIR_C2V_GM", "DIR_V2C_GM", "DIR_BOTH_GM"]
FillPadModeName = Literal["Normal", "InPlace", "Expand"]
GatherAxisName = Literal["GATHER_ROW", "GATHER_COL"]
GatherExecName = Literal["Scalar", "Simt"]
GatherOOBName = Literal["Undefined", "Clamp", "Wrap", "Zero"]
HistByteName = Literal["BYTE_0", "BYTE_1", "BYTE_2", "BYTE_3"]
LayoutModeName = Literal["NZ2NZ", "NZ2ND", "NZ2DN"]
MaskPatternName = Literal["P0101", "P1010", "P0001", "P0010", "P0100", "P1000", "P1111"]
NotifyOpName = Literal["AtomicAdd", "Set"]
PadValueName = Literal["Null", "Zero", "Max", "Min", "Custom"]
PhaseName = Literal["Unspecified", "Partial", "Final"]
_Pipes = Literal["S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX", "SDMA", "ALL"]
PipeName = Literal[
    _Pipes, "PIPE_S", "PIPE_V", "PIPE_M", "PIPE_MTE1", "PIPE_MTE2", "PIPE_MTE3", "PIPE_FIX", "PIPE_SDMA", "PIPE_ALL"
]
PrecisionName = Literal["DEFAULT", "HIGH_PRECISION"]
PrintFormatName = Literal["Width8_Precision4", "Width8_Precision2", "Width10_Precision6"]
QuantModeName = Literal[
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
ReduceOpName = Literal["Sum", "Max", "Min"]
ReluPreModeName = Literal["NoRelu", "NormalRelu"]
RoundModeName = Literal["CAST_NONE", "CAST_RINT", "CAST_ROUND", "CAST_FLOOR", "CAST_CEIL", "CAST_TRUNC", "CAST_ODD"]
SLayoutName = Literal["NoneBox", "RowMajor", "ColMajor"]
SaturationModeName = Literal["ON", "OFF"]
ScatterAtomicOpName = Literal["None", "Add", "Max", "Min"]
ScatterAxisName = Literal["SCATTER_ROW", "SCATTER_COL"]
ScatterConflictName = Literal["Last", "Default"]
ScatterOOBName = Literal["Undefined", "Skip", "Clamp", "Wrap"]
SetFmatrixModeName = Literal["FMATRIX_A_AUTO", "FMATRIX_B_AUTO", "FMATRIX_A_MANUAL", "FMATRIX_B_MANUAL"]
SyncCoreTypeName = Literal["AIVOnly", "AICOnly", "Mix"]
TileSplitAxisName = Literal[
    "TILE_NO_SPLIT", "TILE_UP_DOWN", "TILE_LEFT_RIGHT", "TILE_UP_DOWN_ODD", "TILE_LEFT_RIGHT_ODD"
]
TileTypeName = Literal["Vec", "Mat", "Left", "Right", "Acc", "Bias", "Scaling", "ScaleLeft", "ScaleRight"]
WaitCmpName = Literal["EQ", "NE", "GT", "GE", "LT", "LE"]
MxQuantAlgName = Literal["OcpMxFp8E4M3", "NvMxFp8E4M3", "OcpMxFp4E2M1", "NvMxFp4E2M1"]
QuantScaleAlgName = Literal["OCP", "NV"]
QuantTypeName = Literal["MXFP8", "MXFP4_E2M1", "INT8_SYM", "INT8_ASYM"]
VecStoreModeName = Literal["ND", "NZ"]
AccToVecModeName = Literal["SingleModeVec0", "SingleModeVec1", "DualModeSplitM", "DualModeSplitN"]
TInsertModeName = Literal["SPLIT2", "SPLIT4"]
