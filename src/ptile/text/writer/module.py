"""Functions and their control flow. Variables that change become the values that loops and branches yield."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ptile.ir.analysis import tiles_of, variables_in
from ptile.ir.expr import Expr, Value, Var, all_of, maximum, negate, same, select
from ptile.ir.program import Assign, Body, Call, Declare, For, If, Program, Stmt, While, walk
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import TileType
from ptile.passes.cores import split
from ptile.passes.export import Export
from ptile.passes.prune import prune
from ptile.text.scalars import WIDEST, Size, TypedVar
from ptile.text.syntax.types import Pointer
from ptile.text.writer.calls import Calls, scalar_dtype
from ptile.text.writer.lines import Block, Lines, Name, identifier, indented, listed, typed
from ptile.text.writer.operands import Tiles, Views
from ptile.text.writer.values import Values


def _reads(body: Body) -> Counter[Var]:
    reads: Counter[Var] = Counter()
    for stmt in walk(body):
        reads.update(variables_in(stmt.values if isinstance(stmt, Assign) else stmt))
        if isinstance(stmt, Call) and stmt.result is not None:
            reads[stmt.result] -= 1
    return reads


def _parameter_type(var: Var, body: Body) -> str:
    """A float that instructions only take as it is has their type. One that the kernel computes with is f64."""
    if isinstance(var, TypedVar) or var.kind != "float":
        return var.type if isinstance(var, TypedVar) else WIDEST[var.kind]
    calls = [stmt for stmt in walk(body) if isinstance(stmt, Call)]
    dtypes = [scalar_dtype(call) for call in calls for operand in call.arguments.values() if operand is var]
    alike = len(dtypes) == _reads(body)[var] and len(set(dtypes)) == 1
    return dtypes[0].name if alike and dtypes[0] and dtypes[0].is_float else "f64" if _reads(body)[var] else "f32"


def _signature(export: Export) -> Iterator[tuple[ArrayParam | Var, str, str]]:
    """Each parameter with its type and attributes. One that is an array's size says so, and `load` can fill it in."""
    program = export.program
    sizes: dict[ArrayParam | Var, Size] = {}
    for position, array in enumerate(program.params):
        for of in ("shape", "strides") if isinstance(array, ArrayParam) else ():
            sizes |= {var: Size(of, position, axis) for axis, var in enumerate(getattr(array, of))}
    for param in (*program.params, *export.sizes):
        size = param.size_of if isinstance(param, TypedVar) else sizes.get(param)
        type = str(Pointer(param.dtype)) if isinstance(param, ArrayParam) else _parameter_type(param, program.body)
        yield param, type, f" {{ptile.{size.of} = [{size.position}, {size.axis}]}}" if size else ""


