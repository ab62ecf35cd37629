"""Transposition."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod

from ptile.ir.expr import ceil_to
from ptile.ir.tile import Tile
from ptile.isa.cube.conv_tiles import by_channel, convolution
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import spill_to_block
from ptile.isa.declare.handshakes import BY_SCALAR, handshakes, shaken
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule, has_a_last
from ptile.isa.declare.scratch import ScratchOperand
from ptile.isa.declare.table import instruction, obeying, on, scratching, spanning_pipes
from ptile.machine.convolution import FILTERS
from ptile.machine.dtypes import EVERY, FP4, sized
from ptile.machine.enums import Pipe, TileType
from ptile.machine.layouts import TileSpec, round_up

_MOST_BLOCKS = 255  # in a row of a ConvTile that A2A3 transposes with vector operations
_ON_A5 = [("NCHW", "NC1HWC0"), ("GNCHW", "GNC1HWC0"), ("NC1HWC0", "FRACTAL_Z"), ("GNC1HWC0", "FRACTAL_Z")]
_CHANGES = [*_ON_A5, ("NC1HWC0", "NCHW"), ("GNC1HWC0", "GNCHW"), ("NCDHW", "FRACTAL_Z_3D")]


def _indexed_elements(dst: TileSpec, src: TileSpec) -> int:
    """How many elements A5 reaches through one vector of indices. It scatters from a wide tile, and else gathers."""
    if not src.conv or not dst.conv:
        indexed = dst if src.rows < src.cols else src
        return indexed.rows * indexed.cols
    old, c0, block = src.conv.extents, dst.conv.shape[-1], src.dtype.per_block
    area = old["H"] * old["W"]
    return c0 * area if "C" in old and c0 % block == area % block == 0 else 0


_SHORT_INDICES = Rule(
    A5,
    "npu/a5/TTrans.hpp",
    "Elements of 8 or 16 bits are found by 16-bit indices, so `src` holds at most 65,536 of them. If `src` has fewer "
    "rows than columns, the limit is on `dst` instead, and between `ConvTile`s it is on C0 * H * W.",
    "transpose it in parts",
    lambda op, dst, src: src.spec.dtype.bits > 16 or _indexed_elements(dst.spec, src.spec) <= 1 << 16,
)


_NOT_EMPTY = has_a_last(
    "npu/a5/TTrans.hpp",
    "`src` does not have valid columns without valid rows, or the other way round if it has fewer rows than columns",
    lambda op, src: op.valid(src)[:: -1 if src.spec.rows < src.spec.cols else 1],
)
Extents = Mapping[str, int]


def _between_layouts(text: str, fix: str, test: Callable[[Extents, Extents, int], bool]) -> Rule:
    """`test` takes the axes of `dst` and of `src`, and the elements in 32 bytes."""

    def holds(op: CallContext, dst: Tile, src: Tile) -> bool:
        return not src.spec.conv or test(convolution(dst).extents, src.spec.conv.extents, src.spec.dtype.per_block)

    return Rule(DEVICES, "npu/{}/TTrans.hpp", text, fix, holds)


_LAYOUT_RULES = (
    Rule(
        A5,
        "npu/a5/TTrans.hpp",
        f"The only changes of layout are {', '.join(' to '.join(pair) for pair in _ON_A5)}. Any other does nothing.",
        'use target="a2a3", or let tload change the layout',
        lambda op, dst, src: not src.spec.conv or (src.spec.conv.layout, convolution(dst).layout) in _ON_A5,
    ),
    _between_layouts(
        "Except from NCDHW, C is a multiple of C0, because the device steps through the tile as if it were padded.",
        "give the tile C1 * C0 channels",
        lambda new, old, block: "D" in old or {**new, **old}.get("C", 0) % {**new, **old}["C0"] == 0,
    ),
    replace(
        _between_layouts(
            "From GNC1HWC0 to GNCHW, C0 is 32 bytes.",
            "change one group at a time",
            lambda new, old, block: not ("G" in old and "C" in new) or old["C0"] == block,
        ),
        targets=A2A3,
    ),
    _between_layouts(
        "From several groups to FRACTAL_Z, N is N1 * N0, because the device steps through `src` as if it were padded.",
        "pad each group with filters of zeros",
        lambda new, old, block: old.get("G", 1) == 1 or "N0" not in new or old["N"] == new["N1"] * new["N0"],
    ),
)


def _by_scalar(op: CallContext, dst: TileSpec, src: TileSpec) -> bool:
    """Whether a device changes the layout on the scalar unit, because its lines are not whole blocks."""
    assert dst.conv and src.conv
    axes, block = {**dst.conv.extents, **src.conv.extents}, src.dtype.per_block
    if not op.on_device:
        return False
    if "D" in axes:
        return axes["C0"] % block != 0
    if op.on_a2a3 and "C" in axes:
        return not _staged_elements(dst, src)
    return axes["C0"] % block != 0 or ("C" in axes and axes["H"] * axes["W"] % block != 0)


def _scalar_parts(dst: TileSpec, src: TileSpec) -> tuple[bool, bool]:
    """Whether the scalar unit reads `src`, and whether it zeroes filters, in a change that otherwise runs on V."""
    if not dst.conv or not src.conv or dst.conv.layout not in FILTERS:
        return False, False
    old = src.conv.extents
    reads = "D" in old and old["H"] * old["W"] % src.dtype.per_block != 0
    return reads, ("D" in old or "G" in old) and old["N"] % dst.conv.extents.get("N0", 16) != 0


def _has_flags(op: CallContext, dst: Tile, src: Tile) -> bool:
    """Only this one of the scalar unit's changes of layout orders itself against the vector pipe."""
    is_plain = src.spec.conv and src.spec.conv.layout == "NC1HWC0" and convolution(dst).layout in FILTERS
    return bool(op.on_a2a3 and is_plain and _by_scalar(op, dst.spec, src.spec))


