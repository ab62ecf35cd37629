"""Reads and writes pieces of Python syntax, for the code that rewrites functions."""

import ast
from collections.abc import Iterable, Iterator

RUNTIME = "_ptile"
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class _Filler(ast.NodeTransformer):
    """Puts syntax in the place of names."""

    def __init__(self, holes: dict[str, ast.expr | list[ast.stmt]]) -> None:
        self.holes = holes

    def visit_Name(self, node: ast.Name) -> ast.AST:
        hole = self.holes.get(node.id)
        return hole if isinstance(hole, ast.expr) else node

    def visit_Expr(self, node: ast.Expr) -> ast.AST | list[ast.stmt]:
        hole = self.holes.get(node.value.id) if isinstance(node.value, ast.Name) else None
        return (hole or [ast.copy_location(ast.Pass(), node)]) if isinstance(hole, list) else self.generic_visit(node)


def snippet(source: str, where: ast.AST, **holes: ast.expr | list[ast.stmt]) -> list[ast.stmt]:
    """Statements from source text, on the line of `where`. A name in `holes` stands for that syntax."""
    module = ast.parse(source)
    for node in ast.walk(module):
        if "lineno" in node._attributes:
            vars(node).update(
                lineno=vars(where)["lineno"], end_lineno=vars(where)["lineno"], col_offset=0, end_col_offset=0
            )
    if holes:
        _Filler(holes).visit(module)
    return module.body


def in_scope(nodes: list[ast.stmt]) -> Iterator[ast.AST]:
    """The nodes that belong to one function, without the insides of the functions and classes that it defines."""
    stack: list[ast.AST] = list(nodes)
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, SCOPES):
            stack += ast.iter_child_nodes(node)


def expression(source: str, where: ast.AST, **holes: ast.expr) -> ast.expr:
    stmt = snippet(source, where, **holes)[0]
    assert isinstance(stmt, ast.Expr)
    return stmt.value


def assigned(body: list[ast.stmt]) -> set[str]:
    """The variables that some statements bind or delete."""
    names: set[str] = set()
    nodes = list(in_scope(body))
    private = {n for node in nodes if isinstance(node, ast.comprehension) for n in ast.walk(node.target)}
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and node not in private:
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, (*SCOPES, ast.ExceptHandler, ast.pattern)):
            names.update(filter(None, map(vars(node).get, ("name", "rest"))))
    return names


def declared(nodes: Iterable[ast.AST], kind: type[ast.Global] | type[ast.Nonlocal]) -> set[str]:
    return {name for node in nodes if isinstance(node, kind) for name in node.names}


def mentioned(nodes: Iterable[ast.AST]) -> set[str]:
    return {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}


def binds(node: ast.AST) -> bool:
    """Whether an expression holds a `:=`, which would bind the wrong variable if it were moved into a lambda."""
    return any(isinstance(part, ast.NamedExpr) for part in ast.walk(node))


def holds(body: list[ast.stmt], *kinds: type[ast.AST]) -> bool:
    return any(isinstance(node, kinds) for node in in_scope(body))
