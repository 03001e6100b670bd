"""The verdict on each use that a program makes of a value."""

import ast
from collections import deque
from dataclasses import replace
from typing import Any

from rollscope.rllib.data.unsupported import Lacking, LackingValue
from rollscope.rllib.launch.check import front
from rollscope.rllib.launch.check.findings import Finding, Lack, Place, Verdict
from rollscope.rllib.launch.check.values import (
    Class,
    Context,
    Either,
    Front,
    Function,
    Given,
    Instance,
    Items,
    Literal,
    Method,
    Table,
    Text,
    Value,
    text_of,
)

# Containers are looked into no further than this, since one may hold itself.
_DEEPEST = 6


class Uses:
    """Collects findings, and the functions that the program leaves to other code to call."""

    def __init__(self) -> None:
        self.to_walk: deque[tuple[Function, Verdict]] = deque()
        # What the program has registered by name, such as its models.
        self.registered: dict[str, Value] = {}
        self._findings: dict[tuple[Place, str], Finding] = {}
        self._imports: dict[tuple[Place, str], Finding] = {}
        self._classes_used: set[tuple[Class, Verdict, bool]] = set()

    def findings(self) -> list[Finding]:
        """Return each use, and each import of a lacking name that has no use."""
        used = {name.partition(" ")[0] for _, name in self._findings}
        unused_imports = [
            finding
            for (_, name), finding in self._imports.items()
            if not any(other == name or other.startswith(f"{name}.") for other in used)
        ]
        return [*self._findings.values(), *unused_imports]

    def add(self, lack: Lack | None, place: Place, reach: Verdict, caught: frozenset[str] = frozenset()) -> None:
        """Note a refusal, if there is one. A line that is reached in several ways keeps its gravest verdict."""
        if lack is None:
            return
        is_caught = any(kind.__name__ in caught for kind in lack.error.__mro__)
        verdict = min(reach, Verdict.CAUGHT) if is_caught else reach
        earlier = self._findings.get((place, lack.name))
        if earlier is None or earlier.verdict < verdict:
            self._findings[place, lack.name] = Finding(place, lack, verdict)

    def imported(self, value: Value, place: Place) -> None:
        """Note an import, which does no harm by itself."""
        if isinstance(value, Front) and not front.is_recognised(value.real):
            lack = front.hollow(value.real, value.name)
            if lack is not None:
                self._imports[place, lack.name] = Finding(place, lack, Verdict.IMPORTED)

    def mention(self, value: Value, place: Place, context: Context) -> None:
        """Judge a value that goes where the check cannot follow it, such as into an operator or a library."""
        is_constant = isinstance(value, Front) and isinstance(value.real, LackingValue)
        is_code = isinstance(value, Function | Method) or (isinstance(value, Class) and not _lacking_bases(value))
        self.hand_over(value, place, context if is_constant or is_code else context.at_most(Verdict.MAY_STOP))

    def hand_over(self, value: Value, place: Place, context: Context, depth: int = 0) -> None:
        """Judge a value that is given to RLlib or Tune, which will use it and all that it holds."""
        if depth > _DEEPEST:
            return
        match value:
            case Front() if not front.is_recognised(value.real):
                self.add(front.hollow(value.real, value.name), place, context.reach, context.caught)
            case Function():
                self.to_walk.append((value, context.reach))
            case Method(function=Function() as function):
                self.to_walk.append((function, context.reach))
            case Class():
                self.use_class(value, context)
            case Either():
                for option in value.options:
                    self.hand_over(option, place, context.at_most(Verdict.MAY_STOP), depth + 1)
            case Items():
                for entry in value.entries:
                    self.hand_over(entry.value, entry.place, context.at_most(entry.reach), depth + 1)
            case Table():
                for key, entry in value.entries.items():
                    held = self.registered.get(text_of(entry.value) or "") if key == "custom_model" else None
                    self.hand_over(held or entry.value, entry.place, context.at_most(entry.reach), depth + 1)

    def use_class(self, kind: Class, context: Context, *, under_tune: bool = False) -> None:
        """Judge one of the program's classes of which an object will be made."""
        if (kind, context.reach, under_tune) in self._classes_used:
            return
        self._classes_used.add((kind, context.reach, under_tune))
        lacking_bases = _lacking_bases(kind)
        for owner, base in lacking_bases:
            lack = front.lacking(base.__rllib_name__)
            named = replace(lack, name=f"{lack.name} (the base of {owner.node.name})")
            self.add(named, Place(owner.scope.file, owner.node.lineno), context.reach, context.caught)
        if lacking_bases:
            # No object can be made, so its methods never run.
            return
        bases = kind.front_bases()
        for owner in kind.lineage():
            for base in bases:
                self._judge_overrides(owner, base, context.reach, under_tune=under_tune)
            for name, member in owner.scope.names.items():
                is_sure = name == "__init__" or any(hasattr(base, name) for base in bases)
                if isinstance(member, Function):
                    self.to_walk.append((member, context.reach if is_sure else min(context.reach, Verdict.MAY_STOP)))

    def _judge_overrides(self, owner: Class, base: type, reach: Verdict, *, under_tune: bool) -> None:
        for name, statement in members_of(owner.node):
            place = Place(owner.scope.file, statement.lineno)
            question = (base, owner.node.name, name, _names_used(statement))
            lack = front.refusal_of_override(*question, at_worst=under_tune)
            self.add(lack, place, reach)
            # Whether a policy is trained depends on the whole config.
            if lack is None and front.derives_from(base, "Policy"):
                self.add(front.refusal_of_override(*question, at_worst=True), place, min(reach, Verdict.MAY_STOP))

    def setting(self, config_class: type, builder: str | None, key: str, given: Given, context: Context) -> None:
        """Judge one setting. A handler around this line is of no help, since the refusal comes with building."""
        context = replace(context.at_most(given.reach), caught=frozenset())
        if isinstance(given.value, Either):
            for option in given.value.options:
                self.setting(
                    config_class, builder, key, replace(given, value=option), context.at_most(Verdict.MAY_STOP)
                )
            return
        if isinstance(given.value, Table) and len(given.value.entries) > 1 and key == "model":
            # Each entry has its own line, and its own refusal.
            for name, entry in given.value.entries.items():
                self.setting(config_class, builder, key, replace(entry, value=Table({name: entry})), context)
            return
        # The env gets its settings as they are, so they may hold anything.
        self.hand_over(given.value, given.place, context.at_most(Verdict.MAY_STOP) if key == "env_config" else context)
        lack = front.refusal_of_setting(config_class, builder, key, _real(given.value))
        if lack is None:
            return
        is_about_name = not issubclass(lack.error, NotImplementedError)
        is_sure = _is_known(given.value) or is_about_name or front.allows_only_a_word(key)
        self.add(lack, given.place, context.reach if is_sure else min(context.reach, Verdict.MAY_STOP))

    def settings(self, config_class: type, value: Value, context: Context) -> None:
        """Judge a dict of settings."""
        if isinstance(value, Either):
            for option in value.options:
                self.settings(config_class, option, context.at_most(Verdict.MAY_STOP))
        elif isinstance(value, Table):
            for key, given in list(value.entries.items()):
                if isinstance(key, str):
                    self.setting(config_class, None, key, given, context)


