"""What a replay needs besides an episode's seed: each life's actions, and a checksum of what it observed."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rollscope.batch import RUNNING
from rollscope.envs.adapters.base import SOLE_AGENT
from rollscope.policies.base import Policy
from rollscope.rollout.life import Life
from rollscope.spaces import Columns

# Longer episodes are not kept, so that an env that never ends cannot fill memory.
MAX_STEPS = 100_000


@dataclass
class AgentActions:
    """The log of one life. It is taken from the buffer before each flush, so nothing is written per step."""

    actions: list[np.ndarray] = field(default_factory=list)
    """In the env's units, one array for each batch."""
    checksums: dict[str, int] = field(default_factory=dict)
    """Of all its observations so far, by column."""

    def add(self, policy: Policy, obs: Columns, seen_rows: list[int], actions: np.ndarray) -> None:
        """Add some stored observations, and the sampled actions of those that were acted on."""
        for name, observed in policy.observations.for_checksum(obs, seen_rows).items():
            self.checksums[name] = zlib.crc32(observed.tobytes(), self.checksums.get(name, 0))
        self.actions.append(policy.to_sent(actions))


def log_actions(life: Life) -> AgentActions:
    """Add to a life's log the rows that the coming flush will not carry over, and return the log."""
    if life.logged_actions is None:
        life.logged_actions = AgentActions()
    log = life.logged_actions
    buffer = life.buffer
    if buffer is None or not life.rows:
        return log
    acted_rows = life.rows[: life.ready_transitions]
    carries_rows = life.end == RUNNING or life.awaits_late_reward
    seen_rows = acted_rows if carries_rows else life.rows
    log.add(buffer.policy, buffer.obs, seen_rows, buffer.action[acted_rows])
    return log


@dataclass(frozen=True)
class ActionLog:
    """The log of a finished episode. Its lists have one entry for each life, in order of arrival."""

    actions: list[np.ndarray]
    checksums: list[int]
    policies: dict[str, str] = field(default_factory=dict)
    """In a multi-agent env: the policy that last played each agent, by the agent's id as text."""

    @classmethod
    def of(cls, lives: Sequence[Life]) -> "ActionLog":
        """Finish the logs of an episode that has ended. Call it before the flush."""
        policies = {str(life.agent): life.policy for life in lives if life.policy and life.agent != SOLE_AGENT}
        return replace(cls.joined([log_actions(life) for life in lives]), policies=policies)

    @classmethod
    def joined(cls, logs: Sequence[AgentActions]) -> "ActionLog":
        """Return the log of an episode, given the whole logs of its lives."""
        actions = []
        checksums = []
        for log in logs:
            actions.append(np.concatenate(log.actions) if log.actions else np.zeros((0, 0)))
            checksums.append(zlib.crc32(repr(list(log.checksums.values())).encode()))
        return cls(actions, checksums)

    def to_json(self) -> list[dict[str, Any]]:
        """Return an entry for each life. Its actions are little-endian float64, compressed, in base 64."""
        entries = []
        for actions, checksum in zip(self.actions, self.checksums, strict=True):
            compressed = zlib.compress(actions.astype("<f8").tobytes(), level=1)
            text = base64.b64encode(compressed).decode()
            entries.append({"checksum": checksum, "shape": list(actions.shape), "actions": text})
        return entries

    @classmethod
    def from_json(cls, entries: Sequence[Mapping[str, Any]]) -> "ActionLog":
        """Read what `to_json` returned."""
        actions = []
        for entry in entries:
            data = zlib.decompress(base64.b64decode(entry["actions"]))
            actions.append(np.frombuffer(data, "<f8").reshape(entry["shape"]))
        return cls(actions, [entry["checksum"] for entry in entries])
