"""A program's imports: its own modules are read, and RLlib's are asked of the front."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from rollscope.rllib.data.unsupported import stand_in
from rollscope.rllib.launch import installed_examples
from rollscope.rllib.launch.aliases import SERVED_EXAMPLES
from rollscope.rllib.launch.check import front
from rollscope.rllib.launch.check.findings import Lack, Place, Verdict
from rollscope.rllib.launch.check.sources import Project, UnreadableError, module_at, parse
from rollscope.rllib.launch.check.uses import Uses, members_of
from rollscope.rllib.launch.check.values import (
    Call,
    Context,
    External,
    Front,
    Literal,
    Module,
    Scope,
    Table,
    Value,
    text_of,
)
from rollscope.rllib.names import EXPORTS

_RLLIB = "ray.rllib"
_OWN_PACKAGE = "rollscope.rllib"


def from_front(real: Any, name: str) -> Value:
    """Return the value for something that the front gave."""
    if real is None or isinstance(real, str | int | float):
        return Literal(real)
    if isinstance(real, dict):
        return Table()
    if isinstance(real, ModuleType) and not real.__name__.startswith((_RLLIB, _OWN_PACKAGE)):
        return External(real.__name__)
    return Front(real, name)


def _is_example(name: str) -> bool:
    return name.startswith(f"{installed_examples.PACKAGE}.")


def _members_defined_in(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ctx=ast.Store()):
                yield node.attr
            case ast.Call(func=ast.Name(id="setattr"), args=[_, ast.Constant(value=str(name)), _]):
                yield name
            case ast.ClassDef():
                yield from (name for name, _ in members_of(node))


class Modules:
    """Follows imports, and holds the modules that have been read."""

    def __init__(self, project: Project, uses: Uses, walk: Callable[[list[ast.stmt], Context], object]) -> None:
        """Take where to look for modules, where to note findings, and the function that walks a module's body."""
        self._project = project
        self._uses = uses
        self._walk = walk
        self._modules: dict[Path, Module] = {}
        self._being_walked: set[Module] = set()
        # By file: the modules from which it imports `*`.
        self._starred: dict[Path, list[Value]] = {}
        self._trees: dict[Path, ast.Module] = {}
        # The members that the program gives to any object or class, and so may add to one of the front's.
        self.members_defined: set[str] = set()
        # The members that it assigns on the front's classes, with the id of each class.
        self.patched: set[tuple[int, str]] = set()

    @property
    def file_count(self) -> int:
        """How many files have been read."""
        return sum(module.reach is not None for module in self._modules.values())

    def run_main(self, file: Path) -> None:
        """Walk a file as the main program."""
        module = Module(file, "__main__", Scope(file, names={"__name__": Literal("__main__")}))
        self._modules[file] = module
        self._load(module, Context(module.scope, Verdict.STOPS))

    def _local(self, path: Path, name: str, context: Context) -> Module:
        path = path.resolve()
        if path not in self._modules:
            self._modules[path] = Module(path, name, Scope(path, names={"__name__": Literal(name)}))
        module = self._modules[path]
        # An example is read only when the program takes from it something that the front does not serve.
        if not _is_example(module.name):
            self._load(module, context)
        return module

    def _load(self, module: Module, context: Context) -> None:
        """Walk a module's statements, unless that has been done for an import that is as sure to run."""
        is_done = module.reach is not None and module.reach >= context.reach
        if is_done or module in self._being_walked or module.path.is_dir():
            return
        module.reach = context.reach
        try:
            tree = self._trees.get(module.path) or parse(module.path)
        except UnreadableError as error:
            lack = Lack(str(error), "Python cannot load this file, so nothing in it was checked.", SyntaxError)
            self._uses.add(lack, Place(module.path, error.line), context.reach, context.caught)
            return
        self._trees[module.path] = tree
        self.members_defined.update(_members_defined_in(tree))
        self._being_walked.add(module)
        self._walk(tree.body, replace(context, scope=module.scope))
        self._being_walked.remove(module)

    def absolute(self, name: str, place: Place, context: Context) -> Value:
        """Import a module by its dotted name, with the packages above it."""
        if file := installed_examples.source_of(name):
            return self._local(file, name, context)
        if f"{name}.".startswith(f"{_RLLIB}.") or name == _OWN_PACKAGE:
            module = front.import_module(name)
            if isinstance(module, Lack):
                self._uses.add(module, place, context.reach, context.caught)
                return None
            return Front(module, name)
        top, *parts = name.split(".")
        path = None if top == "ray" else self._project.find(top)
        if path is None:
            return External(name)
        return self._descend(self._local(path, top, context), parts, context)

    def _descend(self, module: Module, parts: list[str], context: Context) -> Module | None:
        for part in parts:
            path = module_at(module.folder / part) if module.folder else None
            if path is None:
                return None
            module = self._local(path, f"{module.name}.{part}", context)
        return module

    def _relative(self, statement: ast.ImportFrom, context: Context) -> Value:
        parts = statement.module.split(".") if statement.module else []
        importer = self._modules[context.scope.file]
        if _is_example(importer.name):
            package_name = importer.name.rsplit(".", statement.level - (importer.folder is not None))[0]
            return self.absolute(".".join([package_name, *parts]), context.place(statement), context)
        folders = context.scope.file.parents
        if statement.level > len(folders):
            return None
        folder = folders[statement.level - 1]
        init = folder / "__init__.py"
        package = self._local(init if init.is_file() else folder, folder.name, context)
        return self._descend(package, parts, context)

    def follow_import(self, statement: ast.Import, context: Context) -> None:
        """Bind the names of an `import` statement."""
        for alias in statement.names:
            place = context.place(alias)
            module = self.absolute(alias.name, place, context)
            if alias.asname:
                context.scope.names[alias.asname] = module
            else:
                top = alias.name.partition(".")[0]
                context.scope.names[top] = self.absolute(top, place, context)

    def follow_import_from(self, statement: ast.ImportFrom, context: Context) -> None:
        """Bind the names of a `from ... import` statement."""
        if statement.level:
            module = self._relative(statement, context)
        else:
            module = self.absolute(statement.module or "", context.place(statement), context)
        for alias in statement.names:
            place = context.place(alias)
            if alias.name == "*":
                self._import_all(module, place, context)
                continue
            value = self.member(module, alias.name, place, context, error=ImportError)
            context.scope.names[alias.asname or alias.name] = value
            self._uses.imported(value, place)

    def _import_all(self, module: Value, place: Place, context: Context) -> None:
        self._starred.setdefault(context.scope.file, []).append(module)
        if isinstance(module, Module):
            self._load(module, context)
            public = {name: value for name, value in module.scope.names.items() if not name.startswith("_")}
            context.scope.names.update(public)
        elif isinstance(module, Front):
            for name in getattr(module.real, "__all__", ()):
                context.scope.names[name] = self.member(module, name, place, context)

    def lack_of_starred(self, name: str, context: Context) -> Lack | None:
        """Return the lack of a name that nothing binds, if only `import *` from RLlib could have."""
        modules = self._starred.get(context.scope.file, [])
        of_front = [module for module in modules if isinstance(module, Front)]
        if not modules or len(of_front) < len(modules) or name.startswith("__"):
            return None
        for node in ast.walk(self._trees[context.scope.file]):
            is_assigned = isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
            if is_assigned or name in (getattr(node, "name", None), getattr(node, "asname", None)):
                return None
        lack = front.lacking(f"{of_front[-1].name}.{name}", NameError)
        if name in EXPORTS:
            return replace(lack, cure="`import *` does not give it here. Import it by name.")
        return lack

    def member(
        self, module: Value, name: str, place: Place, context: Context, error: type[Exception] = AttributeError
    ) -> Value:
        """Return a module's member or sub-module. `error` is what the program gets if there is none."""
        if isinstance(module, Module) and _is_example(module.name):
            return self._member_of_example(module, name, place, context)
        if isinstance(module, Module):
            return module.scope.names[name] if name in module.scope.names else self._descend(module, [name], context)
        if not isinstance(module, Front | External):
            return None
        dotted_name = f"{module.name}.{name}"
        if dotted_name in (_RLLIB, _OWN_PACKAGE) or installed_examples.source_of(dotted_name):
            return self.absolute(dotted_name, place, context)
        if isinstance(module, External):
            return External(dotted_name)
        if name.startswith("__"):
            return None
        found = front.member(module.real, module.name, name)
        if not isinstance(found, Lack):
            return from_front(found, dotted_name)
        lack = replace(found, error=error) if found.error is AttributeError else found
        self._uses.add(lack, place, context.reach, context.caught)
        return None

    def _member_of_example(self, module: Module, name: str, place: Place, context: Context) -> Value:
        """Look a name up as the front does, but read the example's file where the front would run it."""
        dotted_name = f"{module.name}.{name}"
        if installed_examples.source_of(dotted_name):
            return self.absolute(dotted_name, place, context)
        if name not in SERVED_EXAMPLES:
            self._load(module, context)
            if name in module.scope.names:
                return module.scope.names[name]
            if self._may_bind_unseen_names(module):
                return None
        if name in EXPORTS:
            return from_front(front.exported(name), dotted_name)
        if name[0].isupper():
            return Front(stand_in(dotted_name), dotted_name)
        return None if name.startswith("_") else self.absolute(dotted_name, place, context)

    def _may_bind_unseen_names(self, module: Module) -> bool:
        """Say whether a module may have names that its statements do not show, as generated code has."""
        tree = self._trees.get(module.path)
        if tree is None or module in self._being_walked or module.path in self._starred:
            return True
        return any(isinstance(node, ast.Name) and node.id == "globals" for node in ast.walk(tree))

    def follow_search_path(self, function: External, call: Call) -> None:
        """Follow a call that adds a folder to `sys.path`, if the folder is spelt out."""
        if function.name in ("sys.path.append", "sys.path.insert") and call.positional:
            folder = text_of(call.positional[-1].value)
            if folder and "\0" not in folder:
                self._project.add_folder(Path(folder).resolve())
