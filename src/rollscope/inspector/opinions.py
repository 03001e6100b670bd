"""What a saved policy makes of each observation of an episode, whoever really acted in it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollscope.config import SACConfig
from rollscope.config.section import merge
from rollscope.learners.off_policy.learner import unprefixed
from rollscope.networks import build_critics
from rollscope.networks.critics import TwinCritics
from rollscope.policies.actor_critic import DIST_INPUTS, ActorCriticPolicy
from rollscope.policies.base import STATE_PREFIX, Policy, PolicyOutput
from rollscope.policies.kinds import restore_policy
from rollscope.policies.network import NetworkPolicy
from rollscope.policies.q_values import QPolicy, dueling_q
from rollscope.policies.squashed_gaussian import SquashedGaussianPolicy
from rollscope.spaces import VECTOR, Columns, Spaces, find_mask, signature
from rollscope.storage.checkpoints import Checkpoint
from rollscope.utils.copy_names import is_copy, original_of
from rollscope.utils.serialization import decode

_ONLY_ROW = np.array([0])
_DIGITS = 6


def mask_for(policy: Policy, obs: Any, info: Any) -> np.ndarray | None:
    """Return the legal actions as a policy takes them, shape [1, choices], or None if all are legal."""
    mask = find_mask(obs, info) if policy.obeys_masks else None
    return None if mask is None else policy.actions.flatten_mask(mask)[None]


@dataclass
class ForwardPass:
    """One pass of a policy over one observation."""

    obs: Columns
    mask: np.ndarray | None
    state: np.ndarray | None
    """The recurrent state before the observation."""
    output: PolicyOutput


class LifeOpinions:
    """Shows a policy one life's observations in order, so that what it remembers is what really happened."""

    def __init__(self, policy: NetworkPolicy) -> None:
        self.policy = policy
        self._state = policy.initial_state[None] if policy.initial_state.size else None

    def forward(
        self, obs: Any, info: Any, last_action: Any, last_reward: float, noise: np.ndarray | None = None
    ) -> ForwardPass:
        """Pass the next observation through the policy. `last_action` is as the env got it, and None at first."""
        policy = self.policy
        columns = policy.observations.encode([obs])
        if policy.previous and last_action is None:
            policy.previous.write(columns[VECTOR][0], None, 0.0)
        elif policy.previous:
            sampled = policy.actions.to_sampled(policy.actions.flatten(last_action))
            policy.previous.write(columns[VECTOR][0], sampled, last_reward)
        mask = mask_for(policy, obs, info)
        forward = ForwardPass(columns, mask, self._state, policy.choose(columns, mask, self._state, noise, lives=()))
        self._state = forward.output.state
        return forward


@dataclass
class Opinion:
    """What the page shows beside an action."""

    value: float | None
    """The discounted reward that the policy expects from here, in the env's units."""
    entries: list[dict[str, Any]]
    """For each number of the action: its `probabilities`, its `q_values`, or its `likeliest` value and its `range`."""


