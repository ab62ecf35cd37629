"""What the devices demand of a move out of `Mat`, and all the rules of `tmov`, `textract` and `tinsert` together."""

from ptile.ir.expr import Value, all_of, any_of, ceil_to
from ptile.ir.tile import Tile
from ptile.isa.cube.conv_tiles import as_matrix, convolution
from ptile.isa.cube.img2col import REPEATS_ONCE
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule, fits_field
from ptile.isa.transfer import accumulator_rules, vec_move_rules
from ptile.isa.transfer.routes import CUBE_TYPES, SMALL_FLOATS, TEXTRACT, TMOV, never, route, takes_filters
from ptile.machine.dtypes import FP4, LONGS, STANDARD, bf16, f16, f32, i32
from ptile.machine.enums import CompactMode
from ptile.machine.layouts import FRACTAL_BYTES


def _is_whole_vector(op: CallContext, dst: Tile, src: Tile) -> bool:
    return all(tile.spec.cols * tile.spec.dtype.bits % (8 * FRACTAL_BYTES) == 0 for tile in (dst, src))


def _is_bias(op: CallContext, dst: Tile, src: Tile) -> bool:
    source = src.spec.dtype
    return (source in (f32, i32, f16) or (source is bf16 and op.on_a5)) and dst.spec.dtype in (f32, i32)


def _is_turned_whole(op: CallContext, dst: Tile, src: Tile, index_row: Value = 0, index_col: Value = 0) -> Value:
    if src.spec.slayout == dst.spec.slayout:
        return True
    side = dst.spec.dtype.per_square
    sizes = (*src.shape, *(() if dst.spec.compact == CompactMode.Normal or side > 16 else dst.shape))
    return all_of(*(size % side == 0 for size in (*sizes, index_row, index_col)))


def _starts_at_a_fractal(op: CallContext, dst: Tile, src: Tile, index_row: Value, index_col: Value) -> Value:
    height, width = dst.spec.box if takes_filters(dst, src) else src.spec.box
    return src.loc != "Mat" or all_of(index_row % height == 0, index_col % width == 0)


def _has_whole_filters(op: CallContext, dst: Tile, src: Tile) -> Value:
    if not takes_filters(dst, src):
        return True
    sizes = convolution(src).extents
    is_boxed = sizes["C0"] == src.spec.dtype.per_block and sizes.get("N0", 16) == 16
    return all_of(is_boxed, as_matrix(op, src).cols.count % 16 == 0)


def _counts_the_filters(op: CallContext, dst: Tile, src: Tile) -> Value:
    if not takes_filters(dst, src):
        return True
    conv = convolution(src)
    is_one_deep = op.valid(dst)[0] <= conv.extents["C0"]
    return conv.layout == "FRACTAL_Z" and any_of(conv.shape[3] == as_matrix(op, src).cols.count, is_one_deep)


def _has_equal_shapes(op: CallContext, dst: Tile, src: Tile, relu: str, pre_quant_scalar: Value | None) -> bool:
    is_plain = pre_quant_scalar is None and relu == "NoRelu"
    return dst.shape == src.shape or takes_filters(dst, src) or not (src.loc == "Mat" or (op.on_a2a3 and is_plain))


def _fp4_depth(op: CallContext, dst: Tile, src: Tile) -> Value:
    """In the blocks that it would have if an element were a byte."""
    if dst.spec.dtype not in FP4 or not src.spec.boxed or dst.loc not in ("Left", "Right"):
        return 0
    axis = int(src.spec.layout == "NZ")
    return ceil_to(op.valid(dst)[axis] if dst.spec.compact == CompactMode.Normal else dst.shape[axis], 64) // 32


