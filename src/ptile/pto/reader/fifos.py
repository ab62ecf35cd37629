"""FIFOs between the cube core and the vector cores. Each core declares its own end, and buffer names pair them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ptile.errors import PtileError
from ptile.ir.expr import Value
from ptile.ir.fifo import Fifo
from ptile.ir.program import SUBBLOCK_IDX, CoreKind
from ptile.ir.records import Frozen
from ptile.ir.tensor import GlobalTensor, View, dense_strides
from ptile.ir.tile import Tile
from ptile.isa.control import fifo as instructions
from ptile.isa.cube import fixpipe
from ptile.isa.declare.table import TABLE
from ptile.machine.dtypes import u8
from ptile.machine.enums import Direction, TileSplitAxis, TileType
from ptile.machine.layouts import TileSpec
from ptile.pto.reader.state import FifoEnd, FifoPair, PtoFunction, Reader, Reserved, handles
from ptile.pto.reader.tiles import declare, declared
from ptile.pto.spelling import EPILOGUE, FRONTEND_ID, PUSH_OPTIONS, SLOT_STRIDES, is_scaled
from ptile.pto.syntax.scanner import Source
from ptile.pto.syntax.tree import SyntaxOperation, ValueUse
from ptile.pto.syntax.types import SPACES, Shaped, TileBuf, Type

_PER_CORE = ("pto.aic_initialize_pipe", "pto.aiv_initialize_pipe")
INITIALIZERS = (*_PER_CORE, "pto.initialize_l2l_pipe", "pto.initialize_l2g2l_pipe")
_DIRECTIONS = {1: "DIR_C2V", 2: "DIR_V2C", 3: "DIR_BOTH"}
_SLOTS = {1: 8, 2: 8, 3: 4}  # where the file does not say
_CUBE_END = ("pto.tpush_to_aiv", "pto.tpop_from_aiv", "pto.tfree_from_aiv", "pto.talloc_to_aiv")
_VECTOR_END = ("pto.tpush_to_aic", "pto.tpop_from_aic", "pto.tfree_from_aic", "pto.talloc_to_aic")
_BY_HANDLE = ("pto.tpush", "pto.tpop", "pto.tfree", "pto.talloc")


def _id(op: SyntaxOperation) -> int:
    return op.get("id" if "id" in op.attributes else FRONTEND_ID, int, 0)


def _slot_count(op: SyntaxOperation) -> int:
    return op.get("slot_num", int, _SLOTS[op.get("dir_mask", int)])


def is_for_first_core(r: Reader, op: SyntaxOperation) -> bool:
    """On A5, PTOAS keeps the second vector core out of code that uses an unsplit FIFO and never asks which it is."""
    if r.target.name != "a5" or r.is_emitted:
        return False
    operations = list(op.walk())
    is_unsplit = any(x.name in (*_VECTOR_END, *_BY_HANDLE) and x.attributes.get("split") == 0 for x in operations)
    return is_unsplit and not any(x.name.startswith("pto.get_subblock_") for x in operations)


def _address_roles(op: SyntaxOperation) -> list[str | None]:
    """The operands that place the slots from cube to vector, and those from vector to cube."""
    mask = op.get("dir_mask", int)
    if mask not in _DIRECTIONS:
        raise PtileError("operand", f"there is no dir_mask {mask}", "use 1 (cube to vector), 2 (the reverse) or 3")
    roles = ("c2v_consumer_buf", "v2c_consumer_buf") if op.name in _PER_CORE else ("local", ("local", "peer")[mask > 2])
    return [role if mask & bit else None for role, bit in zip(roles, (1, 2))]


def _buffer_key(op: SyntaxOperation, function: PtoFunction) -> tuple[str, str]:
    return function.name if op.name == "pto.reserve_buffer" else op.get("peer_func", str), op.get("name", str)


def _ends(function: PtoFunction) -> Iterator[tuple[SyntaxOperation, tuple[Any, ...], SyntaxOperation]]:
    """Each declaration or use of a FIFO, with what identifies the FIFO, and its declaration.

    That is the reserved buffers that it lies in, or its id if it has only global memory.
    """
    buffers: dict[str, tuple[str, str]] = {}
    declarations: dict[object, tuple[tuple[Any, ...], SyntaxOperation]] = {}
    for op in function.operations:
        names = {role: use.name for role in op.operands for use in op.uses(role)}
        handle: object = None
        if op.name in ("pto.reserve_buffer", "pto.import_reserved_buffer") and op.results:
            buffers[op.results[0]] = _buffer_key(op, function)
        elif op.name in INITIALIZERS:
            roles = [role for role in _address_roles(op) if role in names]
            key = tuple(buffers.get(names[role]) for role in roles if role) or (_id(op), op.attributes["dir_mask"])
            handle = op.results[0] if op.results else (op.name, _id(op))
            declarations[handle] = key + (_id(op),) * (None in key), op
        elif op.name in (*_CUBE_END, *_VECTOR_END, *_BY_HANDLE):
            handle = names.get("pipe", (_PER_CORE[op.name in _VECTOR_END], _id(op)))
        if handle in declarations:
            yield op, *declarations[handle]


def pair_ends(source: Source, functions: Iterable[PtoFunction]) -> dict[SyntaxOperation, FifoPair]:
    """The FIFO of each declaration. Gives flags to those that name none, and refuses ends that do not match."""
    pairs: dict[tuple[Any, ...], FifoPair] = {}
    for function in functions:
        for op, key, declaration in _ends(function):
            is_numbered = "flag_base" in declaration.attributes
            if None in key and declaration.name not in _PER_CORE and not is_numbered:
                message = "this FIFO has neither a `flag_base` nor a reserved buffer to find its other end by"
                raise source.error(op.offset, message, "give it either", "operand")
            pair = pairs.setdefault((declaration.get("flag_base", int),) if is_numbered else (*key, ""), FifoPair())
            pair.ends += [op] * (op is declaration)
            types = (*op.types, *(use.type for use in op.uses("tile")))
            pair.is_signed &= not any(isinstance(type, TileBuf) and type.spec.dtype is u8 for type in types)
            if not is_numbered and (op is not declaration or "nosplit" in op.attributes):
                pair.unsplit.add(op.get("nosplit", bool) if op is declaration else op.get("split", int) == 0)
            if len(pair.unsplit) > 1:
                message = "one FIFO is used both split and unsplit"
                raise source.error(op.offset, message, "make `split` and `nosplit` agree at both its ends", "operand")
    flag = 0
    for pair in sorted(pairs.values(), key=lambda pair: _id(pair.ends[0])):
        if "flag_base" not in pair.ends[0].attributes:
            _check_ends(source, pair.ends)
            pair.flag_base = flag
            flag += 4 if pair.ends[0].attributes["dir_mask"] == 3 else 2
    return {end: pair for pair in pairs.values() for end in pair.ends}


def _check_ends(source: Source, ends: list[SyntaxOperation]) -> None:
    if len(ends) != 2:
        message = f"this FIFO is initialised {len(ends)} times, and it has two ends"
        raise source.error(ends[0].offset, message, "initialise it once on each kind of core", "operand")
    for key in ("dir_mask", "slot_size", "slot_num", EPILOGUE):
        first, second = (op.attributes.get(key, _slot_count(op) if key == "slot_num" else None) for op in ends)
        if first != second:
            message = f"the two ends of this FIFO differ in `{key}`"
            raise source.error(
                ends[1].offset, message, f"give it the value of line {source.line(ends[0].offset)}", "operand"
            )


def reserve_buffers(r: Reader, functions: Mapping[str, PtoFunction], reached: Iterable[PtoFunction]) -> None:
    """Declares each buffer ahead of the sections, as both kinds of core need its address."""
    ops = ((op, f) for f in reached for op in f.operations if op.name.endswith(("reserve_buffer", "reserved_buffer")))
    wanted = {_buffer_key(op, function) for op, function in ops}
    for function in functions.values():
        for op in function.operations:
            if op.name == "pto.reserve_buffer" and (key := _buffer_key(op, function)) in wanted:
                r.location = r.place(op)
                size, loc = op.get("size", int), SPACES.get(op.get("location", str))
                if loc is None or size < 1 or key in r.reserved:
                    message = f"`{key[1]}` needs a positive size, a local buffer and a name of its own"
                    raise PtileError("operand", message, "correct the reservation")
                base = None if op.get("auto", bool) else op.get("base", int)
                r.reserved[key] = Reserved(declare(r, TileSpec(u8, 1, size, loc), (1, size), base), base)
                r.builder.name_tile(r.reserved[key].tile, key[1])


@handles("pto.reserve_buffer", "pto.import_reserved_buffer")
def _buffer(r: Reader, op: SyntaxOperation) -> Reserved:
    key = _buffer_key(op, r.frames[-1].function)
    if key not in r.reserved:
        raise PtileError("operand", f"`@{key[0]}` reserves no buffer `{key[1]}`", "check both names")
    return r.reserved[key]


def _slots(r: Reader, op: SyntaxOperation, role: str | None, loc: TileType, size: int) -> Tile | Value | None:
    """Where one direction's slots lie. Both ends get the same tile, so that the checker knows them for one."""
    if role is None:
        return None
    given = [r.lookup(use)[0] for use in op.operands.get(role, ())]
    if given and isinstance(given[0], Reserved):
        return given[0].tile
    addr, spec = r.scalar(op, role), TileSpec(u8, 1, size, loc)
    if not isinstance(addr, int) or size < 1:
        return addr
    if (spec, addr) not in r.slots:
        with r.builder.outermost():
            r.slots[spec, addr] = declare(r, spec, (1, size), addr)
    return r.slots[spec, addr]


