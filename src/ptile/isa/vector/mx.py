"""Quantisation to the MX formats, in which each 32 elements share a power of two, and the repacking of those powers."""

from collections.abc import Iterator
from dataclasses import replace

from ptile.ir import formulas
from ptile.ir.access import Access, Axis, flat
from ptile.ir.expr import Value, all_of, any_of, ceil_to, maximum, minimum, select
from ptile.ir.formulas import Formula, load, where
from ptile.ir.steps import Reach, Reduce
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import overrun, row_bytes, spoil
from ptile.isa.numerics.formats import convert, widen
from ptile.isa.vector.mx_rules import MxCall, is_packed
from ptile.machine.dtypes import BYTES, FLOATS, NONE, DType, bf16, f4e2m1x2, f8e4m3, f8e8m0, f16, f32, hif8, i32, u8
from ptile.machine.enums import TileType
from ptile.machine.layouts import MX_GROUP, round_up
from ptile.machine.targets import REPEAT, Target

EXPONENTS = BYTES | {f8e8m0, hif8}
# For fp8 and for fp4: the element's format, its largest value, and the exponent of that value
_FORMATS: tuple[tuple[DType, float, int], ...] = (f8e4m3, 448.0, 8), (f4e2m1x2, 6.0, 2)
_INFINITY = 0x7F800000


