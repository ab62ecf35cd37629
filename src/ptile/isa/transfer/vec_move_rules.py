"""What the devices demand of a move out of the vector buffer."""

from collections.abc import Callable
from dataclasses import replace

from ptile.ir.expr import Value, all_of, any_of, ceil_to
from ptile.ir.tile import Tile
from ptile.isa.cube.placement import ROOM_TO_REPACK
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.handshakes import BY_SCALAR, PARTLY, handshakes, in_vec, is_one_element
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule, has_a_last
from ptile.isa.transfer.routes import (
    CUBE_TYPES,
    SMALL_FLOATS,
    TEXTRACT,
    TINSERT,
    TMOV,
    Test,
    never,
    route,
    starts_a_block,
)
from ptile.machine.dtypes import FP4, STANDARD, boolean, f8e8m0, i32, u8
from ptile.machine.enums import CompactMode
from ptile.machine.layouts import TileSpec


def _is_whole_zz(op: CallContext, dst: Tile, src: Tile) -> Value:
    """A5 copies such a tile as if it had no fractals, which is right only for all of it."""
    is_alike = (src.spec.layout, src.shape, src.spec.box) == (dst.spec.layout, dst.shape, dst.spec.box)
    return is_alike and src.spec.layout == "ZZ" and all_of(*(a == b for a, b in zip(op.valid(src), src.shape)))


def is_like_rows(spec: TileSpec) -> bool:
    """Whether the bytes lie as in a row-major tile, as do those of an NZ tile of one row, or one fractal wide."""
    return spec.layout == "ND" or (spec.layout == "NZ" and (spec.rows == 1 or spec.cols == spec.box[1]))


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


def _repacks(dst: Tile, src: Tile) -> bool:
    return in_vec(dst, src) and (src.spec.layout, dst.spec.layout) == ("ND", "NZ")


def _rows_fit_the_pitch(op: CallContext, dst: Tile, src: Tile) -> Value:
    (rows, cols), height = op.valid(dst), op.valid(src)[0]
    pitch = ceil_to(rows, 16) + (dst.spec.compact == CompactMode.RowPlusOne)
    return any_of(height <= pitch, cols == 0, all_of(cols <= dst.spec.box[1], height <= dst.spec.rows))