class Function:
    def __init__(self, export: Export, program: Program) -> None:
        self.lines, self.program, self._reads = Lines(), program, _reads(program.body)
        self.values, pointers = Values(self.lines), {}
        self.parameters: list[Name] = []
        self.signature: list[str] = []
        for param, type, attributes in _signature(export):
            self.parameters.append(name := self.lines.name(identifier(param.name) or "arg", type))
            self.signature.append(f"{name}: {type}{attributes}")
            if isinstance(param, ArrayParam):
                pointers[param] = name
            else:
                self.values.assign(param, leaf := self.values.leaf(name))
                self.values.signs.learn(leaf, 0 if "shape" in attributes else -1)
        self.tiles = Tiles(self.values, program, export.valid)
        self.calls = Calls(program, Views(self.values, pointers), self.tiles, lambda var: self._reads[var] > 0)

    def text(self, heading: str, attributes: str) -> list[str]:
        self.tiles.allocate_escaping()
        self._body(self.program.body)
        self.lines.add("return")
        first = f"func.func {heading}({', '.join(self.signature)}) attributes {{{attributes}}} {{"
        return [first, *indented(self.lines.constants, self.lines.top), "}"]

    def _body(self, body: Body) -> None:
        merged = False
        for stmt, following in zip(body, (*body[1:], None)):
            if merged:
                merged = False
            elif isinstance(stmt, Assign):
                for target, value in zip(stmt.targets, [self.values.of(value) for value in stmt.values]):
                    self.values.assign(target, value)
            elif isinstance(stmt, Declare):
                self.tiles.declare(stmt)
            elif isinstance(stmt, Call):
                merged = isinstance(following, Call) and self.calls.both_cores(stmt, following)
                if not merged:
                    self.calls.write(stmt)
            elif isinstance(stmt, If):
                self._if(stmt)
            else:
                assert isinstance(stmt, For | While)
                self._loop(stmt)

    def _carried(self, stmt: Stmt) -> list[Var]:
        """The variables that a statement changes, and whose values matter beyond one pass through its body."""
        inside = _reads((stmt,))
        assigned = (var for inner in walk((stmt,)) if isinstance(inner, Assign) for var in inner.targets)
        changing = (var for var in dict.fromkeys(assigned) if var.definition is None)
        found = [var for var in changing if var in self.values.current or self._reads[var] > inside[var]]
        last = [inner for inner in walk((stmt,)) if isinstance(inner, Assign)]
        order = {var: (k, j) for k, inner in enumerate(last) for j, var in enumerate(inner.targets)}
        return sorted(found, key=order.__getitem__)

    @staticmethod
    def _type(var: Var) -> str:
        return var.type if isinstance(var, TypedVar) and var.kind == "float" else WIDEST[var.kind]

    def _held(self, carried: Sequence[Var]) -> list[Name]:
        return [self.values.named(self.values.of(var), self._type(var)) for var in carried]

    def _bind(self, carried: Sequence[Var], block: Block | None = None) -> list[Name]:
        names = [self.lines.name(var.name, self._type(var), block) for var in carried]
        for var, name in zip(carried, names):
            self.values.assign(var, self.values.leaf(name))
        return names

    def _region(self, block: Block, body: Body, carried: Sequence[Var], before: dict[Var, Value]) -> list[Value]:
        with self.lines.inside(block):
            self._body(body)
            last = [self.values.of(var) for var in carried]
            if carried:
                self.lines.add(f"scf.yield {typed(self._held(carried))}")
        self._restore(before)
        return last

    def _snapshot(self, stmt: Stmt) -> dict[Var, Value]:
        """The values of the variables that the statement may change. One that has none stands for itself."""
        assigned = (var for inner in walk((stmt,)) if isinstance(inner, Assign) for var in inner.targets)
        return {var: self.values.current.get(var, var) for var in assigned}

    def _restore(self, before: dict[Var, Value]) -> None:
        for var, value in before.items():
            self.values.current[var] = value
            if value is var:
                del self.values.current[var]

    def _close(self, carried: Sequence[Var], first: str, *rest: str) -> None:
        results = self._bind(carried)
        self.lines.add(f"{listed(results)} = {first}" if results else first, *rest, "}")

    def _types(self, carried: Sequence[Var]) -> str:
        return f"({', '.join(map(self._type, carried))})"

    def _if(self, stmt: If) -> None:
        condition = self.values.of(stmt.condition)
        if not isinstance(condition, Expr):
            return self._body(stmt.body if condition else stmt.orelse)
        carried, before = self._carried(stmt), self._snapshot(stmt)
        if all(isinstance(inner, Assign) for inner in (*stmt.body, *stmt.orelse)):
            return self._select(stmt, condition, carried, before)
        test, blocks = self.values.named(condition, "i1"), (self.lines.inner(), self.lines.inner())
        arms = [self._region(block, body, carried, before) for block, body in zip(blocks, (stmt.body, stmt.orelse))]
        orelse = ["} else {", *indented(blocks[1])] if blocks[1].lines else []
        heading = f"scf.if {test}" + f" -> {self._types(carried)}" * bool(carried) + " {"
        self._close(carried, heading, *indented(blocks[0]), *orelse)
        for var, a, b in zip(carried, *arms):
            self.values.signs.learn(self.values.current[var], a, b)  # type: ignore[arg-type]
        return None

    def _select(self, stmt: If, condition: Value, carried: list[Var], before: dict[Var, Value]) -> None:
        """A branch that only computes."""
        arms = []
        for body in (stmt.body, stmt.orelse):
            for inner in body:
                assert isinstance(inner, Assign)
                for target, value in zip(inner.targets, [self.values.of(x, guarded=True) for x in inner.values]):
                    self.values.current[target] = value
            arms.append([self.values.of(var) for var in carried])
            self._restore(before)
        for var, a, b in zip(carried, *arms):
            self.values.assign(var, self.values.build("select", condition, a, b))

    def _loop(self, stmt: For | While) -> None:
        if isinstance(stmt, For) and not (
            same(stmt.until, False) and self.values.signs.holds(self.values.of(stmt.step))
        ):
            rewritten = _counting_up(stmt) if same(stmt.until, False) else _as_while(stmt)
            self._reads.update(_reads(rewritten))
            self._reads.subtract(_reads((stmt,)))
            return self._body(rewritten)
        carried, before = self._carried(stmt), self._snapshot(stmt)
        if isinstance(stmt, While):
            return self._while(stmt, carried, before)
        start, stop, step = (self.values.index(bound) for bound in (stmt.start, stmt.stop, stmt.step))
        first, block = self._held(carried), self.lines.inner()
        counter = self.values.leaf(name := self.lines.name(stmt.var.name, "index", block))
        self.values.signs.learn(counter, self.values.of(stmt.start))
        self.values.assign(stmt.var, counter)
        pairs = ", ".join(f"{inner} = {outer}" for inner, outer in zip(self._bind(carried, block), first))
        self._region(block, stmt.body, carried, before)
        heading = f"scf.for {name} = {start} to {stop} step {step}"
        heading += f" iter_args({pairs}) -> {self._types(carried)}" * bool(carried)
        return self._close(carried, heading + " {", *indented(block))

    def _while(self, stmt: While, carried: list[Var], before: dict[Var, Value]) -> None:
        first, head, block = self._held(carried), self.lines.inner(), self.lines.inner()
        pairs = ", ".join(f"{inner} = {outer}" for inner, outer in zip(self._bind(carried, head), first))
        made = [var for inner in stmt.head for var in _results(inner) if var not in set(carried)]
        later = _reads((replace(stmt, body=()),))
        passed = [*carried, *(var for var in dict.fromkeys(made) if self._reads[var] > later[var])]
        with self.lines.inside(head):
            self._body(stmt.head)
            test = self.values.named(self.values.of(stmt.condition), "i1")
            self.lines.add(f"scf.condition({test}) {typed(self._held(passed))}".rstrip())
        arguments = ", ".join(f"{name}: {name.type}" for name in self._bind(passed, block))
        self._region(block, stmt.body, carried, before)
        body = [*[f"^bb0({arguments}):"] * bool(passed), *indented(block), *["  scf.yield"] * (not carried)]
        heading = "scf.while" + f" ({pairs})" * bool(carried) + f" : {self._types(carried)} -> {self._types(passed)} {{"
        self._close(passed, heading, *indented(head), "} do {", *body)


