"""The old API stack's episode, as a view of the core's. Nothing is written to it per step."""

import copy
from collections import defaultdict
from collections.abc import Hashable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from rollscope.batch import TERMINATED, TRUNCATED
from rollscope.envs.adapters.base import SOLE_AGENT
from rollscope.episode import Episode, Life
from rollscope.policies.network import NetworkPolicy
from rollscope.rllib.data.actions import shape_actions
from rollscope.rllib.data.episode_state import EpisodeRunner, EpisodeState
from rollscope.rllib.data.unsupported import Partial


class EpisodeView(Partial):
    """What the episodes of both stacks share."""

    _shown_as = "Episode"

    def __init__(self, core: Episode, runner: EpisodeRunner, state: EpisodeState) -> None:
        self._core = core
        self._runner = runner
        self._state = state

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the env and the worker, so that an episode can be copied, or sent to the algorithm."""
        core = copy.copy(self._core)
        core._slots = {agent: copy.copy(slot) for agent, slot in core._slots.items()}
        for slot in core._slots.values():
            slot.episode = slot.block = slot.noise = None
        vars(core).update(_lives=list(core._slots.values()), _adapter=None, _choose_policy=None, _events=(), data={})
        return vars(self) | {"_core": core, "_runner": None}


def acted_rows(slot: Life) -> list[int]:
    """Return the rows of the batch in hand on which an agent has acted."""
    return [] if slot.block is None else slot.rows if slot.acted else slot.rows[:-1]


def model_outputs(slot: Life, rows: Sequence[int]) -> dict[str, np.ndarray]:
    """Return what the network computed for some of an agent's rows, or nothing for a fixed policy."""
    block = slot.block
    if not rows or not isinstance(block.policy, NetworkPolicy):
        return {}
    inputs = block._dist_inputs[rows]
    log_prob = block.policy.distribution.terms(inputs, block.action[rows]).log_prob
    values = block.policy.predict(block.obs, block._state, np.array(rows))[0]
    return {"action_dist_inputs": inputs, "action_logp": log_prob, "action_prob": np.exp(log_prob), "vf_preds": values}


