"""Functions of several blocks, which jump with `cf.br` and `cf.cond_br`.

The blocks are read in an order in which only a jump to the header of a loop goes backwards. Each is the code after a
labelled block of the builder that holds all the earlier ones of its loop, so a jump forwards leaves that. A loop is
endless, its body is another labelled block, and a jump backwards leaves that one.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import field, replace
from typing import Any

from ptile.errors import PtileError
from ptile.ir.early_exits import Handover, Label
from ptile.ir.flow_graph import Graph, IrreducibleLoop
from ptile.ir.program import If, While
from ptile.ir.records import Mutable
from ptile.pto.reader.paths import carried, met, next_trip
from ptile.pto.reader.state import Reader
from ptile.pto.syntax.tree import Argument, SyntaxOperation, SyntaxRegion
from ptile.pto.syntax.types import Type

_FIRST, _END = "first", ""  # the names of the function's first block, and of the place that `return` goes to
_ROLES = {"cf.br": ("values",), "cf.cond_br": ("values", "otherwise"), "func.return": ()}


class Successor(Mutable):
    """A block that has not been read yet, with the jumps to it so far. `scope` ends the labelled block before it."""

    label: Label
    scope: ExitStack
    ends: list[Handover] = field(default_factory=list)
    passed: list[Sequence[Any]] = field(default_factory=list)


class BlockReader:
    """Reads the blocks of one call of a function."""

    def __init__(self, r: Reader, body: SyntaxRegion, results: Sequence[Type]) -> None:
        self.r = r
        self._blocks = {_FIRST: replace(body, operations=[op for op in body.operations if op.name != "cf.block"])}
        for op in (op for op in body.operations if op.name == "cf.block"):
            r.location = r.place(op)
            if len(op.regions) != 1 or op.get("name", str) in self._blocks:
                raise PtileError("syntax", "two blocks have one name", "rename one", r.location)
            if not op.regions[0].operations:
                raise PtileError("syntax", "a block is empty", "end it with a branch or `return`", r.location)
            self._blocks[op.get("name", str)] = op.regions[0]
        try:
            self._graph = Graph(_FIRST, self._successors)
        except IrreducibleLoop as error:
            place = r.place(self._blocks[error.args[0]].operations[-1])
            raise PtileError("syntax", "this leads into the middle of a loop", "enter it at its top", place) from None
        self._blocks[_END] = SyntaxRegion([Argument("", type) for type in results], [])
        self._ahead: dict[str, Successor] = {}
        self._looping: dict[str, tuple[Label, list[Any]]] = {}  # by header: the loop's body, and the values it carries

    def _successors(self, name: str) -> list[str]:
        last = self._blocks[name].operations[-1]
        place = self.r.place(last)
        if last.name not in _ROLES:
            raise PtileError("syntax", f"a block cannot end with `{last.name}`", "use a branch or `return`", place)
        targets = [last.get(role, str) for role in _ROLES[last.name]]
        if missing := [target for target in targets if target not in self._blocks or target == _FIRST]:
            raise PtileError("syntax", f"there is no block `{missing[0]:.60}`", "check its name", place)
        return targets

    def read(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """Returns the function's results."""
        return self._run([*self._graph.order, _END], arguments)

    def _run(self, names: list[str], arguments: Sequence[Any]) -> Sequence[Any]:
        """Reads the blocks of the function, or those of a loop, whose header comes first."""
        loops, inner, own = self._graph.loops, set[str](), []
        for name in names[1:]:
            if name not in inner:
                own.append(name)
                inner |= loops.get(name, set())
        with ExitStack() as scopes:
            for name in reversed(own):
                scope = scopes.enter_context(ExitStack())
                self._ahead[name] = Successor(scope.enter_context(self.r.builder.labelled()), scope)
            self._block(names[0], arguments)
            for name in own:
                arguments = self._arrive(name)
                if name in loops:
                    self._loop([each for each in names if each in loops[name]], arguments)
                elif name != _END:
                    self._block(name, arguments)
        return arguments

    def _arrive(self, name: str) -> list[Any]:
        ahead = self._ahead.pop(name)
        ahead.scope.close()
        if not ahead.ends and self._blocks[name].arguments:
            raise PtileError("syntax", "this function never returns its results", "give its loop a way out")
        pairs = zip(self._blocks[name].arguments, zip(*ahead.passed))
        return [met(self.r, argument, values, ahead.ends) for argument, values in pairs]

    def _loop(self, names: list[str], first: Sequence[Any]) -> None:
        r, header = self.r, self._blocks[names[0]]
        r.location = place = r.place(header.operations[0])
        values = carried(r, header.arguments, first)
        with r.builder.block() as body, r.builder.labelled() as trip:
            self._looping[names[0]] = trip, values
            self._run(names, values)
        r.builder.emit(While((), True, tuple(body), location=place))

    def _block(self, name: str, arguments: Sequence[Any]) -> None:
        r, (*operations, last) = self.r, self._blocks[name].operations
        r.enter(self._blocks[name], arguments)
        for op in operations:
            r.operation(op)
        r.location = r.place(last)
        if last.name == "cf.cond_br":
            with r.builder.block() as taken:
                self._jump(last, "values")
            r.builder.emit(If(r.scalar(last, "condition", "bool"), tuple(taken), location=r.location))
        self._jump(last, "otherwise" if last.name == "cf.cond_br" else "values")

    def _jump(self, op: SyntaxOperation, role: str) -> None:
        r, name = self.r, _END if op.name == "func.return" else op.get(role, str)
        types = [argument.type for argument in self._blocks[name].arguments]
        passed = r.values_as(replace(op, operands={"values": op.operands.get(role, [])}), types)
        if ahead := self._ahead.get(name):
            ahead.passed.append(passed)
            ahead.ends.append(r.builder.leave(ahead.label))
        else:
            trip, values = self._looping[name]
            r.builder.include(next_trip(r, values, passed))
            r.builder.leave(trip)
