"""The callback base class, and the binding of its hooks."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rollscope.config.plugins import Plugin
from rollscope.errors import ConfigError, listing, suggest

_EPISODE = ("episode", "env", "metrics")
# What each hook may name, in the order in which the caller passes it.
ENV_SIDE = {
    "on_env_created": ("env", "context", "metrics"),
    "on_episode_created": _EPISODE,
    "on_episode_start": _EPISODE,
    "on_episode_step": _EPISODE,
    "on_trajectory": (*_EPISODE, "agent", "trajectory"),
    "on_episode_end": _EPISODE,
    "on_sample_end": ("batch", "metrics"),
}
TRAINER_SIDE = {
    "on_trainer_start": ("trainer",),
    "on_learn_start": ("trainer", "policy", "batch", "metrics"),
    "on_evaluate_start": ("trainer",),
    "on_evaluate_end": ("trainer", "result"),
    "on_train_result": ("trainer", "result"),
    "on_checkpoint_saved": ("trainer", "path"),
    "on_checkpoint_loaded": ("trainer", "path"),
    "on_worker_restarted": ("trainer", "worker_index", "env_index", "error"),
    "on_trainer_close": ("trainer",),
}
HOOKS = ENV_SIDE | TRAINER_SIDE
Hook = Callable[..., Any]


class Callback(Plugin):
    """Override the hooks that you need. Each receives only the arguments that it names."""

    keep_history = True
    """Set to False if no hook reads `episode.history()`, or keeps a `last_obs()` or `last_info()` for later."""
    # True for a callback of our own that reads a life's lists directly, so that they must stay whole in memory.
    _reads_raw_history = False
    # Whether `on_learn_start` needs its rows in the order in which they were sampled, which workers affect.
    _needs_sampled_order = False

    def on_env_created(self, *args: Any, **kwargs: Any) -> None:
        """`env`, `context`, `metrics`. Once per env copy, and again when it is rebuilt."""

    def on_episode_created(self, *args: Any, **kwargs: Any) -> None:
        """`episode`, `env`, `metrics`. Before the reset, and before any policy is picked."""

    def on_episode_start(self, *args: Any, **kwargs: Any) -> None:
        """`episode`, `env`, `metrics`. The first observation has arrived, and the length is 0."""

    def on_episode_step(self, *args: Any, **kwargs: Any) -> None:
        """`episode`, `env`, `metrics`. After every env step, the last included."""

    def on_trajectory(self, *args: Any, **kwargs: Any) -> None:
        """`episode`, `env`, `metrics`, `agent`, `trajectory`. Per agent, at the episode's end or the batch's cut."""

    def on_episode_end(self, *args: Any, **kwargs: Any) -> None:
        """`episode`, `env`, `metrics`. Before the env is reset again."""

    def on_sample_end(self, *args: Any, **kwargs: Any) -> None:
        """`batch`, `metrics`. Once per worker and iteration."""

    def on_trainer_start(self, *args: Any, **kwargs: Any) -> None:
        """`trainer`. The envs are made, and nothing has been sampled."""

    def on_learn_start(self, *args: Any, **kwargs: Any) -> None:
        """`trainer`, `policy`, `batch`, `metrics`. Per policy, with advantages in place, before the update."""

    def on_evaluate_start(self, *args: Any, **kwargs: Any) -> None:
        """`trainer`. Before each evaluation."""

    def on_evaluate_end(self, *args: Any, **kwargs: Any) -> None:
        """`trainer`, `result`. Keys written to `result` are logged."""

    def on_train_result(self, *args: Any, **kwargs: Any) -> None:
        """`trainer`, `result`. Keys written to `result` are logged, and can rank checkpoints."""

    def on_checkpoint_saved(self, *args: Any, **kwargs: Any) -> None:
        """`trainer`, `path`."""

    def on_checkpoint_loaded(self, *args: Any, **kwargs: Any) -> None:
        """`trainer`, `path`. After `load_state_dict`, and before `on_trainer_start`."""

    def on_worker_restarted(self, *args: Any, **kwargs: Any) -> None:
        """`trainer`, `worker_index`, `env_index` (None for a whole worker), `error` (text)."""

    def on_trainer_close(self, *args: Any, **kwargs: Any) -> None:
        """`trainer`. Once, after the envs have closed."""

    def _join(self, worker: Any) -> None:
        """Meet the worker that runs the env-side hooks, before each of its calls. For layers built on the trainer."""

    def state_dict(self) -> Mapping[str, Any]:
        """Return what checkpoints should keep: numbers, text, arrays, tensors, and containers of these."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take back what `state_dict` returned. By default each key becomes an attribute."""
        for name, value in state.items():
            if not isinstance(name, str):
                raise ConfigError(f"{type(self).__name__} saves the key {name!r}, so it needs its own load_state_dict.")
            setattr(self, name, value)


