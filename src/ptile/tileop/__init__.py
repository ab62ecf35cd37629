"""TileOps: operations on `pt.TileTensor`, built from instructions. They work in kernels and under a `pt.Core`."""

from ptile.tileop.transfer import load as load, store as store
