"""The callback that notes what an env does while it is checked."""

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rollscope.callbacks.base import Callback
from rollscope.episode import Episode, state_of
from rollscope.spaces import Field, ObservationCodec, Spaces, find_mask, signature


@dataclass
class TracedStep:
    """The env's answer to a reset or a step, by agent."""

    is_last: bool
    observation_hashes: dict[Hashable, bytes] = field(default_factory=dict)
    rewards: dict[Hashable, float] = field(default_factory=dict)
    ends: dict[Hashable, int] = field(default_factory=dict)


# One episode, from its reset on.
Trace = list[TracedStep]


class AgentKind(NamedTuple):
    """The agents that share one pair of spaces."""

    first_agent: Hashable
    spaces: Spaces


class EnvNotes(Callback):
    """Notes what the episodes that it sees show of their env."""

    keep_history = False

    def __init__(self) -> None:
        self.env_kind = ""
        self.agent_kinds: dict[str, AgentKind] = {}
        """By the signature of their spaces."""
        self.out_of_bounds: dict[str, str] = {}
        """For each part of the observation that left its bounds, the first such value and its step."""
        self.info_keys: set[str] = set()
        self.saw_mask = False
        self.has_mask_method = False
        """Whether the env has the `action_masks()` that sb3-contrib asks for."""
        self.saw_reward = False
        self.traces: list[Trace] = []
        self._codecs_by_agent: dict[Hashable, ObservationCodec] = {}

    @property
    def agent_count(self) -> int:
        """How many agents have been observed."""
        return len(self._codecs_by_agent)

    def on_episode_start(self, episode: Episode, env: Any) -> None:
        self.has_mask_method = isinstance(env, gymnasium.Env) and env.has_wrapper_attr("action_masks")
        self.traces.append([])
        self.on_episode_step(episode)

    def on_episode_step(self, episode: Episode) -> None:
        state = state_of(episode)
        self.env_kind = state.adapter.kind
        step = TracedStep(is_last=bool(state.end))
        self.traces[-1].append(step)
        for agent, obs, reward, info, end in state.events:
            step.rewards[agent] = float(np.asarray(reward).item())
            step.ends[agent] = end
            if reward:
                self.saw_reward = True
            if find_mask(obs, info) is not None:
                self.saw_mask = True
            if isinstance(info, Mapping):
                self.info_keys.update(map(str, info))
            if obs is not None:
                step.observation_hashes[agent] = self._inspect_observation(episode, agent, obs)
        if state.shared_info:
            self.info_keys.update(map(str, state.shared_info))

    def _inspect_observation(self, episode: Episode, agent: Hashable, obs: Any) -> bytes:
        """Note a new agent, and values that are out of bounds. Returns a hash of the observation."""
        if agent not in self._codecs_by_agent:
            spaces = state_of(episode).adapter.spaces(agent)
            self._codecs_by_agent[agent] = ObservationCodec(spaces.observation)
            self.agent_kinds.setdefault(signature(spaces), AgentKind(agent, spaces))
        hasher = hashlib.sha1()
        for leaf in self._codecs_by_agent[agent].fields:
            values = leaf.pick(obs)
            self._check_bounds(leaf, values, episode.length)
            hasher.update(values.tobytes())
        return hasher.digest()

    def _check_bounds(self, leaf: Field, values: np.ndarray, step: int) -> None:
        space = leaf.space
        if not isinstance(space, gymnasium.spaces.Box) or leaf.name in self.out_of_bounds:
            return
        # The bounds were rounded to the space's float type, so a value that is on one must be rounded too.
        rounded = values.astype(space.dtype) if space.dtype.kind == "f" else values
        is_outside = (rounded < space.low) | (rounded > space.high)
        if is_outside.any():
            first_outside = np.asarray(values)[is_outside].flat[0]
            self.out_of_bounds[leaf.name] = f"{first_outside:g} at step {step}"