def _lacking_bases(kind: Class) -> list[tuple[Class, type[Lacking]]]:
    """Return each stand-in that a class derives from, with the program's class that names it."""
    return [
        (owner, base.real)
        for owner in kind.lineage()
        for base in owner.bases
        if isinstance(base, Front) and isinstance(base.real, type) and issubclass(base.real, Lacking)
    ]


def members_of(node: ast.ClassDef) -> list[tuple[str, ast.stmt]]:
    """Return the names that a class's body defines, each with its statement."""
    members: list[tuple[str, ast.stmt]] = []
    for statement in node.body:
        match statement:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
                members.append((name, statement))
            case ast.AnnAssign(target=ast.Name(id=name)) if statement.value is not None:
                members.append((name, statement))
    return members


def _names_used(statement: ast.stmt) -> list[str]:
    """Return the globals and attributes that a method spells, as `co_names` would."""
    if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
        return []
    nodes = [node for inner in statement.body for node in ast.walk(inner)]
    own = {node.arg for node in ast.walk(statement.args) if isinstance(node, ast.arg)}
    own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names = {node.id for node in nodes if isinstance(node, ast.Name)} - own
    return sorted(names | {node.attr for node in nodes if isinstance(node, ast.Attribute)})


def _is_known(value: Value) -> bool:
    return isinstance(value, Literal | Text | Front | Function | Class | Instance | Table | Items)


def _real(value: Value, depth: int = 0) -> Any:
    """Return an object that the front would treat as it does a value. A dict loses the entries that are not known."""
    if depth > _DEEPEST:
        return front.Unknown()
    match value:
        case Literal():
            return value.value
        case Front() if not isinstance(value.real, LackingValue):
            return value.real
        case Class():
            return front.imitation(value.node.name, value.front_bases()) or front.Unknown()
        case Items():
            return [_real(entry.value, depth + 1) for entry in value.entries]
        case Table():
            known = {key: entry.value for key, entry in value.entries.items() if _is_known(entry.value)}
            return {key: _real(entry, depth + 1) for key, entry in known.items() if isinstance(key, str)}
    return front.Unknown()