@handles(*INITIALIZERS)
def _initialize(r: Reader, op: SyntaxOperation) -> Fifo | None:
    roles, mask = _address_roles(op), op.get("dir_mask", int)
    role = next((role for role in ("gm", "gm_slot_tensor", "gm_slot_buffer") if op.operands.get(role)), None)
    gm = r.one(op, role, GlobalTensor) if role else None
    is_global = r.target.name == "a2a3" or role in ("gm", "gm_slot_tensor")
    direction = _DIRECTIONS[mask] + "_GM" * (is_global and r.target.name == "a5")
    slots, size, flag = _slot_count(op), op.get("slot_size", int), op.get("flag_base", int, r.pairs[op].flag_base)
    local = op.get("local_slot_num", int, slots) if is_global else slots
    if not 1 <= local <= max(slots, 1) and op.name in _PER_CORE:
        raise PtileError("operand", f"a FIFO of {slots} slots cannot have {local} local ones", "use no more than that")
    places: list[Tile | Value | None] = [0, 0]
    if is_global and not any(op.operands.get(given) for given in roles if given):
        local = 0  # only views are popped
    else:
        places = [_slots(r, op, given, loc, size * local) for given, loc in zip(roles, (TileType.Vec, TileType.Mat))]
    fifo = Fifo(
        flag,
        Direction.parse(direction),
        size,
        slots,
        gm=gm,
        local_slot_num=local,
        c2v_addr=places[0],
        v2c_addr=places[1],
    )
    if fifo.gm is not None:
        count = fifo.slot_size * slots * (1 + fifo.both_ways) * 8 // fifo.gm.view.dtype.bits
        r.views.append(replace(fifo.gm.view, shape=(count,), strides=(1,)))
    if waiting := r.unpaired.get((r.pairs[op], "vector" if r.core == "cube" else "cube")):
        fifo.identity = waiting.pop(0)
    else:
        r.unpaired.setdefault((r.pairs[op], r.core), []).append(fifo)
    r.ends[fifo] = end = FifoEnd(fifo, op, gm if role and isinstance(r.type_of(op, role), Shaped) else None)
    _epilogue(op)
    if op.name in _PER_CORE or FRONTEND_ID in op.attributes:
        if op.name in _PER_CORE and r.pipes.get((r.core, _id(op)), end).op is not op:
            raise PtileError("operand", f"two FIFOs of this core have the id {_id(op)}", "give each an `id` of its own")
        r.pipes[r.core, _id(op)] = end
    return None if op.name in _PER_CORE else fifo


