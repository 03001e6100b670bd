"""The adapter for PettingZoo's turn-based (AEC) interface."""

from collections.abc import Hashable, Mapping
from typing import Any

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapter import Adapter, Event, Step
from rollscope.envs.stepping import agent_spaces, declared_spaces
from rollscope.errors import EnvError
from rollscope.spaces import Spaces


class PettingZooTurns(Adapter):
    """One move is one env step. The extra turns that finished agents get are taken here, and are not counted."""

    kind = "PettingZoo AEC env"

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return declared_spaces(self.env)

    def spaces(self, agent: Hashable) -> Spaces:
        return agent_spaces(self.env, agent)

    def reset(self, seed: int | None) -> Step:
        self.env.reset(seed=seed)
        return self._advance({})

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        self.env.step(actions[self.env.agent_selection])
        # `rewards` covers this move alone, for every agent, so off-turn rewards are seen when they are paid.
        return self._advance(dict(self.env.rewards))

    def _advance(self, rewards: dict[Hashable, Any]) -> Step:
        env, end, finished = self.env, TERMINATED, set()
        events: list[Event] = []
        while env.agents:
            agent = env.agent_selection
            stands = TERMINATED if env.terminations[agent] else TRUNCATED if env.truncations[agent] else RUNNING
            events.append((agent, env.observe(agent), rewards.pop(agent, 0.0), env.infos.get(agent), stands))
            if stands != TERMINATED:
                end = stands
            if not stands:
                break
            if agent in finished:
                raise EnvError(f"Agent {agent!r} has finished, but step(None) did not remove it from env.agents.")
            finished.add(agent)
            env.step(None)
        events += [(agent, None, reward, None, RUNNING) for agent, reward in rewards.items()]
        return events, end, None
