"""The communication instructions, which `ptile.comm` exports."""

from dataclasses import replace

from ptile.ir.access import Access, flat
from ptile.ir.expr import Value, all_of, any_of, ceil_div, pick, same, select
from ptile.ir.formulas import Formula
from ptile.ir.ranks import RANK_PITCH, AwaitCopies, Deliver, Far, Group, Notify, Poll, Stage
from ptile.ir.steps import FOLDS, Fold, Order
from ptile.ir.tensor import GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.isa.control import comm_rules as rules
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.spelling import I32, Attribute, PtoSpelling
from ptile.isa.declare.table import also_without, instruction, obeying, on, overloaded
from ptile.isa.declare.views import avoid_overlap, global_access
from ptile.isa.numerics.formats import convert, widen
from ptile.isa.transfer.load_store import check_strides
from ptile.machine.dtypes import ARITHMETIC, EVERY, FP4, NUMBERS, WIDE, DType, boolean, f64, i32, listed, u8
from ptile.machine.enums import AtomicType, Layout, NotifyOp, Pipe, ReduceOp, TileType, WaitCmp
from ptile.machine.option_names import AtomicTypeName, NotifyOpName, ReduceOpName, WaitCmpName

MOVABLE = on(WIDE | {boolean}, EVERY - FP4 - {f64}, EVERY - FP4)
# These cut a view into pieces the size of their tiles. Only a dynamic valid size allows a shorter last piece.
STAGED = frozenset({"tput", "tget", "tbroadcast", "comm_tgather", "comm_tscatter", "treduce"})
_FOLDS: dict[str, Fold] = {ReduceOp.Sum: "sum", ReduceOp.Max: "max", ReduceOp.Min: "min"}
SESSION, EVENT = "!pto.async_session", "!pto.async_event"  # the types of the handles in `.pto`
_CALLED = "( %ins* : :ins ) {} -> !"
_COPY = "( %dst , %src , buf ( %stage (? , %pong )? ) : :dst , :src , :stage (? , :pong )? ) {}"
_SIGNAL = "( %signal , %value : :signal , :value ) {}"
_ATOMIC = Attribute("atomicType", "atomic", "#pto<atomic_type {}>", always=True)
_TEST = Attribute("cmp", "cmp", "#pto<wait_cmp {}>", always=True)
_DRAIN = Order("barrier", (Pipe.ALL,))
_SESSIONS = "sessions"  # the key under which a core keeps the scratch tile and the flag id of each
_QUEUE_WORD = 8  # the bytes of a session's scratch tile through which the core talks to the engine


def _collective(name: str, local: list[str], stage: str = "stage", *attributes: Attribute) -> PtoSpelling:
    """`local` names the operands before the staging tiles, of which the first is a view."""
    names, types = (" , ".join(mark + operand for operand in local) for mark in "%:")
    format = f"( {names} , recv ( %{stage} (? , %pong )? ) , group ( %group* ) : "
    format += f"{types} , :{stage} (? , :pong )? , :group ) {{}}"
    operands = " ".join((f"{local[0]}:fixed", *local[1:], stage, "pong? group:fixed ->"))
    return PtoSpelling(operands, attributes, format, name=f"comm.{name}")


