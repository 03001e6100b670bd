"""How surely each branch of a condition runs."""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rollscope.rllib.data.unsupported import AbsentFramework
from rollscope.rllib.launch.check.findings import Verdict
from rollscope.rllib.launch.check.handlers import last_name
from rollscope.rllib.launch.check.values import Front, Items, Literal, Value

_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, group: item in group,
    ast.NotIn: lambda item, group: item not in group,
}


@dataclass(frozen=True)
class Branches:
    """The reach of the code under a condition and of that under its `else`, and the outcome if that is known."""

    if_true: Verdict
    if_false: Verdict
    outcome: bool | None = None


def truth_of(value: Value) -> bool | None:
    """Return whether a value is true, or None if that is not known."""
    if isinstance(value, Literal):
        return bool(value.value)
    if isinstance(value, Front) and isinstance(value.real, AbsentFramework):
        return False
    return None


def compare(left: Value, comparison: ast.cmpop, right: Value) -> Value:
    """Return the result of a comparison, if both sides are known."""
    if not isinstance(left, Literal):
        return None
    if isinstance(right, Literal):
        other = right.value
    elif isinstance(right, Items):
        other = [entry.value.value for entry in right.entries if isinstance(entry.value, Literal)]
        if len(other) < len(right.entries):
            return None
    else:
        return None
    try:
        return Literal(_COMPARISONS[type(comparison)](left.value, other))
    except TypeError:
        return None


def branches_of(test: ast.expr, value: Value) -> Branches:
    """Return how surely the branches of a test run, given what is known of its value."""
    if last_name(test) == "TYPE_CHECKING":
        return Branches(Verdict.UNUSED, Verdict.STOPS, outcome=False)
    outcome = truth_of(value)
    if outcome is None:
        return Branches(Verdict.STOPS if _comes_with_time(test) else Verdict.MAY_STOP, Verdict.MAY_STOP)
    # Other flags, or an assignment that the check has missed, could lead into the other branch.
    is_fixed = isinstance(test, ast.Constant) or isinstance(value, Front) or _reads_module_name(test)
    other = Verdict.UNUSED if is_fixed else Verdict.MAY_STOP
    return Branches(Verdict.STOPS, other, outcome) if outcome else Branches(other, Verdict.STOPS, outcome)


def _reads_module_name(test: ast.expr) -> bool:
    return isinstance(test, ast.Compare) and last_name(test.left) == "__name__"


def _comes_with_time(test: ast.expr) -> bool:
    """Say whether a test is like `iteration % 10 == 0`, and so is true sooner or later."""
    return isinstance(test, ast.Compare) and isinstance(test.left, ast.BinOp) and isinstance(test.left.op, ast.Mod)
