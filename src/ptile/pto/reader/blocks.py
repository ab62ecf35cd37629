"""Functions of several blocks, which branch forwards with `cf.br` and `cf.cond_br`.

Each block is the code after a labelled block of the builder that holds all the earlier ones. A branch leaves that.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from ptile.errors import PtileError
from ptile.ir.c_types import TypedVar
from ptile.ir.early_exits import Label
from ptile.ir.program import If
from ptile.pto.reader.state import Reader
from ptile.pto.scalars import kind_of_type
from ptile.pto.syntax.tree import SyntaxOperation, SyntaxRegion
from ptile.pto.syntax.types import Type

_END = ""  # the name of the place that `return` goes to


class Successor(NamedTuple):
    """A block that has not been read yet. `scope` ends the labelled block before it."""

    label: Label
    variables: list[TypedVar]
    scope: ExitStack


def _successor(r: Reader, types: Sequence[Type], outer: ExitStack) -> Successor:
    if not all(map(kind_of_type, types)):
        raise PtileError("operand", "only numbers can be passed between blocks", "use scf.if, which also yields tiles")
    scope = outer.enter_context(ExitStack())
    return Successor(scope.enter_context(r.builder.labelled()), [TypedVar("", str(type)) for type in types], scope)


def _branch(r: Reader, op: SyntaxOperation, role: str, ahead: dict[str, Successor]) -> None:
    name = _END if op.name == "func.return" else op.get(role, str)
    if name not in ahead:
        raise PtileError("syntax", f"there is no block `{name:.60}` below this branch", "write a loop with scf.while")
    label, variables, _ = ahead[name]
    passed = replace(op, operands={"values": op.operands.get(role, [])})
    r.builder.assign(variables, r.values_as(passed, [var.type for var in variables]))
    r.builder.leave(label)


def _end_block(r: Reader, op: SyntaxOperation, ahead: dict[str, Successor]) -> None:
    r.location = r.place(op)
    if op.name in ("cf.br", "func.return"):
        _branch(r, op, "values", ahead)
    elif op.name == "cf.cond_br":
        with r.builder.block() as taken:
            _branch(r, op, "values", ahead)
        r.builder.emit(If(r.scalar(op, "condition", "bool"), tuple(taken), location=r.location))
        _branch(r, op, "otherwise", ahead)
    else:
        raise PtileError("syntax", f"a block cannot end with `{op.name}`", "end it with a branch or `return`")


def read_blocks(r: Reader, body: SyntaxRegion, arguments: Sequence[Any], results: Sequence[Type]) -> list[Any]:
    """Returns the function's results."""
    later = {op.get("name", str): region for op in body.operations if op.name == "cf.block" for region in op.regions}
    first = replace(body, operations=[op for op in body.operations if op.name != "cf.block"])
    with ExitStack() as scopes:
        ahead = {_END: _successor(r, results, scopes)}
        for name, region in reversed(later.items()):
            ahead[name] = _successor(r, [argument.type for argument in region.arguments], scopes)
        for block in (first, *later.values()):
            if not block.operations:
                raise PtileError("syntax", "a block is empty", "end it with a branch or `return`")
            r.enter(block, arguments)
            for op in block.operations[:-1]:
                r.operation(op)
            _end_block(r, block.operations[-1], ahead)
            _, arguments, scope = ahead.popitem()[1]
            scope.close()
    return list(arguments)