def _epilogue(op: SyntaxOperation) -> dict[str, str]:
    """The options of `tpush` that a FIFO's declaration gives."""
    if EPILOGUE not in op.attributes:
        return {}
    if op.attributes["dir_mask"] != 1:
        raise PtileError("operand", f"only a FIFO from cube to vector has an `{EPILOGUE}`", "use dir_mask = 1")
    options: dict[str, str] = {}
    for key, words in PUSH_OPTIONS.items():
        if (word := str(op.get(EPILOGUE, dict).get(key))) not in words:
            raise PtileError("operand", f"a push cannot have the {key} {word:.40}", f"use one of: {', '.join(words)}")
        options[key] = words[word]
    return options


def _named_end(r: Reader, op: SyntaxOperation, core: CoreKind) -> FifoEnd:
    if r.core != core or (core, _id(op)) not in r.pipes:
        fix = f"use it in {core} code, after a `{_PER_CORE[core == 'vector']}` with the id {_id(op)}"
        raise PtileError("operand", f"`{op.name}` has no FIFO here", fix)
    return r.pipes[core, _id(op)]


def _has_several_scales(r: Reader) -> bool:
    """Each FIFO has its own scale, and a device has one register, which is then set anew for each push."""
    return len({_id(end) for end in r.pairs if is_scaled(_epilogue(end).get("quant", "NoQuant"))}) > 1


def _latch(r: Reader, end: FifoEnd) -> None:
    if isinstance(scale := r.scales[_id(end.op)], Tile):
        fixpipe.set_quant_vector(scale)
    else:
        fixpipe.set_quant_scalar(scale, signed=r.pairs[end.op].is_signed)


