"""What the check knows of the value of an expression, and of the place where it stands. None means nothing is known."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from rollscope.rllib.launch.check.findings import Place, Verdict
from rollscope.rllib.launch.check.sources import package_folder

FunctionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_MOST_OPTIONS = 12


@dataclass(frozen=True)
class Literal:
    """A number, text, bool or None."""

    value: Any


@dataclass(frozen=True)
class Text:
    """Text that is put together as the program runs."""


@dataclass(frozen=True, eq=False)
class Front:
    """The real object that a name of RLlib's leads to here. It may be a stand-in."""

    real: Any
    name: str

    def __eq__(self, other: object) -> bool:
        # Some stand-ins refuse to be compared.
        return isinstance(other, Front) and other.real is self.real


@dataclass(frozen=True)
class External:
    """A name in a library that is not read, such as `ray.tune.run`."""

    name: str


@dataclass(frozen=True)
class Flags:
    """What `parse_args` returns."""


@dataclass(eq=False)
class Scope:
    """The names of a module, a function or a class's body."""

    file: Path
    parent: Scope | None = None
    names: dict[str, Value] = field(default_factory=dict)
    is_class: bool = False

    def outwards(self) -> Iterator[Scope]:
        """Yield this scope and those around it, ending with the module's."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


@dataclass(eq=False)
class Module:
    """A module of the program, or one of RLlib's examples. `path` is a folder if it has no `__init__.py`."""

    path: Path
    name: str
    scope: Scope
    # The best reach at which its statements were walked, or None before that.
    reach: Verdict | None = None

    @property
    def folder(self) -> Path | None:
        """The folder of its sub-modules, if it is a package."""
        return package_folder(self.path)


@dataclass(eq=False)
class Function:
    """A function of the program, with the scope that it was defined in."""

    node: FunctionNode
    scope: Scope
    defaults: dict[str, Value]
    owner: Class | None = None


@dataclass(eq=False)
class Class:
    """A class of the program."""

    node: ast.ClassDef
    bases: list[Value]
    scope: Scope
    # What its methods assign to `self`.
    fields: dict[str, Value] = field(default_factory=dict)

    def lineage(self) -> list[Class]:
        """Return this class, and those of the program's that it derives from."""
        inherited = [kind for base in self.bases if isinstance(base, Class) for kind in base.lineage()]
        return list(dict.fromkeys([self, *inherited]))

    def front_bases(self) -> list[type]:
        """Return the front's classes and stand-ins that it derives from."""
        bases = [base for kind in self.lineage() for base in kind.bases]
        return [base.real for base in bases if isinstance(base, Front) and isinstance(base.real, type)]

    def has_unread_base(self) -> bool:
        """Say whether it may inherit members that the check cannot see."""
        return any(not isinstance(base, Class | Front) for kind in self.lineage() for base in kind.bases)


@dataclass(frozen=True)
class Instance:
    """An object of one of the front's classes, of one of the program's, or of one of each by inheritance."""

    kind: type | None
    own: Class | None = None
    # False if it may be of a subclass with more members.
    is_exact: bool = True


@dataclass(frozen=True)
class Method:
    """A member of an object or a class that may be called."""

    receiver: Value
    name: str
    function: Function | None = None


@dataclass(frozen=True)
class Given:
    """An argument, or an entry of a container: its value, where it is written, and how surely that line runs."""

    value: Value
    place: Place
    reach: Verdict


@dataclass(eq=False)
class Table:
    """A dict, with the entries whose keys are known."""

    entries: dict[Any, Given] = field(default_factory=dict)


@dataclass(eq=False)
class Items:
    """A list, tuple or set."""

    entries: list[Given]


@dataclass(eq=False)
class Either:
    """One of several values, as after an `if`."""

    options: list[Value]


Value: TypeAlias = (
    "Literal | Text | Front | External | Flags | Module | Function | Class | Instance | Method | Table | Items "
    "| Either | None"
)


def either(values: Iterable[Value]) -> Value:
    """Return the value that stands for any of several."""
    options: list[Value] = []
    for value in values:
        for option in value.options if isinstance(value, Either) else [value]:
            if option not in options:
                options.append(option)
    if len(options) == 1:
        return options[0]
    return Either(options[:_MOST_OPTIONS]) if options else None


def text_of(value: Value) -> str | None:
    """Return a value if it is known text."""
    return value.value if isinstance(value, Literal) and isinstance(value.value, str) else None


@dataclass(frozen=True)
class Context:
    """Where a statement stands."""

    scope: Scope
    # The verdict on a refusal here: STOPS if the statement surely runs, MAY_STOP if it may, and otherwise UNUSED.
    reach: Verdict
    # The names of the errors that are caught around it.
    caught: frozenset[str] = frozenset()

    def at_most(self, reach: Verdict) -> Context:
        """Return this context for code that is no surer to run than `reach`."""
        return replace(self, reach=min(self.reach, reach))

    def place(self, node: ast.AST) -> Place:
        """Return where a node is. A member is placed at its own name, which in a chain of calls has its own line."""
        line = node.end_lineno if isinstance(node, ast.Attribute) else getattr(node, "lineno", 1)
        return Place(self.scope.file, line or 1)

    def given(self, value: Value, node: ast.AST) -> Given:
        """Return a value as written at a node."""
        return Given(value, self.place(node), self.reach)


@dataclass(frozen=True)
class Call:
    """A call, with what is known of its arguments."""

    place: Place
    context: Context
    positional: list[Given]
    keywords: dict[str, Given]
    # Whether `*` or `**` gives further arguments that are not known.
    is_open: bool = False

    @property
    def arguments(self) -> list[Given]:
        """All the known arguments."""
        return [*self.positional, *self.keywords.values()]

    def argument(self, index: int | None, *names: str) -> Value:
        """Return the argument that is given at a position, or under one of some names."""
        if index is not None and index < len(self.positional):
            return self.positional[index].value
        return next((self.keywords[name].value for name in names if name in self.keywords), None)
