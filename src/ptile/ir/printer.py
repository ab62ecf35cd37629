"""Prints a program as indented text, before or after its calls are expanded. The text is for people to read."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from ptile.ir.access import Access, Axis
from ptile.ir.expr import SYMBOLS, Op, Var, same
from ptile.ir.fifo import Fifo
from ptile.ir.formulas import Formula
from ptile.ir.program import IDENTITY, Assign, Body, Call, Declare, For, If, Program, Section, Stmt, While
from ptile.ir.steps import ExpandedCall
from ptile.ir.tensor import ArrayParam, GlobalTensor
from ptile.ir.tile import Tile
from ptile.machine.dtypes import DType


def printed(program: Program) -> str:
    return "\n".join(IrPrinter(program).lines()) + "\n"


class IrPrinter:
    """Prints a program as text.

    Variables that share a name get a number after it, so that a name in the text is one variable.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self._names: dict[object, str] = {}
        self._taken: Counter[str] = Counter()
        for var in IDENTITY:
            self._name(var, var.name)

    def lines(self) -> Iterator[str]:
        program = self._program
        params = (
            f"{p.name}: {p.dtype}[{'*' if p.rank is None else p.rank}]"
            if isinstance(p, ArrayParam)
            else f"{self.text(p)}: {getattr(p, 'type', p.kind)}"
            for p in program.params
        )
        core = f" core={program.core}" if program.core else ""
        yield f"kernel {program.name}({', '.join(params)}) target={program.target} sync={program.sync}{core}:"
        yield from self._block(program.body)

    def _name(self, thing: object, hint: str) -> str:
        if thing not in self._names:
            self._names[thing] = f"{hint}#{self._taken[hint]}" if self._taken[hint] else hint
            self._taken[hint] += 1
        return self._names[thing]

    def _block(self, body: Body) -> Iterator[str]:
        return (f"  {line}" for stmt in body for line in self._statement(stmt))

    def _statement(self, stmt: Stmt) -> Iterator[str]:
        text = self.text
        match stmt:
            case Assign():
                yield f"{self._listed(stmt.targets)} = {self._listed(stmt.values)}"
            case If():
                yield from (f"if {text(stmt.condition)}:", *self._block(stmt.body))
                yield from ("else:", *self._block(stmt.orelse)) if stmt.orelse else ()
            case For():
                yield f"for {text(stmt.var)} in range({self._listed((stmt.start, stmt.stop, stmt.step))}):"
                yield from self._block(stmt.body)
                yield from () if same(stmt.until, False) else (f"  until {text(stmt.until)}",)
            case While():
                yield from ("loop:", *self._block(stmt.head), f"  while {text(stmt.condition)}")
                yield from self._block(stmt.body)
            case Section():
                yield from (f"on {stmt.kind}:", *self._block(stmt.body))
            case Declare():
                spec = self._program.tiles[stmt.tile].spec
                yield f"{self._tile(stmt.tile)} = tile({spec}) valid={text(stmt.valid)} addr={text(stmt.addr)}"
            case Call():
                given = ", ".join(f"{name}={text(x)}" for name, x in stmt.arguments.items() if x is not None)
                yield f"{'' if stmt.result is None else f'{text(stmt.result)} = '}{stmt.op}({given})"
            case ExpandedCall():
                yield f"{stmt.call.op} on {stmt.pipe}:"
                yield from (f"  check[{check.kind}] {text(check.condition)}" for check in stmt.checks)
                yield from (f"  {text(step)}" for step in stmt.steps)
            case _:
                yield text(stmt)

    def _listed(self, items: Any) -> str:
        return ", ".join(map(self.text, items))

    def _tile(self, number: int) -> str:
        return self._name(number, self._program.tiles[number].name)

    def text(self, item: Any) -> str:
        """A value, an operand or a step. A record with no form of its own shows the fields that are not as usual."""
        match item:
            case Var():
                return self._name(item, item.name or "v")
            case Op() if item.name in SYMBOLS:
                operands = (f"({self.text(x)})" if _is_infix(x) else self.text(x) for x in item.args)
                return f" {SYMBOLS[item.name]} ".join(operands)
            case Op():
                return f"{item.name}({self._listed(item.args)})"
            case Tile():
                return self._tile(item.which) if isinstance(item.which, int) else f"tiles[{self.text(item.which)}]"
            case GlobalTensor():
                view = item.view
                sizes = f"shape={self.text(view.shape)}, strides={self.text(view.strides)}"
                return f"{view.source.name}.view({view.dtype}, offset={self.text(view.offset)}, {sizes})"
            case Access():
                axes = self._listed((item.rows, item.cols))
                return f"{self.text(item.space)}<{item.dtype} at {self.text(item.base)}>[{axes}]"
            case Axis():
                start = "" if same(item.start, 0) else f" from {self.text(item.start)}"
                sizes = f" in {self.text(item.sizes)}" if item.sizes else ""
                return f"{self.text(item.count)} by {self.text(item.strides)}{sizes}{start}"
            case Formula():
                return self._formula(item)
            case Fifo():
                return self._name(item, "fifo")
            case ArrayParam() | DType():
                return str(item.name)
            case tuple() | list() | frozenset():
                return f"({self._listed(item)})"
            case Mapping():
                return self.text(tuple(item.items()))
        if is_dataclass(item):
            values = ((field, getattr(item, field.name)) for field in fields(item))
            shown = (f"{field.name}={self.text(value)}" for field, value in values if value is not field.default)
            return f"{type(item).__name__}({', '.join(shown)})"
        return str(getattr(item, "__name__", item))

    def _formula(self, formula: Formula) -> str:
        """A part that is used several times is written once, so the text grows no faster than the formula."""
        uses = Counter(arg for node in formula.nodes for arg in node.args)
        texts: dict[Formula, str] = {}
        shared: list[str] = []
        for node in formula.nodes:
            operands = ", ".join(texts[arg] for arg in node.args)
            computed = f"{node.op}.{node.dtype}({operands})" if operands else node.op
            texts[node] = computed if node.data is None else self.text(node.data)
            if uses[node] > 1 and node.op != "const":
                shared.append(f"${len(shared)} = {texts[node]}; ")
                texts[node] = f"${len(shared) - 1}"
        return f"{{{''.join(shared)}{texts[formula]}}}"


def _is_infix(value: object) -> bool:
    return isinstance(value, Op) and value.name in SYMBOLS
