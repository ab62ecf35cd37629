"""Rewrites a function's syntax so that its control flow, calls and assignments go through a `Control`.

The body of each branch and loop becomes a nested function that shares its variables with `nonlocal`. A lambda that
mentions those variables hands their cells to the tracer, which can then save, restore and merge them. `break`,
`continue` and `return` make that nested function return a `Jump`, so `try` and `with` treat them as Python does.
"""

import ast
from collections.abc import Iterable

from ptile.python.messages import REPORTER_NAMES
from ptile.python.syntax import (
    RUNTIME,
    SCOPES,
    assigned,
    binds,
    declared,
    expression,
    holds,
    in_scope,
    mentioned,
    snippet,
)

_JUMPS = (ast.Break, ast.Continue, ast.Return)
_INSPECTORS = ("isinstance", "type", "hasattr", "getattr", "id")
_PASS_ON = "if _ptile_jump := {}: return _ptile_jump"


def rewrite(function: ast.FunctionDef | ast.Lambda) -> None:
    """Rewrites a function's syntax tree in place, so that its control flow can be traced."""
    _rewrite(function, library=False)


def rewrite_library(function: ast.FunctionDef | ast.Lambda) -> None:
    """For ptile's own kernels, which inspect run-time scalars on purpose and need no check after each statement."""
    _rewrite(function, library=True)


def _rewrite(function: ast.FunctionDef | ast.Lambda, library: bool) -> None:
    parameters = [node.arg for node in (*function.args.posonlyargs, *function.args.args)]
    if isinstance(function, ast.Lambda):
        function.body = _Rewriter(set(), set(), parameters, library).visit(function.body)
        return
    body, nodes = function.body, list(in_scope(function.body))
    if holds(body, ast.Yield, ast.YieldFrom):
        return  # a generator is compile-time code
    globals_, nonlocals = declared(nodes, ast.Global), declared(nodes, ast.Nonlocal)
    given = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    own = assigned(body) - globals_ - nonlocals
    scopes = [node for node in nodes if isinstance(node, (*SCOPES, ast.GeneratorExp))]
    shared = declared((part for node in scopes for part in ast.walk(node)), ast.Nonlocal) & (own | given | nonlocals)
    lines = [f"global {name}" for name in sorted(globals_)] + [f"nonlocal {name}" for name in sorted(nonlocals)]
    lines += [f"{name}: object" for name in sorted(own - given)]  # makes it local, without a value
    rewriter = _Rewriter(globals_, shared, parameters, library)
    rewriter.returns_early = any(holds([stmt], ast.Return) for stmt in body if not isinstance(stmt, ast.Return))
    if rewriter.returns_early:
        outliving = sorted(nonlocals | (mentioned(scopes) & (own | given)))
        body = rewriter.region(function, f"return {RUNTIME}.function(_ptile_BODY, {{cells}}, {outliving})", BODY=body)
    else:
        body = rewriter.block(body)
    function.body = snippet("\n".join([*lines, "BODY"]), function, BODY=body)


