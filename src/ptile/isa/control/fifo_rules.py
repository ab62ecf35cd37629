"""The devices' rules for FIFOs."""

from ptile.ir.expr import Value, any_of
from ptile.ir.fifo import Fifo
from ptile.ir.pitches import PITCH_FIXES
from ptile.ir.tile import Tile
from ptile.isa.cube.fixpipe import CONVERSIONS, pushed_type
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule
from ptile.isa.transfer.routes import CUBE_TYPES
from ptile.machine.dtypes import i32
from ptile.machine.enums import LayoutMode, QuantMode, ReluPreMode, TileSplitAxis, TileType


def can_keep_layout(tile: Tile) -> bool:
    return tile.spec.layout == "NZ" or tile.spec.rows == 1 or tile.spec.cols == tile.spec.dtype.per_block


def _goes_into_mat(fifo: Fifo, tile: Tile) -> bool:
    return fifo.gm is None and tile.loc == TileType.Vec


def _is_in_blocks(op: CallContext, fifo: Fifo, tile: Tile, split: str) -> Value:
    return any_of(
        not _goes_into_mat(fifo, tile), "LEFT_RIGHT" not in split, op.valid(tile)[1] % tile.spec.dtype.per_block == 0
    )


EVEN_SLOTS = Rule(
    DEVICES,
    "npu/{}/TPush.hpp",
    "A FIFO with an odd number of slots above 3 carries no more items than it has slots. The device would write the"
    " next item into the first slot without waiting until that is free.",
    "use an even number of slots, or 3",
    None,
)
SAME_ITEM = Rule(
    DEVICES,
    "npu/{}/TPush.hpp",
    "Each end lays an item out by its own tile, so the two must have one pitch, one layout and one size of element."
    " The pitch is the valid width in global memory, and otherwise comes from the tile's shape.",
    PITCH_FIXES["FIFO"],
    None,
)
THROUGH_GLOBAL = (
    Rule(
        A2A3,
        "npu/a2a3/TPush.hpp",
        "A tile without fractals moves in fewer than 4,096 valid rows, and a popped `Vec` tile has no more in all.",
        "declare it with fewer and longer rows",
        lambda op, tile: (
            tile.spec.boxed
            or tile.spec.rows < 4096
            or ((op.name, tile.loc) != ("tpop", TileType.Vec) and op.valid(tile)[0] < 4096)
        ),
    ),
    Rule(
        A2A3,
        "npu/a2a3/TPush.hpp",
        "A row-major `Mat` tile of several rows is popped in whole blocks of 32 bytes.",
        "round up the valid columns at both ends",
        lambda op, tile: (
            (tile.loc, tile.spec.layout) != (TileType.Mat, "ND")
            or tile.spec.rows == 1
            or op.valid(tile)[1] % tile.spec.dtype.per_block == 0
        ),
        "alignment",
    ),
)
PUSH_RULES = (
    Rule(
        A5,
        "npu/{}/TPush.hpp",
        "A push straight into `Mat` keeps the layout of the tile, so a row-major one is one row or one block wide.",
        "move it to an NZ `Vec` tile first",
        lambda op, fifo, tile: not _goes_into_mat(fifo, tile) or can_keep_layout(tile),
    ),
    Rule(
        A5,
        "npu/{}/TInsert.hpp",
        "What is pushed straight into `Mat` is i8, i32 or a float of at most 32 bits.",
        "view the tile as such a dtype of the same size, with treshape",
        lambda op, fifo, tile: not _goes_into_mat(fifo, tile) or tile.spec.dtype in CUBE_TYPES | {i32},
    ),
    Rule(
        A5,
        "npu/{}/TPush.hpp",
        "The halves that are pushed side by side into `Mat` have valid widths of whole 32-byte blocks.",
        "round up the valid columns",
        _is_in_blocks,
    ),
    Rule(
        A5,
        "npu/{}/TPush.hpp",
        "An accumulator that is split by columns into the vector cores' buffers has a multiple of 32 columns.",
        "round up its columns",
        lambda op, fifo, tile, split: (
            fifo.gm is not None or tile.loc != TileType.Acc or "LEFT_RIGHT" not in split or tile.spec.cols % 32 == 0
        ),
    ),
    Rule(
        A5,
        "npu/{}/TMov.hpp",
        "An accumulator is not pushed as an NZ tile of i32, because only f32 is split into fractals of 8 columns.",
        'use layout="NZ2ND"',
        lambda op, tile, quant, layout: layout != LayoutMode.NZ2NZ or pushed_type(tile, quant) is not i32,
    ),
    Rule(
        DEVICES,
        "npu/{}/TPush.hpp",
        "An accumulator goes through global memory only as ND. For `NZ2NZ` the call does not compile, and for `NZ2DN`"
        " it does not compile on A5 and stores nothing on A2A3.",
        "leave `layout` out, and rearrange the popped tile",
        lambda op, fifo, layout: fifo.gm is None or layout == LayoutMode.NZ2ND,
    ),
    Rule(
        A5,
        "npu/{}/TPush.hpp",
        "A push that converts or rectifies an accumulator does not compile for a FIFO in global memory.",
        "use a FIFO on the chip, or take the slot with talloc and fill it with tstore",
        lambda op, fifo, quant, relu: fifo.gm is None or (quant, relu) == (QuantMode.NoQuant, ReluPreMode.NoRelu),
    ),
    *CONVERSIONS,
    SAME_ITEM,
    EVEN_SLOTS,
    THROUGH_GLOBAL[0],
)


SPLIT_VIEW = Rule(
    DEVICES,
    "npu/{}/TAlloc.hpp",
    "A vector core finds its half of a slot from the type of the view, so the split is even, and the sizes that"
    " lie before the second half are constants.",
    "give the view constant sizes, and an even split",
    lambda op, view, split: (
        op.state.core == "cube"
        or split == TileSplitAxis.TILE_NO_SPLIT
        or (
            not split.endswith("_ODD")
            and all(isinstance(size, int) for size in view.view.padded()[0][3 if "UP_DOWN" in split else 4 :])
        )
    ),
)
