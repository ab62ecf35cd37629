"""The regular TileOps on one or two tensors. A member is a formula; its family supplies the operands and the checks.

They run on V, over the valid region of `dst`. A source covers that, or has the constant valid extent 1 along an axis,
which is then broadcast.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypedDict, TypeVar, Unpack

from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor
from ptile.isa.declare.table import TABLE, Support, on
from ptile.machine.dtypes import FLOATS, NONE, DTypes, boolean, f32, u8
from ptile.tileop.conversions import as_real, narrowed
from ptile.tileop.loops import repeats
from ptile.tileop.operands import element, has_valid, local, one_dtype, options, padded, target, tileop
from ptile.tileop.terms import Term, compute

Tmp = TileTensor | Tile | None
Body = Callable[..., None]  # of `dst`, the sources, the tile of `tmp` and the precision
F = TypeVar("F", bound=Callable[..., None])

REALS = on(FLOATS, generic=FLOATS)
TRUTHS = frozenset({boolean, u8})


class Hints(TypedDict, total=False):
    """The options of most elementwise TileOps."""

    precision: str
    last_use: Any


class UnaryTileOp(Protocol):
    """The signature of a TileOp on one tensor."""

    def __call__(self, dst: TileTensor, src: TileTensor, tmp: Tmp = None, **hints: Unpack[Hints]) -> None: ...


class BinaryTileOp(Protocol):
    """The signature of a TileOp on two tensors."""

    def __call__(
        self, dst: TileTensor, src0: TileTensor, src1: TileTensor, tmp: Tmp = None, **hints: Unpack[Hints]
    ) -> None: ...


def dtypes_of(instruction: Any) -> Support:
    support = TABLE[instruction.name].forms[0].dtypes
    assert support is not None
    return support


def named(name: str, doc: str, function: F) -> F:
    """Makes a family's function one TileOp."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return tileop(function)  # type: ignore[return-value]


def broadcasts(dst: TileTensor, **sources: TileTensor) -> None:
    for role, source in sources.items():
        wanted = [1 if once else n for once, n in zip(repeats(source, dst.valid), padded(dst.valid))]
        has_valid(role, source, wanted[-dst.ndim :], at_least=True)


def check(dtypes: Support, tests: bool, dst: TileTensor, **sources: TileTensor) -> None:
    """The sources share a dtype. So does `dst`, unless the TileOp `tests` them."""
    if tests:
        one_dtype(TRUTHS, dst=dst)
    one_dtype(dtypes[target().name], **({} if tests else {"dst": dst}), **sources)
    broadcasts(dst, **sources)


def unary(
    name: str, dtypes: Support, body: Body, doc: str, tests: bool = False, promoted: DTypes = NONE
) -> UnaryTileOp:
    """A source of a `promoted` dtype has an f32 result."""

    def function(dst: TileTensor, src: TileTensor, tmp: Tmp = None, **hints: Unpack[Hints]) -> None:
        local(dst=dst, src=src)
        if element(src) in promoted:
            one_dtype(frozenset({f32}), dst=dst)
            broadcasts(dst, src=src)
        else:
            check(dtypes, tests, dst, src=src)
        body(dst, src, options(tmp, dst, src, **hints), hints.get("precision", "DEFAULT"))

    return named(name, doc, function)


def binary(name: str, dtypes: Support, body: Body, doc: str, tests: bool = False) -> BinaryTileOp:
    def function(dst: TileTensor, src0: TileTensor, src1: TileTensor, tmp: Tmp = None, **hints: Unpack[Hints]) -> None:
        check(dtypes, tests, dst, src0=src0, src1=src1)
        body(dst, src0, src1, options(tmp, dst, src0, src1, **hints), hints.get("precision", "DEFAULT"))

    return named(name, doc, function)


def of_formula(formula: Callable[..., Term]) -> Body:
    def body(dst: TileTensor, *rest: Any) -> None:
        compute(dst, formula, *rest[:-2], tmp=rest[-2], broadcast=True)

    return body


def of_reals(formula: Callable[..., Term]) -> Body:
    """The formula sees f16 and bf16 as f32, and its result is rounded once."""

    def body(dst: TileTensor, *rest: Any) -> None:
        of_formula(lambda *terms: narrowed(formula(*map(as_real, terms)), element(dst)))(dst, *rest)

    return body


def of_instruction(instruction: Any) -> Body:
    def body(dst: TileTensor, *rest: Any) -> None:
        issue = partial(instruction, precision=rest[-1])
        compute(dst, lambda first, *others: first.then(issue, *others), *rest[:-2], tmp=rest[-2], broadcast=True)

    return body
