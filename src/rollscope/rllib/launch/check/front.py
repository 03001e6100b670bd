"""Questions to the real front. Each tries something harmless on it, and returns the refusal if there is one."""

import ast
import contextlib
import functools
import importlib
import inspect
import re
import textwrap
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import rollscope.rllib
from rollscope.errors import ConfigError
from rollscope.rllib.config import keys, unsupported_settings
from rollscope.rllib.data import model_keys, overrides, unsupported
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.unsupported import Lacking, LackingValue, NotSupportedError, is_ours, is_stand_in
from rollscope.rllib.launch.check.findings import Lack
from rollscope.rllib.launch.check.sources import in_installed_ray
from rollscope.rllib.launch.lazy_modules import TableModule
from rollscope.rllib.names import EXPORTS, load


class Unknown:
    """Stands for a value that is neither None nor false, and of which nothing else is known."""

    def __repr__(self) -> str:
        return "..."


def exported(name: str) -> Any:
    """Return what the front offers under one of RLlib's names."""
    return load(EXPORTS[name])


def derives_from(kind: object, name: str) -> bool:
    """Say whether something is the front's class of some name, or a subclass of it."""
    return isinstance(kind, type) and issubclass(kind, exported(name))


def lacking(name: str, error: type[BaseException] = NotSupportedError) -> Lack:
    """Return the lack of a name, with the front's advice for it."""
    return Lack(name, unsupported.way_forward(name), error)


def _as_lack(error: NotSupportedError) -> Lack:
    return Lack(error.what or str(error), error.cure, type(error))


def _refusal_of(attempt: Callable[..., object], *args: Any, **kwargs: Any) -> Lack | None:
    try:
        attempt(*args, **kwargs)
    except NotSupportedError as error:
        return _as_lack(error)
    except Exception:
        # The attempt is made with placeholders, so any other error says nothing about the program.
        return None
    return None


def import_module(name: str) -> ModuleType | Lack:
    """Return one of the front's modules."""
    try:
        return importlib.import_module(name)
    except NotSupportedError as error:
        return _as_lack(error)
    except ImportError:
        return lacking(name, ModuleNotFoundError)


def member(owner: Any, owner_name: str, name: str) -> Any:
    """Return a member of one of the front's modules, classes or stand-ins, or a `Lack`."""
    try:
        return getattr(owner, name)
    except NotSupportedError as error:
        return _as_lack(error)
    except (ConfigError, ImportError) as error:
        # It needs a library that is not installed.
        return Lack(f"{owner_name}.{name}", str(error), type(error))
    except AttributeError:
        return lacking(f"{owner_name}.{name}", AttributeError)


def hollow(real: Any, name: str) -> Lack | None:
    """Return the lack that an object stands in for, or None if it is a working part or a module."""
    if isinstance(real, type) and issubclass(real, Lacking):
        return lacking(real.__rllib_name__)
    if isinstance(real, LackingValue):
        return _refusal_of(real)
    if isinstance(real, TableModule) and callable(real):
        # An unknown function is supplied as a module too.
        is_module = name.count(".") <= 2 or getattr(real, "__all__", None) or in_installed_ray(name)
        return None if is_module else lacking(name)
    return None


@functools.cache
def recognised_stand_ins() -> frozenset[str]:
    """Return the names of the stand-ins that mean something as a setting, such as PPO's own policy class.

    The front has no table of them: each module that takes one spells its name, and asks `stands_for` or `is_stock`.
    """
    names: set[str] = set()
    for file in Path(rollscope.rllib.__file__).parent.rglob("*.py"):
        source = file.read_text(encoding="utf-8")
        if re.search(r"\b(stands_for|is_stock)\(", source):
            names.update(re.findall(r'"([A-Z]\w+)"', source))
    return frozenset(names)


def is_recognised(real: object) -> bool:
    """Say whether something is a stand-in that the front takes as a setting."""
    return is_stand_in(real) and getattr(real, "__name__", "") in recognised_stand_ins()


