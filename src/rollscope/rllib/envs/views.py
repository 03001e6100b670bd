"""A worker's envs as hooks get them: `base_env` on the old API stack, and `env` on the new."""

from collections.abc import Callable
from typing import Any

import gymnasium

from rollscope.envs.adapters.base import Adapter, unwrapped
from rollscope.rllib.data.unsupported import Partial

Adapters = Callable[[], list[Adapter]]


class BaseEnv(Partial):
    """The user's envs. They are looked up on each use, since a failed one may have been rebuilt."""

    def __init__(self, adapters: Adapters) -> None:
        self._adapters = adapters

    @property
    def envs(self) -> list[Any]:
        """The envs, by `env_index`."""
        return [adapter.env for adapter in self._adapters()]

    @property
    def num_envs(self) -> int:
        """How many there are."""
        return len(self._adapters())

    @property
    def vector_env(self) -> "BaseEnv":
        """This object, under the name that reached a single-agent env's list."""
        return self

    def get_sub_environments(self, as_dict: bool = False) -> Any:
        """Return the envs, as a list or by index."""
        return dict(enumerate(self.envs)) if as_dict else self.envs

    get_unwrapped = get_sub_environments

    def try_render(self, env_id: int | None = None) -> Any:
        """Return one env's picture."""
        return self._adapters()[env_id or 0].render()

    try_render_at = try_render
    observation_space = property(lambda self: self.envs[0].observation_space)
    action_space = property(lambda self: self.envs[0].action_space)


class SubEnv:
    """One env of a vector. `unwrapped` is the user's env, and other attributes are passed on to it."""

    render: Callable[[], Any]

    def __init__(self, adapter: Adapter) -> None:
        vars(self).update(env=adapter.env, unwrapped=unwrapped(adapter.env), render=adapter.render)

    def get_wrapper_attr(self, name: str) -> Any:
        """Return an attribute of the outermost layer that has it."""
        env = vars(self)["env"]
        return env.get_wrapper_attr(name) if isinstance(env, gymnasium.Wrapper) else getattr(env, name)

    def set_wrapper_attr(self, name: str, value: Any) -> None:
        """Set an attribute on the layer that has it."""
        env = vars(self)["env"]
        env.set_wrapper_attr(name, value) if isinstance(env, gymnasium.Wrapper) else setattr(env, name, value)

    __getattr__ = get_wrapper_attr
    __setattr__ = set_wrapper_attr


class VectorView(gymnasium.vector.VectorEnv):
    """A worker's single-agent envs, to look at and configure. The core steps them."""

    def __init__(self, adapters: Adapters) -> None:
        self._adapters = adapters
        self._known: list[Adapter] = []
        self._envs: list[SubEnv] = []

    @property
    def envs(self) -> list[SubEnv]:
        """The envs, by `env_index`."""
        if self._known != (adapters := self._adapters()):
            self._known = list(adapters)
            self._envs = [SubEnv(adapter) for adapter in adapters]
        return self._envs

    num_envs: Any = property(lambda self: len(self._adapters()))
    env = property(lambda self: self)
    single_observation_space: Any = property(lambda self: self.envs[0].observation_space)
    single_action_space: Any = property(lambda self: self.envs[0].action_space)

    def render(self) -> Any:
        """Return each env's picture."""
        return tuple(env.render() for env in self.envs)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method, or read an attribute, of each env."""
        found = (getattr(env, name) for env in self.envs)
        return tuple(each(*args, **kwargs) if callable(each) else each for each in found)

    get_attr = call

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each env, to one value or to each entry of a list."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        for env, value in zip(self.envs, values, strict=True):
            env.set_wrapper_attr(name, value)


class MultiAgentView(VectorView):
    """A worker's multi-agent envs. It also stands for the first, as workers once had only one."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_adapters":
            raise AttributeError(name)
        return getattr(self.envs[0], name)

    def render(self) -> Any:
        """Return the picture of the only env, or of each of several."""
        pictures = super().render()
        return pictures[0] if len(pictures) == 1 else pictures
