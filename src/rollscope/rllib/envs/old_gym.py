"""The old `gym` on top of Gymnasium: `reset` returns an observation, and `step` four values."""

import functools
import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
import numpy as np

from rollscope.envs.headless import drivers_if, prepare_to_render
from rollscope.envs.numpy_compat import reduce_generator
from rollscope.errors import ConfigError, suggest
from rollscope.rllib.envs.gymnasium_ids import find_spec

# The last release with this interface and a Monitor.
VERSION = "0.21.0"


class Env(gymnasium.Env):
    """The base class of old envs."""

    reward_range = (-float("inf"), float("inf"))

    def seed(self, seed: int | None = None) -> Any:
        """Seed `np_random`."""
        self.np_random, seed = np_random(seed)
        return [seed]


class GoalEnv(Env):
    """The base class of envs that observe an achieved and a desired goal."""

    def reset(self, **_: Any) -> Any:
        """Do nothing. Subclasses call it before they reset."""


class Wrapper(Env):
    """Passes every call and public attribute on to the env inside."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def __getattribute__(self, name: str) -> Any:
        # Env's own defaults for these would hide the inner env's.
        if name in ("metadata", "render_mode", "spec", "reward_range") and name not in vars(self):
            default = getattr(Env, name)
            if getattr(type(self), name) is default:
                return getattr(self.env, name, default)
        return object.__getattribute__(self, name)

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        return self.env.reset(*args, **kwargs)

    def step(self, action: Any) -> Any:
        return self.env.step(action)

    def render(self, *args: Any, **kwargs: Any) -> Any:
        return self.env.render(*args, **kwargs)

    def seed(self, seed: int | None = None) -> Any:
        return self.env.seed(seed) if hasattr(self.env, "seed") else None

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


class ObservationWrapper(Wrapper):
    """Changes observations with the subclass's `observation`."""

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        return self.observation(self.env.reset(*args, **kwargs))

    def step(self, action: Any) -> Any:
        obs, *rest = self.env.step(action)
        return (self.observation(obs), *rest)


class RewardWrapper(Wrapper):
    """Changes rewards with the subclass's `reward`."""

    def step(self, action: Any) -> Any:
        obs, reward, *rest = self.env.step(action)
        return (obs, self.reward(reward), *rest)


class ActionWrapper(Wrapper):
    """Changes actions with the subclass's `action`."""

    def step(self, action: Any) -> Any:
        return self.env.step(self.action(action))


class TimeLimit(Wrapper):
    """Ends episodes at a length, and marks that with `TimeLimit.truncated`."""

    def __init__(self, env: Any, max_episode_steps: int) -> None:
        super().__init__(env)
        self._max_episode_steps = max_episode_steps
        self._elapsed_steps = 0

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        self._elapsed_steps = 0
        return self.env.reset(*args, **kwargs)

    def step(self, action: Any) -> Any:
        obs, reward, *flags, info = self.env.step(action)
        self._elapsed_steps += 1
        if self._elapsed_steps < self._max_episode_steps:
            return (obs, reward, *flags, info)
        terminated = flags[0]
        has_gymnasium_interface = len(flags) == 2
        if has_gymnasium_interface:
            return obs, reward, terminated, True, info
        return obs, reward, True, {**info, "TimeLimit.truncated": not terminated}


class OldInterface(Env):
    """Comes before one of Gymnasium's envs among a class's bases, and gives it the old interface."""

    _next_seed: int | None = None

    def seed(self, seed: int | None = None) -> Any:
        # Some simulators take a seed only from their reset.
        self._next_seed = seed
        return super().seed(seed)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        seed = self._next_seed if seed is None else seed
        self._next_seed = None
        obs, _ = super().reset(seed=seed, options=options)
        return obs

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = super().step(action)
        if truncated:
            info = {**info, "TimeLimit.truncated": not terminated}
        return obs, reward, bool(terminated or truncated), info

    def render(self, mode: str | None = None) -> Any:
        mode = mode or self.render_mode or "rgb_array"
        self.unwrapped.render_mode = mode
        with drivers_if(mode == "rgb_array"):
            if mode == "rgb_array":
                prepare_to_render(self)
            return super().render()


@functools.cache
def _old_class(env_class: type) -> type:
    """Return a subclass of one of Gymnasium's env classes that has the old interface."""

    def reduce(env: Any, protocol: int) -> tuple[Any, ...]:
        # No module holds this class, so a copy is made from its base.
        return _blank, (env_class,), env.__getstate__()

    return type(env_class.__name__, (OldInterface, env_class), {"__reduce_ex__": reduce, "__module__": __name__})


def _blank(env_class: type) -> Any:
    """Return an env with the old interface and no state yet, for unpickling."""
    return object.__new__(_old_class(env_class))


@dataclass
class EnvSpec:
    """An env that was registered with `gym.register`."""

    id: str
    entry_point: str | Callable[..., Any]
    max_episode_steps: int | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)

    def make(self, **kwargs: Any) -> Any:
        """Return a new env."""
        create = self.entry_point
        if isinstance(create, str):
            module, _, name = create.partition(":")
            create = getattr(importlib.import_module(module), name)
        env = create(**{**self.kwargs, **kwargs})
        return TimeLimit(env, self.max_episode_steps) if self.max_episode_steps else env


registry: dict[str, EnvSpec] = {}


def register(id: str, entry_point: Any, max_episode_steps: int | None = None, kwargs: Any = None, **_: Any) -> None:
    """Give an old-style env an id."""
    registry[id] = EnvSpec(id, entry_point, max_episode_steps, kwargs or {})


def spec(id: str) -> Any:
    """Return what an id stands for."""
    module, _, id = id.rpartition(":")
    if module:
        importlib.import_module(module)
    env_spec = registry.get(id) or find_spec(id)
    if env_spec:
        return env_spec
    raise ConfigError(f"No env is registered as {id!r}. {suggest(id, [*registry, *gymnasium.registry], limit=8)}")


def make(id: str, **kwargs: Any) -> Any:
    """Return a registered env, with the old interface."""
    env_spec = spec(id)
    if isinstance(env_spec, EnvSpec):
        return env_spec.make(**kwargs)
    return from_gymnasium(env_spec, kwargs)


def from_gymnasium(env_spec: Any, settings: Mapping[str, Any]) -> Any:
    """Make the env of one of Gymnasium's specs, with the old interface."""
    kwargs = dict(settings)
    limit = kwargs.pop("max_episode_steps", env_spec.max_episode_steps)
    without_wrappers = replace(env_spec, max_episode_steps=None, order_enforce=False)
    env: Any = gymnasium.make(without_wrappers, **{"disable_env_checker": True, **kwargs})
    # Programs step `env.env` and `env.unwrapped` too, so the env itself changes its interface.
    env.__class__ = _old_class(env.__class__)
    env.unwrapped.spec = replace(env_spec, max_episode_steps=limit)
    return TimeLimit(env, limit) if limit else env


class _Generator(np.random.Generator):
    """A generator that also has the methods of `RandomState`, which old envs call."""

    def rand(self, *shape: int) -> Any:
        return self.random(shape or None)

    def randn(self, *shape: int) -> Any:
        return self.standard_normal(shape or None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        return self.integers(low, high, size, dtype)

    __reduce__ = reduce_generator


def np_random(seed: int | None = None) -> tuple[_Generator, Any]:
    """Return a generator and its seed."""
    sequence = np.random.SeedSequence(seed)
    return _Generator(np.random.PCG64(sequence)), sequence.entropy