class PolicyOpinions:
    """Gives one saved policy's opinions."""

    def __init__(self, name: str, policy: NetworkPolicy, critics: TwinCritics | None, needs_info: bool) -> None:
        self.name = name
        self.policy = policy
        self.needs_info = needs_info
        """Whether its action masks come in the env's infos."""
        self._critics = critics

    def opinion(self, forward: ForwardPass, global_state: Columns | None) -> Opinion:
        """Return the opinion on one observation. Without the `global_state` that a value needs, there is no value."""
        policy = self.policy
        if isinstance(policy, QPolicy):
            return self._opinion_of_q_values(policy, forward)
        if isinstance(policy, SquashedGaussianPolicy):
            return self._opinion_of_sac(policy, forward)
        assert isinstance(policy, ActorCriticPolicy)
        entries = self._distribution_entries(forward.output.outputs[DIST_INPUTS])
        if policy.reads_state and global_state is None:
            return Opinion(None, entries)
        obs = forward.obs | {STATE_PREFIX + name: column for name, column in (global_state or {}).items()}
        state = policy.initial_state[None] if forward.state is None else forward.state
        values, _ = policy.predict_values(obs, state, _ONLY_ROW)
        return Opinion(float(values[0]) * policy.reward_scale, entries)

    def _opinion_of_q_values(self, policy: QPolicy, forward: ForwardPass) -> Opinion:
        q_values = dueling_q(*policy.infer_rows(forward.obs, _ONLY_ROW))[0] * policy.reward_scale
        legal_q_values = q_values if forward.mask is None else q_values[forward.mask[0]]
        return Opinion(float(legal_q_values.max()), [{"q_values": _rounded(q_values)}])

    def _opinion_of_sac(self, policy: SquashedGaussianPolicy, forward: ForwardPass) -> Opinion:
        dist_inputs, _ = policy.infer_rows(forward.obs, _ONLY_ROW)
        low, likeliest, high = (
            policy.to_sent(policy.squashed.sample(dist_inputs, np.full((1, policy.actions.size), deviations)))[0]
            for deviations in (-1.0, 0.0, 1.0)
        )
        entries = [_box_entry(*numbers) for numbers in zip(low, likeliest, high, strict=True)]
        if self._critics is None:
            return Opinion(None, entries)
        q_values = self._critics.forward(policy.prepare(forward.obs), forward.output.action)
        return Opinion(float(q_values.min()) * policy.reward_scale, entries)

    def _distribution_entries(self, dist_inputs: np.ndarray) -> list[dict[str, Any]]:
        policy = self.policy
        distribution = policy.distribution
        sampled = distribution.sample(dist_inputs, None).astype(float)
        deviation = np.zeros_like(sampled)
        deviation[:, distribution.box_entries] = distribution.deviations(dist_inputs)
        low, likeliest, high = (policy.to_sent(sampled + sign * deviation)[0] for sign in (-1, 0, 1))
        entries = [_box_entry(*numbers) for numbers in zip(low, likeliest, high, strict=True)]
        for layout in distribution.layouts():
            if layout.kind == "categorical":
                logits = dist_inputs[0, layout.inputs].astype(float).reshape(layout.draws, -1)
                weights = np.exp(logits - logits.max(axis=1, keepdims=True))
                entries[layout.actions] = [{"probabilities": _rounded(row / row.sum())} for row in weights]
        return entries


def _box_entry(low: float, likeliest: float, high: float) -> dict[str, Any]:
    rounded_low, rounded_likeliest, rounded_high = _rounded(np.array([low, likeliest, high]))
    return {"likeliest": rounded_likeliest, "range": [rounded_low, rounded_high]}


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.{_DIGITS}g}") for value in values.tolist()]


class CheckpointOpinions:
    """The policies of one checkpoint. They are built at once, so that building them draws no random number later."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._learned_ids = checkpoint.learned_ids
        self._opinions: dict[str, PolicyOpinions] = {}
        for name in checkpoint.policy_ids:
            if not is_copy(name):
                policy = restore_policy(checkpoint.snapshot(name, trust_code=True))
                critics = _critics_of(checkpoint, name, policy)
                self._opinions[name] = PolicyOpinions(name, policy, critics, checkpoint.masks_in_info(name))

    def for_life(self, played_by: str | None, agent: Hashable, spaces: Spaces | None) -> PolicyOpinions | None:
        """Return the policy that played a life, or else the learned one that could have, if just one could."""
        wanted = None if spaces is None else signature(spaces)
        fitting = {
            name: of_policy
            for name, of_policy in self._opinions.items()
            if wanted in (None, signature(of_policy.policy.spaces))
        }
        for name in (original_of(played_by or ""), str(agent)):
            if name in fitting:
                return fitting[name]
        learned = [of_policy for name, of_policy in fitting.items() if name in self._learned_ids]
        return learned[0] if len(learned) == 1 else None


def _critics_of(checkpoint: Checkpoint, name: str, policy: NetworkPolicy) -> TwinCritics | None:
    """Return the Q networks of a policy that SAC was training. They are part of its learner's state."""
    if not isinstance(policy, SquashedGaussianPolicy) or not checkpoint.describe(name)["learns"]:
        return None
    specs: Mapping[str, Any] = checkpoint.settings.get("policies", {}) | checkpoint.policy_changes()["added"]
    config = SACConfig(**decode(merge(checkpoint.settings.get("sac", {}), specs.get(name, {}).get("sac", {}))))
    critics = build_critics(policy.layout, policy.actions.size, config, policy.config, policy.seed + 1, "cpu")
    critics.load_weights(unprefixed("critics.", checkpoint.learner_state(name)))
    return critics
