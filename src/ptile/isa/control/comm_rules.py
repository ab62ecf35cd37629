"""The devices' rules for the communication instructions."""

from collections.abc import Callable
from dataclasses import replace

from ptile.ir.expr import Value, all_of, any_of, maximum, product, select
from ptile.ir.ranks import Group
from ptile.ir.tensor import GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import DEVICES, Rule
from ptile.isa.transfer.load_store_rules import ATOMIC
from ptile.machine.dtypes import listed
from ptile.machine.enums import AtomicType


def _rule(header: str, text: str, fix: str, holds: Callable[..., Value]) -> Rule:
    return Rule(DEVICES, f"comm/a2a3/{header}.hpp", text, fix, holds)


def _own_flags(header: str, text: str) -> Rule:
    text += " The kernel must not have such a flag pending."
    return Rule(DEVICES, f"comm/{header}.hpp", text, "give the kernel's flag another id", None, "flag")


def _is_one_piece(op: CallContext, stage: Tile, view: View) -> Value:
    (*outer, width), (rows, cols) = view.padded()[0], op.valid(stage)
    return all_of(product(outer) <= rows, width <= cols)


def _fills_each_piece(
    op: CallContext, tiles: list[Tile], dst: GlobalTensor | None = None, group: Group | None = None
) -> Value:
    view, stage = (
        next(tensor for tensor in (*(group.tensors if group else ()), dst) if tensor is not None).view,
        tiles[0],
    )
    (*outer, width), (rows, cols) = view.padded()[0], op.valid(stage)
    fixed_rows, fixed_cols = (op.has_static_valid(stage, axis) for axis in (0, 1))
    whole = all_of(width == cols, not fixed_rows or product(outer) == rows)
    cut = all_of(not fixed_rows or outer[-1] % maximum(rows, 1) == 0, not fixed_cols or width % maximum(cols, 1) == 0)
    return any_of(product(outer) * width == 0, select(_is_one_piece(op, stage, view), whole, cut))


def _share_strides(op: CallContext, tiles: list[Tile], group: Group) -> Value:
    first, *others = (tensor.view for tensor in group.tensors)
    axes = (axis for view in others for axis in zip(first.shape[::-1], first.strides[::-1], view.strides[::-1]))
    return any_of(_is_one_piece(op, tiles[0], first), all_of(*(any_of(size <= 1, a == b) for size, a, b in axes)))


def _staging_rules(header: str, flags: str = "MTE2->MTE3 and MTE3->MTE2") -> tuple[Rule, ...]:
    text = (
        "A view that fits in the staging tile is as wide as its valid size, and as high if that is a constant. "
        "Of a larger view, a constant valid size of a staging tile divides the last two sizes."
    )
    return (
        replace(
            _rule(header, text, "give it a DYNAMIC valid size, no larger than the view", _fills_each_piece),
            only_in_cpp=True,
        ),
        _own_flags(
            f"a2a3/{header}",
            f"It uses the flags {flags} inside, with an id from 0 for each tile that it takes in turn.",
        ),
    )


def _collective_rules(header: str, *flags: str) -> tuple[Rule, ...]:
    text = "Unless they fit in the staging tile, the views of the group have the same strides."
    return *_staging_rules(header, *flags), _rule(header, text, "make the group with comm.group", _share_strides)


PUT_RULES = (
    *_staging_rules("TPut"),
    _rule(
        "TPut",
        f"It adds atomically only to: {listed(ATOMIC)}.",
        "use one of these dtypes",
        lambda op, dst, atomic: atomic != AtomicType.AtomicAdd or dst.view.dtype in ATOMIC,
    ),
)
GET_RULES = _staging_rules("TGet")
GATHER_RULES, SCATTER_RULES = _collective_rules("TGather"), _collective_rules("TScatter")
REDUCE_RULES = _collective_rules("TReduce", "MTE2->V, V->MTE2, V->MTE3 and MTE3->MTE2")
BROADCAST_RULES = (
    *_collective_rules("TBroadCast"),
    Rule(
        DEVICES,
        "comm/a2a3/TBroadCast.hpp",
        "For a group of one rank, `src` fits in the staging tile, because it is then not cut into pieces.",
        "use TPUT for a single rank",
        lambda op, group, src, stage: len(group.tensors) > 1 or _is_one_piece(op, stage, src.view),
        only_in_cpp=True,
    ),
)
SIGNALS_FIRST = Rule(
    DEVICES,
    "comm/a2a3/TNotify.hpp",
    "It ends with a barrier on all pipes, which orders the core's later work but not the signal itself.",
    "order the transfers that it announces before it",
    None,
    "race",
)
SESSION_FLAG = _own_flags(
    "async/sdma/sdma_async_detail_basic",
    "It uses flag MTE3->MTE2 inside, with the session's `sync_id`. On A5, `tput_async` also uses MTE2->MTE3.",
)
ONE_LINE = Rule(
    DEVICES,
    "comm/async_common/TPutAsyncCommonDetail.hpp",
    "Each view is a single line: all its sizes but the last are 1.",
    "give the tensors the shape (1, 1, 1, 1, n)",
    lambda op, dst, src: all_of(*(size == 1 for tensor in (dst, src) for size in tensor.view.shape[:-1])),
    only_in_cpp=True,
)