class _Rewriter(ast.NodeTransformer):
    """Replaces the control flow of one function with calls that trace it.

    `shared` are the variables that nested functions assign, so that any call may change them.
    """

    def __init__(self, globals_: set[str], shared: set[str], parameters: list[str], library: bool) -> None:
        self.globals, self.shared, self.parameters, self.library = globals_, shared, parameters, library
        self.returns_early = False

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for stmt in body:
            simple = isinstance(stmt, ast.Expr | ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete)
            new = self.visit(stmt)
            result += new if isinstance(new, list) else [new]
            if simple and not self.library:
                result += snippet(f"{RUNTIME}.verify()", stmt)
        return result

    # Control flow

    def region(self, stmt: ast.stmt, use: str, **parts: list[ast.stmt] | ast.expr) -> list[ast.stmt]:
        """Defines a function for each list of statements, and then does `use`, which may mention their `{cells}`."""
        bodies = {name: part for name, part in parts.items() if isinstance(part, list)}
        names = sorted((assigned([s for body in bodies.values() for s in body]) | self.shared) - self.globals)
        head = [f"nonlocal {', '.join(names)}"] * bool(names) + [f"global {name}" for name in sorted(self.globals)]
        source = "".join(f"def _ptile_{name}(_ptile_item=None): {'; '.join([*head, name])}\n" for name in bodies)
        source += use.format(cells=f"lambda: [{', '.join(names)}]")
        holes = {name: self.block(part) if isinstance(part, list) else self.visit(part) for name, part in parts.items()}
        return snippet(source, stmt, **holes)

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        use = _PASS_ON.format(f"{RUNTIME}.branch(TEST, _ptile_THEN, _ptile_ELSE, {{cells}})")
        return self.region(node, use, THEN=node.body, ELSE=node.orelse, TEST=node.test)

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        body = snippet("_ = _ptile_item", node)
        assert isinstance(body[0], ast.Assign)
        body[0].targets = [node.target]
        name = node.target.id if isinstance(node.target, ast.Name) else "i"
        sources = f"lambda: [{', '.join(sorted(mentioned([node.iter])))}]"
        use = _PASS_ON.format(f"{RUNTIME}.for_loop(ITEMS, {sources}, _ptile_BODY, _ptile_ELSE, {{cells}}, {name!r})")
        return self.region(node, use, BODY=body + node.body, ELSE=node.orelse, ITEMS=node.iter)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        if binds(node.test):
            return snippet(f"{RUNTIME}.refuse('`:=` in the condition of a `while`', 'assign it in the loop')", node)
        use = _PASS_ON.format(f"{RUNTIME}.while_loop(lambda: TEST, _ptile_BODY, _ptile_ELSE, {{cells}})")
        return self.region(node, use, BODY=node.body, ELSE=node.orelse, TEST=node.test)

    def visit_Break(self, node: ast.Break | ast.Continue) -> list[ast.stmt]:
        return snippet(f"return {RUNTIME}.{type(node).__name__.upper()}", node)

    visit_Continue = visit_Break

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        value = self.visit(node.value) if node.value else expression("None", node)
        return snippet(f"return {RUNTIME}.{'returning' if self.returns_early else 'held'}(VALUE)", node, VALUE=value)

    def _finalized(self, node: ast.With | ast.Try) -> list[ast.stmt]:
        """An exit at run time must still run the `finally` or `__exit__`, so it stops before that and resumes after."""
        if not holds(node.body, *_JUMPS):
            node.body = self.block(node.body)
            return [node]
        use = f"_ptile_exit = {RUNTIME}.detained(_ptile_BODY, {{cells}})"
        node.body = self.region(node, use, BODY=node.body)
        resume = _PASS_ON.format(f"{RUNTIME}.resume(_ptile_exit)")
        return [*snippet("_ptile_exit = None", node), node, *snippet(resume, node)]

    def visit_With(self, node: ast.With) -> list[ast.stmt]:
        for item in node.items:
            self.generic_visit(item)
            item.context_expr = expression(f"{RUNTIME}.entered(MANAGER)", node, MANAGER=item.context_expr)
        return self._finalized(node)

    def visit_Try(self, node: ast.Try) -> list[ast.stmt]:
        if node.finalbody:
            if holds(node.finalbody, *_JUMPS):
                return snippet(f"{RUNTIME}.refuse('an exit in a `finally` clause', 'move it after the `try`')", node)
            inner = ast.copy_location(type(node)(node.body, node.handlers, node.orelse, []), node)
            outer = ast.Try([inner] if node.handlers else node.body, [], [], self.block(node.finalbody))
            return self._finalized(ast.copy_location(outer, node))
        recovers = not all(isinstance(handler.body[-1], ast.Raise) for handler in node.handlers)
        recovers |= holds([stmt for handler in node.handlers for stmt in handler.body], *_JUMPS)
        names = ", ".join(sorted(mentioned(node.body)))
        node.body = snippet(
            f"with {RUNTIME}.trying({recovers}, lambda: [{names}]): BODY", node, BODY=self.block(node.body)
        )
        for handler in node.handlers:
            handler.body = self.block(handler.body)
        node.orelse = self.block(node.orelse)
        return [node]

    visit_TryStar = visit_Try  # type: ignore[assignment]

    def visit_Match(self, node: ast.Match) -> ast.AST:
        patterns = [part for case in node.cases for part in ast.walk(case.pattern)]
        types = [ast.unparse(part.cls) for part in patterns if isinstance(part, ast.MatchClass)]
        types += ["bool" for part in patterns if isinstance(part, ast.MatchSingleton) and part.value is not None]
        node.subject = expression(f"{RUNTIME}.subject(A, [{', '.join(types)}])", node, A=self.visit(node.subject))
        for case in node.cases:
            case.guard, case.body = case.guard and self.visit(case.guard), self.block(case.body)
        return node

    def _report(self, node: ast.expr) -> ast.expr:
        """Text that only a person reads may name a run-time value."""
        return node if binds(node) else expression(f"{RUNTIME}.reporting(lambda: TEXT)", node, TEXT=node)

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        message = self.visit(node.msg or ast.copy_location(ast.Constant(f"`{ast.unparse(node.test)}` is false"), node))
        return snippet(f"{RUNTIME}.check(TEST, lambda: MESSAGE)", node, TEST=self.visit(node.test), MESSAGE=message)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        if node.exc is not None:
            node.exc = expression(f"{RUNTIME}.raising(ERROR)", node, ERROR=self._report(node.exc))
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        if any(map(binds, node.values[1:])):
            return node
        result = node.values[-1]
        for left in node.values[-2::-1]:
            source = f"{RUNTIME}.{'both' if isinstance(node.op, ast.And) else 'either'}(A, lambda: B)"
            result = expression(source, node, A=left, B=result)
        return result

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        if binds(node.body) or binds(node.orelse):
            return node
        source = f"{RUNTIME}.choose(TEST, lambda: A, lambda: B)"
        return expression(source, node, TEST=node.test, A=node.body, B=node.orelse)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return expression(f"{RUNTIME}.opposite(A)", node, A=node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        names = [type(op).__name__ for op in node.ops]
        if len(names) == 1:
            if self.library and names[0] not in ("In", "NotIn"):
                return node
            return expression(f"{RUNTIME}.compare(A, {names[0]!r}, B)", node, A=node.left, B=node.comparators[0])
        if any(map(binds, node.comparators[1:])):
            return expression(f"{RUNTIME}.refuse('`:=` late in a chain of comparisons', 'assign it first')", node)
        operands = {f"B{k}": operand for k, operand in enumerate(node.comparators)}
        links = ", ".join(f"({name!r}, lambda: B{k})" for k, name in enumerate(names) if k)
        return expression(f"{RUNTIME}.compare(A, {names[0]!r}, B0, {links})", node, A=node.left, **operands)

    # Calls, subscripts and assignments

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = node.func.id if isinstance(node.func, ast.Name) else ""
        if name == "super" and not node.args and self.parameters:  # it would look in the function that rewriting adds
            node.args = [expression("__class__", node), expression(self.parameters[0], node)]
        self.generic_visit(node)
        if self.library and name in _INSPECTORS:
            return node
        if (name or getattr(node.func, "attr", "")) in REPORTER_NAMES and not binds(node):
            function, node.func = node.func, expression("_ptile_callee", node)
            return expression(f"{RUNTIME}.reported(F, lambda _ptile_callee: CALL)", node, F=function, CALL=node)
        node.func = expression(f"{RUNTIME}.callee(F)", node, F=node.func)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.visit(part.value)
        return node if self.library or binds(node) else expression(f"{RUNTIME}.text(lambda: TEXT)", node, TEXT=node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = expression(f"{RUNTIME}.indexable(A)", node, A=node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        is_type = node.attr == "__class__" and isinstance(node.ctx, ast.Load)
        return expression(f"{RUNTIME}.class_of(A)", node, A=node.value) if is_type else node

    def _named(self, node: ast.stmt, targets: Iterable[ast.expr]) -> list[ast.stmt]:
        parts = [part for target in targets for part in ast.walk(target)]
        names = dict.fromkeys(p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store))
        lines = [f"{name} = {RUNTIME}.named({name}, {name!r})" for name in names]
        for part in parts:
            if isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Store) and isinstance(part.value, ast.Name):
                lines.append(f"{RUNTIME}.name_attribute({part.value.id}, {part.attr!r})")
        self.generic_visit(node)
        return [node, *snippet("\n".join(lines), node)]

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        return self._named(node, node.targets)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        if node.value is None:
            return snippet("pass", node)
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        return self._named(node, [node.target])

    # Scopes

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self.generic_visit(node.args)
        node.decorator_list = [expression(f"{RUNTIME}.callee(F)", f, F=self.visit(f)) for f in node.decorator_list]
        _rewrite(node, self.library)
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        for member in node.body:
            if isinstance(member, ast.FunctionDef):
                _rewrite(member, self.library)
        return node

    def visit_AsyncFunctionDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_Name = visit_Constant = visit_Load = visit_AsyncFunctionDef  # only for speed, as they hold nothing

    def visit_Global(self, node: ast.stmt) -> list[ast.stmt]:
        return snippet("pass", node)  # `rewrite` declares it at the top of the function

    visit_Nonlocal = visit_Global
