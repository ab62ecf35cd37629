"""What a type checker lets a call of an instruction with several forms pass. Nothing imports this at run time.

All such instructions share these types, so a misspelt option is caught, but not one that belongs to another of them.
"""

from typing import Any, TypeAlias, TypedDict

from ptile.ir.expr import Number, Value
from ptile.ir.fifo import Fifo
from ptile.ir.ranks import Group
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.machine import option_names as names

_Option: TypeAlias = names.CmpModeName | names.ReduceOpName | names.RoundModeName | names.SaturationModeName
Positional: TypeAlias = (
    Tile | GlobalTensor | Fifo | Group | Number | list[Any] | _Option | names.SyncCoreTypeName | None
)


class Keywords(TypedDict, total=False):
    """Every parameter of those instructions, by name."""

    acc_mode: names.AccToVecModeName
    axis: names.GatherAxisName | names.ScatterAxisName
    cmp_mode: names.CmpModeName
    core_type: names.SyncCoreTypeName | None
    layout: names.LayoutModeName
    mask_pattern: names.MaskPatternName
    mode: names.CmpModeName | names.RoundModeName | names.TInsertModeName | None
    mx_alg: names.MxQuantAlgName
    phase: names.PhaseName
    precision: names.PrecisionName
    quant: names.QuantModeName
    quant_type: names.QuantTypeName
    reduce_op: names.ReduceOpName
    relu: names.ReluPreModeName
    sat_mode: names.SaturationModeName | None
    scale_alg: names.QuantScaleAlgName
    split: names.TileSplitAxisName
    store_mode: names.VecStoreModeName
    a: Tile
    a_scale: Tile
    acc: Tile
    b: Tile
    b_scale: Tile
    bias: Tile | None
    block_len: Value
    c: Tile
    c_in: Tile
    c_out: Tile
    counts: Tile
    dst: Tile | GlobalTensor
    dst0: Tile
    dst1: Tile
    dst_idx: Tile | None
    dst_val: Tile
    executed: list[Any] | None
    exhausted: bool
    exp: Tile
    exp_zz: Tile | None
    fifo: Fifo
    group: Group
    grp_axis: int
    index_col: Value
    index_col0: Value
    index_col1: Value
    index_row: Value
    index_row0: Value
    index_row1: Value
    indexes: Tile
    interleave: bool
    k_fill: Number | None
    k_value: Tile
    mask: Tile
    max: Tile
    need_set_ctrl: bool
    offset: Tile | Value | None
    pong: Tile | None
    pre_quant_scalar: Value | None
    recv: Tile
    scalar: Number
    scale: Tile
    scaling: Tile
    src: Tile
    src0: Tile
    src0_idx: Tile
    src1: Tile | Number
    src1_idx: Tile
    src2: Tile | None
    src3: Tile | None
    subblock: Value | None
    tile: Tile
    tmp: Tile | None
    used_cores: Value
    view: GlobalTensor
    workspace: GlobalTensor
