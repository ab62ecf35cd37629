"""Moves from tile to tile, within a buffer and between buffers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Unpack

from ptile.ir.access import Access, packed_shape
from ptile.ir.expr import Value, all_of, ceil_to, maximum, minimum, select
from ptile.ir.formulas import Formula
from ptile.ir.tile import Tile
from ptile.isa.cube.conv_tiles import as_matrix
from ptile.isa.cube.fixpipe import WORDS_ALIGNED, column_words, outgoing, scalar_word
from ptile.isa.cube.img2col import borrow_registers
from ptile.isa.cube.placement import drained, filled_shape, laid_out, left_operand, packed, repacked
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import spill, spill_to_block
from ptile.isa.declare.handshakes import is_one_element
from ptile.isa.declare.options import Moving, PhasedMoving
from ptile.isa.declare.spelling import GROUP_AXIS, RELU, TYPED_ONE_BY_ONE, Attribute, CppSpelling, PtoSpelling
from ptile.isa.declare.table import instruction, obeying, on, overloaded
from ptile.isa.transfer import accumulator_rules, move_rules
from ptile.isa.transfer.routes import pipe_of, takes_filters
from ptile.isa.transfer.vec_move_rules import copies_whole_rows
from ptile.machine.dtypes import EVERY, FLOATS, LONGS, STANDARD, boolean, f32, f64, i8, i32, u64
from ptile.machine.enums import AccToVecMode, CompactMode, Pipe, TileType
from ptile.machine.option_names import TInsertModeName
from ptile.machine.targets import BLOCK, SECOND_VEC

MOVABLE = on(STANDARD | {u64, boolean}, EVERY - {f64}, EVERY)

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


def _extract_filters(op: CallContext, dst: Tile, src: Tile, row: Value, col: Value, words: Words, relu: str) -> None:
    matrix, (rows, cols) = as_matrix(op, src), op.valid(dst)
    inside = all_of(row >= 0, col >= 0, row + rows <= matrix.rows.count, col + cols <= matrix.cols.count)
    message, fix = (
        "{}x{} elements at ({}, {}) do not lie inside {}, whose filters are {}x{}",
        "use a smaller valid size",
    )
    op.require(inside, "out-of-bounds", message, rows, cols, row, col, src, *matrix.shape, fix=fix)
    window = matrix.window(row, col, rows, cols)
    op.write(packed(op, dst, rows, cols), outgoing(op, src, window, dst.spec.dtype, words(window), relu))


def _copies_bits(op: CallContext, dst: Tile, src: Tile) -> bool:
    within_vec = op.name == "tmov" and src.loc == dst.loc == TileType.Vec
    return op.on_device and within_vec and dst.spec.dtype.bits == src.spec.dtype.bits


def _inserts_turned(op: CallContext, dst: Tile, src: Tile) -> bool:
    """A5 fills a ZN `Mat` tile as the NZ tile of its transpose, which has the same bytes."""
    route = src.loc, src.spec.layout, dst.loc, dst.spec.layout
    return op.on_a5 and op.name == "tinsert" and route == ("Vec", "NZ", "Mat", "ZN")


def _route(op: CallContext, dst: Tile, src: Tile) -> None:
    op.pipe = pipe_of(dst, src)
    op.dtype(src)
    if not op.on_device:
        return
    widens_bias = dst.loc == TileType.Bias and dst.spec.dtype is f32 and src.spec.dtype in FLOATS
    if src.loc != TileType.Acc and not widens_bias and not _copies_bits(op, dst, src):
        op.dtype(dst, src)
    if dst.loc in _OPERANDS:
        if not takes_filters(dst, src):
            op.placed(src, TileType.Mat, "NZ", "ZN", *(("ND",) if src.spec.rows == 1 else ()))
        op.placed(dst, dst.loc, op.target.left_layout if dst.loc == TileType.Left else "ZN")
        if op.on_a2a3:
            op.dtype(dst, among=FLOATS | {i8})
            borrow_registers(op, dst, src)
    elif src.loc == TileType.Vec and (op.on_a2a3 or src.spec.layout != "ND") and not _inserts_turned(op, dst, src):
        op.placed(dst, dst.loc, src.spec.layout)


def _deliver(
    op: CallContext, dst: Tile, src: Tile, region: Access, place: Placing, words: Words, options: Moving
) -> None:
    """`place` gives the part of `dst` for so many rows and columns. On A5 an accumulator can go to the second vector
    core, or be shared between the two."""
    mode = options["acc_mode"]
    parts: list[tuple[str, Access]] = [(dst.loc, region)]
    if mode != AccToVecMode.SingleModeVec0:
        if (src.loc, dst.loc, op.state.core) != (TileType.Acc, TileType.Vec, "cube"):
            op.refuse("{} is for a move from Acc to Vec", mode, fix="use it there, inside `with pt.cube():`")
        parts = [(SECOND_VEC, region)]
    if mode in (AccToVecMode.DualModeSplitM, AccToVecMode.DualModeSplitN):
        rows, cols = region.shape
        row, col = ((rows + 1) // 2, 0) if mode == AccToVecMode.DualModeSplitM else (0, (cols + 1) // 2)
        first = region.sized(row, cols) if mode == AccToVecMode.DualModeSplitM else region.sized(rows, col)
        parts = [(dst.loc, first), (SECOND_VEC, region.window(row, col, rows - row, cols - col))]
    for space, part in parts:
        out = place(*part.shape)
        part = part.sized(*out.shape)
        if _copies_bits(op, dst, src):
            out = out.viewed_as(src.spec.dtype)
        op.write(replace(out, space=space), outgoing(op, src, part, out.dtype, words(part), options["relu"]))


def _clipped(region: Access) -> Placing:
    return lambda rows, cols: region.sized(minimum(rows, region.rows.count), minimum(cols, region.cols.count))


def _fill_operand(op: CallContext, dst: Tile, src: Tile, row: Value, col: Value, words: Words, options: Moving) -> None:
    """A device fills all of an operand of the cube, whatever its valid size, unless it is compact."""
    stored = filled_shape(op, dst, src, op.name == "textract")
    out = laid_out(op, dst, stored)
    if not src.spec.boxed:  # one row goes as it is, for tgemv
        out = left_operand(op, dst, dst, 1, out.cols.count, one_row=True)
    _deliver(op, dst, src, op.part(src, *out.shape, row, col), lambda *_: out, words, options)
    if dst.spec.compact == CompactMode.Null:
        op.part(src, *stored, row, col)
    spill(op, out, stored[0] if src.spec.boxed else 1, stored[1])


def _source(op: CallContext, dst: Tile, src: Tile, instruction: str) -> Access:
    """The valid region of `src`, with the pitch that this instruction takes it to have."""
    if (
        op.on_a5
        and (src.loc, src.spec.layout, src.spec.compact) == ("Vec", "ZN", "Normal")
        and instruction == "tinsert"
    ):
        return packed(op, src, *op.valid(src))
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


def _spill(op: CallContext, dst: Tile, src: Tile, written: Access, rows: Value, mode: str) -> None:
    """A device writes so many rows. From an accumulator, and on A5 from NZ, it also writes whole blocks of columns."""
    if not op.on_device or mode != AccToVecMode.SingleModeVec0:
        return
    cols = written.cols.count
    from_acc = src.loc == TileType.Acc and (dst.spec.boxed or op.name.startswith("textract"))
    if from_acc or (op.on_a5 and src.spec.layout == "NZ" and dst.spec.boxed):
        cols = ceil_to(cols, max(dst.spec.dtype.per_block, dst.spec.box[1]))
    spill(op, written, rows, cols)


def _rows_written(op: CallContext, dst: Tile, src: Tile, rows: Value, row: Value = 0) -> Value:
    """How many rows a device writes from row `row` of `dst`, when it is to move so many."""
    if _drains_fractals(op, dst, src) and not op.name.startswith("textract"):
        return minimum(src.spec.rows, dst.spec.rows - row)
    if op.on_a5 and (src.loc, src.spec.layout, dst.loc) == ("Vec", "NZ", "Mat") and op.name != "tinsert":
        return minimum(ceil_to(rows, 16), dst.spec.rows)
    return rows


def move(op: CallContext, dst: Tile, src: Tile, words: Words, options: Moving) -> None:
    if takes_filters(dst, src):
        _extract(op, dst, src, 0, 0, words, options)
        return
    _route(op, dst, src)
    if dst.loc in _OPERANDS and op.on_device:  # it moves whole fractals, so the padding of the source comes along
        _fill_operand(op, dst, src, 0, 0, words, options)
        return
    place = _clipped(_destination(op, dst, src))
    source = _source(op, dst, src, "tmov")
    if op.on_device and dst.loc in (TileType.Bias, TileType.Scaling):  # it goes by the shape alone
        place, source = _clipped(op.whole(dst)), op.whole(src)
    elif op.on_a5 and src.loc == TileType.Vec and (dst.loc, dst.spec.layout) != (src.loc, src.spec.layout):
        rows, cols = (minimum(size, most) for size, most in zip(op.valid(dst), src.shape))
        source = source.sized(source.rows.count if (dst.loc, dst.spec.layout) == ("Vec", "NZ") else rows, cols)
    if (whole_rows := copies_whole_rows(op, dst, src)) is not False:
        source = source.sized(source.rows.count, select(whole_rows, src.spec.cols, source.cols.count))
    if _drains_fractals(op, dst, src):
        unit = 32 if options["acc_mode"] == AccToVecMode.DualModeSplitN else dst.spec.box[1]
        source = source.sized(src.spec.rows, minimum(ceil_to(source.cols.count, unit), src.spec.cols))
    _deliver(op, dst, src, source, place, words, options)
    written = place(*source.shape)
    _spill(op, dst, src, written, _rows_written(op, dst, src, written.rows.count), options["acc_mode"])
    if src.loc == TileType.Vec and dst.spec.layout == "ND":
        spill_to_block(op, written, op.addr(dst) != op.addr(src))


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
    op: CallContext, dst: Tile, src: Tile, pre_quant_scalar: Value | None = None, **options: Unpack[PhasedMoving]
) -> None:
    """Copies a tile into another layout or buffer, over the smaller valid size. An `Acc` is converted as in `tstore`.

    On some routes a device moves more than that:

    - In a `Left` or `Right` tile that is not compact, it spoils what lies outside the valid region. It fills the whole
      of a `Bias` or `Scaling` tile.
    - From `Acc` to an NZ tile, it copies all the rows of the source, and its columns in whole fractals.
    - Within `Vec`, A2A3 spoils each row to the end of its block.
    - From `Vec` to `Mat` or to another layout, A5 goes by the valid size of `dst`, except for the rows of an NZ `Vec`
      tile.

    Within `Vec`, a device copies the bits between two dtypes of one size, where `generic` converts the values.

    The form with `tmp` is for A5. It repacks the exponents from `tquant` into fractals of 16x2, and transposes those
    that were made with `grp_axis=0`.
    """
    move(op, dst, src, lambda _: scalar_word(op, pre_quant_scalar), options)


@PtoSpelling(name="tmov", attributes=_ATTRIBUTES, format=TYPED_ONE_BY_ONE)
@CppSpelling("phase? dst src fp acc_mode? relu")
@obeying(*accumulator_rules.MOVE_FP_RULES, WORDS_ALIGNED)
@instruction(pipe="FIX", dtypes=MOVABLE)
def tmov_fp(op: CallContext, dst: Tile, src: Tile, fp: Tile, **options: Unpack[PhasedMoving]) -> None:
    """`tmov` of an accumulator, quantised with a word of `fp` for each column."""
    move(op, dst, src, lambda region: column_words(op, fp, region), options)


def _extract(op: CallContext, dst: Tile, src: Tile, row: Value, col: Value, words: Words, options: Moving) -> None:
    _route(op, dst, src)
    if takes_filters(dst, src):
        _extract_filters(op, dst, src, row, col, words, options["relu"])
        return
    if dst.loc in _OPERANDS and op.on_device:
        _fill_operand(op, dst, src, row, col, words, options)
        return
    (rows, cols), mode = op.valid(dst), options["acc_mode"]  # in a dual mode, each vector core gets that much
    size = rows * (1 + (mode == AccToVecMode.DualModeSplitM)), cols * (1 + (mode == AccToVecMode.DualModeSplitN))
    op.part(src, *size, row, col)
    window = _source(op, dst, src, "textract").window(row, col, *size)
    written = _destination(op, dst, src)
    _deliver(op, dst, src, window, _clipped(written), words, options)
    if src.loc != dst.loc or is_one_element(op, dst) is not True:  # that one is copied by the scalar unit
        _spill(op, dst, src, written, _rows_written(op, dst, src, rows), mode)


def _insert(
    op: CallContext, dst: Tile, src: Tile, row: Value, col: Value, words: Words, options: Moving, in_parts: bool = False
) -> None:
    def place(rows: Value, cols: Value) -> Access:
        return op.part(dst, cols, rows, col, row).T if is_turned else op.part(dst, rows, cols, row, col)

    _route(op, dst, src)
    region, is_turned = _source(op, dst, src, "tinsert"), _inserts_turned(op, dst, src)
    rows, cols = region.shape
    if in_parts and op.on_device:
        room = minimum(src.spec.rows, maximum(dst.spec.rows - row, rows))
        region = region.sized(rows := minimum(ceil_to(rows, 16), room), cols)
    _deliver(op, dst, src, region, place, words, options)
    written = (op.region(dst).T if is_turned else op.region(dst)).window(row, col, rows, cols)
    if src.loc != dst.loc or is_one_element(op, src) is not True:
        _spill(op, dst, src, written, _rows_written(op, dst, src, rows, row), options["acc_mode"])


@PtoSpelling(f"{_WINDOW} pre_quant_scalar?:i64 -> dst", _ATTRIBUTES, generic=_WINDOW_IN_GENERIC_FORM)
@CppSpelling("dst src acc_mode? relu")
@obeying(*move_rules.EXTRACT_RULES)
@overloaded(pipe=_BY_ROUTE, dtypes=MOVABLE)
def textract(
    op: CallContext, dst: Tile, src: Tile, index_row: Value = 0, index_col: Value = 0, **options: Unpack[Moving]
) -> None:
    """`dst[i, j] = src[index_row + i, index_col + j]`. For an `Acc`, a quantisation word may precede the indices.

    On a device, the whole shape of a `Left` or `Right` that is not compact must lie inside `src`.

    A `pt.ConvTile` of filters goes to `Right` as a matrix with a column for each filter, here and in `tmov`.

    With two destinations, it cuts two windows of a row-major `Vec` tile into NZ tiles.
    """
    _extract(op, dst, src, index_row, index_col, lambda _: None, options)


@textract.form()
def _extract_quantised(
    op: CallContext,
    dst: Tile,
    src: Tile,
    pre_quant_scalar: Value,
    index_row: Value,
    index_col: Value,
    **options: Unpack[Moving],
) -> None:
    _extract(op, dst, src, index_row, index_col, lambda _: scalar_word(op, pre_quant_scalar), options)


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
@obeying(*accumulator_rules.EXTRACT_FP_RULES, WORDS_ALIGNED)
@instruction(pipe="FIX", dtypes=MOVABLE)
def textract_fp(
    op: CallContext, dst: Tile, src: Tile, fp: Tile, index_row: Value, index_col: Value, **options: Unpack[Moving]
) -> None:
    """`textract` from an accumulator, quantised with a word of `fp` for each column.

    A device has a word for each column of `src`, so it starts at word `index_col`. `generic` starts at the first.
    """
    first = index_col if op.on_device else 0
    _extract(op, dst, src, index_row, index_col, lambda region: column_words(op, fp, region, first), options)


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
    mode: TInsertModeName | None = None,
    **options: Unpack[Moving],
) -> None:
    """`dst[index_row + i, index_col + j] = src[i, j]`. For an `Acc`, a quantisation word may precede the indices.

    `mode` makes A5 divide the transfer into parts, and copy whole fractals. From an NZ `Vec` tile into a ZN `Mat`
    tile, A5 transposes: `dst[index_col + j, index_row + i] = src[i, j]`.
    """
    _insert(op, dst, src, index_row, index_col, lambda _: None, options, in_parts=mode is not None)


@tinsert.form()
def _insert_quantised(
    op: CallContext,
    dst: Tile,
    src: Tile,
    pre_quant_scalar: Value,
    index_row: Value,
    index_col: Value,
    **options: Unpack[Moving],
) -> None:
    _insert(op, dst, src, index_row, index_col, lambda _: scalar_word(op, pre_quant_scalar), options)


@PtoSpelling(f"{_WINDOW} fp -> dst", _ATTRIBUTES, _window_with("fp", "fp"), name="tinsert")
@CppSpelling("dst src fp acc_mode? relu")
@obeying(*accumulator_rules.INSERT_FP_RULES, WORDS_ALIGNED)
@instruction(pipe="FIX", dtypes=MOVABLE)
def tinsert_fp(
    op: CallContext, dst: Tile, src: Tile, fp: Tile, index_row: Value, index_col: Value, **options: Unpack[Moving]
) -> None:
    """`tinsert` from an accumulator, quantised with a word of `fp` for each column of `src`."""
    _insert(op, dst, src, index_row, index_col, lambda region: column_words(op, fp, region), options)
