"""Callbacks and loggers: making one from its setting, and finding the setting that makes one again."""

import copy
import functools
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rollscope.errors import ConfigError, listing, suggest
from rollscope.utils.imports import Missing, parameters, resolve
from rollscope.utils.serialization import encode, has_mark

# In a plugin's table, the attributes that were set on the object after it was made.
ATTRIBUTES = "$attributes"
# Built-in callbacks and loggers by their short names, for flags and TOML.
_SHORT_NAMES = {
    "callbacks": {"memory": "rollscope:MemoryTracker", "actions": "rollscope:ActionCounts"},
    "loggers": {"wandb": "rollscope:WandB"},
}
# Of a longer list or table, only the identity is compared.
_MAX_COMPARED = 10_000


class _Origin:
    """Tells the attributes that the user has set on a plugin from those that its own code has.

    Only the user's are recorded. What a constructor or a hook computes may be a secret, or hold only in one process.
    """

    def __init__(self, plugin: object) -> None:
        self._own = _marks(plugin)
        self._users: dict[str, Any] = {}
        self._is_running = False

    def users_attributes(self, plugin: object) -> dict[str, Any]:
        if not self._is_running:
            marks = _marks(plugin)
            changed = [name for name in marks if marks[name] != self._own.get(name)]
            self._users |= {name: _copy_if_plain(vars(plugin)[name]) for name in changed}
            self._own = marks
        return dict(self._users)

    def start_running(self) -> None:
        self._is_running = True

    def stop_running(self, plugin: object) -> None:
        marks = _marks(plugin)
        self._users = {name: value for name, value in self._users.items() if marks.get(name) == self._own.get(name)}
        self._own = marks
        self._is_running = False


def _marks(plugin: object) -> dict[str, Any]:
    """Return, for each attribute, something that differs once it has been changed."""
    return {name: _plain_form(value) or id(value) for name, value in vars(plugin).items()}


def _plain_form(value: Any) -> list[Any] | None:
    try:
        if isinstance(value, list | tuple | dict | set) and len(value) > _MAX_COMPARED:
            return None
        encoded = encode(value)
    except Exception:
        return None
    return None if has_mark(encoded, "$missing") or has_mark(encoded, "$secret") else [encoded]


def _copy_if_plain(value: Any) -> Any:
    return copy.deepcopy(value) if _plain_form(value) else value


# By id, as a plugin need not be hashable. An entry goes with its plugin.
_ORIGINS: dict[int, _Origin] = {}


def _note_made(plugin: object) -> _Origin:
    if id(plugin) not in _ORIGINS:
        weakref.finalize(plugin, _ORIGINS.pop, id(plugin), None)
    origin = _ORIGINS[id(plugin)] = _Origin(plugin)
    return origin


class Plugin:
    """The base of callbacks and loggers. It notes how each object was when its constructor returned."""

    def __init__(self) -> None:
        _note_made(self)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        constructor = vars(cls).get("__init__")
        # A class that takes arguments is never made again by its name alone.
        if constructor is not None and len(parameters(constructor)) == 1:
            cls.__init__ = _noting(constructor)  # type: ignore[method-assign]


def _noting(constructor: Callable[[Any], None]) -> Any:
    @functools.wraps(constructor)
    def construct(self: Plugin) -> None:
        constructor(self)
        _note_made(self)

    return construct


def start_running(plugins: Iterable[object]) -> None:
    """Take all changes to these plugins, from now on, to be made by their own hooks."""
    for plugin in plugins:
        if origin := _ORIGINS.get(id(plugin)):
            origin.start_running()


def stop_running(plugins: Iterable[object]) -> None:
    """Take later changes to be the user's again."""
    for plugin in plugins:
        if origin := _ORIGINS.get(id(plugin)):
            origin.stop_running(plugin)


def plugin_table(plugin: Any) -> dict[str, Any]:
    """Return the table, with `class` and its arguments, that makes a plugin again. Its `class` may be `Missing`."""
    if isinstance(plugin, Mapping):
        return dict(plugin)
    if not isinstance(plugin, Plugin):
        return {"class": plugin}
    kind = type(plugin)
    owner = next(each for each in kind.__mro__ if vars(each).keys() & {"__init__", "init_arguments"})
    # An inherited `init_arguments` says nothing about the arguments of a subclass's own `__init__`.
    if "init_arguments" in vars(owner):
        return {"class": kind, **plugin.init_arguments()}  # type: ignore[attr-defined]
    origin = _ORIGINS.get(id(plugin))
    # A copy was never constructed, so there is no telling where its attributes came from.
    if parameters(kind) or (origin is None and vars(plugin)):
        return {"class": Missing(f"{kind.__qualname__}(...)")}
    return {"class": kind, ATTRIBUTES: origin.users_attributes(plugin) if origin else {}}


def make_plugin(spec: Any, base: type, setting: str) -> Any:
    """Return a callback or logger from an instance, a class, a string, or a table with `class` and its arguments."""
    arguments = dict(spec) if isinstance(spec, Mapping) else {"class": spec}
    plugin = resolve(_full_name(arguments.pop("class", None), setting))
    attributes = arguments.pop(ATTRIBUTES, {})
    if callable(plugin) and not isinstance(plugin, base):
        if not isinstance(plugin, type) and not isinstance(spec, str | Mapping):
            raise ConfigError(f"{setting} holds the function {plugin!r}. Make it a method of a rs.{base.__name__}.")
        _check_arguments(plugin, arguments, setting)
        plugin = plugin(**arguments)
        vars(plugin).update(copy.deepcopy(attributes))
    if not isinstance(plugin, base):
        raise ConfigError(f"{setting} holds a {type(plugin).__name__}, which must subclass rs.{base.__name__}.")
    return plugin


def _full_name(code: Any, setting: str) -> Any:
    if not isinstance(code, str) or ":" in code:
        return code
    names = _SHORT_NAMES.get(setting, {})
    if code.strip().lower() not in names:
        raise ConfigError(
            f"{setting} holds {code!r}, which does not name code. "
            f"Write module:name or file.py:name, or one of the built-in {setting}: {listing(names)}."
        )
    return names[code.strip().lower()]


def _check_arguments(code: Any, arguments: Mapping[str, Any], setting: str) -> None:
    known = parameters(code)
    if any(each.kind is each.VAR_KEYWORD for each in known.values()):
        return
    for name in arguments.keys() - known.keys():
        owner = getattr(code, "__name__", "it")
        raise ConfigError(f"In {setting}, {owner} takes no argument {name!r}. {suggest(name, known)}")