_HANDSHAKES = (
    handshakes(
        A2A3,
        "npu/a2a3/TTrans.hpp",
        "Where the width of a plain `dst` is no multiple of 16 elements",
        lambda op, dst: not dst.spec.conv and dst.spec.cols % 16 != 0,
        **BY_SCALAR,
    ),
    handshakes(
        A2A3,
        "npu/a2a3/TTrans.hpp",
        "From NC1HWC0 to FRACTAL_Z, where C0 is not whole blocks",
        _has_flags,
        **BY_SCALAR,
    ),
    handshakes(
        A2A3,
        "npu/a2a3/TTrans.hpp",
        "From NCDHW",
        lambda op, src: bool(src.spec.conv and src.spec.conv.layout == "NCDHW"),
        amid="MTE3->V MTE3->S S->V V->MTE3 S->MTE3",
    ),
)


@spanning_pipes(lambda dst, src, **_: any(_scalar_parts(dst.spec, src.spec)))
@scratching(ScratchOperand(any_dtype=True))
@obeying(_SHORT_INDICES, _NOT_EMPTY, *_LAYOUT_RULES, *_HANDSHAKES)
@instruction(pipe="V, but S for some changes of layout", dtypes=on(sized(8, 16, 32), generic=EVERY - FP4))
def ttrans(op: CallContext, dst: Tile, src: Tile, tmp: Tile | None = None) -> None:
    """`dst[j, i] = src[i, j]`, over the valid region of `src`. Only the element sizes must agree: bits are copied.

    A2A3 builds the result in `tmp`. That needs room for `src` with its columns rounded up to whole blocks of 32 bytes,
    and its rows rounded up to 16, or to 32 for bytes. Each row of `dst` is then spoiled to the end of its block. If the
    length of a row of `dst` is no multiple of that 16 or 32, A2A3 copies single elements instead, and needs no `tmp`.
    In that case, and always on A5, it does not work in place.

    Between two `pt.ConvTile`s it changes the layout. C0 and N0 may have any size.

    - NCHW to NC1HWC0, GNCHW to GNC1HWC0, and (not on A5) back. `generic` adds zeros up to C1 * C0.
    - NC1HWC0 to FRACTAL_Z, which leaves the filters from N up to N1 * N0 as they were.
    - GNC1HWC0 to FRACTAL_Z, as (G * C1 * H * W, N1, N0, C0), which zeroes them.
    - (Not on A5.) NCDHW to FRACTAL_Z_3D, as (D * C1 * H * W, N1, N0, C0), with zeros for missing channels and filters.

    A device leaves a change of layout to the scalar unit if C0 is not whole blocks, and likewise H * W beside NCHW or
    GNCHW. So does A2A3 for lines of over 255 blocks. The kernel must then order it as work of pipe S. The exception,
    which stays on V, is NC1HWC0 to FRACTAL_Z on A2A3.

    Where C0 is whole blocks, two changes run on V and leave only a part to S, so the kernel must order both pipes. From
    GNC1HWC0 or NCDHW, S zeroes the missing filters. From NCDHW, S also reads `src` if H * W is not whole blocks.
    """
    op.pipe = Pipe.V
    dtype, (rows, cols) = op.vector(src), op.valid(src)
    is_column = op.on_a2a3 and dst.spec.cols == 1  # its elements are adjacent, whichever layout it names
    op.placed(dst, TileType.Vec, *(("ND", "DN") if is_column else ("ND",)))
    if dst.spec.dtype.bits != dtype.bits:
        op.dtype(dst, src)
    if dst.spec.conv or src.spec.conv:
        _change_layout(op, dst, src, tmp)
        return
    unit, block = dtype.per_square, dtype.per_block
    staged = op.on_a2a3 and dst.spec.cols % unit == 0
    if staged:
        op.scratch(tmp, ceil_to(cols, block) * ceil_to(rows, unit) * (dtype.bits // 8), dst, src)
    elif op.on_device:
        op.apart(dst, src)
    out = op.part(dst, cols, rows)
    op.copy(out, op.region(src).T)
    if staged:
        spill_to_block(op, out)


def _staged_elements(dst: TileSpec, src: TileSpec) -> int:
    """The size of the matrices that A2A3 transposes with vector operations, to or from blocks of channels; or 0."""
    assert dst.conv and src.conv
    old, new, block = src.conv.extents, dst.conv.extents, src.dtype.per_block
    if "C" not in old and "C" not in new:
        return 0
    area = old["H"] * old["W"]
    rows, cols = (new["C0"], area) if "C" in old else (area, old["C0"])
    by_vector = rows % block == cols % block == 0 and cols // block <= _MOST_BLOCKS
    return cols * round_up(rows, src.dtype.per_square) * by_vector


def layout_scratch(dst: TileSpec, src: TileSpec) -> int:
    """The elements of `tmp` that A2A3 overwrites in a change of layout."""
    assert dst.conv and src.conv
    old, staged = src.conv.extents, _staged_elements(dst, src)
    if "D" not in old:
        return staged
    plane = old["N"] * round_up(old["C"], dst.conv.extents["C0"]) * old["H"] * old["W"]  # one depth at a time
    return plane + (staged or plane)


def _change_layout(op: CallContext, dst: Tile, src: Tile, tmp: Tile | None) -> None:
    if not dst.spec.conv or not src.spec.conv or (src.spec.conv.layout, dst.spec.conv.layout) not in _CHANGES:
        fix = f"give two ConvTiles: {', '.join(' to '.join(pair) for pair in _CHANGES)}"
        op.refuse("there is no change of layout from {} to {}", src, dst, fix=fix)
    old, new = src.spec.conv.extents, dst.spec.conv.extents
    c0 = old.get("C0") or new["C0"]
    channels = old.get("C") or new.get("C") or old["C1"] * c0
    used = {axis: size for axis, size in old.items() if axis in ("G", "N", "D", "H", "W")} | {"C": channels}
    blocks = old.get("C1") or -(-channels // c0)
    stored = _result_axes(op, dst, src, used | {"C1": blocks, "C0": c0})
    if _by_scalar(op, dst.spec, src.spec) and not _has_flags(op, dst, src):
        op.pipe = Pipe.S
    if op.on_device:
        op.apart(dst, src)
    reads, pads = _scalar_parts(dst.spec, src.spec) if op.on_device and op.pipe is Pipe.V else (False, False)
    needed = layout_scratch(dst.spec, src.spec) * src.spec.dtype.bits // 8 if op.on_a2a3 else 0
    out, source = by_channel(op, dst, stored, used), by_channel(op, src, old, used)
    if reads:  # the elements wait in `dst` for V, where a device keeps one depth at a time in `tmp`
        with op.by_scalar():
            op.scratch(tmp, needed, dst, src)
            op.steps += shaken("MTE3->S")
            op.copy(out, source)
            op.steps += shaken("S->V")
        source = out
    if needed:
        op.scratch(tmp, needed, dst, src)
    if "D" in old and pads and _staged_elements(dst.spec, src.spec):
        op.steps += shaken("V->MTE3")
    if used.get("G", 1) > 1 and used["N"] != stored["N"] and op.is_forced:
        op.copy(out, op.past_the_tile(by_channel(op, src, old | {"N": stored["N"]}, used)))
    else:
        op.copy(out, source)
    if "C0" in stored:
        op.fill(out.window(0, channels, out.rows.count, blocks * c0 - channels), 0)
    if "G" in old or "D" in old:
        spare = used | {"N": stored["N"] - used["N"], "C": blocks * c0}
        is_fenced = pads and "D" in old
        with op.by_scalar(pads):
            op.steps += shaken("MTE3->S" * is_fenced)
            op.fill(by_channel(op, dst, stored, spare, used["N"]), 0)
            op.steps += shaken("S->MTE3" * is_fenced)


def _result_axes(op: CallContext, dst: Tile, src: Tile, sizes: dict[str, int]) -> dict[str, int]:
    """The axes of `dst` as they lie in it, with those that K1 stands for. `sizes` has what the source calls for."""
    new, c0 = convolution(dst), sizes["C0"]
    if new.layout in FILTERS:
        n0 = new.extents.get("N0", 16)
        stored: dict[str, int] = {axis: sizes[axis] for axis in ("G", "D", "C1", "H", "W") if axis in sizes}
        wanted: tuple[int, ...] = prod(stored.values()), -(-sizes["N"] // n0), n0, c0
        stored |= {"N": round_up(sizes["N"], n0), "C0": c0}
    else:
        fits = round_up(sizes["C"], c0) == sizes["C1"] * c0
        stored = {axis: sizes[axis] if axis != "C" or fits else sizes["C1"] * c0 for axis in new.axes}
        wanted = tuple(stored.values())
    if new.shape != wanted:
        fix = f"give the {new.layout} tile the shape {wanted}"
        op.refuse("{} is {} and {} is {}", src, convolution(src).shape, dst, new.shape, fix=fix)
    return stored
