"""The flags that PTO's library sets and waits for inside its instructions.

An instruction that does part of its work on the scalar unit orders that part with ordinary flags, mostly of id 0.
A kernel's own flag of the same pipes and id must not be pending then, since a flag holds only one signal.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from ptile.ir.expr import Value, all_of, any_of
from ptile.ir.steps import Order
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule
from ptile.isa.declare.table import TABLE, obeying
from ptile.machine.enums import Coalesce, Pipe, TileType
from ptile.machine.targets import REPEAT


def handshakes(
    targets: tuple[str, ...],
    header: str,
    case: str = "",
    when: Callable[..., Value] = lambda op: True,
    *,
    first: str = "",
    amid: str = "",
    last: str = "",
    id: int = 0,
) -> Rule:
    """The rule that an instruction needs some flags for itself. It adds them to the call's steps, for the checker.

    The flags are spelled as in "V->S S->V". Those that come `first` or `last` order the instruction's work as a
    kernel's own would, before or after it. `when` takes operands as `Rule.holds` does, and `case` puts it in words.
    """

    def steps(flags: str, condition: Value, amid: bool = False) -> list[Order]:
        return [Order("handshake", (*map(Pipe, flag.split("->")),), id, condition, amid) for flag in flags.split()]

    @wraps(when)
    def holds(op: CallContext, **operands: Any) -> Value:
        if (condition := when(op, **operands)) is not False:
            op.steps[:0] = steps(first, condition) + steps(amid, condition, amid=True)
            op.steps += steps(last, condition)
        return True

    flag, *others = dict.fromkeys(f"{first} {amid} {last}".split())
    more = f", and likewise {', '.join(others)}" if others else ""
    subject = f"{case}, it" if case else "It"
    text = f"{subject} uses flag {flag} id {id} inside{more}. The kernel must not have such a flag pending."
    return Rule(targets, header, text, "give the kernel's flag another id", holds, "flag")


def _is_integer(op: CallContext, dst: Tile) -> bool:
    return dst.spec.dtype.is_integer


def _is_one_element(op: CallContext, tile: Tile) -> Value:
    """Whether the tile's type says that it has one valid element."""
    return op.has_static_valid(tile) and all_of(*(size == 1 for size in op.valid(tile)))


def _is_one_block_wide(op: CallContext, dst: Tile, src: Tile) -> Value:
    """Whether `trowexpand` can broadcast with one vector operation."""
    whole = [op.has_static_valid(t) and all_of(*(v == n for v, n in zip(op.valid(t), t.shape))) for t in (dst, src)]
    line = (1, dst.spec.rows) if src.spec.layout == "ND" else (dst.spec.rows, 1)
    return (
        dst.spec.dtype.bits in (16, 32)
        and src.shape == line
        and dst.spec.cols == dst.spec.dtype.per_block
        and all_of(*whole)
    )


def _finds_index_by_scalar(op: CallContext, tiles: list[Tile], src: Tile) -> Value:
    results = tiles[: next(position for position, tile in enumerate(tiles) if tile is src)]
    in_rows = len(results) == 2 and any(tile.spec.cols != 1 for tile in results)
    return any_of(in_rows, op.valid(src)[1] * src.spec.dtype.bits > 8 * REPEAT)


def _cuts_by_scalar(op: CallContext, dst0: Tile, dst1: Tile, index_col0: Value, index_col1: Value) -> Value:
    single = [all_of(*(size == 1 for size in op.valid(tile))) for tile in (dst0, dst1)]
    return any_of(*single, *(op.on_a2a3 and col % dst0.spec.dtype.per_block != 0 for col in (index_col0, index_col1)))


def _in_vec(*tiles: Tile) -> bool:
    return all(tile.loc == TileType.Vec for tile in tiles)


_BY_SCALAR: dict[str, Any] = {"first": "V->S", "amid": "S->V"}  # S waits for the operands, and does the work
_PARTLY: dict[str, Any] = {"amid": "V->S S->V"}  # the vector unit starts the work, and S finishes it
_INTEGERS = "On integers"

