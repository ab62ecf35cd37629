"""Reads and writes pieces of Python syntax, for the code that rewrites functions."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

RUNTIME = "_ptile"
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_LEAVES = (ast.Name, ast.Constant)


def snippet(source: str, where: ast.AST, **holes: ast.expr | list[ast.stmt]) -> list[ast.stmt]:
    """Statements from source text, on the line of `where`. A name in `holes` stands for that syntax."""
    line = vars(where)["lineno"]
    place: dict[str, Any] = {"lineno": line, "end_lineno": line, "col_offset": 0, "end_col_offset": 0}

    def filled(node: ast.AST) -> list[Any]:
        name = node.value if isinstance(node, ast.Expr) else node
        if isinstance(name, ast.Name) and isinstance(hole := holes.get(name.id), ast.expr if name is node else list):
            return (hole or [ast.Pass(**place)]) if isinstance(hole, list) else [hole]
        fields = vars(node)
        for field, value in fields.items():
            if isinstance(value, ast.AST):
                fields[field] = filled(value)[0]
            elif isinstance(value, list) and value and isinstance(value[0], ast.AST):
                value[:] = [part for item in value for part in filled(item)]
        if "lineno" in fields:
            fields.update(place)
        return [node]

    return [part for stmt in ast.parse(source).body for part in filled(stmt)]


def within(nodes: Iterable[ast.AST], closed: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """These nodes and those inside them, but not inside one of the `closed` kinds."""
    stack: list[Any] = list(nodes)
    while stack:
        if type(node := stack.pop()) is list:
            stack += node
        elif isinstance(node, ast.AST):
            yield node
            if type(node) not in _LEAVES and not isinstance(node, closed):
                stack += [getattr(node, field, None) for field in node._fields]


def in_scope(nodes: list[ast.stmt]) -> Iterator[ast.AST]:
    """The nodes that belong to one function, without the insides of the functions and classes that it defines."""
    return within(nodes, SCOPES)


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
    return {part.id for part in within(nodes) if isinstance(part, ast.Name)}


def binds(node: ast.AST) -> bool:
    """Whether an expression holds a `:=`, which would bind the wrong variable if it were moved into a lambda."""
    return any(isinstance(part, ast.NamedExpr) for part in within([node]))


def holds(body: list[ast.stmt], *kinds: type[ast.AST]) -> bool:
    return any(isinstance(node, kinds) for node in in_scope(body))
