"""TileOps: operations on `pt.TileTensor`, built from instructions. They work in kernels and under a `pt.Core`."""

from ptile.tileop.cache import index_outcast as index_outcast
from ptile.tileop.permutation import permute as permute, permute_elewise as permute_elewise
from ptile.tileop.scalar import (
    adds as adds,
    bitwise_ands as bitwise_ands,
    bitwise_ors as bitwise_ors,
    bitwise_xors as bitwise_xors,
    divs as divs,
    floor_divs as floor_divs,
    gcds as gcds,
    lrelu as lrelu,
    maxs as maxs,
    mins as mins,
    mods as mods,
    muls as muls,
    pows as pows,
    remainder_rs as remainder_rs,
    remainders as remainders,
    subs as subs,
)
from ptile.tileop.transfer import load as load, store as store
