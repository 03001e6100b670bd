"""Which errors a `try` or `with suppress(...)` statement catches, by the names of their classes."""

import ast

_EXITS = ("exit", "quit", "_exit")


def last_name(node: ast.AST | None) -> str:
    """Return `c` for `c` or `a.b.c`, and "" for any other expression."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def ends_program(statement: ast.stmt) -> bool:
    """Say whether a statement raises or exits."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return last_name(statement.value.func) in _EXITS
    return isinstance(statement, ast.Raise)


def names_of(handler: ast.ExceptHandler) -> frozenset[str]:
    """Return the names in one `except` clause."""
    if handler.type is None:
        return frozenset({"BaseException"})
    kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    return frozenset(map(last_name, kinds))


def names_suppressed(statement: ast.With | ast.AsyncWith) -> frozenset[str]:
    """Return the names that a `with` statement gives to `contextlib.suppress`."""
    names: set[str] = set()
    for item in statement.items:
        manager = item.context_expr
        if isinstance(manager, ast.Call) and last_name(manager.func) == "suppress":
            names.update(map(last_name, manager.args))
    return frozenset(names)


def names_survived(statement: ast.Try | ast.TryStar) -> frozenset[str]:
    """Return the names of the errors after which a program goes on."""
    names: set[str] = set()
    for handler in statement.handlers:
        if not ends_program(handler.body[-1]):
            names |= names_of(handler)
    return frozenset(names)


def names_caught_at(tree: ast.Module, line: int, error: type[BaseException]) -> frozenset[str]:
    """Return the names by which an error at a line is caught, in the innermost statement of its function that does."""
    fitting = {kind.__name__ for kind in error.__mro__}
    names: frozenset[str] = frozenset()
    # This goes from the outside inwards.
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and _holds(node.body, line):
            names = frozenset()
        elif isinstance(node, ast.Try | ast.TryStar) and _holds(node.body, line):
            names = frozenset().union(*map(names_of, node.handlers)) & fitting or names
        elif isinstance(node, ast.With | ast.AsyncWith) and _holds(node.body, line):
            names = names_suppressed(node) & fitting or names
    return names


def _holds(body: list[ast.stmt], line: int) -> bool:
    return body[0].lineno <= line <= (body[-1].end_lineno or body[-1].lineno)
