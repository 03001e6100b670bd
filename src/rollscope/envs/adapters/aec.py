"""The adapter for PettingZoo's turn-based (AEC) interface."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapters.base import Adapter, Event, Step
from rollscope.envs.adapters.multi_agent import agent_spaces, declared_spaces
from rollscope.errors import EnvError, brief
from rollscope.spaces import Spaces


class PettingZooTurns(Adapter):
    """One move is one env step. The extra turns that finished agents get are taken here, and are not counted."""

    kind = "PettingZoo AEC env"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._accounts = _Accounts()

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return declared_spaces(self.env)

    def spaces(self, agent: Hashable) -> Spaces:
        return agent_spaces(self.env, agent)

    def reset(self, seed: int | None) -> Step:
        self.env.reset(seed=seed)
        self._accounts = _Accounts()
        return self._advance({})

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        self.env.step(actions[self.env.agent_selection])
        return self._advance(self._accounts.after_move(self.env))

    def _advance(self, rewards: dict[Hashable, float]) -> Step:
        env, end, finished = self.env, TERMINATED, set()
        events: list[Event] = []
        while env.agents:
            agent = env.agent_selection
            obs, since_last_turn, terminated, truncated, info = self._last(agent)
            reward = rewards.pop(agent, 0.0) + self._accounts.settle(agent, _number(since_last_turn))
            stands = TERMINATED if terminated else TRUNCATED if truncated else RUNNING
            events.append((agent, obs, reward, info, stands))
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

    def _last(self, agent: Hashable) -> tuple[Any, Any, Any, Any, Any]:
        env = self.env
        try:
            return env.last()
        except (AttributeError, KeyError):
            # The env keeps no `_cumulative_rewards`, or no info. A fault of any other kind is raised again below.
            earned = getattr(env, "_cumulative_rewards", {}).get(agent, 0.0)
            return env.observe(agent), earned, env.terminations[agent], env.truncations[agent], env.infos.get(agent)


class _Accounts:
    """What each agent has been paid in one episode.

    An env states rewards twice: `rewards` covers the last move, for every agent, and `last()` covers the time since
    the selected agent's previous turn. Agents are paid after each move, so that an episode that is cut short loses
    nothing. At its turn an agent gets the difference from `last()`, which is what PettingZoo's own loop would see.
    """

    def __init__(self) -> None:
        self._since_turn: defaultdict[Hashable, float] = defaultdict(float)
        self._sum_of_rewards: defaultdict[Hashable, float] = defaultdict(float)
        self._uses_rewards = False
        self._uses_last = False

    def after_move(self, env: Any) -> dict[Hashable, float]:
        """Return what a move has paid each agent."""
        paid = {agent: _number(reward) for agent, reward in getattr(env, "rewards", {}).items()}
        self._uses_rewards = self._uses_rewards or any(paid.values())
        if self._uses_rewards:
            for agent, reward in paid.items():
                self._sum_of_rewards[agent] += reward
        else:
            for agent, earned in getattr(env, "_cumulative_rewards", {}).items():
                paid[agent] = _number(earned) - self._since_turn[agent]
        for agent, reward in paid.items():
            self._since_turn[agent] += reward
        return paid

    def settle(self, agent: Hashable, earned: float) -> float:
        """Return what is still owed to an agent whose `last()` says that it has earned this much."""
        paid = self._since_turn.pop(agent, 0.0)
        self._uses_last = self._uses_last or bool(earned)
        # Two slips are common in envs that pay through `rewards`, and in both it holds the truth.
        never_accumulated = self._uses_rewards and not self._uses_last
        never_zeroed = bool(earned) and _same(earned, self._sum_of_rewards[agent])
        return 0.0 if never_accumulated or never_zeroed or _same(earned, paid) else earned - paid


def _same(one: float, other: float) -> bool:
    """Compare sums, one of which the env may have added up in float32."""
    return math.isclose(one, other, rel_tol=1e-5, abs_tol=1e-9)


def _number(reward: Any) -> float:
    if isinstance(reward, float | int):
        return float(reward)
    array = np.asarray(reward, dtype=object if isinstance(reward, list | tuple) and len(reward) != 1 else None)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise EnvError(f"reward should be one number, but is {brief(reward)}.")
    return float(array.item())
