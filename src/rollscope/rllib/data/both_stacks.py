"""The episodes of a program that named no API stack, which have the members of both."""

from collections.abc import Hashable
from typing import Any

from rollscope.envs.adapters.base import SOLE_AGENT
from rollscope.rllib.data.episode_v2 import EpisodeV2
from rollscope.rllib.data.flag import Flag
from rollscope.rllib.data.multi_agent_episode import MultiAgentEpisode
from rollscope.rllib.data.single_agent_episode import Chunk, SingleAgentEpisode


class _EndFlag(Flag):
    """The new stack reads `is_done` and its kin as attributes, and the old one calls them with an agent."""

    ask: Any

    def __call__(self, agent_id: Hashable = SOLE_AGENT) -> bool:
        return self.ask(agent_id)

    def __repr__(self) -> str:
        return repr(bool(self))


def _either_way(name: str) -> property:
    def read(self: Any) -> Any:
        value = getattr(Chunk, name).fget(self)
        if self._runner is None or self._runner.stack.new:
            return value
        flag = _EndFlag(value)
        flag.ask = getattr(EpisodeV2, name).__get__(self)
        return flag

    return property(read)


class _BothStacks(EpisodeV2):
    is_done: Any = _either_way("is_done")
    is_terminated: Any = _either_way("is_terminated")
    is_truncated: Any = _either_way("is_truncated")


class AnySingleAgentEpisode(_BothStacks, SingleAgentEpisode):
    """One agent."""


class AnyMultiAgentEpisode(_BothStacks, MultiAgentEpisode):
    """Several agents."""
