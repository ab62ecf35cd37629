"""FIFOs between the cube core and the vector cores. Each core declares its own end, and buffer names pair them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ptile.errors import PtileError
from ptile.ir.expr import Value
from ptile.ir.fifo import Fifo
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.isa.control import fifo as instructions
from ptile.machine.dtypes import u8
from ptile.machine.enums import TileSplitAxis, TileType
from ptile.machine.layouts import TileSpec
from ptile.pto.reader.state import FunctionReader, Reader, Reserved, handles
from ptile.pto.reader.tiles import declare, declared
from ptile.pto.syntax.scanner import Source
from ptile.pto.syntax.tree import SyntaxOperation, ValueUse
from ptile.pto.syntax.types import SPACES

_PER_CORE = ("pto.aic_initialize_pipe", "pto.aiv_initialize_pipe")
INITIALIZERS = (*_PER_CORE, "pto.initialize_l2l_pipe", "pto.initialize_l2g2l_pipe")
_DIRECTIONS = {1: "DIR_C2V", 2: "DIR_V2C", 3: "DIR_BOTH"}
_SLOTS = {1: 8, 2: 8, 3: 4}  # where the file does not say
_CUBE_END = ("pto.tpush_to_aiv", "pto.tpop_from_aiv", "pto.tfree_from_aiv")
_VECTOR_END = ("pto.tpush_to_aic", "pto.tpop_from_aic", "pto.tfree_from_aic")
_BY_HANDLE = ("pto.tpush", "pto.tpop", "pto.tfree")


def _address_roles(op: SyntaxOperation) -> list[str | None]:
    """The operands that place the slots from cube to vector, and those from vector to cube."""
    mask = op.get("dir_mask", int)
    if mask not in _DIRECTIONS:
        raise PtileError("operand", f"there is no dir_mask {mask}", "use 1 (cube to vector), 2 (the reverse) or 3")
    roles = ("c2v_consumer_buf", "v2c_consumer_buf") if op.name in _PER_CORE else ("local", ("local", "peer")[mask > 2])
    return [role if mask & bit else None for role, bit in zip(roles, (1, 2))]


def _buffer_key(op: SyntaxOperation, function: FunctionReader) -> tuple[str, str]:
    return function.name if op.name == "pto.reserve_buffer" else op.get("peer_func", str), op.get("name", str)


@dataclass
class _Pair:
    ends: list[SyntaxOperation] = field(default_factory=list)
    unsplit: set[bool] = field(default_factory=set)  # what its declarations and its uses say


def _ends(function: FunctionReader) -> Iterator[tuple[SyntaxOperation, tuple[Any, ...], SyntaxOperation]]:
    """Each declaration or use of a FIFO, with the reserved buffers that the FIFO lies in, and its declaration."""
    buffers: dict[str, tuple[str, str]] = {}
    declarations: dict[str, tuple[tuple[Any, ...], SyntaxOperation]] = {}
    for op in function.operations:
        names = {role: use.name for role, uses in op.operands.items() for use in uses if isinstance(use, ValueUse)}
        handle = ""
        if op.name in ("pto.reserve_buffer", "pto.import_reserved_buffer") and op.results:
            buffers[op.results[0]] = _buffer_key(op, function)
        elif op.name in INITIALIZERS:
            key = tuple(buffers.get(names.get(role, "")) for role in _address_roles(op) if role)
            handle = op.results[0] if op.results else op.name
            declarations[handle] = key, op
        elif op.name in (*_CUBE_END, *_VECTOR_END, *_BY_HANDLE):
            handle = names.get("pipe", _PER_CORE[op.name in _VECTOR_END])
        if handle in declarations:
            yield op, *declarations[handle]


def pair_ends(source: Source, functions: Iterable[FunctionReader]) -> dict[SyntaxOperation, int]:
    """The first flag of each FIFO that names none. Refuses ends that do not belong together."""
    pairs: dict[tuple[Any, ...], _Pair] = {}
    for function in functions:
        for op, key, declaration in _ends(function):
            if "flag_base" in declaration.attributes:
                continue
            if None in key and declaration.name not in _PER_CORE:
                message = "this FIFO has neither a `flag_base` nor a reserved buffer to find its other end by"
                raise source.error(op.offset, message, "give it either", "operand")
            pair = pairs.setdefault(key, _Pair())
            pair.ends += [op] * (op is declaration)
            if op is not declaration or "nosplit" in op.attributes:
                pair.unsplit.add(op.get("nosplit", bool) if op is declaration else op.get("split", int) == 0)
            if len(pair.unsplit) > 1:
                message = "one FIFO is used both split and unsplit"
                raise source.error(op.offset, message, "make `split` and `nosplit` agree at both its ends", "operand")
    bases: dict[SyntaxOperation, int] = {}
    flag = 0
    for pair in pairs.values():
        if len(pair.ends) != 2:
            message = f"this FIFO is initialised {len(pair.ends)} times, and it has two ends"
            raise source.error(pair.ends[0].offset, message, "initialise it once on each kind of core", "operand")
        bases |= dict.fromkeys(pair.ends, flag)
        flag += 4 if pair.ends[0].attributes["dir_mask"] == 3 else 2
    return bases


def reserve_buffers(r: Reader, functions: Mapping[str, FunctionReader], reached: Iterable[FunctionReader]) -> None:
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
    role = "gm_slot_buffer" if op.name in _PER_CORE else "gm"
    gm = r.one(op, role, GlobalTensor) if op.operands.get(role) else None
    direction = _DIRECTIONS[mask] + "_GM" * (role == "gm" and gm is not None and r.target.name == "a5")
    slots, flag = op.get("slot_num", int, _SLOTS[mask]), op.get("flag_base", int, r.flag_bases.get(op))
    size, local = op.get("slot_size", int), op.get("local_slot_num", int, slots) if role == "gm" and gm else slots
    c2v, v2c = (_slots(r, op, given, loc, size * local) for given, loc in zip(roles, (TileType.Vec, TileType.Mat)))
    fifo = Fifo(flag, direction, size, slots, gm=gm, local_slot_num=local, c2v_addr=c2v, v2c_addr=v2c)
    if fifo.gm is not None:
        count = fifo.slot_size * slots * (1 + fifo.both_ways) * 8 // fifo.gm.view.dtype.bits
        r.views.append(replace(fifo.gm.view, shape=(count,), strides=(1,)))
    if op.name not in _PER_CORE:
        return fifo
    r.pipes[r.core] = fifo
    return None


@handles(*_CUBE_END, *_VECTOR_END, *_BY_HANDLE)
def _use(r: Reader, op: SyntaxOperation) -> Tile | None:
    core = "cube" if op.name in _CUBE_END else "vector"
    if op.name not in _BY_HANDLE and (r.core != core or r.core not in r.pipes):
        fix = f"use it in {core} code, after `{_PER_CORE[core == 'vector']}`"
        raise PtileError("operand", f"`{op.name}` has no FIFO here", fix)
    fifo = r.one(op, "pipe", Fifo) if op.name in _BY_HANDLE else r.pipes[r.core]
    splits, number = list(TileSplitAxis), op.get("split", int)
    if not 0 <= number < len(splits):
        raise PtileError("operand", f"there is no split {number}", "use 0 (none), 1 (by rows) or 2 (by columns)")
    if "tfree" in op.name:
        instructions.tfree(fifo, split=splits[number])
        return None
    tile = declared(r, op) if "tpop_from" in op.name else r.one(op, "tile", Tile)
    (instructions.tpush if "tpush" in op.name else instructions.tpop)(fifo, tile, split=splits[number])
    return tile if "tpop_from" in op.name else None
