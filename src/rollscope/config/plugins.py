"""Plugins, which are callbacks and loggers: making one from its setting, and finding the setting that makes it again.

The general form of such a setting is a table of `class` and the constructor's arguments.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rollscope.config.user_attributes import start_tracking, tracker_of
from rollscope.errors import ConfigError, listing, suggest
from rollscope.utils.imports import Missing, parameters, resolve

# The key, in a plugin's table, of the attributes that the user set on the object after it was made.
ATTRIBUTES = "$attributes"
# The built-in plugins of each setting, by the short names that flags and TOML may use.
_SHORT_NAMES = {
    "callbacks": {"memory": "rollscope:MemoryTracker", "actions": "rollscope:ActionCounts"},
    "loggers": {"wandb": "rollscope:WandB"},
}


class Plugin:
    """The base of callbacks and loggers. It notes an object's attributes when its constructor returns.

    That is how a run can tell which attributes the user has set since.
    """

    def __init__(self) -> None:
        start_tracking(self)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        constructor = vars(cls).get("__init__")
        if constructor is None:
            return
        # A class that takes arguments is never made again by its name alone, so it needs no tracking.
        takes_only_self = len(parameters(constructor)) == 1
        if takes_only_self:
            cls.__init__ = _with_tracking(constructor)  # type: ignore[method-assign]


def _with_tracking(constructor: Callable[[Plugin], None]) -> Any:
    @functools.wraps(constructor)
    def construct(self: Plugin) -> None:
        constructor(self)
        start_tracking(self)

    return construct


def start_running(plugins: Iterable[object]) -> None:
    """Note that a run is using these plugins, so that what their hooks set is not recorded as the user's."""
    for plugin in plugins:
        if tracker := tracker_of(plugin):
            tracker.start_running()


def stop_running(plugins: Iterable[object]) -> None:
    """Note that the run is over, so that later changes to these plugins are the user's again."""
    for plugin in plugins:
        if tracker := tracker_of(plugin):
            tracker.stop_running(plugin)


def plugin_table(plugin: object) -> dict[str, Any]:
    """Return the table that makes a plugin again. If none can, the table's `class` is `Missing`."""
    if isinstance(plugin, Mapping):
        return dict(plugin)
    if not isinstance(plugin, Plugin):
        return {"class": plugin}

    plugin_class = type(plugin)
    if _declares_its_arguments(plugin_class):
        return {"class": plugin_class, **plugin.init_arguments()}  # type: ignore[attr-defined]
    tracker = tracker_of(plugin)
    # A copy was never constructed, so there is no telling where its attributes came from.
    has_untracked_attributes = tracker is None and bool(vars(plugin))
    if parameters(plugin_class) or has_untracked_attributes:
        return {"class": Missing(f"{plugin_class.__qualname__}(...)")}
    attributes = tracker.set_by_user(plugin) if tracker else {}
    return {"class": plugin_class, ATTRIBUTES: attributes}


def _declares_its_arguments(plugin_class: type) -> bool:
    """Say whether a class has an `init_arguments` method that describes the constructor which it uses."""
    for ancestor in plugin_class.__mro__:
        if "init_arguments" in vars(ancestor):
            return True
        if "__init__" in vars(ancestor):
            # An inherited `init_arguments` says nothing about the arguments of a subclass's own `__init__`.
            return False
    return False


def make_plugin(spec: Any, base: type, setting: str) -> Any:
    """Return the callback or logger that one entry of a setting stands for.

    Args:
        spec: An instance, a class, a string that names code, or a table of `class` and its arguments.
        base: The class that the plugin must be an instance of: `Callback` or `Logger`.
        setting: The setting that holds the entry: "callbacks" or "loggers".

    Raises:
        ConfigError: If the code cannot be found, takes other arguments, or makes no instance of `base`.
    """
    arguments = dict(spec) if isinstance(spec, Mapping) else {"class": spec}
    code = resolve(_expand_short_name(arguments.pop("class", None), setting))
    attributes = arguments.pop(ATTRIBUTES, {})

    if isinstance(code, base) or not callable(code):
        plugin = code
    else:
        # A function that is named by a string or in a table is a factory. A bare one was probably meant as a hook.
        if not isinstance(code, type) and not isinstance(spec, str | Mapping):
            raise ConfigError(f"{setting} holds the function {code!r}. Make it a method of a rs.{base.__name__}.")
        _refuse_unknown_arguments(code, arguments, setting)
        plugin = code(**arguments)
        vars(plugin).update(copy.deepcopy(attributes))

    if not isinstance(plugin, base):
        raise ConfigError(f"{setting} holds a {type(plugin).__name__}, which must subclass rs.{base.__name__}.")
    return plugin


def _expand_short_name(code: object, setting: str) -> object:
    """Turn a built-in's short name, such as `wandb`, into `module:name`. Anything else is returned as it is."""
    if not isinstance(code, str) or ":" in code:
        return code
    built_ins = _SHORT_NAMES.get(setting, {})
    short_name = code.strip().lower()
    if short_name not in built_ins:
        raise ConfigError(
            f"{setting} holds {code!r}, which does not name code. "
            f"Write module:name or file.py:name, or one of the built-in {setting}: {listing(built_ins)}."
        )
    return built_ins[short_name]


def _refuse_unknown_arguments(factory: Callable[..., object], arguments: Mapping[str, object], setting: str) -> None:
    known = parameters(factory)
    if any(parameter.kind is inspect.Parameter.VAR_KEYWORD for parameter in known.values()):
        return
    for name in arguments:
        if name not in known:
            factory_name = getattr(factory, "__name__", "it")
            raise ConfigError(f"In {setting}, {factory_name} takes no argument {name!r}. {suggest(name, known)}")
