"""Moves from tile to tile, within a buffer and between buffers."""

from collections.abc import Callable
from dataclasses import replace

from ptile.ir.access import Access, packed_shape
from ptile.ir.expr import Value, all_of, any_of, ceil_to, minimum, select
from ptile.ir.formulas import Formula
from ptile.ir.tile import Tile
from ptile.isa.cube.conv_tiles import as_matrix
from ptile.isa.cube.fixpipe import WORDS_ALIGNED, column_words, outgoing, scalar_word
from ptile.isa.cube.img2col import borrow_registers
from ptile.isa.cube.placement import drained, filled_shape, laid_out, left_operand, packed, repacked
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import spill, spill_to_block
from ptile.isa.declare.spelling import GROUP_AXIS, RELU, TYPED_ONE_BY_ONE, Attribute, CppSpelling, PtoSpelling
from ptile.isa.declare.table import instruction, obeying, on, overloaded
from ptile.isa.transfer import move_rules
from ptile.machine.convolution import FILTERS
from ptile.machine.dtypes import EVERY, FLOATS, LONGS, STANDARD, bf16, boolean, f16, f32, f64, i8, i32, u64
from ptile.machine.enums import AccToVecMode, CompactMode, Phase, Pipe, ReluPreMode, TileType, TInsertMode
from ptile.machine.option_names import AccToVecModeName, PhaseName, ReluPreModeName, TInsertModeName
from ptile.machine.targets import BLOCK, SECOND_VEC

MOVABLE = on(STANDARD | {u64, boolean}, EVERY - {f64}, EVERY)

_A2A3_ROUTES = {
    ("Vec", "Vec"): Pipe.V,
    ("Mat", "Left"): Pipe.MTE1,
    ("Mat", "Right"): Pipe.MTE1,
    ("Mat", "Bias"): Pipe.MTE1,
    ("Mat", "Scaling"): Pipe.FIX,
    ("Acc", "Mat"): Pipe.FIX,
}
_A5_ROUTES = _A2A3_ROUTES | {
    ("Acc", "Vec"): Pipe.FIX,
    ("Vec", "Mat"): Pipe.MTE3,
    ("Mat", "ScaleLeft"): Pipe.MTE1,
    ("Mat", "ScaleRight"): Pipe.MTE1,
}
_PIPE_FROM = {TileType.Vec: Pipe.V, TileType.Acc: Pipe.FIX}  # for the routes that only `generic` has
_OPERANDS = (TileType.Left, TileType.Right)

Words = Callable[[Access], Formula | None]
Placing = Callable[[Value, Value], Access]
_BY_ROUTE = "V from Vec to Vec; MTE1 from Mat, but FIX to Scaling; FIX from Acc; MTE3 from Vec to Mat"
_ATTRIBUTES = RELU, Attribute("accToVecMode", "acc_mode", "#pto.acc_to_vec_mode<{}>")
_WINDOW = "src index_row index_col"
_WINDOW_IN_GENERIC_FORM = "%ins %ins %ins %outs %ins* %ins*"
_INSERT_MODE = Attribute("tinsertMode", "mode", "#pto.tinsert_mode<{}>")


def _window_with(keyword: str, name: str) -> str:
    """The format of a `textract` or `tinsert` whose last input follows a keyword."""
    window = "%src , %index_row , %index_col : :src , :index_row , :index_col"
    return f"ins ( {window} {keyword} %{name} : :{name} ) outs(%:) {{}}"


def _takes_filters(dst: Tile, src: Tile) -> bool:
    return (src.loc, dst.loc) == ("Mat", "Right") and src.spec.conv is not None and src.spec.conv.layout in FILTERS


def _extract_filters(op: CallContext, dst: Tile, src: Tile, row: Value, col: Value, words: Words, relu: str) -> None:
    matrix, (rows, cols) = as_matrix(op, src), op.valid(dst)
    inside = all_of(row >= 0, col >= 0, row + rows <= matrix.rows.count, col + cols <= matrix.cols.count)
    message, fix = (
        "{}x{} elements at ({}, {}) do not lie inside {}, whose filters are {}x{}",
        "use a smaller valid size",
    )
    op.require(inside, "out-of-bounds", message, rows, cols, row, col, src, *matrix.shape, fix=fix)
    if op.on_device:
        height, width = dst.spec.box
        message, fix = "the offset ({}, {}) in {} is not a multiple of ({}, {})", "start at a whole fractal"
        aligned = all_of(row % height == 0, col % width == 0)
        op.require(aligned, "alignment", message, row, col, src, height, width, fix=fix)
        message, fix = "{} has {} filters, and {} needs a multiple of {}", "pad it with filters of zeros"
        op.require(
            matrix.cols.count % width == 0, "alignment", message, src, matrix.cols.count, op.target, width, fix=fix
        )
    window = matrix.window(row, col, rows, cols)
    op.write(packed(op, dst, rows, cols), outgoing(op, src, window, dst.spec.dtype, words(window), relu))


