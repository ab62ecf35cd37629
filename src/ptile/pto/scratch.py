"""What PTOAS's verifier asks of scratch tiles, which is often more than a device uses.

It judges by types alone. `verifier` holds a file to these needs, and `writer.scratch` supplies tiles that meet them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptile.machine.dtypes import DType, f16, f32, i32, u8
from ptile.machine.layouts import round_up
from ptile.machine.targets import A2A3, BLOCK, REPEAT, Target
from ptile.pto.syntax.types import Extent, TileBuf

_REDUCTIONS = ("trowsum", "trowprod", "trowmax", "trowmin")
_SEARCHES = ("trowargmax", "trowargmin", "tcolargmax", "tcolargmin")
_BY_ROW = tuple(f"trowexpand{name}" for name in ("add", "sub", "mul", "div", "max", "min", "expdif"))
SOURCES = (
    {"tci": 0, "tsel": 3}
    | dict.fromkeys((*_REDUCTIONS, *_SEARCHES, "tcolsum", "tcvt", "ttrans", "tpows", "trems", "txors"), 1)
    | dict.fromkeys((*_BY_ROW, "tpow", "trem", "txor", "tsels", "tprelu", "tsort32", "tgather"), 2)
)
"""How many tiles come before the scratch tile among an operation's inputs."""


class Need(NamedTuple):
    """A scratch tile has this dtype, or with `any_kind` one as wide, and at least these bytes, rows and valid sizes.

    It has the valid size of the operand that `like` names, and exactly the sizes that `shape` states.
    """

    dtype: DType | None
    nbytes: int = BLOCK
    valid: tuple[int, int] = (0, 0)
    rows: int = 1
    like: str | None = None
    shape: tuple[Extent, Extent] = (None, None)
    any_kind: bool = False

    def unmet(self, tmp: TileBuf, model: TileBuf) -> Iterator[str]:
        """`model` is the operand that `like` names."""
        spec = tmp.spec
        if self.dtype and not (spec.dtype is self.dtype or (self.any_kind and spec.dtype.bits == self.dtype.bits)):
            yield f"the scratch tile must be {f'of {self.dtype.bits} bits' if self.any_kind else self.dtype}"
        if spec.nbytes < self.nbytes:
            yield f"the scratch tile must have {self.nbytes} bytes"
        if spec.rows < self.rows:
            yield f"the scratch tile must have {self.rows} rows"
        if any(size is not None and size < least for size, least in zip(tmp.valid, self.valid)):
            yield "the scratch tile must have a valid size of at least {}x{}".format(*self.valid)
        if self.like and any(None not in pair and pair[0] != pair[1] for pair in zip(tmp.valid, model.valid)):
            yield f"the scratch tile must have the valid size of `{self.like}`"
        for word, wanted, size in zip(("rows", "columns"), self.shape, (spec.rows, spec.cols)):
            if wanted not in (None, size):
                yield f"the scratch tile must have {wanted} {word}"


def wraps_through_scratch(src: DType, dst: DType) -> bool:
    """Whether, without saturation, this conversion takes scratch on A2A3."""
    return dst.is_integer and ((src is f32 and dst.bits == 16) or (src is f16 and dst.bits in (8, 16)))


def need_of(name: str, target: Target, sources: Sequence[TileBuf], dst: TileBuf, tmp: TileBuf | None) -> Need | None:
    """For a `tcolsum` that is binary, a `tcvt` without saturation, and any other operation that has a scratch tile."""
    src, dtype, (rows, cols) = (sources or [dst])[name == "tsels"], dst.spec.dtype, dst.valid
    if name == "tmrgsort":
        width = max(dst.spec.cols, sum(source.spec.cols for source in sources))
        return Need(dtype, width * dtype.bits // 8, shape=(1, None))
    if name == "tcolsum":
        height, width = (size or 0 for size in src.valid)
        return Need(dtype, -(-height // 2) * width * dtype.bits // 8)
    if name == "tgather":
        return Need(sources[1].spec.dtype, like="indexes") if target is A2A3 and len(sources) == 2 else None
    if name in ("tpow", "tpows"):
        return Need(dtype, dst.spec.nbytes if target is A2A3 else 0, like="dst")
    if target is not A2A3:
        return Need(dtype) if name == "ttrans" else Need(f32) if name == "tquant" else None
    if name in _SEARCHES:
        return _for_a_search(name, src, tmp)
    if name in _BY_ROW:
        return Need(dtype, REPEAT * (32 if rows is None else -(-rows // 8) if rows < 256 else 30))
    if name in ("trem", "trems"):
        lines = len(sources)
        return Need(dtype, lines * dst.spec.cols * dtype.bits // 8, (lines, cols or 0))
    if name == "tprelu":
        mask = -(-(cols or 0) // 8)
        return Need(u8, ((rows or 0) + 1) * round_up(mask or 1, BLOCK), (0, mask), (rows or 0) + 1, any_kind=True)
    if name == "ttrans":
        is_staged = dst.spec.cols % max(16, dtype.per_block) == 0 and src.spec.cols <= 255 * dtype.per_block
        return Need(dtype, src.spec.nbytes if is_staged else BLOCK)
    if name == "tcvt":
        return Need(None, _conversion_bytes(src, dst)) if wraps_through_scratch(src.spec.dtype, dtype) else None
    return {
        "tci": Need(f32, 768 if dtype.bits == 32 else 1792, any_kind=True),
        "tquant": Need(f32, like="src", shape=(src.spec.rows, src.spec.cols)),
        "tsel": Need(i32, any_kind=True),
        "tsels": Need(dtype, src.spec.cols * dtype.bits // 8),
        "tsort32": Need(None, src.spec.nbytes),
        "txor": Need(dtype, dst.spec.nbytes, like="dst"),
        "txors": Need(dtype, dst.spec.nbytes, like="dst"),
    }.get(name, Need(dtype) if name in _REDUCTIONS else None)


def _for_a_search(name: str, src: TileBuf, tmp: TileBuf | None) -> Need:
    """One with the valid size of the source will do. Any other has room for the best two of each repeat of a row."""
    dtype, (rows, cols) = src.spec.dtype, src.valid
    if tmp and (tmp.valid == src.valid or tmp.spec.layout == "DN"):
        return Need(dtype)
    repeats = -(-(cols or 0) * dtype.bits // (8 * REPEAT))
    width = round_up(2 * repeats, dtype.per_block) + round_up(repeats, dtype.per_block)
    if name.startswith("tcol"):
        return Need(dtype, valid=(1, width))
    if cols is not None and repeats <= 1:
        return Need(dtype, valid=(rows or 0, 2))
    return Need(dtype, valid=(rows or 0, width), shape=(src.spec.rows, None))


def _conversion_bytes(src: TileBuf, dst: TileBuf) -> int:
    rows, cols = (size or 0 for size in dst.valid)
    if src.spec.dtype is f16:
        count = min(cols, 64)
        return max(round_up(4 * count, BLOCK), 128 + round_up(2 * count, BLOCK) if dst.spec.dtype.bits == 8 else 0)
    rest = (min(rows, 255) - 1) * src.spec.cols * 4 + round_up(cols % 64 * 4, BLOCK) if cols % 64 else 0
    return max(min(cols // 64, 255) * REPEAT, rest)
