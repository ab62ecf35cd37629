"""Rewrites a function's syntax so that its control flow, calls and assignments go through `frontend.control`.

The body of each branch and loop becomes a nested function that shares its variables with `nonlocal`. A lambda that
mentions those variables hands their cells to the tracer, which can then save, restore and merge them.
"""

import ast
from typing import Any

from ptile.python.jumps import RUNTIME, SCOPES, Jumps, in_scope, snippet


def _assigned(body: list[ast.stmt]) -> set[str]:
    names: set[str] = set()
    nodes = list(in_scope(body))
    private = {n for node in nodes if isinstance(node, ast.comprehension) for n in ast.walk(node.target)}
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and node not in private:
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, (*SCOPES, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)) and vars(node).get("name"):
            names.add(vars(node)["name"])
    return names


def _declared(nodes: Any, kind: type[ast.Global] | type[ast.Nonlocal]) -> set[str]:
    return {name for node in nodes if isinstance(node, kind) for name in node.names}


def _binds(node: ast.AST) -> bool:
    return any(isinstance(part, ast.NamedExpr) for part in ast.walk(node))


def _expression(source: str, where: ast.AST, **holes: ast.expr) -> ast.expr:
    stmt = snippet(source, where, **holes)[0]
    assert isinstance(stmt, ast.Expr)
    return stmt.value


def rewrite(function: ast.FunctionDef | ast.Lambda) -> None:
    """In place."""
    if isinstance(function, ast.Lambda):
        function.body = _Rewriter(set(), set(), {}).visit(function.body)
        return
    nodes = list(in_scope(function.body))
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes):
        return  # a generator is compile-time code
    globals_, nonlocals = _declared(nodes, ast.Global), _declared(nodes, ast.Nonlocal)
    jumps = Jumps()
    body = jumps.function(function)
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    own = _assigned(body) - globals_ - nonlocals
    inner = (part for node in nodes if isinstance(node, SCOPES) for part in ast.walk(node))
    shared = _declared(inner, ast.Nonlocal) & (own | parameters | nonlocals)
    lines = [f"global {name}" for name in sorted(globals_)] + [f"nonlocal {name}" for name in sorted(nonlocals)]
    lines += [f"{name}: object" for name in sorted(own - parameters)]  # makes it local, without a value
    body = _Rewriter(globals_, shared, jumps.stop_flags).block(body)
    function.body = snippet("\n".join([*lines, "BODY"]), function, BODY=body)