def _copies_bits(op: CallContext, dst: Tile, src: Tile) -> bool:
    within_vec = op.name == "tmov" and src.loc == dst.loc == TileType.Vec
    return op.on_device and within_vec and dst.spec.dtype.bits == src.spec.dtype.bits


def _route(op: CallContext, dst: Tile, src: Tile) -> None:
    routes = _A2A3_ROUTES if op.on_a2a3 else _A5_ROUTES
    op.pipe = routes.get((src.loc, dst.loc), _PIPE_FROM.get(src.loc, Pipe.MTE1))
    op.dtype(src)
    if not op.on_device:
        return
    if (src.loc, dst.loc) not in routes:
        fix = "the routes are " + ", ".join(f"{a} to {b}" for a, b in routes) + "; else go through global memory"
        op.refuse("{} cannot move {} from {} to {} in {}", op.target, src, src.loc, dst, dst.loc, fix=fix)
    widens_bias = dst.loc == TileType.Bias and dst.spec.dtype is f32 and src.spec.dtype in FLOATS
    if src.loc != TileType.Acc and not widens_bias and not _copies_bits(op, dst, src):
        op.dtype(dst, src)
    if dst.loc in _OPERANDS:
        if not _takes_filters(dst, src):
            op.placed(src, TileType.Mat, "NZ", "ZN", *(("ND",) if src.spec.rows == 1 else ()))
        op.placed(dst, dst.loc, op.target.left_layout if dst.loc == TileType.Left else "ZN")
        if op.on_a2a3:
            op.dtype(dst, among=FLOATS | {i8})
            borrow_registers(op, dst, src)
    elif src.loc == TileType.Vec and (op.on_a2a3 or src.spec.layout != "ND"):
        op.placed(dst, dst.loc, src.spec.layout)