def _finds_its_start(op: CallContext, dst: Tile, src: Tile, index_row: Value, index_col: Value) -> Value:
    down = src.spec.boxed or any_of(index_row == 0, op.valid(src)[1] == src.spec.cols)
    return all_of(down, starts_a_block(src, src, index_row, index_col))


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
        TMOV,
        "Within `Vec`, whole rows are copied if the type of `dst` says that all columns are valid, however few are"
        " valid in `src`. ptile makes the valid size of its own tiles `DYNAMIC` there.",
        "make the valid size of `dst` dynamic",
        lambda op, dst, src: copies_whole_rows(op, dst, src) ^ True,
        lifted_by=("dst",),
        refuses=False,
    ),
    Rule(
        DEVICES,
        TMOV,
        "Within `Vec`, a tile that is not row-major is still copied row by row. So its valid region must be whole "
        "rows of fractals of a ZN or ZZ tile. On A2A3 it may also be the whole tile, or the top of a single column.",
        "move row-major views of the same bytes, made with treshape",
        route("Vec:DN Vec:NZ Vec:ZN Vec:ZZ Vec:NN", "Vec", _is_copied_by_rows),
    ),
    Rule(
        A5,
        TMOV,
        "Within `Vec`, a row-major tile goes only to ND, NZ or ZN, unless the move has `tmp`.",
        "use ttrans to make a tile column-major",
        route("Vec:ND", "Vec:DN Vec:ZZ Vec:NN", lambda op, dst, src, tiles: len(tiles) > 2),
    ),
    Rule(
        A5,
        TMOV,
        f"What goes from row-major to fractals is i8, u8, i32 or {SMALL_FLOATS} other than e8m0.",
        "view both tiles as such a dtype of the same size, with treshape",
        route("Vec:ND", "Vec:NZ Vec:ZN", lambda op, dst, src: dst.spec.dtype in CUBE_TYPES - {f8e8m0} | {u8, i32}),
    ),
    Rule(
        A5,
        TMOV,
        "From row-major to ZN, the valid width of `dst` is the pitch of both tiles, and only whole fractals are moved.",
        "make all columns of both tiles valid, and the valid rows a multiple of 32 bytes",
        route("Vec:ND", "Vec:ZN", _is_whole_for_zn),
    ),
    Rule(
        A5,
        TMOV,
        "From row-major to NZ, all the valid rows of `src` are moved. There are no more than the valid rows of `dst`, "
        "rounded up to 16, or they overwrite the next column of fractals.",
        "give `src` the valid rows of `dst`",
        route("Vec:ND", "Vec:NZ", _rows_fit_the_pitch),
    ),
    has_a_last(
        TMOV,
        "From row-major to NZ, `src` has a valid row unless `dst` has no valid columns",
        lambda op, dst, src: (op.valid(src)[0], op.valid(dst)[1]) if _repacks(dst, src) else (0, 0),
    ),
)
_ROWS_STAY_ROWS = Rule(
    A5,
    TEXTRACT,
    "From `Vec` to `Mat`, a row-major tile keeps its layout, whatever the layout of `dst` is.",
    "move it to an NZ `Vec` tile first",
    route("Vec:ND", "Mat", lambda op, dst, src: is_like_rows(dst.spec)),
)
_TO_MAT = (
    _ROWS_STAY_ROWS,
    Rule(
        A5,
        TEXTRACT,
        "From `Vec` to `Mat`, nothing is moved unless `src` is ND or NZ.",
        "use an NZ tile; tinsert also takes ZN",
        route("Vec:DN Vec:ZN Vec:ZZ Vec:NN", "Mat", never),
    ),
    Rule(
        A5,
        TEXTRACT,
        "From `Vec` to `Mat`, a row-major tile goes as one run of whole 32-byte blocks.",
        "give both tiles one width and make all of it valid, or use tinsert",
        route("Vec:ND", "Mat", _is_one_run),
    ),
    Rule(
        A5,
        TEXTRACT,
        "From `Vec` to `Mat`, an NZ tile has at least as many rows as `dst`.",
        "use tinsert",
        route("Vec:NZ", "Mat", lambda op, dst, src: src.spec.rows >= dst.spec.rows or dst.spec.cols == dst.spec.box[1]),
    ),
)


def _windows(header: str, small: str, large: str) -> tuple[Rule, ...]:
    """The rules for a window within `Vec`. `small` names the operand that is the window."""

    def sides(test: Callable[[CallContext, Tile, Tile], Value]) -> Test:
        return route("Vec", "Vec", lambda op, dst, src: test(op, *((dst, src) if small == "dst" else (src, dst))))

    def fits(op: CallContext, part: Tile, whole: Tile) -> bool:
        taller = part.spec.rows > whole.spec.rows and not (op.on_a5 and part.spec.layout == "NZ")
        return not taller and part.spec.cols <= whole.spec.cols

    def is_aligned(op: CallContext, dst: Tile, src: Tile, index_row: Value, index_col: Value) -> Value:
        is_nz = src.spec.layout == "NZ"
        along = not (is_nz or op.on_a2a3) or index_col % src.spec.dtype.per_block == 0
        down = not (is_nz and op.on_a2a3) or index_row % 16 == 0
        return any_of(all_of(along, down), is_one_element(op, dst if small == "dst" else src))

    def are_rows(*tiles: Tile) -> bool:
        return all((tile.loc, tile.spec.layout) == ("Vec", "ND") for tile in tiles)

    def is_even(op: CallContext, part: Tile, whole: Tile) -> Value:
        rows, cols = op.valid(part)
        single = all_of(op.has_static_valid(part), rows == 1, cols == 1)
        return any_of(part.spec.dtype.bits > 8, single, all_of(op.has_static_valid(part, 1), cols % 2 == 0))

    return (
        Rule(
            A5,
            header,
            "Within `Vec`, a window of fp4 does not have a constant valid size of one element. The device would move a "
            "whole byte, and count the offset in bytes.",
            "view both tiles as u8, with treshape",
            sides(lambda op, part, whole: part.spec.dtype not in FP4 or is_one_element(op, part) ^ True),
        ),
        Rule(
            A5,
            header,
            "Within `Vec`, a window of fp4 is not moved between row-major tiles. The device would count the pitches, "
            "the offset and the width in bytes, and so reach twice as far.",
            "view both tiles as u8, with treshape",
            sides(lambda op, part, whole: part.spec.dtype not in FP4 or not are_rows(part, whole)),
        ),
        Rule(
            DEVICES,
            header,
            "Within `Vec`, a window of an NZ tile starts at a multiple of 32 bytes in its row. On A2A3 so does any "
            "other, and one of an NZ tile also starts at a multiple of 16 rows. A constant valid size of one element "
            "is exempt.",
            "start at such a place",
            route("Vec", "Vec", is_aligned),
            "alignment",
        ),
        has_a_last(
            header,
            f"Between row-major `Vec` tiles, `{small}` does not have valid rows without valid columns",
            lambda op, dst, src: op.valid(dst if small == "dst" else src)[::-1] if are_rows(dst, src) else (0, 0),
        ),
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
            f"A window of a `Vec` tile is i8, i32 or {SMALL_FLOATS}.",
            "view both tiles as such a dtype of the same size, with treshape",
            route("Vec", "Vec Mat", lambda op, dst, src: dst.spec.dtype in CUBE_TYPES | {i32}),
        ),
    )


