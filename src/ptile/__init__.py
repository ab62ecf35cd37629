"""PTO tile kernels for Ascend NPUs: written in Python, and run on a CPU at native speed."""

import gc as _gc
import importlib as _importlib
import typing as _typing
from typing import Any as _Any

_was_collecting = _gc.isenabled()
_gc.disable()  # the imports make many objects and free none, so collecting would only slow them
try:
    import numpy as _np

    from ptile.api.core import Core as Core
    from ptile.api.kernel import Kernel as Kernel
    from ptile.api.loading import load as load
    from ptile.api.python_kernel import Const as Const, Contiguous as Contiguous, kernel as kernel
    from ptile.api.queries import (
        block_idx as block_idx,
        block_num as block_num,
        cube as cube,
        subblock_idx as subblock_idx,
        subblock_num as subblock_num,
        target as target,
        unroll as unroll,
        vector as vector,
    )
    from ptile.check.report import Finding as Finding, Report as Report
    from ptile.errors import PtileError as PtileError
    from ptile.ir.arrays import output as output, workspace as workspace
    from ptile.ir.conv_tile import ConvTile as ConvTile
    from ptile.ir.fifo import Fifo as Fifo
    from ptile.ir.tensor import GlobalTensor as GlobalTensor
    from ptile.ir.tile import Tile as Tile
    from ptile.ir.tile_tensor import TileTensor as TileTensor
    from ptile.isa import *
    from ptile.isa.control.events import Event as Event
    from ptile.machine import dtypes as _dtypes
    from ptile.machine.dtypes import f4e1m2x2 as f4e1m2x2, f4e2m1x2 as f4e2m1x2, hif8 as hif8, i4 as i4
    from ptile.machine.enums import *
finally:
    if not _gc.get_freeze_count():  # this moves them to the oldest generation, which saves two searches through them
        _gc.freeze()
        _gc.unfreeze()
    if _was_collecting:
        _gc.enable()

f16, f32 = _np.float16, _np.float32
i8, i16, i32, i64 = _np.int8, _np.int16, _np.int32, _np.int64
u8, u16, u32, u64 = _np.uint8, _np.uint16, _np.uint32, _np.uint64


def _looked_up(name: str) -> _Any:
    """The libraries, and the types of ml_dtypes, are slow to import, so they are looked up on first use."""
    if name in ("tileop", "kernels", "comm", "torch"):
        return _importlib.import_module(f"ptile.{name}")
    if name in ("bf16", "f8e4m3", "f8e5m2", "f8e8m0"):
        return _dtypes.BY_NAME[name].array.type
    if name == "Profile":
        return _importlib.import_module("ptile.profile.result").Profile
    if name == "__version__":
        return _importlib.import_module("importlib.metadata").version("ptile")
    raise AttributeError(f"module 'ptile' has no attribute {name!r}")


if _typing.TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept any name
    from ptile import comm as comm, kernels as kernels, tileop as tileop
    from ptile.profile.result import Profile as Profile

    __version__: str
    torch: _Any  # importing it would make every user's type checker read torch
    bf16: _Any
    f8e4m3: _Any
    f8e5m2: _Any
    f8e8m0: _Any
else:
    __getattr__ = _looked_up
