"""What a replay needs: an episode's seed, each life's actions, and a checksum of what it observed."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollscope.episode import Life

# Longer episodes are not kept, so that an env that never ends cannot fill memory.
MAX_STEPS = 100_000


class AgentActions:
    """One life, taken from its block's rows at each cut. Nothing is written per step."""

    def __init__(self) -> None:
        self.actions: list[np.ndarray] = []
        self.checksums: dict[str, int] = {}

    @staticmethod
    def extend(slot: Life) -> None:
        """Add the rows that the coming cut will not carry over."""
        if not slot.rows:
            return
        tape = slot.tape = slot.tape or AgentActions()
        block, acted = slot.block, slot.rows[: len(slot.earned) - slot.held]
        seen = slot.rows if slot.end and not slot.held else acted
        for name, observed in block.policy.observations.for_checksum(block.obs, seen).items():
            tape.checksums[name] = zlib.crc32(observed.tobytes(), tape.checksums.get(name, 0))
        tape.actions.append(block.policy.to_sent(block.action[acted]))


@dataclass(frozen=True)
class ActionLog:
    """A finished episode's tapes, by life in order of birth."""

    actions: list[np.ndarray]
    checksums: list[int]

    @classmethod
    def of(cls, lives: Sequence[Life]) -> "ActionLog":
        """Finish the tapes of an episode that has ended."""
        for slot in lives:
            AgentActions.extend(slot)
        tapes: list[AgentActions] = [slot.tape or AgentActions() for slot in lives]
        return cls(
            [np.concatenate(tape.actions) if tape.actions else np.zeros((0, 0)) for tape in tapes],
            [zlib.crc32(repr(list(tape.checksums.values())).encode()) for tape in tapes],
        )

    def to_json(self) -> list[dict[str, Any]]:
        """Return each life's actions as compressed float64, little-endian, in base 64."""
        return [
            {
                "checksum": checksum,
                "shape": list(actions.shape),
                "actions": base64.b64encode(zlib.compress(actions.astype("<f8").tobytes(), 1)).decode(),
            }
            for actions, checksum in zip(self.actions, self.checksums, strict=True)
        ]

    @classmethod
    def from_json(cls, lives: Sequence[Mapping[str, Any]]) -> "ActionLog":
        """Undo `to_json`."""
        raw = [zlib.decompress(base64.b64decode(life["actions"])) for life in lives]
        actions = [np.frombuffer(data, "<f8").reshape(life["shape"]) for data, life in zip(raw, lives, strict=True)]
        return cls(actions, [life["checksum"] for life in lives])