def _deliver(
    op: CallContext, dst: Tile, src: Tile, region: Access, place: Placing, words: Words, relu: str, mode: str
) -> None:
    """`place` gives the part of `dst` for so many rows and columns. On A5 an accumulator can go to the second vector
    core, or be shared between the two."""
    parts: list[tuple[str, Access]] = [(dst.loc, region)]
    if op.on_a5 and src.loc == TileType.Acc and words(region) is not None:
        move_rules.NO_SCALE_TO_F32.demand(op, dst.spec.dtype is not f32, "{} is f32", dst)
    if op.on_a2a3 and src.loc == TileType.Acc and words(region) is None and dst.spec.dtype not in (f16, bf16):
        fix = "make it f16 or bf16, or give a quantisation word"
        op.refuse("{} cannot move the accumulator {} to {}, which is {}", op.target, src, dst, dst.spec.dtype, fix=fix)
    if mode != AccToVecMode.SingleModeVec0:
        if (src.loc, dst.loc, op.state.core) != (TileType.Acc, TileType.Vec, "cube"):
            op.refuse("{} is for a move from Acc to Vec", mode, fix="use it there, inside `with pt.cube():`")
        parts = [(SECOND_VEC, region)]
    if mode in (AccToVecMode.DualModeSplitM, AccToVecMode.DualModeSplitN):
        if op.on_device and (words(region) is not None or dst.spec.layout == "DN"):
            op.refuse("{} can neither quantise nor write DN", mode, fix="use a single mode")
        rows, cols = region.shape
        row, col = ((rows + 1) // 2, 0) if mode == AccToVecMode.DualModeSplitM else (0, (cols + 1) // 2)
        first = region.sized(row, cols) if mode == AccToVecMode.DualModeSplitM else region.sized(rows, col)
        parts = [(dst.loc, first), (SECOND_VEC, region.window(row, col, rows - row, cols - col))]
    for space, part in parts:
        out = place(*part.shape)
        part = part.sized(*out.shape)
        if _copies_bits(op, dst, src):
            out = out.viewed_as(src.spec.dtype)
        op.write(replace(out, space=space), outgoing(op, src, part, out.dtype, words(part), relu))


def _clipped(region: Access) -> Placing:
    return lambda rows, cols: region.sized(minimum(rows, region.rows.count), minimum(cols, region.cols.count))


def _fill_operand(
    op: CallContext, dst: Tile, src: Tile, row: Value, col: Value, words: Words, relu: str, mode: str
) -> None:
    """A device fills all of an operand of the cube, whatever its valid size, unless it is compact."""
    _check_turn(op, dst, src, row, col)
    stored = filled_shape(op, dst, src, op.name == "textract")
    out = laid_out(op, dst, stored)
    if not src.spec.boxed:  # one row goes as it is, for tgemv
        out = left_operand(op, dst, dst, 1, out.cols.count, one_row=True)
    _deliver(op, dst, src, op.part(src, *out.shape, row, col), lambda *_: out, words, relu, mode)
    if dst.spec.compact == CompactMode.Null:
        op.part(src, *stored, row, col)
    spill(op, out, stored[0] if src.spec.boxed else 1, stored[1])


def _source(op: CallContext, dst: Tile, src: Tile, instruction: str) -> Access:
    """The valid region of `src`, with the pitch that this instruction takes it to have."""
    if not op.on_device or src.spec.layout != "NZ" or src.loc == TileType.Mat:
        return op.region(src)
    if src.loc == TileType.Acc:
        return drained(op, dst.loc, dst.spec.layout, src, instruction)
    height, width = src.spec.stored
    if dst.loc != TileType.Mat or instruction == "tinsert" or height < dst.spec.rows:
        return op.region(src)
    moved = packed_shape(dst.spec, op.valid(dst))[0]  # after these it skips the rows that `dst` lacks
    return laid_out(op, src, (moved + height - dst.spec.rows, width))


def _destination(op: CallContext, dst: Tile, src: Tile) -> Access:
    """The valid region of `dst`, with the pitch that `tmov` or `textract` gives it."""
    route = src.loc, src.spec.layout, dst.loc, dst.spec.layout
    if route in (("Vec", "ND", "Vec", "NZ"), ("Vec", "NZ", "Mat", "NZ")):
        return repacked(op, dst)
    return op.region(dst)


def _drains_fractals(op: CallContext, dst: Tile, src: Tile) -> bool:
    """All the rows of an accumulator go to an NZ tile, whatever its valid size, and so do whole blocks of columns."""
    return op.on_device and (src.loc, dst.spec.layout) == (TileType.Acc, "NZ")


def _spill_rows(op: CallContext, dst: Tile, src: Tile, written: Access, row: Value, mode: str) -> None:
    if _drains_fractals(op, dst, src) and mode == AccToVecMode.SingleModeVec0:
        spill(op, written, minimum(src.spec.rows, dst.spec.rows - row), written.cols.count)


def _check_turn(op: CallContext, dst: Tile, src: Tile, row: Value, col: Value) -> None:
    if not src.spec.boxed or src.spec.slayout == dst.spec.slayout:
        return
    side = dst.spec.dtype.per_square
    sizes = (*src.shape, *(() if dst.spec.compact == CompactMode.Normal or side > 16 else dst.shape))
    message = "{} turns {} ({}) into {} ({}) in squares of {}, and the shapes and the offset ({}, {}) are no multiples"
    values = (op.target, src, src.spec, dst, dst.spec, side, row, col)
    whole = all_of(*(size % side == 0 for size in (*sizes, row, col)))
    op.require(whole, "alignment", message, *values, fix=f"round them to {side}")


def move(
    op: CallContext,
    dst: Tile,
    src: Tile,
    words: Words = lambda _: None,
    relu: str = "NoRelu",
    mode: str = "SingleModeVec0",
) -> None:
    if _takes_filters(dst, src):
        _extract(op, dst, src, 0, 0, words, relu, mode)
        return
    _route(op, dst, src)
    plain = words(op.region(src)) is None and relu == ReluPreMode.NoRelu
    if dst.shape != src.shape and op.on_device and (src.loc == TileType.Mat or (op.on_a2a3 and plain)):
        message, fix = "{} is {} and {} is {}, and {} needs equal shapes", "use textract or tinsert for part of a tile"
        op.refuse(message, dst, dst.shape, src, src.shape, op.target, fix=fix)
    if dst.loc in _OPERANDS and op.on_device:  # it moves whole fractals, so the padding of the source comes along
        _fill_operand(op, dst, src, 0, 0, words, relu, mode)
        return
    place = _clipped(_destination(op, dst, src))
    source = _source(op, dst, src, "tmov")
    if (whole_rows := move_rules.copies_whole_rows(op, dst, src)) is not False:
        source = source.sized(source.rows.count, select(whole_rows, src.spec.cols, source.cols.count))
    if _drains_fractals(op, dst, src):
        unit = 32 if mode == AccToVecMode.DualModeSplitN else dst.spec.box[1]
        source = source.sized(src.spec.rows, minimum(ceil_to(source.cols.count, unit), src.spec.cols))
    _deliver(op, dst, src, source, place, words, relu, mode)
    _spill_rows(op, dst, src, place(*source.shape), 0, mode)
    if src.loc == TileType.Vec and dst.spec.layout == "ND":
        spill_to_block(op, place(*source.shape), op.addr(dst) != op.addr(src))


@PtoSpelling(
    "src pre_quant_scalar?:i64 -> dst | src tmp -> dst",
    (*_ATTRIBUTES, GROUP_AXIS),
    TYPED_ONE_BY_ONE,
    "%ins %outs %ins* %ins*",
)
@CppSpelling("grp_axis? phase? dst src acc_mode? relu")
@obeying(*move_rules.MOVE_RULES)
@overloaded(pipe=_BY_ROUTE, dtypes=MOVABLE)
def tmov(
    op: CallContext,
    dst: Tile,
    src: Tile,
    pre_quant_scalar: Value | None = None,
    *,
    relu: ReluPreMode | ReluPreModeName = "NoRelu",
    phase: Phase | PhaseName = "Unspecified",
    acc_mode: AccToVecMode | AccToVecModeName = "SingleModeVec0",
) -> None:
    """Copies a tile into another layout or buffer, over the smaller valid size. An `Acc` is converted as in `tstore`.

    The two shapes must be equal if `src` is in `Mat`. On A2A3 they must always be equal, unless the move quantises or
    applies ReLU. In a `Left` or `Right` tile that is not compact, a device spoils what lies outside the valid region.
    Within `Vec`, A2A3 spoils each row to the end of its block. From `Acc` to an NZ tile, a device copies all the rows
    of the source, and its columns in whole fractals. Within `Vec`, a device copies the bits between two dtypes of one
    size, where `generic` converts the values.

    The form with `tmp` is for A5. It repacks the exponents from `tquant` into fractals of 16x2, and transposes those
    that were made with `grp_axis=0`.
    """
    move(op, dst, src, lambda _: scalar_word(op, pre_quant_scalar), relu, acc_mode)


@PtoSpelling(name="tmov", attributes=_ATTRIBUTES, format=TYPED_ONE_BY_ONE)
@CppSpelling("phase? dst src fp acc_mode? relu")
@obeying(*move_rules.MOVE_FP_RULES, WORDS_ALIGNED)
@instruction(pipe="FIX", dtypes=MOVABLE)
def tmov_fp(
    op: CallContext,
    dst: Tile,
    src: Tile,
    fp: Tile,
    *,
    relu: ReluPreMode | ReluPreModeName = "NoRelu",
    phase: Phase | PhaseName = "Unspecified",
    acc_mode: AccToVecMode | AccToVecModeName = "SingleModeVec0",
) -> None:
    """`tmov` of an accumulator, quantised with a word of `fp` for each column."""
    move(op, dst, src, lambda region: column_words(op, fp, region), relu, acc_mode)


def _check_offset(op: CallContext, large: Tile, small: Tile, row: Value, col: Value) -> None:
    if not op.on_device:
        return
    spec = large.spec
    height, width = spec.box
    is_nz_from_vec = (op.name, small.loc, small.spec.layout) == ("tinsert", TileType.Vec, "NZ")
    if spec.loc == TileType.Vec and not spec.boxed and op.on_a2a3:
        width = spec.dtype.per_block
    elif spec.loc == TileType.Acc or (not op.on_a2a3 and (spec.loc == TileType.Vec or is_nz_from_vec)):
        height = 1
    message = "the offset ({}, {}) in {} is not a multiple of ({}, {})"
    aligned = all_of(row % height == 0, col % width == 0)
    if spec.loc == small.loc == TileType.Vec and op.has_static_valid(small):  # the scalar unit moves one element
        is_one = all_of(*(size == 1 for size in op.valid(small)))
        aligned = any_of(aligned, is_one)
        if spec.dtype.bits < 8:
            move_rules.NO_SINGLE_FP4.demand(op, is_one ^ True, "{} has one valid element", small)
    op.require(aligned, "alignment", message, row, col, large, height, width, fix="start at a whole block or fractal")


def _extract(op: CallContext, dst: Tile, src: Tile, row: Value, col: Value, words: Words, relu: str, mode: str) -> None:
    _route(op, dst, src)
    if _takes_filters(dst, src):
        _extract_filters(op, dst, src, row, col, words, relu)
        return
    _check_offset(op, src, dst, row, col)
    if dst.loc in _OPERANDS and op.on_device:
        _fill_operand(op, dst, src, row, col, words, relu, mode)
        return
    rows, cols = op.valid(dst)  # in a dual mode, each vector core gets that much
    size = rows * (1 + (mode == AccToVecMode.DualModeSplitM)), cols * (1 + (mode == AccToVecMode.DualModeSplitN))
    op.part(src, *size, row, col)
    window = _source(op, dst, src, "textract").window(row, col, *size)
    _deliver(op, dst, src, window, _clipped(_destination(op, dst, src)), words, relu, mode)


def _insert(op: CallContext, dst: Tile, src: Tile, row: Value, col: Value, words: Words, relu: str, mode: str) -> None:
    _route(op, dst, src)
    _check_offset(op, dst, src, row, col)
    region = _source(op, dst, src, "tinsert")
    _deliver(op, dst, src, region, lambda rows, cols: op.part(dst, rows, cols, row, col), words, relu, mode)
    _spill_rows(op, dst, src, op.region(dst).window(row, col, *region.shape), row, mode)


@PtoSpelling(f"{_WINDOW} pre_quant_scalar?:i64 -> dst", _ATTRIBUTES, generic=_WINDOW_IN_GENERIC_FORM)
@CppSpelling("dst src acc_mode? relu")
@obeying(*move_rules.EXTRACT_RULES)
@overloaded(pipe=_BY_ROUTE, dtypes=MOVABLE)
def textract(
    op: CallContext,
    dst: Tile,
    src: Tile,
    index_row: Value = 0,
    index_col: Value = 0,
    *,
    relu: ReluPreMode | ReluPreModeName = "NoRelu",
    acc_mode: AccToVecMode | AccToVecModeName = "SingleModeVec0",
) -> None:
    """`dst[i, j] = src[index_row + i, index_col + j]`. For an `Acc`, a quantisation word may precede the indices.

    On a device, the whole shape of a `Left` or `Right` that is not compact must lie inside `src`. If the move
    transposes the fractals, the shapes and the indices must be multiples of 16, or of 32 for bytes.

    A `pt.ConvTile` of filters goes to `Right` as a matrix with a column for each filter, here and in `tmov`.

    With two destinations, it cuts two windows of a row-major `Vec` tile into NZ tiles.
    """
    _extract(op, dst, src, index_row, index_col, lambda _: None, relu, acc_mode)


@textract.form()
def _extract_quantised(
    op: CallContext,
    dst: Tile,
    src: Tile,
    pre_quant_scalar: Value,
    index_row: Value,
    index_col: Value,
    *,
    relu: ReluPreMode | ReluPreModeName = "NoRelu",
    acc_mode: AccToVecMode | AccToVecModeName = "SingleModeVec0",
) -> None:
    _extract(op, dst, src, index_row, index_col, lambda _: scalar_word(op, pre_quant_scalar), relu, acc_mode)


@textract.form(pipe=Pipe.V, dtypes=on(FLOATS | {i8, i32}, EVERY - LONGS - {f64}, EVERY))
def _extract_two(
    op: CallContext,
    dst0: Tile,
    dst1: Tile,
    src: Tile,
    index_row0: Value = 0,
    index_col0: Value = 0,
    index_row1: Value = 0,
    index_col1: Value = 0,
) -> None:
    op.dtype(dst0, dst1, src)
    op.placed(src, TileType.Vec, "ND")
    op.apart(dst0, dst1, src)
    for dst, row, col in ((dst0, index_row0, index_col0), (dst1, index_row1, index_col1)):
        op.placed(dst, TileType.Vec, "NZ")
        rows, cols = op.valid(dst)
        op.copy(repacked(op, dst), op.part(src, rows, cols, row, col))
        if op.on_a2a3 and dst.spec.dtype is i8:
            # An odd number of bytes goes through f16, a block of each row at a time.
            widened = all_of(cols % 2 == 1, col % BLOCK == 0, rows * cols > 1)
            if widened is not False:
                op.hidden_scratch(select(widened, rows * 2 * BLOCK, 0))


@PtoSpelling(f"{_WINDOW} fp -> dst", _ATTRIBUTES, _window_with("fp", "fp"), name="textract")
@CppSpelling("dst src fp acc_mode? relu")
@obeying(*move_rules.EXTRACT_FP_RULES, WORDS_ALIGNED)
@instruction(pipe="FIX", dtypes=MOVABLE)
def textract_fp(
    op: CallContext,
    dst: Tile,
    src: Tile,
    fp: Tile,
    index_row: Value,
    index_col: Value,
    *,
    relu: ReluPreMode | ReluPreModeName = "NoRelu",
    acc_mode: AccToVecMode | AccToVecModeName = "SingleModeVec0",
) -> None:
    """`textract` from an accumulator, quantised with a word of `fp` for each column.

    A device has a word for each column of `src`, so it starts at word `index_col`. `generic` starts at the first.
    """
    first = index_col if op.on_device else 0
    _extract(op, dst, src, index_row, index_col, lambda region: column_words(op, fp, region, first), relu, acc_mode)


@PtoSpelling(f"{_WINDOW} -> dst", (*_ATTRIBUTES, _INSERT_MODE), generic=_WINDOW_IN_GENERIC_FORM)
@PtoSpelling(f"{_WINDOW} pre_quant_scalar:i64 -> dst", _ATTRIBUTES, _window_with("pre_quant", "pre_quant_scalar"))
@CppSpelling("mode? dst src acc_mode? relu")
@obeying(*move_rules.INSERT_RULES)
@overloaded(pipe=_BY_ROUTE, dtypes=MOVABLE)
def tinsert(
    op: CallContext,
    dst: Tile,
    src: Tile,
    index_row: Value = 0,
    index_col: Value = 0,
    *,
    relu: ReluPreMode | ReluPreModeName = "NoRelu",
    acc_mode: AccToVecMode | AccToVecModeName = "SingleModeVec0",
    mode: TInsertMode | TInsertModeName | None = None,
) -> None:
    """`dst[index_row + i, index_col + j] = src[i, j]`. For an `Acc`, a quantisation word may precede the indices.

    `mode` makes A5 divide the transfer into parts, and changes no value.
    """
    _insert(op, dst, src, index_row, index_col, lambda _: None, relu, acc_mode)


@tinsert.form()
def _insert_quantised(
    op: CallContext,
    dst: Tile,
    src: Tile,
    pre_quant_scalar: Value,
    index_row: Value,
    index_col: Value,
    *,
    relu: ReluPreMode | ReluPreModeName = "NoRelu",
    acc_mode: AccToVecMode | AccToVecModeName = "SingleModeVec0",
) -> None:
    _insert(op, dst, src, index_row, index_col, lambda _: scalar_word(op, pre_quant_scalar), relu, acc_mode)


@PtoSpelling(f"{_WINDOW} fp -> dst", _ATTRIBUTES, _window_with("fp", "fp"), name="tinsert")
@CppSpelling("dst src fp acc_mode? relu")
@obeying(*move_rules.INSERT_FP_RULES, WORDS_ALIGNED)
@instruction(pipe="FIX", dtypes=MOVABLE)
def tinsert_fp(
    op: CallContext,
    dst: Tile,
    src: Tile,
    fp: Tile,
    index_row: Value,
    index_col: Value,
    *,
    relu: ReluPreMode | ReluPreModeName = "NoRelu",
    acc_mode: AccToVecMode | AccToVecModeName = "SingleModeVec0",
) -> None:
    """`tinsert` from an accumulator, quantised with a word of `fp` for each column of `src`."""
    _insert(op, dst, src, index_row, index_col, lambda region: column_words(op, fp, region), relu, acc_mode)