class EpisodeV2(EpisodeView):
    """One whole episode, across batches. The agent defaults to that of a single-agent env."""

    def __init__(self, core: Episode, runner: EpisodeRunner, state: EpisodeState) -> None:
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
        unclipped = getattr(self._core._adapter, "unclipped", None)
        return self._core.total_reward if unclipped is None else sum(unclipped.values(), 0.0)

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
        return sum(slot.steps + len(slot.earned) + slot.acted for slot in self._core._lives)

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

    _policies = policy_map

    def get_agents(self) -> list[Hashable]:
        """Return every agent so far, those that have left too."""
        return self._core.agents

    def policy_for(self, agent_id: Hashable = SOLE_AGENT) -> str:
        """Return the id of the agent's policy, choosing it now if need be."""
        return self._core.policy_for(agent_id)

    def last_info_for(self, agent_id: Hashable = SOLE_AGENT) -> Any:
        """Return the agent's latest info, or None for an unknown agent. "__common__" gives what belongs to none."""
        slot = self._core._slots.get(agent_id)
        if slot is None:
            return self._core._shared_info if agent_id == "__common__" else None
        return slot.info

    def last_raw_obs_for(self, agent_id: Hashable = SOLE_AGENT) -> Any:
        """Return the latest observation as the env gave it."""
        return getattr(self._core._slots.get(agent_id), "obs", None)

    def last_observation_for(self, agent_id: Hashable = SOLE_AGENT) -> Any:
        """Return the latest observation as the policy gets it, or None before the first step."""
        slot = self._core._slots.get(agent_id)
        if slot is None or slot.block is None or slot.policy is None or not self._core.length:
            return None
        policy = slot.block.policy
        preprocessor = self._runner.preprocessor(slot.policy)
        if not policy.config.normalize_obs or not isinstance(policy, NetworkPolicy):
            return preprocessor.transform(slot.obs)
        return preprocessor.from_columns(policy.prepare(policy.observations.encode([slot.obs])))[0]

    def last_action_for(self, agent_id: Hashable = SOLE_AGENT) -> Any:
        """Return the latest action as it was sampled, before scaling and clipping. Zeros before the first."""
        slot = self._core._slots.get(agent_id)
        if slot is not None and type(slot.action) is np.int64:
            return slot.action
        policy = self._runner.core_policies[self.policy_for(agent_id)]
        if slot is None or slot.action is None:
            return np.zeros_like(shape_actions(policy, np.zeros((1, policy.actions.size))))[0]
        if rows := acted_rows(slot):
            return shape_actions(policy, slot.block.action[rows[-1:]])[0]
        # The sampled action left with an earlier batch, so it is worked back from the one that was sent.
        sent = policy.actions.flatten(slot.action)
        codec = policy.actions
        sampled = (sent - codec._offset) / codec._gain if isinstance(policy, NetworkPolicy) else sent
        return shape_actions(policy, sampled[None])[0]

    def prev_action_for(self, agent_id: Hashable = SOLE_AGENT) -> Any:
        """Return the action before the latest, as the env received it. Zeros before the second."""
        actions = self._past(agent_id, 1)
        return np.asarray(actions[-2]) if len(actions) > 1 else np.zeros_like(self.last_action_for(agent_id))

    def last_reward_for(self, agent_id: Hashable = SOLE_AGENT) -> float:
        """Return the agent's latest reward, or 0.0."""
        return getattr(self._core._slots.get(agent_id), "reward", 0.0)

    def prev_reward_for(self, agent_id: Hashable = SOLE_AGENT) -> float:
        """Return the reward before the latest, or 0.0."""
        rewards = self._past(agent_id, 2)
        return rewards[-2] if len(rewards) > 1 else 0.0

    def _past(self, agent: Hashable, column: int) -> list[Any]:
        past = getattr(self._core._slots.get(agent), "past", None)
        return past[column] if past else []

    def last_extra_action_outs_for(self, agent_id: Hashable = SOLE_AGENT) -> dict[str, Any]:
        """Return the value, distribution inputs and log-probability of the agent's latest action in this batch."""
        slot = self._core._slots.get(agent_id)
        outputs = model_outputs(slot, acted_rows(slot)[-1:]) if slot else {}
        return {name: each[0] for name, each in outputs.items()}

    last_pi_info_for = last_extra_action_outs_for

    def last_done_for(self, agent_id: Hashable = SOLE_AGENT) -> bool:
        """Say whether the agent has finished."""
        return bool(getattr(self._core._slots.get(agent_id), "end", False))

    is_done = last_done_for

    def last_terminated_for(self, agent_id: Hashable = SOLE_AGENT) -> bool:
        """Say whether the agent has reached a true end."""
        return getattr(self._core._slots.get(agent_id), "end", None) == TERMINATED

    def last_truncated_for(self, agent_id: Hashable = SOLE_AGENT) -> bool:
        """Say whether the agent was cut short."""
        return getattr(self._core._slots.get(agent_id), "end", None) == TRUNCATED

    is_terminated = last_terminated_for
    is_truncated = last_truncated_for

    @property
    def _agent_to_last_info(self) -> dict[Hashable, Any]:
        return {agent: slot.info for agent, slot in self._core._slots.items()}

    _last_infos = _agent_to_last_info

    @property
    def _agent_to_last_raw_obs(self) -> dict[Hashable, Any]:
        return {agent: slot.obs for agent, slot in self._core._slots.items()}

    @property
    def _agent_to_last_obs(self) -> dict[Hashable, Any]:
        return {agent: self.last_observation_for(agent) for agent in self._core._slots}

    @property
    def _agent_to_last_action(self) -> dict[Hashable, Any]:
        return {agent: self.last_action_for(agent) for agent, s in self._core._slots.items() if s.action is not None}

    @property
    def _agent_to_policy(self) -> dict[Hashable, str | None]:
        return {agent: slot.policy for agent, slot in self._core._slots.items()}

    @property
    def _agent_reward_history(self) -> dict[Hashable, list[float]]:
        return defaultdict(list, {agent: list(self._past(agent, 2)) for agent in self._core._slots})

    @property
    def batch_builder(self) -> Any:
        """Each policy's `dones` and `rewards` in this episode, where programs look to check that it has ended."""
        buffers: dict[Any, dict[str, list[Any]]] = defaultdict(lambda: {"dones": [], "rewards": []})
        for slot in self._core._lives:
            steps = slot.steps + len(slot.earned)
            buffers[slot.policy]["dones"] += [bool(slot.end) and step == steps - 1 for step in range(steps)]
            buffers[slot.policy]["rewards"] += slot.past[2][:steps] if slot.past else []
        collectors = {policy: SimpleNamespace(buffers=each, batches=[each]) for policy, each in buffers.items()}
        return SimpleNamespace(policy_collectors=collectors)


def agent_rewards(core: Episode) -> dict[tuple[Hashable, str], float]:
    """Return what each agent has been paid under each policy, before any clipping."""
    unclipped = getattr(core._adapter, "unclipped", None)
    totals: dict[tuple[Hashable, str], float] = {}
    for slot in core._lives:
        if slot.policy is not None:
            key = slot.agent, slot.policy
            totals[key] = totals.get(key, 0.0) + slot.total if unclipped is None else unclipped.get(slot.agent, 0.0)
    return totals
