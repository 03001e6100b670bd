"""Adapters for envs in which `step` takes everyone's action: Gymnasium, old gym, dict-style and PettingZoo parallel."""

from collections.abc import Hashable, Mapping
from typing import Any

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapters.base import ANY_AGENT, SOLE_AGENT, Step
from rollscope.envs.adapters.multi_agent import DictAgents
from rollscope.envs.adapters.reset_step import ResetStepAdapter, keyed, wrong_answer
from rollscope.errors import EnvError
from rollscope.spaces import Spaces, as_gymnasium


class SingleAgent(ResetStepAdapter):
    """One agent. If its first observation turns out to be keyed by agent, the env is driven as `DictAgents`."""

    kind = "Gymnasium env"
    multi_agent = False

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        for name in ("observation_space", "action_space"):
            if getattr(env, name, None) is None:
                raise EnvError(f"{type(env).__name__} has no {name}. Set it in __init__.")
        self._spaces = Spaces(as_gymnasium(env.observation_space), as_gymnasium(env.action_space))
        self._many: DictAgents | None = None

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return {ANY_AGENT: self._spaces}

    def spaces(self, agent: Hashable) -> Spaces:
        return self._spaces

    def reset(self, seed: int | None) -> Step:
        obs, info = self._reset(seed)
        if self._many is None and isinstance(obs, Mapping) and self._keyed_by_agent(obs):
            self._many = DictAgents(self.env)
            self.kind, self.multi_agent = self._many.kind, True
        if self._many:
            return self._many.first_step(obs, info)
        if obs is None:
            raise EnvError("reset() should return (obs, info), but the observation is None.")
        return ((SOLE_AGENT, obs, 0.0, info, RUNNING),), RUNNING, None

    def _keyed_by_agent(self, obs: Mapping[Any, Any]) -> bool:
        fields = keyed(self._spaces.observation).keys()
        if not fields:
            return True
        return not fields & obs.keys() and all(isinstance(each, Mapping) for each in obs.values())

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        if self._many:
            return self._many.step(actions)
        answer = self.env.step(actions[SOLE_AGENT])
        try:
            obs, reward, terminated, truncated, info = answer
        except (TypeError, ValueError):
            if not isinstance(answer, tuple | list) or len(answer) != 4:
                raise wrong_answer(answer) from None
            obs, reward, done, info = answer
            truncated = done and isinstance(info, Mapping) and info.get("TimeLimit.truncated", False)
            terminated = done and not truncated
        end = TERMINATED if terminated else TRUNCATED if truncated else RUNNING
        if obs is None and not end:
            raise EnvError("step() returned None as the observation, though the episode goes on.")
        return ((SOLE_AGENT, obs, reward, info, end),), end, None
