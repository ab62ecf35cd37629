"""Rewrites `break`, `continue` and `return` as flags, which merge across branches like any other variable."""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

RUNTIME = "_ptile"
RESULT, RETURNED = "_ptile_result", "_ptile_returned"
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_JUMPS = (ast.Break, ast.Continue, ast.Return)


def snippet(source: str, where: ast.AST, **holes: ast.expr | list[ast.stmt]) -> list[ast.stmt]:
    """Statements from source text, on the line of `where`. A name in `holes` stands for that syntax."""

    class Fill(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            hole = holes.get(node.id)
            return hole if isinstance(hole, ast.expr) else node

        def visit_Expr(self, node: ast.Expr) -> ast.AST | list[ast.stmt]:
            hole = holes.get(node.value.id) if isinstance(node.value, ast.Name) else None
            return (
                (hole or [ast.copy_location(ast.Pass(), node)]) if isinstance(hole, list) else self.generic_visit(node)
            )

    module = ast.parse(source)
    for node in ast.walk(module):
        if "lineno" in node._attributes:
            vars(node).update(
                lineno=vars(where)["lineno"], end_lineno=vars(where)["lineno"], col_offset=0, end_col_offset=0
            )
    Fill().visit(module)
    return module.body


def in_scope(nodes: list[ast.stmt]) -> Iterator[ast.AST]:
    """The nodes that belong to one function, without the insides of the functions and classes that it defines."""
    stack: list[ast.AST] = list(nodes)
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, SCOPES):
            stack += ast.iter_child_nodes(node)


@dataclass
class LoopJumps:
    skip: str  # the rest of this iteration is not run
    stop: str  # nor is another iteration
    skips: bool = False
    stops: bool = False


def _always_jumps(body: list[ast.stmt]) -> bool:
    return any(
        isinstance(stmt, _JUMPS)
        or (isinstance(stmt, ast.If) and _always_jumps(stmt.body) and _always_jumps(stmt.orelse))
        for stmt in body
    )


class Jumps:
    """`stop_flags` gives the variable that ends each loop early."""

    def __init__(self) -> None:
        self.stop_flags: dict[ast.stmt, str] = {}
        self._loops: list[LoopJumps] = []
        self._numbers = itertools.count()

    def function(self, node: ast.FunctionDef) -> list[ast.stmt]:
        if not any(isinstance(part, ast.Return) for part in in_scope(node.body)):
            return self._block(node.body)[0]
        body, _ = self._block(node.body + snippet("return None", node.body[-1]))
        source = f"{RESULT} = {RUNTIME}.UNSET\n{RETURNED} = False\nBODY\nreturn {RESULT}"
        return snippet(source, node.body[-1], BODY=body)

    def _block(self, body: list[ast.stmt]) -> tuple[list[ast.stmt], bool]:
        """The statements, and whether any of them may jump out of the block."""
        result: list[ast.stmt] = []
        for position, stmt in enumerate(body):
            rest = body[position + 1 :]
            if isinstance(stmt, ast.If) and rest and _always_jumps(stmt.body) != _always_jumps(stmt.orelse):
                (stmt.orelse if _always_jumps(stmt.body) else stmt.body).extend(rest)
                rest = []
            finished = _always_jumps([stmt])
            new, jumps = self._statement(stmt)
            result += new
            if jumps:
                if rest and not finished:
                    flag = self._loops[-1].skip if self._loops else RETURNED
                    result += snippet(f"if not {flag}: REST", rest[0], REST=self._block(rest)[0])
                return result, True
        return result, False

    def _statement(self, stmt: ast.stmt) -> tuple[list[ast.stmt], bool]:
        if isinstance(stmt, _JUMPS):
            return self._jump(stmt), True
        if isinstance(stmt, ast.For | ast.While):
            return self._loop(stmt)
        jumps = False
        for owner in (
            () if isinstance(stmt, SCOPES) else (stmt, *vars(stmt).get("handlers", ()), *vars(stmt).get("cases", ()))
        ):
            for name in ("body", "orelse", "finalbody"):
                if name in vars(owner):
                    vars(owner)[name], leaves = self._block(vars(owner)[name])
                    jumps |= leaves
        return [stmt], jumps

    def _jump(self, stmt: ast.Break | ast.Continue | ast.Return) -> list[ast.stmt]:
        flags = []
        for loop in self._loops if isinstance(stmt, ast.Return) else self._loops[-1:]:
            loop.skips = True
            loop.stops |= not isinstance(stmt, ast.Continue)
            flags += [loop.skip] if isinstance(stmt, ast.Continue) else [loop.skip, loop.stop]
        if not isinstance(stmt, ast.Return):
            return snippet(" = ".join([*flags, "True"]), stmt)
        value = stmt.value or ast.copy_location(ast.Constant(None), stmt)
        return snippet(f"{RESULT} = VALUE\n" + " = ".join([*flags, RETURNED, "True"]), stmt, VALUE=value)

    def _loop(self, stmt: ast.For | ast.While) -> tuple[list[ast.stmt], bool]:
        number = next(self._numbers)
        returns = any(isinstance(node, ast.Return) for node in in_scope(stmt.body))
        self._loops.append(loop := LoopJumps(f"_ptile_skip{number}", f"_ptile_stop{number}"))
        stmt.body, _ = self._block(stmt.body)
        self._loops.pop()
        (orelse, jumps), stmt.orelse = self._block(stmt.orelse), []
        if loop.skips:
            stmt.body = snippet(f"{loop.skip} = False", stmt) + stmt.body
        if not loop.stops:
            return [stmt, *orelse], jumps
        self.stop_flags[stmt] = loop.stop
        after = snippet(f"if not {loop.stop}: ELSE", stmt, ELSE=orelse) if orelse else []
        return [*snippet(f"{loop.stop} = False", stmt), stmt, *after], jumps or returns
