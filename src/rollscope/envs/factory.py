"""From the `env` setting to a running env, and from that to the adapter of its kind."""

import contextlib
import importlib
import inspect
import math
import sys
import types
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rollscope.config import Config
from rollscope.envs import atari, headless
from rollscope.envs.adapters.base import Adapter, Context, unwrapped
from rollscope.envs.adapters.detect import adapter_for, refuse_foreign_vector
from rollscope.envs.adapters.groups import Grouped
from rollscope.envs.argument_copies import own_copy
from rollscope.envs.envpool_tasks import EnvPoolTask
from rollscope.envs.mujoco_contexts import keep_contexts_apart
from rollscope.envs.numpy_compat import mend_gym
from rollscope.envs.registry import import_package_of, register_missing, self_contained
from rollscope.envs.running_statistics import refuse_running_statistics
from rollscope.envs.wrappers import Wrapping
from rollscope.errors import ConfigError, brief, suggest
from rollscope.utils.imports import parameters, resolve

# A string such as "unity:PATH" is handed, less its scheme, to the function named here.
SCHEMES = {"unity": "rollscope.unity:from_reference"}


@dataclass(frozen=True)
class EnvFactory:
    """Makes copies of the user's env, in any process."""

    source: Any
    arguments: Mapping[str, Any] = field(default_factory=dict)
    groups: Mapping[str, Sequence[Hashable]] = field(default_factory=dict)
    # Used only if the env asks Gymnasium for an id that this process does not know.
    registry: Sequence[bytes] = ()
    preset: str | None = None
    wrappers: Sequence[Any] = ()
    # A worker's share of `rollout.envs`, for the vector envs that rollscope sizes itself.
    envs_per_worker: int = 1

    @classmethod
    def for_run(cls, config: Config, env_config: Mapping[str, Any], registry: Sequence[bytes] = ()) -> "EnvFactory":
        """Return the factory of a run's env, with the arguments of training or of an evaluation."""
        share = math.ceil(config.rollout.envs / max(config.rollout.workers, 1))
        return cls(config.env, env_config, config.agent_groups, registry, config.preset, config.wrappers, share)

    def make(self, context: Context, *, render: bool = False) -> Any:
        """Return a new env inside its preset and wrappers, set to render to arrays if asked."""
        source = locate(self.source)
        wrappings = [Wrapping.of(entry) for entry in self.wrappers]
        mend_gym()
        try:
            env = self._construct(source, context, render)
        except gymnasium.error.UnregisteredEnv:
            if not register_missing(self.registry):
                raise
            env = self._construct(source, context, render)
        # The constructor may be the first to import it.
        mend_gym()
        if not (hasattr(env, "reset") and hasattr(env, "step")):
            raise ConfigError(f"The env setting gave {brief(env)}, which has no reset() and step(). Return the env.")
        if render:
            headless.ask_for_arrays(unwrapped(env))
        with _closed_on_error(env):
            return self._wrap(env, source, wrappings)

    def _wrap(self, env: Any, source: Any, wrappings: Sequence[Wrapping]) -> Any:
        refuse_foreign_vector(env)
        keep_contexts_apart(env)
        if self.preset == "atari":
            env = atari.preprocess(env, self.arguments.get("max_episode_steps") if _is_game(source) else None)
        for wrapping in wrappings:
            env = wrapping.around(env)
            refuse_foreign_vector(env)
        # RLlib runs such wrappers as they are, and so must its programs here.
        if not type(source).__module__.startswith("rollscope.rllib."):
            refuse_running_statistics(env)
        return env

    def check_arguments(self) -> None:
        """Refuse an argument that the env does not take, without making one."""
        source, context = locate(self.source), Context(0, 0)
        if not isinstance(source, EnvSpec):
            self._arguments_for(source, context)
            return
        # The env's package may be installed only where the workers run.
        with contextlib.suppress(ImportError):
            self._arguments_for(_creator(source), context, source.kwargs)

    def adapt(self, env: Any) -> Adapter:
        """Return the adapter for an env that `make` returned, closing the env if it has none."""
        with _closed_on_error(env):
            adapter = adapter_for(env)
            return Grouped(adapter, self.groups) if self.groups else adapter

    def _construct(self, source: Any, context: Context, render: bool) -> Any:
        if isinstance(source, EnvSpec):
            return self._make_registered(source, context, render)
        arguments = self._arguments_for(source, context)
        if isinstance(source, EnvPoolTask):
            arguments.setdefault("num_envs", self.envs_per_worker)
        has_mode = headless.gives_pictures(arguments.get("render_mode"))
        with headless.drivers_if(render or has_mode):
            return _call(source, arguments, render and not has_mode)

    def _make_registered(self, spec: EnvSpec, context: Context, render: bool) -> Any:
        creator = _creator(spec)
        arguments = self._arguments_for(creator, context, spec.kwargs)
        if self.preset == "atari" and _is_game(spec):
            # Here a time limit would count frames, so the preset sets it outside its frame skip.
            arguments.pop("max_episode_steps", None)
            arguments = atari.EMULATOR_ARGUMENTS | arguments
        has_mode = headless.gives_pictures((spec.kwargs | arguments).get("render_mode"))
        if render and not has_mode and "rgb_array" in getattr(creator, "metadata", {}).get("render_modes", ()):
            arguments["render_mode"] = "rgb_array"
        with headless.drivers_if(render or has_mode):
            if isinstance(creator, type) and not issubclass(creator, gymnasium.Env):
                return creator(**{**own_copy(spec.kwargs), **arguments})
            # The loop keeps the order of calls, and checks every step itself, with messages that name the env and step.
            return gymnasium.make(replace(spec, order_enforce=False), **{"disable_env_checker": True, **arguments})

    def _arguments_for(self, source: Any, context: Context, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return one env's own arguments. `given` holds those that its id was registered with, if it has one."""
        named = parameters(source)
        arguments = own_copy(dict(self.arguments))
        keys = [name for name in named if name not in ("context", "render_mode")]
        if keys in (["config"], ["env_config"]) and keys[0] not in {**arguments, **(given or {})}:
            if named[keys[0]].kind is not inspect.Parameter.VAR_KEYWORD:
                arguments = {keys[0]: arguments}
        elif not any(each.kind is inspect.Parameter.VAR_KEYWORD for each in named.values()):
            allowed = {*named, "max_episode_steps"} if given is not None else set(named)
            for key in sorted(arguments.keys() - allowed) if named or isinstance(source, types.FunctionType) else ():
                raise ConfigError(f"env_config has {key!r}, which the env does not take. {suggest(key, keys)}")
        if "context" in named:
            arguments.setdefault("context", context)
        return arguments


@contextlib.contextmanager
def _closed_on_error(env: Any) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with contextlib.suppress(Exception):
            env.close()
        raise


def _is_game(source: Any) -> bool:
    """Say whether a source is the id of an ale-py game."""
    return isinstance(source, EnvSpec) and str(source.entry_point).startswith("ale_py")


def _creator(spec: EnvSpec) -> Any:
    return load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point


def _call(source: Any, arguments: dict[str, Any], render: bool) -> Any:
    named = parameters(source)
    if render and "render_mode" in named:
        return source(**{**arguments, "render_mode": "rgb_array"})
    if render and any(each.kind is inspect.Parameter.VAR_KEYWORD for each in named.values()):
        try:
            return source(**{**arguments, "render_mode": "rgb_array"})
        except TypeError as error:
            if "render_mode" not in str(error):
                raise
    return source(**arguments)


def settle(config: Config) -> Config:
    """Fill in the defaults that depend on the env.

    An Atari game is evaluated to its end. An env whose copies are whole programs, as Unity's are, has one a worker.
    """
    if config.preset == "atari" and "max_steps" not in config.evaluation.model_fields_set:
        config = config.replace(evaluation={"max_steps": atari.MAX_GAME_STEPS})
    by_scheme = isinstance(config.env, str) and config.env.partition(":")[0] in SCHEMES
    source = locate(config.env) if by_scheme else config.env
    if getattr(source, "one_per_worker", False) is not True:
        return config
    config = getattr(source, "settle", lambda config: config)(config)
    rollout = config.rollout
    envs = rollout.envs if "envs" in rollout.model_fields_set else max(rollout.workers, 1)
    return config.replace(env=source, rollout={"envs": envs})


def portable(source: Any) -> Any:
    """Check the `env` setting, and return it in a form that other processes can use.

    An id becomes its spec, since the script that registered it does not run in workers.
    """
    located = locate(source)
    if isinstance(source, str) and ":" in source:
        return source
    return self_contained(located) if isinstance(located, EnvSpec) else located


def locate(source: Any) -> Any:
    """Return the spec, class or factory that the `env` setting names."""
    if not isinstance(source, str):
        return source
    prefix, _, name = source.rpartition(":")
    scheme, _, rest = source.partition(":")
    if scheme in SCHEMES and prefix:
        return resolve(SCHEMES[scheme])(rest)
    if prefix and all(part.isidentifier() for part in name.split(".")):
        found = resolve(source)
        if not callable(found):
            raise ConfigError(f"{source} is {brief(found)}. Name the env's class, or a function that makes it.")
        return found
    if prefix == "envpool":
        return EnvPoolTask.named(name)
    if prefix:
        resolve(f"{prefix}:__name__")
    if source.endswith(".py"):
        raise ConfigError(f"Say which class or function in the file makes the env, as in {source}:MyEnv.")
    return _registered(name)


def _registered(name: str) -> Any:
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    if "gym" in sys.modules:
        with contextlib.suppress(Exception):
            importlib.import_module("gym").spec(name)
            return _OldGymId(name)
    import_package_of(name)
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == name]
    if versions:
        return max(versions, key=lambda spec: spec.version or 0)
    raise ConfigError(
        f"No env is registered as {name!r}. {suggest(name, gymnasium.registry, limit=8)} "
        "For your own env write file.py:name or module:name, and for an id that a package registers, package:id."
    )


@dataclass(frozen=True)
class _OldGymId:
    name: str

    def __call__(self, **arguments: Any) -> Any:
        return importlib.import_module("gym").make(self.name, **arguments)