_FROM_MAT = (
    REPEATS_ONCE,
    Rule(
        DEVICES,
        TEXTRACT,
        "A move that transposes fractals goes in squares of 16 elements, or of 32 bytes if that is more. The shape of "
        "`src` and the offset are multiples of that. So is the shape of `dst`, unless it is compact or holds bytes.",
        "round them up",
        route("Mat:NZ Mat:ZN", "Left Right", _is_turned_whole),
        "alignment",
    ),
    Rule(
        DEVICES,
        TEXTRACT,
        "A `ConvTile` that goes to `Right` has a multiple of 16 filters, in fractals of 16 filters by 32 bytes.",
        "pad it with filters of zeros, and give it that N0 and C0",
        _has_whole_filters,
        "alignment",
    ),
    Rule(
        A5,
        TEXTRACT,
        "The filters of a `ConvTile` are integers of up to 32 bits, f16, bf16 or f32.",
        "declare both tiles as u8, and view `dst` as the other dtype with treshape",
        lambda op, dst, src: not takes_filters(dst, src) or dst.spec.dtype in STANDARD,
    ),
    fits_field(
        A5,
        TEXTRACT,
        "For fp4, the number of elements that are moved along a line of `src`, divided by 32,",
        8,
        "move at most 8,128 at a time",
        _fp4_depth,
    ),
    Rule(
        A5,
        TEXTRACT,
        "Scales move in pairs along K, so a compact tile of several rows has an even valid size there.",
        "round up that valid size",
        route(
            "Mat",
            "ScaleLeft ScaleRight",
            lambda op, dst, src: (
                dst.spec.compact != CompactMode.Normal
                or dst.spec.rows == 1
                or op.valid(dst)[dst.loc == "ScaleLeft"] % 2 == 0
            ),
        ),
    ),
    Rule(
        A5,
        TEXTRACT,
        f"What goes to `Left` or `Right`, or from `Vec` to `Mat`, is i8 or {SMALL_FLOATS}.",
        "declare the tiles with such a dtype",
        route("Mat Vec", "Left Right ScaleLeft ScaleRight Mat", lambda op, dst, src: dst.spec.dtype in CUBE_TYPES),
    ),
    Rule(
        DEVICES,
        TEXTRACT,
        "A `Mat` tile of one row goes to `Left` only if the rows of both are multiples of 512 bytes.",
        "widen both tiles, and keep their valid sizes",
        route("Mat:ND", "Left", _is_whole_vector),
    ),
    Rule(
        DEVICES,
        TEXTRACT,
        "`Right` is filled only from a `Mat` tile with fractals.",
        "declare `src` as NZ or ZN, with a multiple of 16 rows",
        route("Mat:ND", "Right", never),
        guards=True,
    ),
    Rule(
        A5,
        TEXTRACT,
        "Both tiles are ZZ for a move to `ScaleLeft`, and NN for a move to `ScaleRight`.",
        "declare both with that blayout and slayout",
        route(
            "Mat",
            "ScaleLeft ScaleRight",
            lambda op, dst, src: src.spec.layout == dst.spec.layout == ("ZZ" if dst.loc == "ScaleLeft" else "NN"),
        ),
    ),
)
_TO_TABLES = (
    Rule(
        DEVICES,
        TMOV,
        "A `Bias` tile is one row of a multiple of 64 bytes, and a `Scaling` tile of a multiple of 128.",
        "widen both tiles, and keep their valid sizes",
        route(
            "Mat",
            "Bias Scaling",
            lambda op, dst, src: dst.spec.rows == 1 and dst.nbytes % (64 if dst.loc == "Bias" else 128) == 0,
        ),
    ),
    Rule(
        DEVICES,
        TMOV,
        "A bias is i32 or f32, or goes from f16 to f32. A5 also takes it from bf16 to f32.",
        "declare the `Bias` tile as f32 or i32, and its source with one of those dtypes",
        route("Mat", "Bias", _is_bias),
    ),
    Rule(
        A2A3,
        TMOV,
        "The source of a bias is a multiple of 64 bytes long.",
        "widen both tiles, and keep their valid sizes",
        route("Mat", "Bias", lambda op, dst, src: src.nbytes % 64 == 0),
    ),
    Rule(
        DEVICES,
        TMOV,
        "A `Scaling` tile holds 64-bit integers.",
        "declare both tiles as u64",
        route("Mat", "Scaling", lambda op, dst, src: dst.spec.dtype in LONGS),
    ),
)
MOVE_RULES = (
    *accumulator_rules.MOVE_FP_RULES,
    Rule(
        DEVICES,
        TMOV,
        "The two shapes are equal if `src` is in `Mat`. On A2A3 they always are, unless the move quantises or applies"
        " ReLU.",
        "use textract or tinsert for part of a tile",
        _has_equal_shapes,
        guards=True,
    ),
    Rule(
        DEVICES,
        TMOV,
        "A `ConvTile` that goes to `Right` is FRACTAL_Z, and its fourth size is its number of filters. From"
        " FRACTAL_Z_3D nothing is moved.",
        "use TEXTRACT",
        _counts_the_filters,
        only_in_cpp=True,
    ),
    *_FROM_MAT,
    *_TO_TABLES,
    *vec_move_rules.MOVE_RULES,
)
EXTRACT_RULES = (
    *accumulator_rules.EXTRACT_FP_RULES,
    Rule(
        DEVICES,
        TEXTRACT,
        "A window of a `Mat` tile starts at a whole fractal.",
        "start at a multiple of the fractal's rows and columns",
        _starts_at_a_fractal,
        "alignment",
    ),
    *_FROM_MAT,
    Rule(
        DEVICES,
        TEXTRACT,
        "Nothing is moved to a `Bias` or `Scaling` tile.",
        "use tmov, from a view of the part that tsubview makes",
        route("Mat", "Bias Scaling", never),
    ),
    Rule(
        DEVICES,
        TEXTRACT,
        "A window of a `Mat` tile of one row starts at a multiple of 512 bytes.",
        "start at such a column",
        route("Mat:ND", "Left", lambda op, dst, src, index_col: index_col % (16 * src.spec.dtype.per_block) == 0),
        "alignment",
    ),
    *vec_move_rules.EXTRACT_RULES,
)
INSERT_RULES = (*accumulator_rules.INSERT_FP_RULES, *vec_move_rules.INSERT_RULES)
