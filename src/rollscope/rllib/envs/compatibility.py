"""The wrappers that gave an env of the old gym the interface of Gymnasium."""

from typing import Any

import gymnasium

from rollscope.rllib.envs.classes import MultiAgentEnv
from rollscope.spaces import as_gymnasium


class EnvCompatibility(gymnasium.Env):
    """A single-agent env whose `step` gives four values. Gymnasium had this class until 1.0."""

    def __init__(self, old_env: Any, render_mode: str | None = None) -> None:
        self.env = old_env
        self.render_mode = render_mode
        self.metadata = getattr(old_env, "metadata", self.metadata)
        self.observation_space = _converted(old_env.observation_space)
        self.action_space = _converted(old_env.action_space)

    def _reset(self, seed: int | None) -> Any:
        if seed is not None and hasattr(self.env, "seed"):
            self.env.seed(seed)
        return self.env.reset()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._reset(seed), {}

    def step(self, action: Any) -> Any:
        obs, reward, done, info = self.env.step(action)
        truncated = bool(done and info.get("TimeLimit.truncated"))
        return obs, reward, done and not truncated, truncated, info

    def render(self) -> Any:
        return self.env.render(mode=self.render_mode)

    def close(self) -> None:
        self.env.close()


class MultiAgentEnvCompatibility(EnvCompatibility, MultiAgentEnv):
    """A multi-agent env whose `step` gives four dicts. Each ending counts as a termination."""

    def __init__(self, old_env: Any, render_mode: str | None = None) -> None:
        EnvCompatibility.__init__(self, old_env, render_mode)
        self._agent_ids = set(getattr(old_env, "_agent_ids", ()))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observations = self._reset(seed)
        return observations, {agent: {} for agent in observations}

    def step(self, action: Any) -> Any:
        observations, rewards, dones, infos = self.env.step(action)
        return observations, rewards, dones, dict.fromkeys(dones, False), infos


def _converted(space: Any) -> Any:
    """Return a space of the old gym as Gymnasium's. A multi-agent env may have None, or a dict by agent."""
    return space if space is None or type(space) is dict else as_gymnasium(space)