def _results(stmt: Stmt) -> Iterator[Var]:
    for inner in walk((stmt,)):
        if isinstance(inner, Assign):
            yield from inner.targets
        elif isinstance(inner, Call) and inner.result is not None:
            yield inner.result


def _counting_up(loop: For) -> Body:
    """`scf.for` takes only a positive step."""
    start, step, trip, place = Var(""), Var(""), Var(""), loop.location
    count = maximum(0 - (loop.start - loop.stop) // loop.step, 0)
    value = start + trip * step
    body = Assign((loop.var,), (value,), location=place), *loop.body
    return Assign((start, step), (loop.start, loop.step), location=place), For(trip, 0, count, 1, body, location=place)


def _as_while(loop: For) -> Body:
    """`scf.for` cannot end early."""
    counter, stop, step, going, place = Var(loop.var.name), Var(""), Var(""), Var("going", "bool"), loop.location
    inside = select(step > 0, counter < stop, counter > stop)
    first = Assign((counter, stop, step, going), (loop.start, loop.stop, loop.step, True), location=place)
    last = Assign((counter, going), (counter + step, negate(loop.until)), location=place)
    body = Assign((loop.var,), (counter,), location=place), *loop.body, last
    return first, While((), all_of(going, inside), body, location=place)


def _kind(program: Program) -> str:
    calls = (stmt for stmt in walk(program.body) if isinstance(stmt, Call))
    kinds = {"vector" if tile.loc == TileType.Vec else "cube" for call in calls for _, tile in tiles_of(call)}
    return f", pto.kernel_kind = #pto.kernel_kind<{kinds.pop()}>" if len(kinds) == 1 else ""


def write(export: Export) -> str:
    """A kernel with sections becomes a function for each kind of core, and an entry that calls both."""
    program, name = export.program, identifier(export.program.name) or "kernel"
    parts = split(program)
    if len(parts) == 1:
        lines = Function(export, program).text(f"@{name}", "pto.entry" + _kind(program))
    else:
        lines, entry = [], Function(export, replace(program, body=()))
        types = ", ".join(parameter.type for parameter in entry.parameters)
        for part in parts:
            kind = f"pto.kernel_kind = #pto.kernel_kind<{part.core}>"
            lines += [*Function(export, prune(part)).text(f"private @{name}_{part.core}", kind), ""]
            entry.lines.add(f"func.call @{name}_{part.core}({listed(entry.parameters)}) : ({types}) -> ()")
        lines += entry.text(f"@{name}", "pto.entry")
    body = "".join(f"  {line}".rstrip() + "\n" for line in lines)
    return f'module attributes {{pto.target_arch = "{program.target}"}} {{\n{body}}}\n'
