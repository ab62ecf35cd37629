"""TileOps: operations on `pt.TileTensor`, built from instructions. They work in kernels and under a `pt.Core`."""

import typing as _typing

from ptile.tileop import operands as _operands

if _typing.TYPE_CHECKING:  # a type checker cannot read the table, and takes every public name instead
    from ptile.tileop.binary import *
    from ptile.tileop.cache import *
    from ptile.tileop.cube import *
    from ptile.tileop.gathers import *
    from ptile.tileop.logic import *
    from ptile.tileop.permutation import *
    from ptile.tileop.quantisation import *
    from ptile.tileop.ranking import *
    from ptile.tileop.reduction import *
    from ptile.tileop.scalar import *
    from ptile.tileop.scatters import *
    from ptile.tileop.shaping import *
    from ptile.tileop.transfer import *
    from ptile.tileop.unary import *
else:
    globals().update(_operands.every_tileop())

# PyPTO's own names for what is one function here, or is spelled out
where_tt = where_ts = where_st = where_ss = where
load_amx = load_bmx = load
store_vec, extract_single = store, extract
move_nd2nz, copy_ub2l1, copy_l0c2ub = move_nd_to_nz, copy_ub_to_l1, copy_l0c_to_ub