def _far(op: CallContext, view: View, written: bool = False) -> Far:
    if view.dtype in FP4:
        op.refuse("`{}` is {}", view.source.name, view.dtype, fix="view it as bytes")
    pitch = RANK_PITCH * 8 // view.dtype.bits
    hop = (view.offset + pitch // 2) // pitch if view.raw else 0
    access = global_access(op, replace(view, offset=view.offset - hop * pitch), view.layout)
    if op.on_device and op.pipe is not Pipe.S:  # the scalar unit follows every stride
        check_strides(op, view, access.is_empty)
    if written:
        avoid_overlap(op, view, access, by_row=False)
    return Far(access, hop)


def _local(op: CallContext, view: View, role: str, written: bool = False) -> Far:
    far = _far(op, view, written)
    message = "{} must be on this rank, and `{}` is {} ranks away"
    op.require(far.hop == 0, "operand", message, role, view.source.name, far.hop, fix="pass the local view")
    return far


def _alike(op: CallContext, a: View, b: View) -> None:
    if (a.dtype, a.layout) != (b.dtype, b.layout):
        values = (a.source.name, a.dtype, a.layout, b.source.name, b.dtype, b.layout)
        op.refuse("`{}` is {} {} and `{}` is {} {}", *values, fix="give both one dtype and layout")
    for first, second in zip(a.padded()[0], b.padded()[0]):
        message = "`{}` has a size of {} where `{}` has {}"
        op.require(
            first == second, "operand", message, a.source.name, first, b.source.name, second, fix="slice them alike"
        )


def _combining(fold: Fold, dtype: DType) -> Formula:
    return convert(FOLDS[fold](widen(Formula("a", dtype)), widen(Formula("b", dtype))), dtype)


def _staging(op: CallContext, model: View, *given: Tile | None) -> tuple[Access, ...]:
    tiles = [tile for tile in given if tile is not None]
    op.dtype(*tiles)
    for position, tile in enumerate(tiles):
        op.placed(tile, TileType.Vec, model.layout)
        op.apart(tile, *tiles[position + 1 :])
        op.require(op.region(tile).is_empty ^ True, "operand", "{} has no valid elements", tile, fix="give it some")
    if tiles[0].spec.dtype is not model.dtype:
        values = (tiles[0], tiles[0].spec.dtype, model.source.name, model.dtype)
        op.refuse("{} is {} and `{}` is {}", *values, fix="give the staging tile the tensor's dtype")
    return tuple(map(op.region, tiles))


def _is_halved(op: CallContext, stage: Access, whole: Access) -> Value:
    """Whether the halves of a single staging tile are taken in turn: for 8 to 16 pieces, and in `tget` for more."""
    assert stage.tile is not None
    rows, cols = stage.tile.shape
    if op.name not in ("tput", "tget") or rows % 2:
        return False
    pieces = ceil_div(whole.rows.count, rows) * ceil_div(whole.cols.count, cols)
    is_full = all_of(
        stage.rows.count == rows, stage.cols.count == cols, whole.rows.count >= rows, whole.cols.count >= cols
    )
    return all_of(is_full, pieces >= 8, op.name == "tget" or pieces <= 16)


def _through(op: CallContext, model: View, deliveries: list[Deliver], *stages: Tile | None) -> None:
    """Loads on MTE2 and stores on MTE3, which PTO's library orders with its own flags of ids 0 and 1.

    The staging tiles have the dtype and the layout of `model`. A reduction also passes through V.
    """
    tiles, between = _staging(op, model, *stages), (Pipe.V,) * (op.name == "treduce")
    loaded = tuple(dict.fromkeys(part for delivery in deliveries for part in delivery.parts))
    room, size = (access.rows.count * access.cols.count for access in (tiles[0], loaded[0].access))
    uses_id_1 = size > room if len(tiles) > 1 else _is_halved(op, tiles[0], loaded[0].access)
    if between:  # a reduction has an id for each receiving tile, and hands that tile back
        op.steps += [Order("handshake", (Pipe.MTE2, Pipe.V), number, amid=True) for number in range(1, len(tiles))]
        op.steps.append(Order("handshake", (Pipe.V, Pipe.MTE2), amid=True))
    elif uses_id_1 is not False:
        for pair in ((Pipe.MTE2, Pipe.MTE3), (Pipe.MTE3, Pipe.MTE2)):
            op.steps.append(Order("handshake", pair, 1, uses_id_1, amid=True))
    op.steps.append(Stage(Pipe.MTE2, loaded, tiles))
    if op.on_device and op.name == "tget" and uses_id_1 is False:
        op.steps.append(_DRAIN)
    route = (Pipe.MTE2, *between, Pipe.MTE3)
    for pair in zip(route, route[1:]):  # noqa: RUF007
        op.steps += [Order("handshake", pair), Stage(pair[1], (), tiles)]
    op.steps += [*deliveries, Order("handshake", (Pipe.MTE3, Pipe.MTE2))]


@PtoSpelling("dst src stage pong? ->", (_ATOMIC,), _COPY, name="comm.tput")
@obeying(*rules.PUT_RULES)
@instruction(pipe=Pipe.MTE3, dtypes=MOVABLE)
def tput(
    op: CallContext,
    dst: GlobalTensor,
    src: GlobalTensor,
    stage: Tile,
    pong: Tile | None = None,
    *,
    atomic: AtomicTypeName = "AtomicNone",
) -> None:
    """Copies a local view to one on any rank, or adds it there, through one staging tile or two.

    The views may be larger than the tile. It reads on MTE2 and writes on MTE3.
    """
    _alike(op, dst.view, src.view)
    dtype, adds = dst.view.dtype, atomic == AtomicType.AtomicAdd
    if adds and dtype not in NUMBERS:
        op.refuse("{} cannot be added atomically", dtype, fix=f"use one of: {listed(NUMBERS)}")
    parts, combine = (_local(op, src.view, "the source"),), _combining("sum", dtype) if adds else None
    _through(op, src.view, [Deliver(Pipe.MTE3, _far(op, dst.view, written=True), parts, combine, adds)], stage, pong)


@PtoSpelling("dst src stage pong? ->", format=_COPY, name="comm.tget")
@obeying(*rules.GET_RULES)
@instruction(pipe=Pipe.MTE3, dtypes=MOVABLE)
def tget(op: CallContext, dst: GlobalTensor, src: GlobalTensor, stage: Tile, pong: Tile | None = None) -> None:
    """Copies a view on any rank to a local one, through one staging tile or two.

    Unless it takes tiles, or halves of one, in turn, a device drains every pipe between each load and its store.
    """
    _alike(op, dst.view, src.view)
    delivery = Deliver(Pipe.MTE3, _local(op, dst.view, "the destination", written=True), (_far(op, src.view),))
    _through(op, src.view, [delivery], stage, pong)


def _members(op: CallContext, group: Group, written: bool = False) -> list[Far]:
    members = [_far(op, tensor.view, written) for tensor in group.tensors]
    inside = all_of(group.root >= 0, group.root < len(members))
    fix = "give the position of the calling rank in the group"
    op.require(inside, "out-of-bounds", "a group of {} has no position {}", len(members), group.root, fix=fix)
    own = pick(group.root % len(members), [member.hop for member in members])
    message = "only the root calls a collective, and position {} of the group is on another rank"
    op.require(own == 0, "operand", message, group.root, fix="call it under `if comm.rank(world) == root:`")
    return members


def _shares(op: CallContext, whole: GlobalTensor, group: Group, written: bool = False) -> list[Far]:
    """Each rank's rows of a local tensor: along the second last dimension, or along the only one."""
    first, axis = group.tensors[0].view, -min(whole.ndim, 2)
    if len(first.shape) != whole.ndim:
        op.refuse("`{}` and the group's views differ in rank", whole.view.source.name, fix="give them equal ranks")
    rows, shares = first.shape[axis], []
    for position, member in enumerate(group.tensors):
        share = whole[(..., slice(position * rows, (position + 1) * rows), *[slice(None)] * (-axis - 1))].view
        _alike(op, share, member.view)
        shares.append(_local(op, share, "the whole tensor", written))
    return shares


@_collective("tbroadcast", ["src"])
@obeying(*rules.BROADCAST_RULES)
@instruction(pipe=Pipe.MTE3, dtypes=MOVABLE)
def tbroadcast(op: CallContext, group: Group, src: GlobalTensor, stage: Tile, pong: Tile | None = None) -> None:
    """Copies a local view to every view of the group. Only the root calls a collective, and it signals no one."""
    for member in group.tensors:
        _alike(op, member.view, src.view)
    parts = (_local(op, src.view, "the source"),)
    _through(op, src.view, [Deliver(Pipe.MTE3, dst, parts) for dst in _members(op, group, written=True)], stage, pong)


@_collective("tgather", ["dst"])
@obeying(*rules.GATHER_RULES)
@instruction(pipe=Pipe.MTE3, dtypes=MOVABLE)
def comm_tgather(op: CallContext, group: Group, dst: GlobalTensor, stage: Tile, pong: Tile | None = None) -> None:
    """`comm.tgather`: the H rows of the group's view number r go to the rows of `dst` from r * H."""
    pairs = zip(_shares(op, dst, group, written=True), _members(op, group))
    _through(op, dst.view, [Deliver(Pipe.MTE3, share, (member,)) for share, member in pairs], stage, pong)


@_collective("tscatter", ["src"])
@obeying(*rules.SCATTER_RULES)
@instruction(pipe=Pipe.MTE3, dtypes=MOVABLE)
def comm_tscatter(op: CallContext, group: Group, src: GlobalTensor, stage: Tile, pong: Tile | None = None) -> None:
    """`comm.tscatter`: the inverse of `comm.tgather`."""
    pairs = zip(_shares(op, src, group), _members(op, group, written=True))
    _through(op, src.view, [Deliver(Pipe.MTE3, member, (share,)) for share, member in pairs], stage, pong)


@_collective("treduce", ["dst", "acc"], "recv", Attribute("reduceOp", "reduce_op", "#pto<reduce_op {}>", always=True))
@obeying(*rules.REDUCE_RULES)
@also_without("pong")
@overloaded(pipe=Pipe.MTE3, dtypes=on(ARITHMETIC, WIDE))
def treduce(
    op: CallContext,
    group: Group,
    dst: GlobalTensor,
    acc: Tile,
    recv: Tile,
    pong: Tile | None,
    reduce_op: ReduceOpName = "Sum",
) -> None:
    """Combines the group's views into a local one, element by element. A second receiving tile may follow `recv`.

    ptile combines them in the group's order, and rounds at each step. A device starts from the root's view.
    """
    for member in group.tensors:
        _alike(op, member.view, dst.view)
    combine = _combining(_FOLDS[reduce_op], dst.view.dtype)
    delivery = Deliver(Pipe.MTE3, _local(op, dst.view, "the result", written=True), (*_members(op, group),), combine)
    _through(op, dst.view, [delivery], acc, recv, pong)


@PtoSpelling(
    "scratch workspace:pointer ->",
    (Attribute("sync_id", "sync_id", I32),),
    _CALLED,
    name="comm.build_async_session",
    result=SESSION,
)
@obeying(rules.SESSION_FLAG)
@instruction(pipe=Pipe.S, result="int")
def build_async_session(op: CallContext, scratch: Tile, workspace: GlobalTensor, sync_id: Value = 0) -> None:
    """Returns the session that asynchronous copies need. A device keeps its queue in `workspace`.

    A device drains every pipe here. It overwrites `scratch` whenever it starts or awaits a copy of the session.
    """
    op.placed(scratch, TileType.Vec)
    op.require(all_of(sync_id >= 0, sync_id < 8), "flag", "there is no flag id {}", sync_id, fix="use 0 to 7")
    op.scratch(scratch, scratch.nbytes)
    sessions = op.state.latched.setdefault(_SESSIONS, [])
    op.answer = len(sessions)
    sessions.append(
        (scratch, sync_id if isinstance(sync_id, int) else op.state.register((_SESSIONS, op.answer), sync_id))
    )
    if op.on_device:
        op.steps += [Order("handshake", (Pipe.MTE3, Pipe.MTE2), sync_id, amid=True), _DRAIN]


def _use_session(op: CallContext, session: Value, *flags: tuple[Pipe, Pipe], drains: bool) -> None:
    """What a device does with the scratch tile and the flag id of a session. Two flags carry data through the tile."""
    if not op.on_device:
        return
    for number, (scratch, sync_id) in enumerate(op.state.latched.get(_SESSIONS, ())):
        size = select(session == number, scratch.nbytes if len(flags) > 1 else _QUEUE_WORD, 0)
        op.steps += [Order("handshake", flag, sync_id, session == number, amid=True) for flag in flags]
        op.steps.append(Stage(Pipe.S, (), (flat(TileType.Vec, u8, op.addr(scratch), size, scratch),)))
    op.steps += [_DRAIN] * drains


def _start_copy(op: CallContext, dst: GlobalTensor, src: GlobalTensor, session: Value, puts: bool) -> None:
    source = src.view
    to = replace(dst.view, shape=source.shape, strides=source.strides, limits=(), raw=True)  # as much as is written
    _alike(op, to, source)
    for view in (dst.view, src.view):
        dense: Value = 1
        for size, stride in zip(view.shape[::-1], view.strides[::-1]):
            message = "an asynchronous copy takes contiguous views, and `{}` has a stride of {} for {}"
            fits = any_of(stride == dense, size <= 1) if view.layout == Layout.ND else same(size, 1)
            op.require(fits, "operand", message, view.source.name, stride, dense, fix="use tput or tget")
            dense = dense * size
    message, fix = "`{}` has {} elements, too few for the {} of the source", "slice them alike"
    op.require(dst.size >= src.size, "operand", message, dst.view.source.name, dst.size, src.size, fix=fix)
    if not dst.view.raw:
        _far(op, dst.view)  # a slice stays inside its tensor
    if puts:
        written, read = _far(op, to, written=True), _local(op, source, "the source")
    else:
        written, read = _local(op, to, "the destination", written=True), _far(op, source)
    if puts and op.on_a5:
        _use_session(op, session, (Pipe.MTE2, Pipe.MTE3), (Pipe.MTE3, Pipe.MTE2), drains=False)
    else:
        op.steps += [_DRAIN] * op.on_device
        _use_session(op, session, (Pipe.MTE3, Pipe.MTE2), drains=True)
    op.answer = event = op.state.count("asynchronous copies")
    op.steps.append(Deliver(Pipe.SDMA, written, (read,), event=event))


@PtoSpelling(f"dst:flat src:flat session:{SESSION} ->", format=_CALLED, name="comm.tput_async", result=EVENT)
@obeying(rules.ONE_LINE, rules.SESSION_FLAG)
@instruction(pipe=Pipe.SDMA, result="int")
def tput_async(op: CallContext, dst: GlobalTensor, src: GlobalTensor, session: Value) -> None:
    """Starts to copy a contiguous local view to any rank, and returns an event. No flag or barrier waits for it.

    `dst` may be the longer. A2A3 drains every pipe first. A5 does not, and passes the data through the scratch tile.
    """
    _start_copy(op, dst, src, session, puts=True)


@PtoSpelling(f"dst:flat src:flat session:{SESSION} ->", format=_CALLED, name="comm.tget_async", result=EVENT)
@obeying(rules.ONE_LINE, rules.SESSION_FLAG)
@instruction(pipe=Pipe.SDMA, result="int")
def tget_async(op: CallContext, dst: GlobalTensor, src: GlobalTensor, session: Value) -> None:
    """Starts to copy a contiguous view on any rank to a local one, and returns an event.

    `dst` may be the longer. A device drains every pipe first.
    """
    _start_copy(op, dst, src, session, puts=False)


@PtoSpelling(f"event:{EVENT} session:{SESSION} ->", format=_CALLED, name="comm.wait_async_event", result="i1")
@instruction(pipe=Pipe.S, result="bool")
def wait_async_event(op: CallContext, event: Value, session: Value) -> None:
    """Waits for an asynchronous copy, and for those that the core started before it. Returns True."""
    started = op.state.count("asynchronous copies", advance=False)
    fix = "pass what tput_async or tget_async returned"
    op.require(all_of(event >= 0, event < started), "operand", "{} is no copy's event", event, fix=fix)
    _use_session(op, session, drains=op.on_a2a3)
    op.steps.append(AwaitCopies(Pipe.S, event))
    op.answer = True


@PtoSpelling(f"event:{EVENT} session:{SESSION} ->", format=_CALLED, name="comm.test_async_event", result="i1")
@instruction(pipe=Pipe.S, result="bool")
def test_async_event(op: CallContext, event: Value, session: Value) -> None:
    """Returns whether an asynchronous copy is complete. In ptile it always is."""
    wait_async_event.forms[0].meaning(op, event, session)


def _check_words(op: CallContext, signal: GlobalTensor, value: Value) -> None:
    if signal.view.dtype is not i32:
        op.refuse("the signal `{}` is {}", signal.view.source.name, signal.view.dtype, fix="make it i32")
    fits = all_of(value >= i32.lowest, value <= i32.highest)
    op.require(fits, "operand", "the value {} does not fit i32", value, fix="use a smaller one")


@PtoSpelling(
    "signal:single value:i32 ->",
    (Attribute("notifyOp", "notify_op", "#pto<notify_op {}>", always=True),),
    _SIGNAL,
    name="comm.tnotify",
)
@obeying(rules.SIGNALS_FIRST)
@instruction(pipe=Pipe.S)
def tnotify(op: CallContext, signal: GlobalTensor, value: Value, notify_op: NotifyOpName = "AtomicAdd") -> None:
    """Adds to one i32 on any rank, or sets it. It runs on S, so order the transfers that it announces before it.

    It drains every pipe, but only after it has signalled.
    """
    _check_words(op, signal, value)
    word = _far(op, signal.view)
    message = "the signal has {} elements"
    op.require(signal.size == 1, "operand", message, signal.size, fix="pass one, as in signals[k : k + 1]")
    op.steps += [Notify(Pipe.S, word, value, notify_op == NotifyOp.AtomicAdd), _DRAIN]


def _poll(op: CallContext, signal: GlobalTensor, value: Value, cmp: str) -> None:
    _check_words(op, signal, value)
    words = _local(op, signal.view, "a signal that is awaited").access
    op.steps.append(Poll(False, Pipe.S, -1, words=words, comparison=WaitCmp(cmp), value=value, target=op.result))


@PtoSpelling("signal:fixed value:i32 ->", (_TEST,), _SIGNAL, name="comm.twait")
@instruction(pipe=Pipe.S)
def twait(op: CallContext, signal: GlobalTensor, value: Value, cmp: WaitCmpName = "GE") -> None:
    """Holds up the core until the comparison with `value` holds for every element of a local i32 view."""
    _poll(op, signal, value, cmp)


@PtoSpelling("signal:fixed value:i32 ->", (_TEST,), f"{_SIGNAL} -> !", name="comm.ttest", result="i1")
@instruction(pipe=Pipe.S, result="bool")
def ttest(op: CallContext, signal: GlobalTensor, value: Value, cmp: WaitCmpName = "GE") -> None:
    """Returns whether the condition of `twait` holds, without waiting."""
    _poll(op, signal, value, cmp)
