"""The adapter for single-agent envs, of Gymnasium or of the old gym."""

from collections.abc import Hashable, Mapping
from typing import Any

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapters.agent_spaces import entries_of
from rollscope.envs.adapters.base import ANY_AGENT, SOLE_AGENT, Step
from rollscope.envs.adapters.multi_agent import DictAgents
from rollscope.envs.adapters.reset_step import TIME_LIMIT_KEY, ResetStepAdapter, malformed_step_error
from rollscope.errors import EnvError
from rollscope.spaces import Spaces, as_gymnasium


class SingleAgent(ResetStepAdapter):
    """Drives an env with one agent, whose id is SOLE_AGENT.

    A dict-style env whose agents share their spaces looks the same until it is reset. If the first observation turns
    out to be keyed by agent, this hands the env over to a `DictAgents`.
    """

    kind = "Gymnasium env"
    multi_agent = False

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        for name in ("observation_space", "action_space"):
            if getattr(env, name, None) is None:
                raise EnvError(f"{type(env).__name__} has no {name}. Set it in __init__.")
        self._spaces = Spaces(as_gymnasium(env.observation_space), as_gymnasium(env.action_space))
        self._dict_agents: DictAgents | None = None

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return {ANY_AGENT: self._spaces}

    def spaces(self, agent: Hashable) -> Spaces:
        return self._spaces

    def reset(self, seed: int | None) -> Step:
        obs, info = self._reset_env(seed)
        if self._dict_agents is None and isinstance(obs, Mapping) and self._is_keyed_by_agent(obs):
            self._dict_agents = DictAgents(self.env)
            self.kind = self._dict_agents.kind
            self.multi_agent = True
        if self._dict_agents is not None:
            return self._dict_agents.first_step(obs, info)

        if obs is None:
            raise EnvError("reset() should return (obs, info), but the observation is None.")
        event = (SOLE_AGENT, obs, 0.0, info, RUNNING)
        return (event,), RUNNING, None

    def _is_keyed_by_agent(self, obs: Mapping[Any, Any]) -> bool:
        """Say whether a dict holds an observation for each agent, rather than the fields of one observation."""
        field_names = entries_of(self._spaces.observation).keys()
        if not field_names:
            return True
        return field_names.isdisjoint(obs) and all(isinstance(value, Mapping) for value in obs.values())

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        if self._dict_agents is not None:
            return self._dict_agents.step(actions)

        answer = self.env.step(actions[SOLE_AGENT])
        try:
            obs, reward, terminated, truncated, info = answer
        except (TypeError, ValueError):
            # The old gym gives four values.
            if not isinstance(answer, tuple | list) or len(answer) != 4:
                raise malformed_step_error(answer) from None
            obs, reward, done, info = answer
            truncated = done and isinstance(info, Mapping) and info.get(TIME_LIMIT_KEY, False)
            terminated = done and not truncated

        # This is `end_from_flags`, written out to save a call (about 50 ns) on every env step.
        if terminated:
            end = TERMINATED
        elif truncated:
            end = TRUNCATED
        else:
            end = RUNNING
        if obs is None and not end:
            raise EnvError("step() returned None as the observation, though the episode goes on.")
        event = (SOLE_AGENT, obs, reward, info, end)
        return (event,), end, None