@handles("pto.set_quant_scalar", "pto.set_quant_vector")
def _set_scale(r: Reader, op: SyntaxOperation) -> None:
    end, by_column = _named_end(r, op, "cube"), op.name.endswith("vector")
    quant = _epilogue(end.op).get("quant", "NoQuant")
    if not is_scaled(quant) or quant.startswith("V") != by_column:
        raise PtileError("operand", f"`{op.name}` does not suit a FIFO that pushes by {quant}", f"see its `{EPILOGUE}`")
    r.scales[_id(op)] = r.one(op, "value", Tile) if by_column else r.scalar(op, "value", "float")
    if not _has_several_scales(r):
        _latch(r, end)


class SlotView(Frozen):
    """The result of `declare_global`, until `talloc` or `tpop` points it at a slot."""


@handles("pto.declare_global")
def _declare_view(r: Reader, op: SyntaxOperation) -> SlotView:
    return SlotView()


def _stated_strides(r: Reader, entry: ValueUse, rank: int) -> tuple[int, ...]:
    """Those of the `declare_global` that made a view, which is the last of that name above its use."""
    made = (op for op in r.frames[-1].function.operations if entry.name in op.results and op.offset < entry.offset)
    strides = next((op.get(SLOT_STRIDES, list, []) for op in reversed([*made])), [])
    return tuple(strides) if len(strides) == rank and all(type(n) is int for n in strides) else ()


def _model(r: Reader, op: SyntaxOperation, end: FifoEnd, type: Type) -> GlobalTensor:
    """A view of the type. Its strides are those of its own declaration, or without one those of its FIFO's."""
    if not isinstance(type, Shaped) or None in type.shape or end.fifo.gm is None:
        fix = "give the FIFO a `gm_slot_tensor`, and the slot a view of constant shape"
        raise PtileError("operand", f"`{op.name}` cannot give {type} from {end.fifo}", fix)
    shape = tuple(size or 0 for size in type.shape)
    strides = dense_strides(shape)
    if op.name in _BY_HANDLE:
        strides = _stated_strides(r, op.uses("tile", "pipe")[0], len(shape)) or strides
    if end.model is not None and end.model.ndim == len(shape):
        strides = strides if op.name in _BY_HANDLE else end.model.view.strides
        if any(isinstance(whole, int) and size > whole for size, whole in zip(shape, end.model.shape)):
            message = f"a slot has the shape {list(end.model.shape)}, and `{op.name}` takes it as {type}"
            raise PtileError("operand", message, "give it the type of the view that the FIFO is declared with")
    return GlobalTensor.of(View(end.fifo.gm.view.source, type.dtype, 0, shape, strides, raw=True))


@handles(*_CUBE_END, *_VECTOR_END, *_BY_HANDLE)
def _use(r: Reader, op: SyntaxOperation) -> Tile | GlobalTensor | None:
    entries = op.uses("tile", "pipe")
    if op.name in _BY_HANDLE:
        end = r.ends[r.one(replace(op, operands={"pipe": [*entries[-1:]]}), "pipe", Fifo)]
        entries.pop()
    else:
        end = _named_end(r, op, "cube" if op.name in _CUBE_END else "vector")
    splits, number = list(TileSplitAxis), op.get("split", int)
    if not 0 <= number < len(splits):
        fix = "use 0 (none), 1 (by rows), 2 (by columns), or 3 or 4 for an odd number of those"
        raise PtileError("operand", f"there is no split {number}", fix)
    half = next((given for given in r.integers(op, "subblock") if given is not SUBBLOCK_IDX), None)
    action, fifo, split = op.name.removeprefix("pto.").partition("_")[0], end.fifo, splits[number]
    entry = r.value(entries[0]) if entries else None
    if isinstance(entry, SlotView) and action in ("tpush", "tfree"):  # they only signal, and need no address
        entry = _model(r, op, end, r.lookup(entries[0])[1])
    if action == "tfree":
        instructions.tfree(fifo, entry if isinstance(entry, GlobalTensor) else None, split=split)
        return None
    if action == "tpush":
        options: dict[str, Any] = {**_epilogue(end.op), **({} if half is None else {"subblock": half})}
        if is_scaled(options.get("quant", "NoQuant")) and _id(end.op) not in r.scales:
            fix = f"put a `pto.set_quant_scalar` or `pto.set_quant_vector` with the id {_id(end.op)} before it"
            raise PtileError("operand", f"`{op.name}` quantises, and has no scale", fix)
        if _has_several_scales(r) and is_scaled(options.get("quant", "NoQuant")):
            _latch(r, end)
        instructions.tpush(fifo, entry, split=split, **options)
        return None
    type = r.lookup(entries[0])[1] if entries else op.types[0] if op.types else ""
    if action == "tpop" and not (isinstance(type, Shaped) and type.loc is None):
        instructions.tpop(fifo, tile := entry or declared(r, op), split=split, subblock=half)
        return None if entry else tile
    view: GlobalTensor = TABLE[action](fifo, _model(r, op, end, type), split=split)
    if entries:
        r.rebind(entries[0], view)
    return None if entries else view