class _Rewriter(ast.NodeTransformer):
    """`shared` are the variables that nested functions assign, so that any call may change them."""

    def __init__(self, globals_: set[str], shared: set[str], stop_flags: dict[ast.stmt, str]) -> None:
        self.globals, self.shared, self.stop_flags = globals_, shared, stop_flags
        self.catches = False  # inside a `try`, an exception is compile-time Python

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        module = ast.Module(body, [])
        self.generic_visit(module)
        return module.body

    # Control flow

    def _region(self, stmt: ast.stmt, call: str, parts: dict[str, list[ast.stmt]], **holes: ast.expr) -> list[ast.stmt]:
        """Defines a function for each part, and calls the tracer with them and with the variables that they assign."""
        names = sorted((_assigned([s for part in parts.values() for s in part]) | self.shared) - self.globals)
        head = [f"nonlocal {', '.join(names)}"] * bool(names)
        head += [f"global {name}" for name in sorted(self.globals)]
        source = "".join(f"def _ptile_{name}(_ptile_item=None): {'; '.join([*head, name])}\n" for name in parts)
        source += call.format(cells=f"lambda: [{', '.join(names)}]")
        bodies = {name: self.block(part) for name, part in parts.items()}
        return snippet(source, stmt, **bodies, **{name: self.visit(hole) for name, hole in holes.items()})

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        call = f"{RUNTIME}.branch(TEST, _ptile_THEN, _ptile_ELSE, {{cells}})"
        return self._region(node, call, {"THEN": node.body, "ELSE": node.orelse}, TEST=node.test)

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        body = snippet("_ = _ptile_item", node)
        assert isinstance(body[0], ast.Assign)
        body[0].targets = [node.target]
        name = node.target.id if isinstance(node.target, ast.Name) else "i"
        call = f"{RUNTIME}.for_loop(ITEMS, _ptile_BODY, {{cells}}, {self.stop_flags.get(node)!r}, {name!r})"
        return self._region(node, call, {"BODY": body + node.body}, ITEMS=node.iter)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        if _binds(node.test):
            return snippet(f"{RUNTIME}.refuse('`:=` in the condition of a `while`', 'assign it in the loop')", node)
        test = node.test
        if node in self.stop_flags:
            test = _expression(f"not {self.stop_flags[node]} and TEST", node, TEST=test)
        call = f"{RUNTIME}.while_loop(lambda: TEST, _ptile_BODY, {{cells}}, {self.stop_flags.get(node)!r})"
        return self._region(node, call, {"BODY": node.body}, TEST=test)

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        message = self.visit(node.msg or ast.copy_location(ast.Constant(f"`{ast.unparse(node.test)}` is false"), node))
        return snippet(f"{RUNTIME}.check(TEST, lambda: MESSAGE)", node, TEST=self.visit(node.test), MESSAGE=message)

    def visit_Raise(self, node: ast.Raise) -> list[ast.stmt]:
        self.generic_visit(node)
        if node.exc is None or node.cause is not None or self.catches:
            return [node]
        return snippet(f"{RUNTIME}.raised(ERROR)", node, ERROR=node.exc)

    def visit_Try(self, node: ast.Try) -> ast.AST:
        outer, self.catches = self.catches, True
        self.generic_visit(node)
        self.catches = outer
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        if any(map(_binds, node.values[1:])):
            return node
        result = node.values[-1]
        for left in node.values[-2::-1]:
            source = f"{RUNTIME}.{'both' if isinstance(node.op, ast.And) else 'either'}(A, lambda: B)"
            result = _expression(source, node, A=left, B=result)
        return result

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        if _binds(node.body) or _binds(node.orelse):
            return node
        source = f"{RUNTIME}.choose(TEST, lambda: A, lambda: B)"
        return _expression(source, node, TEST=node.test, A=node.body, B=node.orelse)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _expression(f"{RUNTIME}.opposite(A)", node, A=node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        plain = len(node.ops) == 1 and not isinstance(node.ops[0], ast.In | ast.NotIn)
        if plain or _binds(node):
            return node
        rest = {f"B{k}": operand for k, operand in enumerate(node.comparators)}
        links = ", ".join(f"({type(op).__name__!r}, lambda: {name})" for op, name in zip(node.ops, rest))
        return _expression(f"{RUNTIME}.compare(A, {links})", node, A=node.left, **rest)

    # Calls, subscripts and assignments

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _expression(f"{RUNTIME}.callee(F)", node, F=node.func)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        hook = "indexable" if isinstance(node.ctx, ast.Load) else "mutated"
        node.value = _expression(f"{RUNTIME}.{hook}(A)", node, A=node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = _expression(f"{RUNTIME}.mutated(A)", node, A=node.value)
        return node

    def _named(self, node: ast.stmt, targets: list[ast.expr]) -> list[ast.stmt]:
        parts = [part for target in targets for part in ast.walk(target)]
        names = dict.fromkeys(p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store))
        lines = [f"{name} = {RUNTIME}.named({name}, {name!r})" for name in names]
        for part in parts:
            if isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Store) and isinstance(part.value, ast.Name):
                lines.append(f"{RUNTIME}.name_attribute({part.value.id}, {part.attr!r})")
        lines += [f"{RUNTIME}.global_assigned({name!r})" for name in names if name in self.globals]
        self.generic_visit(node)
        return [node, *snippet("\n".join(lines), node)]

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        return self._named(node, node.targets)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        if node.value is None:
            return snippet("pass", node)
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        before = snippet(f"{RUNTIME}.mutated({node.target.id})", node) if isinstance(node.target, ast.Name) else []
        return before + self._named(node, [node.target])

    # Scopes

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        rewrite(node)
        return node

    def visit_ClassDef(self, node: ast.stmt) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_Global(self, node: ast.stmt) -> list[ast.stmt]:
        return snippet("pass", node)  # `rewrite` declares it at the top of the function

    visit_Nonlocal = visit_Global
