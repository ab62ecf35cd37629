"""What the devices demand of `tmov`, `textract` and `tinsert`, for each route."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

from ptile.ir.expr import Value, all_of, any_of
from ptile.ir.tile import Tile
from ptile.isa.cube.placement import ROOM_TO_REPACK
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.handshakes import BY_SCALAR, PARTLY, handshakes, in_vec, is_one_element
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule
from ptile.machine.dtypes import FLOATS, FP4, FP8, LONGS, STANDARD, bf16, boolean, f8e8m0, f16, f32, i8, i32, u8
from ptile.machine.layouts import FRACTAL_BYTES, TileSpec

Test = Callable[..., Value]

CUBE_TYPES = FLOATS | FP8 | FP4 | {i8, f8e8m0}  # those that A5 moves on the way to the cube
_SMALL_FLOATS = "a float of at most 32 bits"
_TMOV, _TEXTRACT, _TINSERT, _COMMON = (f"npu/{{}}/{name}.hpp" for name in ("TMov", "TExtract", "TInsert", "common"))


def route(sources: str, destinations: str, test: Test) -> Test:
    """`test` applies only from and to these places. A place is a buffer, or a buffer and a layout, as in `Vec:ND`."""

    def is_in(tile: Tile, places: str) -> bool:
        return not {str(tile.loc), f"{tile.loc}:{tile.spec.layout}"}.isdisjoint(places.split())

    @wraps(test)
    def holds(op: CallContext, dst: Tile, src: Tile, **others: Any) -> Value:
        applies = is_in(src, sources) and is_in(dst, destinations) and not src.spec.conv
        return test(op, dst, src, **others) if applies else True

    return holds


def _never(op: CallContext, dst: Tile, src: Tile) -> bool:
    return False


def _is_whole_zz(op: CallContext, dst: Tile, src: Tile) -> Value:
    """A5 copies such a tile as if it had no fractals, which is right only for all of it."""
    is_alike = (src.spec.layout, src.shape, src.spec.box) == (dst.spec.layout, dst.shape, dst.spec.box)
    return is_alike and src.spec.layout == "ZZ" and all_of(*(a == b for a, b in zip(op.valid(src), src.shape)))


def is_like_rows(spec: TileSpec) -> bool:
    """Whether the bytes lie as in a row-major tile, as do those of an NZ tile of one row, or one fractal wide."""
    return spec.layout == "ND" or (spec.layout == "NZ" and (spec.rows == 1 or spec.cols == spec.box[1]))


# From Mat


def _is_whole_vector(op: CallContext, dst: Tile, src: Tile) -> bool:
    return all(tile.spec.cols * tile.spec.dtype.bits % (8 * FRACTAL_BYTES) == 0 for tile in (dst, src))


def _is_bias(op: CallContext, dst: Tile, src: Tile) -> bool:
    source = src.spec.dtype
    return (source in (f32, i32, f16) or (source is bf16 and op.on_a5)) and dst.spec.dtype in (f32, i32)


_FROM_MAT = (
    Rule(
        A5,
        _TEXTRACT,
        f"What goes to `Left` or `Right`, or from `Vec` to `Mat`, is i8 or {_SMALL_FLOATS}.",
        "declare the tiles with such a dtype",
        route("Mat Vec", "Left Right ScaleLeft ScaleRight Mat", lambda op, dst, src: dst.spec.dtype in CUBE_TYPES),
    ),
    Rule(
        DEVICES,
        _TEXTRACT,
        "A `Mat` tile of one row goes to `Left` only if the rows of both are multiples of 512 bytes.",
        "widen both tiles, and keep their valid sizes",
        route("Mat:ND", "Left", _is_whole_vector),
    ),
    Rule(
        DEVICES,
        _TEXTRACT,
        "`Right` is filled only from a `Mat` tile with fractals.",
        "declare `src` as NZ or ZN, with a multiple of 16 rows",
        route("Mat:ND", "Right", _never),
    ),
    Rule(
        A5,
        _TEXTRACT,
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
        _TMOV,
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
        _TMOV,
        "A bias is i32 or f32, or goes from f16 to f32. A5 also takes it from bf16 to f32.",
        "declare the `Bias` tile as f32 or i32, and its source with one of those dtypes",
        route("Mat", "Bias", _is_bias),
    ),
    Rule(
        A2A3,
        _TMOV,
        "The source of a bias is a multiple of 64 bytes long.",
        "widen both tiles, and keep their valid sizes",
        route("Mat", "Bias", lambda op, dst, src: src.nbytes % 64 == 0),
    ),
    Rule(
        DEVICES,
        _TMOV,
        "A `Scaling` tile holds 64-bit integers.",
        "declare both tiles as u64",
        route("Mat", "Scaling", lambda op, dst, src: dst.spec.dtype in LONGS),
    ),
)

# From Acc

NO_SCALE_TO_F32 = Rule(
    A5,
    _COMMON,
    "An accumulator does not go to f32 with a quantisation word, because the scale would be ignored.",
    "scale it afterwards",
    None,
)
FROM_ACC = (
    NO_SCALE_TO_F32,
    Rule(
        A2A3,
        _COMMON,
        "An accumulator goes only to an NZ `Mat` tile with fractals of 512 bytes.",
        "leave the layout of `dst` at its default",
        route("Acc", "Mat", lambda op, dst, src: (dst.spec.layout, dst.spec.fractal) == ("NZ", FRACTAL_BYTES)),
    ),
    Rule(
        A2A3,
        _COMMON,
        "An f32 accumulator is quantised into `Mat` as i8, and not as u8.",
        "declare `dst` as i8",
        route("Acc", "Mat", lambda op, dst, src: src.spec.dtype is not f32 or dst.spec.dtype is not u8),
    ),
    Rule(
        A5,
        _COMMON,
        "An accumulator goes only to an ND, DN or NZ tile.",
        "declare `dst` with one of those layouts",
        route("Acc", "Mat Vec", lambda op, dst, src: dst.spec.layout in ("ND", "DN", "NZ")),
    ),
)


def _has_room(op: CallContext, dst: Tile, src: Tile, acc_mode: str) -> Value:
    rows, cols = op.valid(src)
    rows = src.spec.rows if dst.spec.layout == "NZ" else rows
    height, width = dst.spec.rows * (1 + acc_mode.endswith("M")), dst.spec.cols * (1 + acc_mode.endswith("N"))
    return all_of(rows <= height, cols <= width)


_ROOM_FOR_ACC = Rule(
    DEVICES,
    _TMOV,
    "`dst` has room for the valid region of an accumulator. If `dst` is NZ, it has room for all the accumulator's "
    "rows.",
    "declare `dst` that large, or take a part with textract",
    route("Acc", "Mat Vec", _has_room),
)
_ACC_TO_NZ_MAT = Rule(
    A5,
    _TEXTRACT,
    "A part of an accumulator goes to `Mat` only as NZ.",
    "declare `dst` as NZ, or move all of the accumulator with tmov",
    route("Acc", "Mat", lambda op, dst, src: dst.spec.layout == "NZ"),
)

# From Vec


def _is_copied_by_rows(op: CallContext, dst: Tile, src: Tile) -> Value:
    """The copy steps by the width of a tile whose rows or fractals run across it, and by one element otherwise."""
    spec, (rows, cols) = src.spec, op.valid(src)
    whole_width = all_of(dst.spec.cols == spec.cols, cols == spec.cols, op.valid(dst)[1] == spec.cols)
    heights = rows, op.valid(dst)[0]
    if spec.layout in ("ZN", "ZZ"):
        return all_of(whole_width, *(height % spec.box[0] == 0 for height in heights))
    if op.on_a5:
        return all_of(any_of(*(height <= 1 for height in heights)), cols <= spec.box[1])
    return all_of(whole_width, any_of(spec.cols == spec.box[1], all_of(*(height == spec.rows for height in heights))))


def _is_whole_for_zn(op: CallContext, dst: Tile, src: Tile) -> Value:
    (rows, cols), height = op.valid(dst), dst.spec.box[0]
    whole = src.spec.rows % height == 0 and src.spec.cols % 16 == 0
    return all_of(whole, rows % height == 0, cols == src.spec.cols, cols == op.capacity(dst)[1])


def _is_one_run(op: CallContext, dst: Tile, src: Tile) -> Value:
    rows, cols = op.valid(dst)
    dense = all_of(cols == dst.spec.cols, cols == src.spec.cols, cols == op.valid(src)[1])
    return all_of(any_of(rows <= 1, dense), rows * cols % dst.spec.dtype.per_block == 0)


def copies_whole_rows(op: CallContext, dst: Tile, src: Tile) -> Value:
    """Whether A2A3 goes on beyond the valid width of `src`, because the type of `dst` says that all of it is valid."""
    plain = op.on_a2a3 and all((tile.loc, tile.spec.layout) == ("Vec", "ND") for tile in (dst, src))
    return (
        plain
        and op.has_static_valid(dst, 1)
        and all_of(op.valid(dst)[1] == dst.spec.cols, op.valid(src)[1] != dst.spec.cols)
    )


_WITHIN_VEC = (
    Rule(
        A2A3,
        _TMOV,
        "Within `Vec`, whole rows are copied if the type of `dst` says that all columns are valid, however few are"
        " valid in `src`. ptile makes the valid size of its own tiles `DYNAMIC` there.",
        "make the valid size of `dst` dynamic",
        lambda op, dst, src: copies_whole_rows(op, dst, src) ^ True,
        lifted_by=("dst",),
        refuses=False,
    ),
    Rule(
        DEVICES,
        _TMOV,
        "Within `Vec`, a tile that is not row-major is still copied row by row. So its valid region must be whole "
        "rows of fractals of a ZN or ZZ tile. On A2A3 it may also be the whole tile, or the top of a single column.",
        "move row-major views of the same bytes, made with treshape",
        route("Vec:DN Vec:NZ Vec:ZN Vec:ZZ Vec:NN", "Vec", _is_copied_by_rows),
    ),
    Rule(
        A5,
        _TMOV,
        "Within `Vec`, a row-major tile goes only to ND, NZ or ZN, unless the move has `tmp`.",
        "use ttrans to make a tile column-major",
        route("Vec:ND", "Vec:DN Vec:ZZ Vec:NN", lambda op, dst, src, tiles: len(tiles) > 2),
    ),
    Rule(
        A5,
        _TMOV,
        f"What goes from row-major to fractals is i8, u8, i32 or {_SMALL_FLOATS} other than e8m0.",
        "view both tiles as such a dtype of the same size, with treshape",
        route("Vec:ND", "Vec:NZ Vec:ZN", lambda op, dst, src: dst.spec.dtype in CUBE_TYPES - {f8e8m0} | {u8, i32}),
    ),
    Rule(
        A5,
        _TMOV,
        "From row-major to ZN, the valid width of `dst` is the pitch of both tiles, and only whole fractals are moved.",
        "make all columns of both tiles valid, and the valid rows a multiple of 32 bytes",
        route("Vec:ND", "Vec:ZN", _is_whole_for_zn),
    ),
)
_ROWS_STAY_ROWS = Rule(
    A5,
    _TEXTRACT,
    "From `Vec` to `Mat`, a row-major tile keeps its layout, whatever the layout of `dst` is.",
    "move it to an NZ `Vec` tile first",
    route("Vec:ND", "Mat", lambda op, dst, src: is_like_rows(dst.spec)),
)
_TO_MAT = (
    _ROWS_STAY_ROWS,
    Rule(
        A5,
        _TEXTRACT,
        "From `Vec` to `Mat`, nothing is moved unless `src` is ND or NZ.",
        "use an NZ tile; tinsert also takes ZN",
        route("Vec:DN Vec:ZN Vec:ZZ Vec:NN", "Mat", _never),
    ),
    Rule(
        A5,
        _TEXTRACT,
        "From `Vec` to `Mat`, a row-major tile goes as one run of whole 32-byte blocks.",
        "give both tiles one width and make all of it valid, or use tinsert",
        route("Vec:ND", "Mat", _is_one_run),
    ),
    Rule(
        A5,
        _TEXTRACT,
        "From `Vec` to `Mat`, an NZ tile has at least as many rows as `dst`.",
        "use tinsert",
        route("Vec:NZ", "Mat", lambda op, dst, src: src.spec.rows >= dst.spec.rows or dst.spec.cols == dst.spec.box[1]),
    ),
)


NO_SINGLE_FP4 = Rule(
    A5,
    _TEXTRACT,
    "Within `Vec`, a window of fp4 does not have a constant valid size of one element. The device would move a whole"
    " byte, and count the offset in bytes.",
    "view both tiles as u8, with treshape",
    None,
)


def _windows(header: str, small: str, large: str) -> tuple[Rule, ...]:
    """The rules for a window within `Vec`. `small` names the operand that is the window."""

    def sides(test: Callable[[CallContext, Tile, Tile], Value]) -> Test:
        return route("Vec", "Vec", lambda op, dst, src: test(op, *((dst, src) if small == "dst" else (src, dst))))

    def fits(op: CallContext, part: Tile, whole: Tile) -> bool:
        taller = part.spec.rows > whole.spec.rows and not (op.on_a5 and part.spec.layout == "NZ")
        return not taller and part.spec.cols <= whole.spec.cols

    def is_even(op: CallContext, part: Tile, whole: Tile) -> Value:
        rows, cols = op.valid(part)
        single = all_of(op.has_static_valid(part), rows == 1, cols == 1)
        return any_of(part.spec.dtype.bits > 8, single, all_of(op.has_static_valid(part, 1), cols % 2 == 0))

    return (
        replace(NO_SINGLE_FP4, header=header),
        Rule(
            DEVICES,
            header,
            "Within `Vec`, both tiles are row-major or both are NZ.",
            "use row-major views of the same bytes, made with treshape",
            sides(lambda op, part, whole: part.spec.layout == whole.spec.layout in ("ND", "NZ")),
        ),
        Rule(
            DEVICES,
            header,
            f"Within `Vec`, the shape of `{small}` is no larger than that of `{large}`. On A5, NZ may have more rows.",
            f"declare `{small}` with a smaller shape",
            sides(fits),
        ),
        Rule(
            A2A3,
            header,
            "Within `Vec`, the elements have at most 32 bits.",
            "view both tiles as i32, with treshape",
            sides(lambda op, part, whole: part.spec.dtype in STANDARD | {boolean}),
        ),
        Rule(
            A2A3,
            header,
            f"Within `Vec`, a `{small}` of bytes has a constant, even number of valid columns, or is a single element.",
            f"declare `{small}` with an even `valid` width, and do not resize it",
            sides(is_even),
        ),
        Rule(
            A2A3,
            header,
            "Within `Vec`, NZ tiles have a multiple of 16 rows.",
            "round up their rows",
            sides(lambda op, part, whole: part.spec.layout != "NZ" or part.spec.rows % 16 == whole.spec.rows % 16 == 0),
        ),
        Rule(
            A5,
            header,
            f"A window of a `Vec` tile is i8, i32 or {_SMALL_FLOATS}.",
            "view both tiles as such a dtype of the same size, with treshape",
            route("Vec", "Vec Mat", lambda op, dst, src: dst.spec.dtype in CUBE_TYPES | {i32}),
        ),
    )


def _lies_inside(part: Tile, whole: Tile, row: Value, col: Value) -> Value:
    return all_of(row + part.spec.rows <= whole.spec.rows, col + part.spec.cols <= whole.spec.cols)


def _is_inserted_whole(op: CallContext, dst: Tile, src: Tile) -> Value:
    """Bursts are whole blocks. A longer row loses the rest of its last block, and a shorter one ignores the pitch."""
    (rows, cols), block = op.valid(src), src.spec.dtype.per_block
    if src.spec.layout == "ZN":
        return rows % block == 0
    return any_of(cols % block == 0, all_of(rows <= 1, cols < block))


def _cuts_by_scalar(op: CallContext, dst0: Tile, dst1: Tile, index_col0: Value, index_col1: Value) -> Value:
    single = [all_of(*(size == 1 for size in op.valid(tile))) for tile in (dst0, dst1)]
    return any_of(*single, *(op.on_a2a3 and col % dst0.spec.dtype.per_block != 0 for col in (index_col0, index_col1)))


_EXTRACT_HANDSHAKES = (
    handshakes(
        DEVICES,
        "npu/{}/TExtract.hpp",
        "From Vec to Vec, where the type of `dst` gives it one valid element",
        lambda op, dst, src: in_vec(dst, src) and is_one_element(op, dst),
        **BY_SCALAR,
    ),
    handshakes(
        DEVICES,
        "npu/{}/TExtract.hpp",
        "Where one of two results has one valid element, or on A2A3 starts inside a 32-byte block",
        _cuts_by_scalar,
        **PARTLY,
    ),
)
_INSERT_HANDSHAKES = (
    handshakes(
        DEVICES,
        "npu/{}/TInsert.hpp",
        "From Vec to Vec, where the type of `src` gives it one valid element",
        lambda op, dst, src: in_vec(dst, src) and (op.on_a2a3 or not dst.spec.boxed) and is_one_element(op, src),
        **BY_SCALAR,
    ),
)
MOVE_RULES = (*_FROM_MAT, *_TO_TABLES, *FROM_ACC, _ROOM_FOR_ACC, *_WITHIN_VEC, *_TO_MAT, ROOM_TO_REPACK)
MOVE_FP_RULES = (*FROM_ACC, _ROOM_FOR_ACC)
EXTRACT_FP_RULES = (
    *FROM_ACC,
    _ACC_TO_NZ_MAT,
    Rule(
        A5,
        _TEXTRACT,
        "A part of an accumulator goes to `Vec` only as ND.",
        "declare `dst` as row-major, or move all of the accumulator with tmov",
        route("Acc", "Vec", lambda op, dst, src: dst.spec.layout == "ND"),
    ),
    Rule(
        A2A3,
        _TEXTRACT,
        "From `Mat` or `Acc`, the whole shape of `dst` lies inside `src`, even if `dst` is compact.",
        "declare `dst` with a smaller shape, or `src` with a larger one",
        route(
            "Mat Acc",
            "Left Right Mat",
            lambda op, dst, src, index_row, index_col: _lies_inside(dst, src, index_row, index_col),
        ),
        "out-of-bounds",
    ),
)
EXTRACT_RULES = (
    *_FROM_MAT,
    Rule(
        DEVICES,
        _TEXTRACT,
        "Nothing is moved to a `Bias` or `Scaling` tile.",
        "use tmov, from a view of the part that tsubview makes",
        route("Mat", "Bias Scaling", _never),
    ),
    Rule(
        DEVICES,
        _TEXTRACT,
        "A window of a `Mat` tile of one row starts at a multiple of 512 bytes.",
        "start at such a column",
        route("Mat:ND", "Left", lambda op, dst, src, index_col: index_col % (16 * src.spec.dtype.per_block) == 0),
        "alignment",
    ),
    *EXTRACT_FP_RULES,
    *_windows(_TEXTRACT, "dst", "src"),
    *_TO_MAT,
    replace(ROOM_TO_REPACK, header=_TEXTRACT),
    *_EXTRACT_HANDSHAKES,
)
INSERT_FP_RULES = (
    Rule(
        DEVICES,
        _TINSERT,
        "Nothing is inserted from a `Mat` tile.",
        "use textract or tmov",
        lambda op, src: src.loc != "Mat",
    ),
    *FROM_ACC,
    _ACC_TO_NZ_MAT,
    Rule(
        A2A3,
        _TINSERT,
        "The whole shape of an accumulator lies inside `dst`, whatever its valid size is.",
        "declare the accumulator with a smaller shape, or `dst` with a larger one",
        route("Acc", "Mat", lambda op, dst, src, index_row, index_col: _lies_inside(src, dst, index_row, index_col)),
        "out-of-bounds",
    ),
)
INSERT_RULES = (
    *INSERT_FP_RULES,
    *_windows(_TINSERT, "src", "dst"),
    _ROWS_STAY_ROWS,
    Rule(
        A5,
        _TINSERT,
        "From `Vec` to `Mat`, `src` is ND, NZ or ZN; or it is ZZ, wholly valid, and has the shape and layout of `dst`.",
        "use an NZ tile",
        route("Vec:DN Vec:ZZ Vec:NN", "Mat", _is_whole_zz),
    ),
    Rule(
        A5,
        _TINSERT,
        "From `Vec` to `Mat`, each row of an ND tile and each column of a ZN tile is valid in whole 32-byte blocks.",
        "round up the valid size of `src`",
        route("Vec:ND Vec:ZN", "Mat", _is_inserted_whole),
    ),
    *_INSERT_HANDSHAKES,
)