def refusal_of_call(real: Any) -> Lack | None:
    """Return the refusal of a stand-in, or of a function or method that does nothing but refuse."""
    is_hollow = isinstance(real, LackingValue | TableModule) or (isinstance(real, type) and issubclass(real, Lacking))
    if is_hollow:
        return _refusal_of(real)
    if not (inspect.isroutine(real) and _only_refuses(real)):
        return None
    parameters = inspect.signature(real).parameters.values()
    positional = [Unknown() for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    keywords = {each.name: Unknown() for each in parameters if each.kind is each.KEYWORD_ONLY}
    return _refusal_of(real, *positional, **keywords)


@functools.cache
def _only_refuses(function: Callable[..., Any]) -> bool:
    if not str(getattr(function, "__module__", "")).startswith("rollscope."):
        return False
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return False
    if not isinstance(definition, ast.FunctionDef):
        return False
    match definition.body[1:] if ast.get_docstring(definition) else definition.body:
        case [ast.Expr(value=ast.Call(func=ast.Name(id="refuse")))]:
            return True
    return False


def lack_of_member(kind: type, name: str) -> Lack | None:
    """Return the refusal that an object of one of the front's classes gives for a member which it has not."""
    if name.startswith("_") or hasattr(kind, name):
        return None
    if derives_from(kind, "AlgorithmConfig"):
        return _refusal_of(lambda: getattr(kind(), name))
    refuses_the_rest = inspect.getattr_static(kind, "__getattr__", None) is vars(unsupported.Partial)["__getattr__"]
    # A hook's `algorithm` is of one of the subclasses.
    family = [kind, *filter(is_ours, kind.__subclasses__())]
    if not refuses_the_rest or any(hasattr(each, name) or name in _names_in_methods(each) for each in family):
        return None
    return _refusal_of(getattr, kind, name)


@functools.cache
def _names_in_methods(kind: type) -> frozenset[str]:
    """Return the names that a class's code spells, among which are the attributes that it gives its objects."""
    names: set[str] = set()
    for base in kind.__mro__:
        names.update(vars(base).get("__annotations__", ()))
        for value in vars(base).values():
            code = getattr(value, "__code__", None) if inspect.isfunction(value) else None
            if code is not None:
                names.update(code.co_names, code.co_varnames)
    return frozenset(names)


def returned_class(function: Any, receiver: type | None) -> type | None:
    """Return the front's class that a function's annotation says it returns."""
    annotation = getattr(function, "__annotations__", {}).get("return")
    is_own_class = receiver is not None and annotation in [base.__name__ for base in receiver.__mro__]
    if annotation is typing.Self or is_own_class:
        return receiver
    return annotation if isinstance(annotation, type) and is_ours(annotation) else None


def algorithm_named(name: str) -> type | Lack | None:
    """Return the algorithm that a name such as "PPO" stands for."""
    try:
        kind: type = exported("get_algorithm_class")(name)
    except NotSupportedError as error:
        return _as_lack(error)
    return kind


def config_class_of(algorithm: Any) -> type | None:
    """Return the class of one of the front's algorithms' configs."""
    config = algorithm.get_default_config()
    return type(config) if derives_from(type(config), "AlgorithmConfig") else None


def refusal_of_setting(config_class: type, builder: str | None, key: str, value: Any) -> Lack | None:
    """Return the refusal of one setting in a config that otherwise has the defaults.

    Args:
        config_class: The front's class of the config.
        builder: The method that is given the setting as a keyword, or None for an entry of a dict.
        key: The setting's name, of any era.
        value: Its value.
    """
    config = config_class()
    try:
        if builder is None:
            config.update_from_dict({key: value})
        else:
            getattr(config, builder)(**{key: value})
    except NotSupportedError as error:
        return _as_lack(error)
    except ConfigError as error:
        # The message about a name that does not exist quotes that name. Others may be about a placeholder.
        return Lack(f"the setting {key!r}", str(error), ConfigError) if repr(key) in str(error) else None
    except Exception:
        return None
    lack = _refusal_of_config(config)
    return None if lack == _refusal_of_config(config_class()) else lack


def _refusal_of_config(config: Any) -> Lack | None:
    # The old stack is asked, since it refuses only what both do.
    stack = Stack(new=False, pinned=False)
    return (
        _refusal_of(unsupported_settings.check_lacking_parts, config)
        or _refusal_of(unsupported_settings.check_run, config, stack)
        or _refusal_of(_check_model, config.model)
    )


def _check_model(model: dict[str, Any]) -> None:
    for key, cure in model_keys.MODEL_REFUSED.items():
        if model.get(key):
            unsupported.refuse(f"the model setting {key}", cure)


def allows_only_a_word(key: str) -> bool:
    """Say whether a setting is refused with any value but one word, as `input` is with any but "sampler"."""
    allowed, _ = keys.REFUSED.get(keys.RENAMED.get(key, key), (None, ""))
    return isinstance(allowed, str)


def imitation(name: str, bases: Iterable[type], members: dict[str, Any] | None = None) -> type | None:
    """Return an empty class that looks to the front like one of the program's, or None if the bases do not fit."""
    try:
        return type(name, tuple(dict.fromkeys(bases)), {"__module__": "__main__", **(members or {})})
    except Exception:
        return None


def _imitated_method(names_used: Iterable[str]) -> Callable[[], None]:
    """Return a function that is never called, and that spells the names which one of the program's does."""

    def method() -> None:
        pass

    method.__module__ = "__main__"
    method.__code__ = method.__code__.replace(co_names=tuple(names_used))
    return method


def refusal_of_override(
    base: type, class_name: str, name: str, names_used: Iterable[str] = (), *, at_worst: bool = False
) -> Lack | None:
    """Return the refusal of a member in a program's subclass of one of the front's classes.

    Args:
        base: The front's class.
        class_name: The subclass's name.
        name: The member's name.
        names_used: The globals and attributes that its code spells.
        at_worst: Whether to suppose that an algorithm runs under Tune, and that a policy is trained.
    """
    if name in ("__new__", "__init_subclass__", "__slots__", "__module__", "__getattribute__", "__del__"):
        return None
    kind = imitation(class_name, [base], {name: _imitated_method(names_used)})
    if kind is None:
        return None
    if derives_from(base, "Policy"):
        return _refusal_of(overrides.check_fixed_policy, kind, "its id", is_trained=at_worst)
    with contextlib.suppress(TypeError):
        blank: Any = object.__new__(kind)
        if derives_from(base, "Algorithm"):
            return _refusal_of(overrides.check_algorithm, blank, under_tune=at_worst)
        return _refusal_of(overrides.refuse_overrides, blank, _refused_methods(base))
    return None


def _refused_methods(base: type) -> dict[str, str]:
    """Return the table for a class, by its name: `CONFIG_METHODS` is for those whose name ends in `Config`."""
    for table_name, table in vars(overrides).items():
        word = table_name.removesuffix("_METHODS").replace("_", "")
        is_table = table_name.endswith("_METHODS") and isinstance(table, dict)
        if is_table and any(kind.__name__.upper().endswith(word) for kind in base.__mro__):
            return table
    return {}


def refusal_of_patch(owner: Any, name: str) -> Lack | None:
    """Return the refusal of assigning a function to a member of one of the front's modules or classes."""
    if not isinstance(owner, type | TableModule):
        return None
    before = dict(vars(owner))
    lack = _refusal_of(setattr, owner, name, _imitated_method(()))
    if lack is not None:
        return lack
    # The patch was taken, and is undone.
    plain: Any = type if isinstance(owner, type) else ModuleType
    with contextlib.suppress(AttributeError, TypeError):
        if name in before:
            plain.__setattr__(owner, name, before[name])
        else:
            plain.__delattr__(owner, name)
    if isinstance(owner, type) and not issubclass(owner, Lacking):
        return refusal_of_override(owner, owner.__name__, name)
    return None