def overrides(callback: Callback, event: str) -> bool:
    """Say whether a callback has its own version of a hook."""
    hook = getattr(callback, event)
    return hook is not None and getattr(hook, "__func__", hook) is not getattr(Callback, event)


def check_hooks(callback: Callback) -> None:
    """Refuse a misspelt hook, which would otherwise never fire, and arguments that a hook cannot get."""
    spellings = {name.replace("_", ""): name for name in HOOKS}
    for name in dir(callback):
        looks_like_hook = re.match(r"on(_|[A-Z])", name) or name.replace("_", "").lower() in spellings
        if name in HOOKS or name.startswith("_") or not looks_like_hook:
            continue
        if callable(inspect.getattr_static(callback, name)):
            raise ConfigError(
                f"{type(callback).__name__}.{name} is not a hook. {suggest(name, HOOKS)} "
                "Start a helper's name with an underscore."
            )
    for event in HOOKS:
        if overrides(callback, event):
            _bind(callback, event)


def _bind(callback: Callback, event: str) -> Hook:
    """Return a function of all the event's arguments that calls the hook with the ones it names."""
    method, offered = getattr(callback, event), HOOKS[event]
    where = f"{type(callback).__name__}.{event}"
    if inspect.iscoroutinefunction(method) or inspect.isgeneratorfunction(method):
        raise ConfigError(f"{where} must be a plain function: its body would never run with async or yield.")
    parameters = list(inspect.signature(method).parameters.values())
    for each in parameters:
        required = each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        if required and each.name not in offered:
            hint = f"{suggest(each.name, offered, otherwise='')} It may name: {listing(offered)}.".strip()
            raise ConfigError(f"{where} names {each.name!r}, which it cannot get. {hint}")
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
    names = offered if takes_all else tuple(each.name for each in parameters if each.name in offered)
    leading = tuple(each.name for each in parameters[: len(names)] if each.kind <= each.POSITIONAL_OR_KEYWORD)
    # Step hooks run hundreds of thousands of times a minute, so the usual signatures get a direct call.
    if leading == offered:
        return method
    if offered == _EPISODE and leading == names == ("episode",):
        return lambda episode, env, metrics: method(episode)
    places = [(name, offered.index(name)) for name in names]
    if leading == names:
        return lambda *values: method(*[values[place] for _, place in places])
    return lambda *values: method(**{name: values[place] for name, place in places})


def listeners(callbacks: Sequence[Callback], event: str) -> tuple[Hook, ...]:
    """Return the overridden hooks in order; an empty tuple lets the caller skip the event."""
    return tuple(_bind(callback, event) for callback in callbacks if overrides(callback, event))


class EnvHooks:
    """The hooks that run beside the env, bound once."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self.env_created = listeners(callbacks, "on_env_created")
        self.created = listeners(callbacks, "on_episode_created")
        self.start = listeners(callbacks, "on_episode_start")
        self.step = listeners(callbacks, "on_episode_step")
        self.trajectory = listeners(callbacks, "on_trajectory")
        self.end = listeners(callbacks, "on_episode_end")
        self.sample_end = listeners(callbacks, "on_sample_end")
        readers = [event for event, offered in ENV_SIDE.items() if "episode" in offered]
        self.keep_history = any(c.keep_history and overrides(c, event) for c in callbacks for event in readers)
        self.may_store_history = not any(callback._reads_raw_history for callback in callbacks)
