"""The adapter for PettingZoo's turn-based (AEC) interface."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapters.agent_spaces import agent_spaces, declared_spaces
from rollscope.envs.adapters.base import Adapter, Event, Step, end_from_flags
from rollscope.errors import EnvError, brief
from rollscope.spaces import Spaces


class PettingZooTurns(Adapter):
    """Drives a turn-based env. One move is one env step.

    PettingZoo gives each finished agent one more turn, in which it must pass None. Those turns are taken here, and
    do not count as steps.
    """

    kind = "PettingZoo AEC env"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._rewards = _RewardTracker()

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return declared_spaces(self.env)

    def spaces(self, agent: Hashable) -> Spaces:
        return agent_spaces(self.env, agent)

    def reset(self, seed: int | None) -> Step:
        self.env.reset(seed=seed)
        self._rewards = _RewardTracker()
        return self._advance_to_next_move({})

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        self.env.step(actions[self.env.agent_selection])
        move_rewards = self._rewards.pay_for_move(self.env)
        return self._advance_to_next_move(move_rewards)

    def _advance_to_next_move(self, move_rewards: dict[Hashable, float]) -> Step:
        """Take the turns of finished agents, until an agent has to choose a move or none is left."""
        env = self.env
        events: list[Event] = []
        finished_agents = set()
        episode_end = TERMINATED
        while env.agents:
            agent = env.agent_selection
            obs, since_last_turn, terminated, truncated, info = self._last(agent)
            reward = move_rewards.pop(agent, 0.0) + self._rewards.pay_at_turn(agent, _as_float(since_last_turn))
            end = end_from_flags(terminated, truncated)
            events.append((agent, obs, reward, info, end))
            if end == RUNNING:
                episode_end = RUNNING
                break

            if end == TRUNCATED:
                episode_end = TRUNCATED
            if agent in finished_agents:
                raise EnvError(f"Agent {agent!r} has finished, but step(None) did not remove it from env.agents.")
            finished_agents.add(agent)
            env.step(None)

        # The agents that have had no turn get their rewards with no observation.
        for agent, reward in move_rewards.items():
            events.append((agent, None, reward, None, RUNNING))
        return events, episode_end, None

    def _last(self, agent: Hashable) -> tuple[Any, Any, Any, Any, Any]:
        """Return `env.last()`: the selected agent's `(obs, reward, terminated, truncated, info)`."""
        env = self.env
        try:
            return env.last()
        except (AttributeError, KeyError):
            # The env keeps no `_cumulative_rewards`, or no info. A fault of any other kind is raised again below.
            reward = getattr(env, "_cumulative_rewards", {}).get(agent, 0.0)
            return env.observe(agent), reward, env.terminations[agent], env.truncations[agent], env.infos.get(agent)


class _RewardTracker:
    """Works out each agent's rewards during one episode.

    An env states rewards twice: `rewards` covers the last move, for every agent, and `last()` covers the time since
    the selected agent's previous turn. Agents are paid after each move, so that an episode that is cut short loses
    nothing. At its turn an agent gets the difference from `last()`, which is what PettingZoo's own loop would see.
    """

    def __init__(self) -> None:
        self._paid_since_turn: defaultdict[Hashable, float] = defaultdict(float)
        # The sum of `env.rewards` over the episode.
        self._episode_totals: defaultdict[Hashable, float] = defaultdict(float)
        # Whether each of the two sources has shown anything but zero so far.
        self._env_uses_rewards = False
        self._env_uses_last = False

    def pay_for_move(self, env: Any) -> dict[Hashable, float]:
        """Return each agent's reward for the move that was just made."""
        rewards = {agent: _as_float(reward) for agent, reward in getattr(env, "rewards", {}).items()}
        if not self._env_uses_rewards:
            self._env_uses_rewards = any(rewards.values())

        if self._env_uses_rewards:
            for agent, reward in rewards.items():
                self._episode_totals[agent] += reward
        else:
            # The env may clear `rewards` within its step, so the growth of the sums behind `last()` is paid instead.
            for agent, since_turn in getattr(env, "_cumulative_rewards", {}).items():
                rewards[agent] = _as_float(since_turn) - self._paid_since_turn[agent]

        for agent, reward in rewards.items():
            self._paid_since_turn[agent] += reward
        return rewards

    def pay_at_turn(self, agent: Hashable, since_last_turn: float) -> float:
        """Return what an agent has not yet been paid of `since_last_turn`, the reward that `last()` gives it."""
        already_paid = self._paid_since_turn.pop(agent, 0.0)
        if since_last_turn:
            self._env_uses_last = True

        # Envs that pay through `rewards` often forget to add them up for `last()`, or to zero that sum at each turn.
        # In both cases `rewards` holds the truth, and has been paid.
        never_accumulated = self._env_uses_rewards and not self._env_uses_last
        never_zeroed = since_last_turn != 0 and _is_close(since_last_turn, self._episode_totals[agent])
        if never_accumulated or never_zeroed or _is_close(since_last_turn, already_paid):
            return 0.0
        return since_last_turn - already_paid


def _is_close(one: float, other: float) -> bool:
    """Compare two sums, one of which the env may have added up in float32."""
    return math.isclose(one, other, rel_tol=1e-5, abs_tol=1e-9)


def _as_float(reward: Any) -> float:
    """Return a reward as a float. It may come as a NumPy scalar, or in an array or list of one number."""
    if isinstance(reward, float | int):
        return float(reward)
    # NumPy would raise its own error for a ragged list, so lists of several values are not handed to it.
    has_wrong_length = isinstance(reward, list | tuple) and len(reward) != 1
    if not has_wrong_length:
        array = np.asarray(reward)
        if array.size == 1 and array.dtype.kind in "biuf":
            return float(array.item())
    raise EnvError(f"reward should be one number, but is {brief(reward)}.")