def _is_inserted_whole(op: CallContext, dst: Tile, src: Tile) -> Value:
    """Bursts are whole blocks. A longer row loses the rest of its last block, and a shorter one ignores the pitch."""
    (rows, cols), block = op.valid(src), src.spec.dtype.per_block
    if src.spec.layout == "ZN":
        return rows % block == 0
    return any_of(cols % block == 0, all_of(rows <= 1, cols < block))


def _can_be_split(op: CallContext, dst: Tile, src: Tile, index_row: Value, mode: str | None) -> Value:
    if mode is None:
        return True
    rows, is_nz = ceil_to(op.valid(src)[0], 16), src.spec.layout == dst.spec.layout == "NZ"
    return all_of(is_nz, (src.loc, dst.loc) == ("Vec", "Mat"), rows <= src.spec.rows, index_row + rows <= dst.spec.rows)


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
MOVE_RULES = (*_WITHIN_VEC, *_TO_MAT, ROOM_TO_REPACK)
EXTRACT_RULES = (
    *_windows(TEXTRACT, "dst", "src"),
    *_TO_MAT,
    Rule(
        A5,
        TEXTRACT,
        "From `Vec` to `Mat`, a window starts at a multiple of 32 bytes in its row. Below the first row of a row-major "
        "`src`, all columns are valid, because the valid width is taken for the pitch.",
        "start at such a column, and make all columns of `src` valid",
        route("Vec", "Mat", _finds_its_start),
    ),
    replace(ROOM_TO_REPACK, header=TEXTRACT),
    *(
        has_a_last(TEXTRACT, f"`dst{number}` does not have valid columns without valid rows", sizes)
        for number, sizes in enumerate((lambda op, dst0: op.valid(dst0), lambda op, dst1: op.valid(dst1)))
    ),
    *_EXTRACT_HANDSHAKES,
)
INSERT_RULES = (
    *_windows(TINSERT, "src", "dst"),
    _ROWS_STAY_ROWS,
    Rule(
        A5,
        TINSERT,
        "From `Vec` to `Mat`, `src` is ND, NZ or ZN; or it is ZZ, wholly valid, and has the shape and layout of `dst`.",
        "use an NZ tile",
        route("Vec:DN Vec:ZZ Vec:NN", "Mat", _is_whole_zz),
    ),
    Rule(
        A5,
        TINSERT,
        "From `Vec` to `Mat`, each row of an ND tile and each column of a ZN tile is valid in whole 32-byte blocks.",
        "round up the valid size of `src`",
        route("Vec:ND Vec:ZN", "Mat", _is_inserted_whole),
    ),
    Rule(
        A5,
        TINSERT,
        "A `mode` is only for an NZ tile that goes from `Vec` to an NZ tile in `Mat`. Its valid rows are rounded up "
        "to 16, and both tiles have room for that.",
        "leave `mode` out",
        _can_be_split,
    ),
    *_INSERT_HANDSHAKES,
)
