"""Groups of agents that act as one."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapters.base import ANY_AGENT, Adapter, AdapterWrapper, Event, Step
from rollscope.errors import ConfigError, suggest
from rollscope.spaces import MASK_KEY, ActionCodec, Spaces, find_mask, is_numeric, leaves, nest
from rollscope.utils.copying import safe_copy


class Grouped(AdapterWrapper):
    """A group sees a tuple of its members' observations, gives a tuple of actions, and earns their sum.

    A member that is not due to act shows its last observation, or zeros, and its action is dropped.
    """

    def __init__(self, inner: Adapter, groups: Mapping[str, Sequence[Hashable]]) -> None:
        super().__init__(inner)
        self._groups: Mapping[Hashable, Sequence[Hashable]] = dict(groups.items())
        self._group_of = {member: group for group, members in groups.items() for member in members}
        if len(self._group_of) != sum(map(len, groups.values())) or not all(groups.values()):
            raise ConfigError("agent_groups needs at least one agent in each group, and no agent in two.")
        declared = inner.declared_spaces()
        for member in self._group_of:
            if declared and ANY_AGENT not in declared and member not in declared:
                raise ConfigError(f"agent_groups names {member!r}, which the env lacks. {suggest(member, declared)}")
        self._spaces = {member: inner.spaces(member) for member in self._group_of}
        self._codecs = {member: ActionCodec(spaces.action) for member, spaces in self._spaces.items()}
        self._obs: dict[Hashable, Any] = {}
        self._live: set[Hashable] = set()
        self._due: set[Hashable] = set()

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        others = {agent: each for agent, each in self.inner.declared_spaces().items() if agent not in self._group_of}
        others.pop(ANY_AGENT, None)
        return {group: self.spaces(group) for group in self._groups} | others

    def spaces(self, agent: Hashable) -> Spaces:
        if agent not in self._groups:
            return self.inner.spaces(agent)
        members = [self._spaces[member] for member in self._groups[agent]]
        return Spaces(gym.Tuple([each.observation for each in members]), gym.Tuple([each.action for each in members]))

    def reset(self, seed: int | None) -> Step:
        self._obs = {member: _blank(spaces.observation) for member, spaces in self._spaces.items()}
        self._live = set()
        return self._regroup(super().reset(seed))

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        spread = {agent: action for agent, action in actions.items() if agent not in self._groups}
        for group in actions.keys() & self._groups.keys():
            pairs = zip(self._groups[group], actions[group], strict=True)
            spread.update({member: action for member, action in pairs if member in self._due})
        return self._regroup(self.inner.step(spread))

    def _regroup(self, step: Step) -> Step:
        events: list[Event] = []
        by_group: dict[Hashable, dict[Hashable, Event]] = {}
        self._due = set()
        for event in step[0]:
            agent, obs, _, _, end = event
            if agent not in self._group_of:
                events.append(event)
                continue
            by_group.setdefault(self._group_of[agent], {})[agent] = event
            if obs is not None:
                self._obs[agent] = safe_copy(obs)
            if end:
                self._live.discard(agent)
            elif obs is not None:
                self._live.add(agent)
                self._due.add(agent)
        return [*events, *(self._merge(group, each) for group, each in by_group.items())], step[1], step[2]

    def _merge(self, group: Hashable, events: Mapping[Hashable, Event]) -> Event:
        members = self._groups[group]
        ends = {event[4] for event in events.values()}
        end = RUNNING
        if any(ends) and self._live.isdisjoint(members):
            end = TRUNCATED if TRUNCATED in ends else TERMINATED
        observed = end or not self._due.isdisjoint(members)
        rewards = {member: events[member][2] if member in events else 0.0 for member in members}
        info = {"infos": {m: (events[m][3] if m in events else None) or {} for m in members}, "rewards": rewards}
        masks = {m: find_mask(events[m][1], events[m][3]) if m in self._due else None for m in members}
        if any(mask is not None for mask in masks.values()):
            info[MASK_KEY] = np.concatenate([self._codecs[m].flatten_mask(masks[m]) for m in members])  # type: ignore[assignment]
        obs = tuple(self._obs[member] for member in members) if observed else None
        return group, obs, sum(rewards.values()), info, end


def _blank(space: gym.Space) -> Any:
    fields = (
        np.zeros(leaf.shape, leaf.dtype) + getattr(leaf, "start", 0) if is_numeric(leaf) else None
        for _, leaf in leaves(space)
    )
    return nest(space, fields)
