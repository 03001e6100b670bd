"""Facts about the installed RLlib, read from its source. Importing it would need packages that rollscope does not."""

import ast
import functools
import importlib.machinery
from pathlib import Path

RLLIB = Path(importlib.machinery.PathFinder.find_spec("ray").origin).parent / "rllib"


@functools.cache
def statements(file):
    return ast.parse((RLLIB / file).read_bytes()).body


def literals(body):
    """Return the literals that some statements assign, by name."""
    found = {}
    for statement in body:
        if not isinstance(statement, ast.Assign | ast.AnnAssign):
            continue
        for target in getattr(statement, "targets", None) or [statement.target]:
            try:
                found[target.id] = ast.literal_eval(statement.value)
            except (ValueError, AttributeError):
                continue
    return found


def constants():
    """Yield the module, name and value of every literal constant."""
    for path in sorted(RLLIB.rglob("*.py")):
        parts = path.relative_to(RLLIB).with_suffix("").parts
        if {"examples", "tests", "tuned_examples", "benchmarks"} & set(parts):
            continue
        module = ".".join(["ray.rllib", *parts]).removesuffix(".__init__")
        for name, value in literals(ast.parse(path.read_bytes()).body).items():
            if name.isupper() and value is not None:
                yield module, name, value


def class_body(file, name):
    return next(each.body for each in statements(file) if isinstance(each, ast.ClassDef) and each.name == name)


def methods(file, name):
    """Return the definitions of a class's methods, by name."""
    return {each.name: each for each in class_body(file, name) if isinstance(each, ast.FunctionDef)}
