"""The old API stack's episode, as a view of the core's. Nothing is written to it per step."""

from collections import defaultdict
from collections.abc import Hashable
from types import SimpleNamespace
from typing import Any

import numpy as np

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapters.base import SOLE_AGENT
from rollscope.episode import Episode
from rollscope.history import LifeHistory
from rollscope.policies.network import NetworkPolicy
from rollscope.rllib.data.actions import shape_actions
from rollscope.rllib.data.core_episodes import (
    acted_rows,
    actions_taken,
    agent_rewards,
    detached_copy,
    model_outputs,
    unclipped_total_reward,
)
from rollscope.rllib.data.unsupported import Partial
from rollscope.rllib.data.view_state import EpisodeRunner, ViewState
from rollscope.rollout.running_env import running_episode


class EpisodeView(Partial):
    """What the episodes of both stacks share."""

    _shown_as = "Episode"

    def __init__(self, core: Episode, runner: EpisodeRunner, state: ViewState) -> None:
        self._core = core
        self._core_state = running_episode(core)
        self._runner = runner
        self._state = state

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the env and the worker, so that an episode can be copied, or sent to the algorithm."""
        core = detached_copy(self._core)
        return vars(self) | {"_core": core, "_core_state": running_episode(core), "_runner": None}


class EpisodeV2(EpisodeView):
    """One whole episode, across batches. The agent defaults to that of a single-agent env."""

    def __init__(self, core: Episode, runner: EpisodeRunner, state: ViewState) -> None:
        super().__init__(core, runner, state)
        self.episode_id = state.episode_id
        self.user_data: dict[Any, Any] = {}
        self.custom_metrics: dict[Any, Any] = {}
        self.hist_data: dict[Any, Any] = {}
        self.media: dict[Any, Any] = {}

    @property
    def length(self) -> int:
        """Env steps so far: -1 before the reset, and 0 in `on_episode_start`."""
        return self._core.length if self._state.has_started else -1

    @property
    def started(self) -> bool:
        """Whether the first observation has arrived."""
        return self._state.has_started

    @property
    def total_reward(self) -> float:
        """The reward so far, summed over agents."""
        return unclipped_total_reward(self._core)

    @property
    def agent_rewards(self) -> dict[tuple[Hashable, str], float]:
        """The reward so far, by agent and policy."""
        return defaultdict(float, agent_rewards(self._core))

    @property
    def total_env_steps(self) -> int:
        """Env steps so far."""
        return self._core.length

    @property
    def total_agent_steps(self) -> int:
        """Actions so far, of all agents."""
        return sum(actions_taken(life) for life in self._core_state.lives)

    @property
    def env_id(self) -> int:
        """The env's index in its worker."""
        return self._runner.env_index_of(self._core)

    @property
    def worker(self) -> Any:
        """The worker that plays this episode."""
        return self._runner.view

    @property
    def policy_map(self) -> Any:
        """The policies by id."""
        return self._runner.view.policy_map

    def get_agents(self) -> list[Hashable]:
        """Return every agent so far, those that have left too."""
        return self._core.agents

    def policy_for(self, agent_id: Hashable = SOLE_AGENT) -> str:
        """Return the id of the agent's policy, choosing it now if need be."""
        return self._core.policy_for(agent_id)

    def last_info_for(self, agent_id: Hashable = SOLE_AGENT) -> Any:
        """Return the agent's latest info, or None for an unknown agent. "__common__" gives what belongs to none."""
        life = self._core_state.latest_lives.get(agent_id)
        if life is not None:
            return life.info
        return self._core_state.shared_info if agent_id == "__common__" else None

    def last_raw_obs_for(self, agent_id: Hashable = SOLE_AGENT) -> Any:
        """Return the latest observation as the env gave it."""
        life = self._core_state.latest_lives.get(agent_id)
        return None if life is None else life.obs

    def last_observation_for(self, agent_id: Hashable = SOLE_AGENT) -> Any:
        """Return the latest observation as the policy gets it, or None before the first step."""
        life = self._core_state.latest_lives.get(agent_id)
        if life is None or life.buffer is None or life.policy is None or not self._core.length:
            return None
        policy = life.buffer.policy
        preprocessor = self._runner.preprocessor(life.policy)
        if not policy.config.normalize_obs or not isinstance(policy, NetworkPolicy):
            return preprocessor.transform(life.obs)
        normalized = policy.prepare(policy.observations.encode([life.obs]))
        return preprocessor.from_columns(normalized)[0]

    def last_action_for(self, agent_id: Hashable = SOLE_AGENT) -> Any:
        """Return the latest action as it was sampled, before scaling and clipping. Zeros before the first."""
        life = self._core_state.latest_lives.get(agent_id)
        # A plain discrete action is sent as it was sampled.
        if life is not None and type(life.action) is np.int64:
            return life.action
        policy = self._runner.core_policies[self.policy_for(agent_id)]
        if life is None or life.action is None:
            any_action = shape_actions(policy, np.zeros((1, policy.actions.size)))
            return np.zeros_like(any_action)[0]
        rows = acted_rows(life)
        if rows and life.buffer is not None:
            return shape_actions(policy, life.buffer.action[rows[-1:]])[0]
        # The sampled action left with an earlier batch, so it is worked back from the one that was sent.
        sent = policy.actions.flatten(life.action)[None]
        sampled = policy.actions.to_sampled(sent) if isinstance(policy, NetworkPolicy) else sent
        return shape_actions(policy, sampled)[0]

    def prev_action_for(self, agent_id: Hashable = SOLE_AGENT) -> Any:
        """Return the action before the latest, as the env received it. Zeros before the second."""
        actions = self._history_of(agent_id).actions
        if len(actions) > 1:
            return np.asarray(actions[-2])
        return np.zeros_like(self.last_action_for(agent_id))

    def last_reward_for(self, agent_id: Hashable = SOLE_AGENT) -> float:
        """Return the agent's latest reward, or 0.0."""
        life = self._core_state.latest_lives.get(agent_id)
        return 0.0 if life is None else life.reward

    def prev_reward_for(self, agent_id: Hashable = SOLE_AGENT) -> float:
        """Return the reward before the latest, or 0.0."""
        rewards = self._history_of(agent_id).rewards
        return rewards[-2] if len(rewards) > 1 else 0.0

    def _history_of(self, agent: Hashable) -> LifeHistory:
        """Return an agent's history, which is empty if it has not been observed."""
        life = self._core_state.latest_lives.get(agent)
        if life is None or life.history is None:
            return LifeHistory()
        return life.history

    def last_extra_action_outs_for(self, agent_id: Hashable = SOLE_AGENT) -> dict[str, Any]:
        """Return the value, distribution inputs and log-probability of the agent's latest action in this batch."""
        life = self._core_state.latest_lives.get(agent_id)
        if life is None:
            return {}
        outputs = model_outputs(life, acted_rows(life)[-1:])
        return {name: column[0] for name, column in outputs.items()}

    def _end_of(self, agent: Hashable) -> int:
        life = self._core_state.latest_lives.get(agent)
        return RUNNING if life is None else life.end

    def last_done_for(self, agent_id: Hashable = SOLE_AGENT) -> bool:
        """Say whether the agent has finished."""
        return self._end_of(agent_id) != RUNNING

    def last_terminated_for(self, agent_id: Hashable = SOLE_AGENT) -> bool:
        """Say whether the agent has reached a true end."""
        return self._end_of(agent_id) == TERMINATED

    def last_truncated_for(self, agent_id: Hashable = SOLE_AGENT) -> bool:
        """Say whether the agent was cut short."""
        return self._end_of(agent_id) == TRUNCATED

    # The names of other releases.
    last_pi_info_for = last_extra_action_outs_for
    is_done = last_done_for
    is_terminated = last_terminated_for
    is_truncated = last_truncated_for

    # RLlib's own private members, which programs read all the same.

    @property
    def _agent_to_last_info(self) -> dict[Hashable, Any]:
        return {agent: life.info for agent, life in self._core_state.latest_lives.items()}

    _last_infos = _agent_to_last_info
    _policies = policy_map

    @property
    def _agent_to_last_raw_obs(self) -> dict[Hashable, Any]:
        return {agent: life.obs for agent, life in self._core_state.latest_lives.items()}

    @property
    def _agent_to_last_obs(self) -> dict[Hashable, Any]:
        return {agent: self.last_observation_for(agent) for agent in self._core_state.latest_lives}

    @property
    def _agent_to_last_action(self) -> dict[Hashable, Any]:
        lives = self._core_state.latest_lives
        return {agent: self.last_action_for(agent) for agent, life in lives.items() if life.action is not None}

    @property
    def _agent_to_policy(self) -> dict[Hashable, str | None]:
        return {agent: life.policy for agent, life in self._core_state.latest_lives.items()}

    @property
    def _agent_reward_history(self) -> dict[Hashable, list[float]]:
        rewards = {agent: list(self._history_of(agent).rewards) for agent in self._core_state.latest_lives}
        return defaultdict(list, rewards)

    @property
    def batch_builder(self) -> Any:
        """Each policy's `dones` and `rewards` in this episode, where programs look to check that it has ended."""
        columns_by_policy: dict[str | None, dict[str, list[Any]]] = {}
        for life in self._core_state.lives:
            columns = columns_by_policy.setdefault(life.policy, {"dones": [], "rewards": []})
            dones = [False] * life.steps
            if dones and life.end != RUNNING:
                dones[-1] = True
            columns["dones"] += dones
            if life.history is not None:
                columns["rewards"] += life.history.rewards[: life.steps]
        collectors = {
            policy: SimpleNamespace(buffers=columns, batches=[columns]) for policy, columns in columns_by_policy.items()
        }
        return SimpleNamespace(policy_collectors=collectors)
