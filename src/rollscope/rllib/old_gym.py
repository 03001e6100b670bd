"""The old `gym` on top of Gymnasium: `reset` returns an observation, and `step` four values."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from rollscope.errors import ConfigError, suggest

# The last release with this interface and a Monitor.
VERSION = "0.21.0"


class Env(gymnasium.Env):
    """The base class of old envs."""

    reward_range = (-float("inf"), float("inf"))

    def seed(self, seed: int | None = None) -> Any:
        """Seed `np_random`."""
        self.np_random, seed = np_random(seed)
        return [seed]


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
        inherited = name in ("metadata", "render_mode", "spec", "reward_range") and name not in vars(self)
        if inherited and getattr(type(self), name) is getattr(Env, name):
            return getattr(self.env, name, getattr(Env, name))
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
        self._max_episode_steps, self._elapsed_steps = max_episode_steps, 0

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        self._elapsed_steps = 0
        return self.env.reset(*args, **kwargs)

    def step(self, action: Any) -> Any:
        obs, reward, *flags, info = self.env.step(action)
        self._elapsed_steps += 1
        if self._elapsed_steps < self._max_episode_steps:
            return (obs, reward, *flags, info)
        if len(flags) == 2:
            return obs, reward, flags[0], True, info
        return obs, reward, True, {**info, "TimeLimit.truncated": not flags[0]}


class _FromGymnasium(Wrapper):
    """A Gymnasium env with the old interface."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._seed: int | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "env":
            raise AttributeError(name)
        return self.env.get_wrapper_attr(name)

    def seed(self, seed: int | None = None) -> Any:
        self._seed = seed
        return [seed]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        seed, self._seed = self._seed if seed is None else seed, None
        return self.env.reset(seed=seed, options=options)[0]

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if truncated:
            info = {**info, "TimeLimit.truncated": not terminated}
        return obs, reward, bool(terminated or truncated), info

    def render(self, mode: str = "rgb_array") -> Any:
        from rollscope.envs.headless import prepare_to_render

        self.unwrapped.render_mode = mode
        if mode == "rgb_array":
            prepare_to_render(self.env)
        return self.unwrapped.render()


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
        env = create(**self.kwargs | kwargs)
        return TimeLimit(env, self.max_episode_steps) if self.max_episode_steps else env


registry: dict[str, EnvSpec] = {}


def register(id: str, entry_point: Any, max_episode_steps: int | None = None, kwargs: Any = None, **_: Any) -> None:
    """Give an old-style env an id."""
    registry[id] = EnvSpec(id, entry_point, max_episode_steps, kwargs or {})


def spec(id: str) -> Any:
    """Return what an id stands for."""
    from rollscope.rllib.env_making import find_spec

    module, _, id = id.rpartition(":")
    if module:
        importlib.import_module(module)
    if found := registry.get(id) or find_spec(id):
        return found
    raise ConfigError(f"No env is registered as {id!r}. {suggest(id, [*registry, *gymnasium.registry], limit=8)}")


def make(id: str, **kwargs: Any) -> Any:
    """Return a registered env, with the old interface."""
    found = spec(id)
    if isinstance(found, EnvSpec):
        return found.make(**kwargs)
    return _FromGymnasium(gymnasium.make(found, **{"disable_env_checker": True, **kwargs}))


class _Generator(np.random.Generator):
    """A generator that also has the methods of `RandomState`, which old envs call."""

    def rand(self, *shape: int) -> Any:
        return self.random(shape or None)

    def randn(self, *shape: int) -> Any:
        return self.standard_normal(shape or None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        return self.integers(low, high, size, dtype)

    def __reduce__(self) -> Any:
        return _Generator, (self.bit_generator,)


def np_random(seed: int | None = None) -> tuple[_Generator, Any]:
    """Return a generator and its seed."""
    sequence = np.random.SeedSequence(seed)
    return _Generator(np.random.PCG64(sequence)), sequence.entropy