def _packed(op: CallContext, tile: Tile, dtype: DType, rows: Value, cols: Value, pitch: Value | None = None) -> Access:
    """A matrix whose rows follow one another in the tile's storage, or start every `pitch` elements."""
    op.placed(tile, TileType.Vec)
    line, pitch = (
        flat(tile.loc, dtype, op.addr(tile), tile.nbytes * 8 // dtype.bits, tile),
        cols if pitch is None else pitch,
    )
    message = "{} holds {} elements, and {}x{} groups need one each, in rows of {}"
    fits = (rows - 1) * pitch + cols <= line.cols.count
    op.require(fits, "out-of-bounds", message, tile, line.cols.count, rows, cols, pitch, fix="use a larger tile")
    return replace(line, rows=Axis(rows, (pitch,)), cols=Axis(cols, (1,)))


def _exponents(op: CallContext, tile: Tile, rows: Value, cols: Value, pitch: Value | None = None) -> Access:
    op.placed(tile, TileType.Vec, among=EXPONENTS)
    return _packed(op, tile, u8, rows, cols, pitch) if is_packed(tile) else op.part(tile, rows, cols).viewed_as(u8)


def in_boxes(op: CallContext, tile: Tile, rows: Value, cols: Value) -> Access:
    """Scales as the cube reads them: ZZ, in boxes of 16 rows by 2 groups. A device ignores the type of the tile."""
    op.placed(tile, TileType.Vec, among=EXPONENTS)
    if (tile.spec.layout, tile.spec.fractal) == ("ZZ", 32) and not op.on_device:
        return op.part(tile, rows, cols).viewed_as(u8)
    room = _packed(op, tile, u8, ceil_to(rows, 16), ceil_to(cols, 2))
    return replace(room, rows=Axis(rows, (2, 16 * ceil_to(cols, 2)), (16,)), cols=Axis(cols, (1, 32), (2,)))


def _groups(region: Access, axis: int, first: Value, count: Value, length: Value, pitch: int) -> Access:
    """`count` groups from each line of a matrix, as one group for each row, or for axis 0 as one for each column.

    They start every `pitch` elements. With a pitch of 1, an element stands for a whole group and is repeated.
    """
    lines, along = (region.rows, region.cols) if axis else (region.cols, region.rows)
    levels = [(lines.count, lines.strides[0]), (count, along.strides[0] * pitch)][:: 1 if axis else -1]
    groups = Axis(lines.count * count, (levels[1][1], levels[0][1]), (maximum(levels[1][0], 1),))
    members = Axis(length, (along.strides[0] * (pitch > 1),))
    base = region.base + first * pitch * along.strides[0] * region.dtype.bits // 8
    result = replace(region, base=base, rows=groups, cols=members)
    return result if axis else result.T


def _shared_exponent(peak: Formula, call: MxCall) -> Formula:
    _, largest, its_exponent = _FORMATS[call.to_fp4]
    if not call.rounds_up:
        exponent = formulas.maximum((peak.bitcast(i32) >> 23) - its_exponent, 0)
    else:  # the smallest power of two that is at least the ratio; 2 ** -127 is a subnormal f32
        ratio = formulas.minimum((peak * (1 / largest)).bitcast(i32) & i32.highest, 254 << 23)
        exponent = where(ratio <= 1 << 22, 0, ratio + (1 << 23) - 1 >> 23)
    return where(peak.ne(peak), 255, exponent).convert(u8)


def _reciprocal(exponent: Formula) -> Formula:
    return widen((254 - exponent).bitcast(f8e8m0))


def _covered(op: CallContext, call: MxCall) -> tuple[Value, Value]:
    """The rows and columns of `src` that are quantised. Only along rows of f32 can A5 stop inside a group."""
    rows, cols = op.valid(call.src)
    if not op.on_device or (call.axis and call.src.spec.dtype is f32 and not call.is_one_run):
        return rows, cols
    if not call.axis:
        return ceil_to(rows, MX_GROUP), cols
    return rows, call.src.spec.cols if call.is_one_run else minimum(ceil_to(cols, MX_GROUP), call.src.spec.cols)


def _results(op: CallContext, call: MxCall, rows: Value, cols: Value) -> Access:
    """On A5, a `dst` of one row takes the rows one after another. C++ gives it a byte for each column, even of fp4."""
    dst, dtype, pitch = call.dst, _FORMATS[call.to_fp4][0], call.src.spec.cols
    op.placed(dst, TileType.Vec, "ND", among=frozenset({dtype}) | (NONE if call.to_fp4 else BYTES))
    if not (op.on_device and dst.spec.rows == 1 < call.src.spec.rows):
        return op.part(dst, rows, cols).viewed_as(dtype)
    room, size = minimum(dst.spec.cols, op.target.capacity[dst.loc] - op.addr(dst)), rows * pitch * dtype.bits // 8
    message, fix = "{} has room for {} bytes, and the result has {}", "use a larger tile"
    op.require(size <= room, "out-of-bounds", message, dst, room, size, fix=fix)
    op.steps.append(Reach(dst.loc, op.addr(dst) + room))
    return Access(dst.loc, dtype, op.addr(dst), Axis(rows, (pitch,)), Axis(cols, (1,)), dst)


def _zero_the_padding(op: CallContext, src: Tile) -> None:
    """Where a register holds several rows, A5 goes on to the end of the last register, even past the tile."""
    rows, cols = op.valid(src)
    op.fill(op.region(src).window(0, cols, rows, src.spec.cols - cols), 0)
    if REPEAT % row_bytes(src) == 0 and src.nbytes % REPEAT:
        start, end = src.nbytes + 2 * cols, ceil_to(rows * row_bytes(src), REPEAT)
        op.steps += overrun(op, src, start, select(cols < src.spec.cols, maximum(end - start, 0), 0))


def _may_double_scaling(src: Tile, exp: Tile) -> bool:
    count = src.spec.rows * src.spec.cols
    return src.spec.dtype is f32 and exp.spec.rows == 1 and count > 1024 and count % 256 == 0


def scaling_reach(target: Target, src: Tile, exp: Tile, **_: object) -> int:
    return 2 * src.nbytes // MX_GROUP if target.is_device and _may_double_scaling(src, exp) else 0


def source_reach(target: Target, src: Tile, exp: Tile | None = None, **_: object) -> int:
    return round_up(src.nbytes, REPEAT) if target.is_device and exp and src.spec.dtype.bits == 16 else 0


def result_reach(target: Target, dst: Tile, **_: object) -> int:
    return dst.spec.cols if target.is_device and dst.spec.rows == 1 else 0


def _spoil_work_areas(op: CallContext, call: MxCall, peaks: Access) -> None:
    """A5 lays out the factors once more for some of its loops: each twice in `scaling`, or eight at a time in `max`."""
    rows, count = peaks.shape
    if call.is_one_run and _may_double_scaling(call.src, call.exp):
        op.steps += overrun(op, call.scaling, 0, select(rows * count % 8 == 0, 8 * rows * count, 0))
    elif not call.is_one_run and call.src.spec.dtype is not f32:
        used = select(all_of(rows > 0, any_of(call.to_fp4, rows * count >= 8)), minimum(count, 8), 0)
        spoil(op, peaks.sized(1, used))


def to_mx(op: CallContext, call: MxCall) -> Access:
    """Returns the exponents of the valid groups."""
    src, axis, (_, largest, _) = call.src, call.axis, _FORMATS[call.to_fp4]
    source, size = op.vector(src), _covered(op, call)
    for tile in (call.dst, src):
        if tile.spec.boxed:
            op.refuse("{} has fractals", tile, fix="use a row-major tile")
    peak_type, factor_type = (op.dtype(tile, among=FLOATS) for tile in (call.max, call.scaling))
    if op.on_device:  # it ignores their dtypes, and keeps f16 only for the peaks that it rounds up from
        factor_type = bf16 if source is f16 else source
        peak_type = source if call.rounds_up else factor_type
    op.apart(call.max, src)
    op.apart(call.exp, src, call.dst)
    whole, count = size[axis] // MX_GROUP, ceil_to(size[axis], MX_GROUP) // MX_GROUP
    shape = (size[0], count) if axis else (count, size[1])
    pitch = shape[1]
    if op.on_a5 and (not axis or call.is_one_run):  # it then has a place for every group of the whole width
        pitch = -(-src.spec.cols // MX_GROUP) if axis else src.spec.cols
    peaks, out, region = _packed(op, call.max, peak_type, *shape, pitch), _results(op, call, *size), op.part(src, *size)
    if op.on_a5 and source is not f32:
        _zero_the_padding(op, src)

    def parts(region: Access, pitch: int) -> Iterator[Access]:
        """The whole groups, and then the short last ones."""
        yield _groups(region, axis, 0, whole, MX_GROUP, pitch)
        yield _groups(region, axis, whole, count - whole, size[axis] % MX_GROUP, pitch)

    for values, totals in zip(parts(region, MX_GROUP), parts(peaks, 1)):
        if values.is_empty is not True:  # as integers, magnitudes keep their order, and NaN is above them all
            magnitude, total = op.read(values).bitcast(i32) & i32.highest, Formula("total", i32)
            if op.on_device and (source, peak_type) == (f16, bf16):  # it drops the low bits, and so keeps the exponent
                total = where(total > _INFINITY, total, total >> 16 << 16)
            one = totals.sized(totals.rows.count, 1) if axis else totals.sized(1, totals.cols.count)
            op.steps.append(
                Reduce(one, "max", axis, values.shape[axis], magnitude, convert(total.bitcast(f32), peak_type))
            )
    for values, totals, results in zip(parts(region, MX_GROUP), parts(peaks, 1), parts(out, MX_GROUP)):
        scaled = op.read(values) * _reciprocal(_shared_exponent(op.read(totals), call))
        op.write(results, formulas.minimum(formulas.maximum(scaled, -largest), largest))
    codes = _zipped(op, call.exp, *shape) if call.interleaves else _exponents(op, call.exp, *shape, pitch)
    op.write(codes, _shared_exponent(op.read(peaks), call))
    op.write(_packed(op, call.scaling, factor_type, *shape, pitch), _reciprocal(load(codes)))
    if op.on_device and axis:
        _spoil_work_areas(op, call, peaks)
    return codes.sized(shape[0], call.groups(op)) if axis else codes


def _zipped(op: CallContext, exp: Tile, rows: Value, cols: Value) -> Access:
    """Each two rows share one of twice the width. A last row without a partner has zeros beside it."""
    pairs = _exponents(op, exp, (rows + 1) // 2, 2 * cols)
    op.fill(pairs.window(rows // 2, 0, rows % 2, 2 * cols), 0)
    step = pairs.cols.strides[0]
    return replace(pairs, rows=Axis(rows, (step, pairs.rows.strides[0]), (2,)), cols=Axis(cols, (2 * step,)))


def repack_scales(op: CallContext, dst: Tile, src: Tile, tmp: Tile, axis: int) -> None:
    by_source = not axis and (op.on_device or dst.spec.rows == 1)  # one row of bytes does not give the size
    rows, cols = op.valid(src)[::-1] if by_source else op.valid(dst)
    codes, boxes = (
        _exponents(op, src, rows, cols) if axis else _exponents(op, src, cols, rows).T,
        in_boxes(op, dst, rows, cols),
    )
    op.copy(boxes, codes)
    if op.on_device and axis:  # it fills the last boxes from zeros, which it first puts after the rows of `src`
        op.scratch(tmp, 2 * (32 + ceil_to(rows, 16) // 16 * (cols // 2)), dst, src, of_each=ceil_to(rows, 16) * cols)
        op.fill(boxes.window(rows, 0, -rows % 16, cols), 0)
        op.steps += overrun(op, src, rows * cols, -rows % 16 * cols)


def scales_reach(target: Target, dst: Tile, tmp: Tile | None = None, grp_axis: int = 0, **_: object) -> int:
    return dst.nbytes if target.is_device and tmp and grp_axis else 0
