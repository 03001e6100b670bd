"""The `agent_groups` setting: groups of agents that act as one."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapters.base import ANY_AGENT, Adapter, AdapterWrapper, Event, Step
from rollscope.errors import ConfigError, suggest
from rollscope.spaces import MASK_KEY, ActionCodec, Spaces, blank_value, find_mask
from rollscope.utils.copying import safe_copy


class Grouped(AdapterWrapper):
    """Shows each group as one agent, which sees a tuple of observations, gives a tuple of actions, and earns the sum.

    A member that is not due to act shows its last observation, or zeros, and its action is dropped. A group ends with
    its last live member. Agents that are in no group pass through unchanged.

    Args:
        inner: The adapter of a multi-agent env.
        groups: The ids of each group's members, by the group's name.
    """

    def __init__(self, inner: Adapter, groups: Mapping[str, Sequence[Hashable]]) -> None:
        super().__init__(inner)
        _check_groups(groups, inner)
        self._members_of: Mapping[Hashable, Sequence[Hashable]] = dict(groups.items())
        self._group_of = {member: group for group, members in self._members_of.items() for member in members}
        self._member_spaces = {member: inner.spaces(member) for member in self._group_of}
        self._action_codecs = {member: ActionCodec(spaces.action) for member, spaces in self._member_spaces.items()}
        self._last_obs: dict[Hashable, Any] = {}
        self._live_members: set[Hashable] = set()
        # The members that must act in the next step.
        self._due_members: set[Hashable] = set()

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        declared = {group: self.spaces(group) for group in self._members_of}
        for agent, spaces in self.inner.declared_spaces().items():
            if agent != ANY_AGENT and agent not in self._group_of:
                declared[agent] = spaces
        return declared

    def spaces(self, agent: Hashable) -> Spaces:
        if agent not in self._members_of:
            return self.inner.spaces(agent)
        member_spaces = [self._member_spaces[member] for member in self._members_of[agent]]
        observation_space = gym.Tuple([spaces.observation for spaces in member_spaces])
        action_space = gym.Tuple([spaces.action for spaces in member_spaces])
        return Spaces(observation_space, action_space)

    def reset(self, seed: int | None) -> Step:
        self._last_obs = {member: blank_value(spaces.observation) for member, spaces in self._member_spaces.items()}
        self._live_members = set()
        return self._group_events(super().reset(seed))

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        inner_actions = {agent: action for agent, action in actions.items() if agent not in self._members_of}
        for group in actions.keys() & self._members_of.keys():
            for member, action in zip(self._members_of[group], actions[group], strict=True):
                if member in self._due_members:
                    inner_actions[member] = action
        return self._group_events(self.inner.step(inner_actions))

    def _group_events(self, step: Step) -> Step:
        """Return a step in which the events of each group's members are replaced by one event for the group."""
        inner_events, episode_end, extra = step
        events: list[Event] = []
        events_by_group: dict[Hashable, dict[Hashable, Event]] = {}
        self._due_members = set()
        for event in inner_events:
            agent, obs, _, _, end = event
            if agent not in self._group_of:
                events.append(event)
                continue

            group = self._group_of[agent]
            events_by_group.setdefault(group, {})[agent] = event
            if obs is not None:
                self._last_obs[agent] = safe_copy(obs)
            if end:
                self._live_members.discard(agent)
            elif obs is not None:
                self._live_members.add(agent)
                self._due_members.add(agent)

        for group, member_events in events_by_group.items():
            events.append(self._merge_events(group, member_events))
        return events, episode_end, extra

    def _merge_events(self, group: Hashable, member_events: Mapping[Hashable, Event]) -> Event:
        """Return a group's event, from those of its members that have one in this step."""
        members = self._members_of[group]
        rewards: dict[Hashable, Any] = dict.fromkeys(members, 0.0)
        infos: dict[Hashable, Any] = {member: {} for member in members}
        masks = {}
        member_ends = set()
        for member, obs, reward, info, end in member_events.values():
            rewards[member] = reward
            infos[member] = info or {}
            member_ends.add(end)
            if member in self._due_members:
                masks[member] = find_mask(obs, info)

        group_info: dict[str, Any] = {"infos": infos, "rewards": rewards}
        if any(mask is not None for mask in masks.values()):
            # A member with no mask may take any action.
            flat_masks = [self._action_codecs[member].flatten_mask(masks.get(member)) for member in members]
            group_info[MASK_KEY] = np.concatenate(flat_masks)

        group_end = RUNNING
        if any(member_ends) and self._live_members.isdisjoint(members):
            group_end = TRUNCATED if TRUNCATED in member_ends else TERMINATED

        group_obs = None
        if group_end or not self._due_members.isdisjoint(members):
            group_obs = tuple(self._last_obs[member] for member in members)
        return group, group_obs, sum(rewards.values()), group_info, group_end


def _check_groups(groups: Mapping[str, Sequence[Hashable]], adapter: Adapter) -> None:
    members = [member for group in groups.values() for member in group]
    if len(set(members)) != len(members) or not all(groups.values()):
        raise ConfigError("agent_groups needs at least one agent in each group, and no agent in two.")

    declared = adapter.declared_spaces()
    env_lists_its_agents = bool(declared) and ANY_AGENT not in declared
    if not env_lists_its_agents:
        return
    for member in members:
        if member not in declared:
            raise ConfigError(f"agent_groups names {member!r}, which the env lacks. {suggest(member, declared)}")
