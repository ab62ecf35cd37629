"""What PTOAS's verifier asks of an operation beyond what the device needs. Such a file would not compile.

The rules look only at the types that are written, as PTOAS does. The reader refuses a file that breaks one, and the
writer says where its own text does.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ptile.isa.declare.spelling import Handlers
from ptile.machine.dtypes import FLOATS, FP4
from ptile.machine.enums import TileType
from ptile.machine.layouts import MX_GROUP
from ptile.machine.targets import A2A3, A5, Target
from ptile.pto.scratch import SOURCES, need_of, wraps_through_scratch
from ptile.pto.syntax.tree import SyntaxOperation
from ptile.pto.syntax.types import Extent, Shaped, TileBuf

Broken = Iterator[tuple[SyntaxOperation, str]]
"""Each operation that breaks a rule, with the rule."""


class WrittenTiles(NamedTuple):
    """An operation, with the types of the tiles among its inputs and of its first output.

    `is_placed` says that the file gives addresses, so that PTOAS cannot add a tile.
    """

    op: SyntaxOperation
    target: Target
    is_placed: bool
    ins: list[TileBuf]
    dst: TileBuf


_OF_TILES = Handlers[Callable[[WrittenTiles], Iterable[str]]]()  # for instructions that write a tile
_OF_OTHERS = Handlers[Callable[[SyntaxOperation, Target], Iterator[str]]]()
_WITH_SCRATCH = {f"pto.{name}" for name in (*SOURCES, "tmrgsort", "tquant")}
_LOGICAL = "pto.ptodsl.logical_name"
_SHARED_PIPES = ("PIPE_S", "PIPE_MTE2", "PIPE_MTE3")  # both kinds of core have these


def is_checked(name: str) -> bool:
    return name in _OF_TILES or name in _OF_OTHERS or name in _WITH_SCRATCH


def broken_rules(module: SyntaxOperation, target: Target, is_level_3: bool = False) -> Broken:
    operations = list(module.walk()) if target.is_device else []
    is_placed = any(op.name == "pto.alloc_tile" and op.operands.get("addr") for op in operations)
    for op in operations:
        if op.name in _OF_OTHERS:
            yield from ((op, rule) for rule in _OF_OTHERS[op.name](op, target))
        elif is_checked(op.name):
            ins, outs = ([x.type for x in op.uses(role) if isinstance(x.type, TileBuf)] for role in ("ins", "outs"))
            for dst in outs[:1]:
                written = WrittenTiles(op, target, is_placed, ins, dst)
                yield from ((op, rule) for rule in _OF_TILES.get(op.name, lambda _: ())(written))
                yield from ((op, rule) for rule in (_of_scratch(written) if op.name in _WITH_SCRATCH else ()))
                if is_level_3 and _lacks_scratch(written):
                    yield op, "at level 3 it needs a scratch tile"


def _differ(a: tuple[Extent, ...], b: tuple[Extent, ...]) -> bool:
    return any(_below(x, y) or _below(y, x) for x, y in zip(a, b))


def _below(size: Extent, least: Extent) -> bool:
    return size is not None and least is not None and size < least


def _is_precise(x: WrittenTiles) -> bool:
    return x.op.attributes.get("precisionType") == "high_precision"


def _of_scratch(x: WrittenTiles) -> Iterator[str]:
    name, attributes = x.op.name.removeprefix("pto."), x.op.attributes
    outs = [use.type for use in x.op.uses("outs") if isinstance(use.type, TileBuf)]
    is_merge = name == "tmrgsort" and "no_tmp" not in attributes
    count = max(len(x.ins) - 1, 2) if is_merge else SOURCES.get(name, len(x.ins))
    tmp = next(iter(outs[1:] if name == "tquant" else x.ins[count:]), None)
    is_idle = {"tcolsum": not attributes.get("isBinary"), "tcvt": attributes.get("sat_mode", "OFF") != "OFF"}.get(name)
    if tmp and not is_idle and (name, len(outs)) != ("tgather", 2):
        if need := need_of(name, x.target, x.ins[:count], x.dst, tmp):
            yield from need.unmet(tmp, x.dst if need.like in (None, "dst") else x.ins[need.like == "indexes"])
        sized_by = {"tcolsum": x.ins[0], "tprelu": x.dst, "tcvt": x.dst}.get(name) if x.ins else None
        if need and sized_by and None in sized_by.valid:
            yield "with a scratch tile, its valid size must be constant"


def _lacks_scratch(x: WrittenTiles) -> bool:
    """Whether PTOAS would add a scratch tile, which it cannot where tiles have addresses. PyPTO leaves some out too."""
    if x.target is not A2A3 or len(x.ins) != SOURCES.get(x.op.name.removeprefix("pto.")):
        return False
    wraps = x.op.name == "pto.tcvt" and x.op.attributes.get("sat_mode", "OFF") == "OFF"
    return x.op.name == "pto.tci" or (wraps and wraps_through_scratch(x.ins[0].spec.dtype, x.dst.spec.dtype))


@_OF_TILES.of("pto.tpow", "pto.tpows")
def _power(x: WrittenTiles) -> Iterator[str]:
    scratch = x.ins[1 + (x.op.name == "pto.tpow") :]
    if x.target is A2A3 and _is_precise(x):
        yield "A2A3 has no high precision"
    if x.target is A2A3 and x.is_placed and not scratch and x.dst.spec.dtype.is_float:
        yield "where tiles have addresses, a power of floats needs its scratch tile"
    if scratch and x.dst.spec.dtype.is_integer:
        yield "a power of integers takes no scratch tile"


@_OF_TILES.of("pto.tgather")
def _gather(x: WrittenTiles) -> Iterator[str]:
    by_indices = len(x.ins) == len(x.op.uses("ins")) == 2 and len(x.op.uses("outs")) == 1
    if x.target is A2A3 and by_indices:
        yield "a gather by indices needs a scratch tile on A2A3"


@_OF_TILES.of("pto.mgather")
def _table_gather(x: WrittenTiles) -> Iterator[str]:
    if "coalesce" not in x.op.attributes:
        yield "it needs the attribute `coalesce`, as `#pto<coalesce row>` or `#pto<coalesce elem>`"


@_OF_TILES.of("pto.trowargmax", "pto.trowargmin", "pto.trowexpand", "pto.tgemv", "pto.tgemv.acc", "pto.tgemv.bias")
def _not_empty(x: WrittenTiles) -> Iterator[str]:
    """A `trowexpand` whose result has neither rows nor columns is meant to do nothing."""
    tiles = x.ins[:1] if "arg" in x.op.name else [x.dst]
    if any(0 in tile.valid for tile in tiles) and (x.op.name, x.dst.valid) != ("pto.trowexpand", (0, 0)):
        yield "a constant valid size must not be 0"


@_OF_TILES.of("pto.trsqrt", "pto.trowexpanddiv")
def _precise(x: WrittenTiles) -> Iterator[str]:
    if _is_precise(x) and len(x.ins) < 2 + (x.op.name == "pto.trowexpanddiv"):
        yield "high precision needs a scratch tile"


@_OF_TILES.of("pto.textract")
def _extract(x: WrittenTiles) -> Iterator[str]:
    if x.target is A5 and x.ins and x.ins[0].spec.loc == TileType.Vec:
        if x.dst.spec.dtype.is_integer and x.dst.spec.dtype.bits > 8:
            yield "on A5 it takes no integers of more than 8 bits from a `vec` tile"
        if x.dst.spec.loc == TileType.Vec and {x.ins[0].spec.layout, x.dst.spec.layout} != {"ND"}:
            yield "between `vec` tiles, both must be row-major and without fractals"


@_OF_TILES.of("pto.tcvt")
def _conversion(x: WrittenTiles) -> Iterator[str]:
    for src in x.ins[:1]:
        sizes = ((tile.spec.rows, tile.spec.cols, *tile.valid) for tile in (src, x.dst))
        if not FP4 & {src.spec.dtype, x.dst.spec.dtype} and _differ(*sizes):
            yield "the source and the result must have one shape and one valid size"


@_OF_TILES.of("pto.tquant")
def _quantisation(x: WrittenTiles) -> Iterator[str]:
    if x.target is A2A3 and x.ins and None in x.ins[0].valid and len(x.op.uses("outs", "tmp")) < 2:
        yield "a source whose valid size is not constant needs a scratch tile on A2A3"


@_OF_TILES.of("pto.tquant.mx")
def _groups(x: WrittenTiles) -> Iterator[str]:
    if x.ins and (x.ins[0].valid[x.op.attributes.get("grpAxis") != "axis0"] or 0) % MX_GROUP:
        yield f"the source must hold whole groups of {MX_GROUP}"


@_OF_OTHERS.of("pto.tprefetch_async", "pto.comm.tput_async", "pto.comm.tget_async")
@_OF_OTHERS.of("pto.comm.tnotify", "pto.comm.twait", "pto.comm.ttest")
def _views(op: SyntaxOperation, target: Target) -> Iterator[str]:
    for shape in (use.type.shape for use in op.uses() if isinstance(use.type, Shaped)):
        if None in shape:
            yield "its views must have constant shapes"
        elif op.name.endswith("async") and any(size != 1 for size in shape[:-1]):
            yield "its views must be single rows"


@_OF_OTHERS.of("pto.tprint")
def _print(op: SyntaxOperation, target: Target) -> Iterator[str]:
    if len(uses := op.uses("ins")) > 1 and not isinstance(uses[0].type, TileBuf):
        yield "only a tile is printed through `tmp`"


@_OF_OTHERS.of("pto.set_quant_vector")
def _scales(op: SyntaxOperation, target: Target) -> Iterator[str]:
    if target is A5 and any(isinstance(x.type, TileBuf) and x.type.spec.dtype not in FLOATS for x in op.uses()):
        yield "on A5 the tile of scales must be declared as f16, bf16 or f32"


@_OF_OTHERS.of("pto.reserve_buffer", "pto.alloc_multi_tile")
def _placement(op: SyntaxOperation, target: Target) -> Iterator[str]:
    if "pto.multi_buffer_addrs" in op.attributes or ("base" in op.attributes and op.attributes.get("auto")):
        yield "it gives addresses to what PTOAS is to place"


@_OF_OTHERS.of("func.func")
def _function(op: SyntaxOperation, target: Target) -> Iterator[str]:
    if "pto.tileop.helper" in op.attributes and any(x.name.endswith(("_flag", ".barrier")) for x in op.walk()):
        yield "a TileOp's helper cannot hold flags or barriers"
    made: set[str] = set()
    for inner in op.walk():
        if not inner.name.endswith("_scalar") and made and made.intersection(use.name for use in inner.uses()):
            yield f"`{inner.name}` takes the result of `pto.inttoptr`, which is only for scalar loads and stores"
        made = made.union(inner.results) if inner.name == "pto.inttoptr" else made.difference(inner.results)


def _members(module: SyntaxOperation, name: str) -> list[SyntaxOperation]:
    return [op for region in module.regions for op in region.operations if op.name == name]


def _shows_its_core(op: SyntaxOperation) -> bool:
    if op.name in ("pto.set_flag", "pto.wait_flag"):
        return op.attributes.get("src_pipe" if op.name == "pto.set_flag" else "dst_pipe") not in _SHARED_PIPES
    return op.name.startswith("pto.") or "pto.kernel_kind" in op.attributes


@_OF_OTHERS.of("builtin.module")
def _module(op: SyntaxOperation, target: Target) -> Iterator[str]:
    backend, children = op.attributes.get("pto.backend", "emitc"), _members(op, "builtin.module")
    if backend not in ("emitc", "vpto"):
        yield "`pto.backend` is `emitc` or `vpto`"
    if backend == "vpto" and not any(map(_shows_its_core, op.walk())):
        yield "for the `vpto` backend, it must have a `pto.kernel_kind`, or code that shows its core"
    if len({str(child.attributes.get("pto.backend", "emitc")) for child in children}) > 1:
        yield from _mixed_backends(op, children)


def _mixed_backends(module: SyntaxOperation, children: list[SyntaxOperation]) -> Iterator[str]:
    """Each inner module is compiled alone, with a copy of the functions whose buffers it imports."""
    if _members(module, "func.func"):
        yield "beside modules for different backends, it cannot hold functions"
    everyone = [function for child in children for function in _members(child, "func.func")]
    for child in children:
        own = _members(child, "func.func")
        logical = [str(f.attributes[_LOGICAL]) for f in own if _LOGICAL in f.attributes and not _is_private(f)]
        if len(set(logical)) < len(logical):
            yield f"two public functions of an inner module have one `{_LOGICAL}`"
        peers = [op.attributes.get("peer_func") for op in child.walk()]
        for peer in (f for f in everyone if f not in own and f.attributes.get("sym_name") in peers):
            if _is_private(peer) or any(op.name == "func.call" for op in peer.walk()):
                yield "a function whose buffer another module imports must be public, and call no other"


def _is_private(function: SyntaxOperation) -> bool:
    return function.attributes.get("sym_visibility") == "private"