_HANDSHAKES: dict[str, list[Rule]] = {
    "tshl": [handshakes(A2A3, "npu/a2a3/TShl.hpp", **_BY_SCALAR)],
    "tshr": [handshakes(A2A3, "npu/a2a3/TShr.hpp", **_BY_SCALAR)],
    "tdivs": [
        handshakes(A2A3, "npu/a2a3/TDivS.hpp", _INTEGERS, _is_integer, **_BY_SCALAR),
        handshakes(
            A5,
            "npu/a5/TDivS.hpp",
            "On integers of up to 32 bits",
            lambda op, dst: dst.spec.dtype.is_integer and dst.spec.dtype.bits < 64,
            first="V->S",
        ),
    ],
    "tpow tpows": [
        handshakes(A2A3, "npu/a2a3/TPow.hpp", _INTEGERS, _is_integer, **_BY_SCALAR),
        handshakes(A2A3, "npu/a2a3/TPow.hpp", "On floats", lambda op, dst: dst.spec.dtype.is_float, **_PARTLY),
    ],
    "tsels": [handshakes(A2A3, "npu/a2a3/TSels.hpp", first="S->V")],
    "tcmps": [
        handshakes(
            A2A3,
            "npu/a2a3/TCmps.hpp",
            "Where `src1` is a tile",
            lambda op, src1: isinstance(src1, Tile),
            first="V->S MTE1->S MTE2->S",
        )
    ],
    "trowsum": [handshakes(A2A3, "npu/a2a3/TRowSum.hpp", _INTEGERS, _is_integer, **_PARTLY)],
    "trowmax": [handshakes(A2A3, "npu/a2a3/TRowMax.hpp", _INTEGERS, _is_integer, **_PARTLY)],
    "trowmin": [handshakes(A2A3, "npu/a2a3/TRowMin.hpp", _INTEGERS, _is_integer, **_PARTLY)],
    "trowprod": [handshakes(A2A3, "npu/a2a3/TRowProd.hpp", **_PARTLY)],
    "trowargmax trowargmin": [
        handshakes(
            A2A3,
            "npu/a2a3/TRowReduceIdxOps.hpp",
            "On rows of more than 256 bytes, or with `dst_val` unless both results are single columns",
            _finds_index_by_scalar,
            **_PARTLY,
        )
    ],
    "trowexpand": [
        handshakes(
            A2A3,
            "npu/a2a3/TRowExpand.hpp",
            "Unless it spreads a whole line of 16- or 32-bit elements over a whole tile that is 32 bytes wide",
            lambda op, dst, src: _is_one_block_wide(op, dst, src) ^ True,
            **_BY_SCALAR,
        )
    ],
    "tdequant": [handshakes(A2A3, "npu/a2a3/TDequant.hpp", **_PARTLY)],
    "tfillpad tfillpad_inplace tfillpad_expand": [
        handshakes(
            A2A3,
            "npu/a2a3/TFillPad.hpp",
            "On bytes in Vec, where the two tiles have different pad values",
            lambda op, dst, src: _in_vec(dst) and dst.spec.dtype.bits == 8 and dst.spec.pad != src.spec.pad,
            amid="V->S",
        )
    ],
    "tconcat": [
        handshakes(
            A2A3,
            "npu/a2a3/TConcat.hpp",
            "Without counts, where `src0` ends inside a 32-byte block",
            lambda op, tiles, src0: len(tiles) == 3 and op.valid(src0)[1] % src0.spec.dtype.per_block != 0,
            amid="V->S MTE2->S",
        ),
        handshakes(
            A2A3,
            "npu/a2a3/TConcat.hpp",
            "With counts",
            lambda op, src0_idx: True,
            first="MTE2->S",
            amid="S->V V->S S->MTE3",
        ),
    ],
    "ttrans": [
        handshakes(
            A2A3,
            "npu/a2a3/TTrans.hpp",
            "Where the width of a plain `dst` is no multiple of 16 elements",
            lambda op, dst: not dst.spec.conv and dst.spec.cols % 16 != 0,
            **_BY_SCALAR,
        )
    ],
    "tscatter": [
        handshakes(A2A3, "npu/a2a3/TScatter.hpp", "With indices", lambda op, indexes: True, **_PARTLY),
        handshakes(
            A2A3,
            "npu/a2a3/TScatter.hpp",
            "With a pattern other than P1111",
            lambda op, mask_pattern: mask_pattern != "P1111",
            **_PARTLY,
        ),
    ],
    "tgather": [handshakes(A2A3, "npu/a2a3/TGather.hpp", "By comparison", lambda op, k_value: True, **_PARTLY)],
    "tmrgsort": [
        handshakes(DEVICES, "npu/{}/TMrgSort.hpp", "With `exhausted`", lambda op, exhausted: exhausted, amid="V->S")
    ],
    "textract": [
        handshakes(
            DEVICES,
            "npu/{}/TExtract.hpp",
            "From Vec to Vec, where the type of `dst` gives it one valid element",
            lambda op, dst, src: _in_vec(dst, src) and _is_one_element(op, dst),
            **_BY_SCALAR,
        ),
        handshakes(
            DEVICES,
            "npu/{}/TExtract.hpp",
            "Where one of two results has one valid element, or on A2A3 starts inside a 32-byte block",
            _cuts_by_scalar,
            **_PARTLY,
        ),
    ],
    "tinsert": [
        handshakes(
            DEVICES,
            "npu/{}/TInsert.hpp",
            "From Vec to Vec, where the type of `src` gives it one valid element",
            lambda op, dst, src: _in_vec(dst, src) and (op.on_a2a3 or not dst.spec.boxed) and _is_one_element(op, src),
            **_BY_SCALAR,
        )
    ],
    "mgather": [
        handshakes(
            A2A3,
            "npu/a2a3/MGather.hpp",
            "For rows into Vec",
            lambda op, dst, coalesce: _in_vec(dst) and coalesce == Coalesce.Row,
            first="V->S MTE3->S",
            last="S->MTE2 MTE2->V MTE2->MTE3 S->V S->MTE3",
        ),
        handshakes(
            A2A3,
            "npu/a2a3/MGather.hpp",
            "For elements into Vec",
            lambda op, dst, coalesce: _in_vec(dst) and coalesce == Coalesce.Elem,
            first="V->S MTE3->S MTE2->S",
            last="S->V S->MTE2 S->MTE3",
        ),
        handshakes(DEVICES, "npu/{}/MGather.hpp", "Into Mat", lambda op, dst: not _in_vec(dst), first="S->MTE2"),
        handshakes(
            A5,
            "npu/a5/MGather.hpp",
            "For elements into Vec, where the type of `dst` gives it one valid element",
            lambda op, dst, coalesce: _in_vec(dst) and coalesce == Coalesce.Elem and _is_one_element(op, dst),
            **_BY_SCALAR,
        ),
    ],
    "mscatter": [
        handshakes(
            A2A3,
            "npu/a2a3/MScatter.hpp",
            "For rows",
            lambda op, coalesce: coalesce == Coalesce.Row,
            first="V->S MTE2->S S->MTE3",
            amid="MTE3->S",
            last="MTE3->V MTE3->MTE2",
        ),
        handshakes(
            A2A3,
            "npu/a2a3/MScatter.hpp",
            "For rows that it adds",
            lambda op, coalesce, atomic: coalesce == Coalesce.Row and atomic == "Add",
            last="S->V S->MTE2",
        ),
        handshakes(
            A2A3,
            "npu/a2a3/MScatter.hpp",
            "For elements",
            lambda op, coalesce: coalesce == Coalesce.Elem,
            first="V->S MTE2->S MTE3->S",
            last="S->V S->MTE2 S->MTE3",
        ),
        handshakes(
            A5,
            "npu/a5/MScatter.hpp",
            "For elements, where the type of `src` gives it one valid element",
            lambda op, src, coalesce: coalesce == Coalesce.Elem and _is_one_element(op, src),
            **_BY_SCALAR,
        ),
    ],
}


def attach() -> None:
    for names, rules in _HANDSHAKES.items():
        for name in names.split():
            obeying(*rules)(TABLE[name])
