"""How far a run has come in cloning `imitate.source`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rollscope.batch import Batch
from rollscope.networks.base import Arrays
from rollscope.utils.serialization import decode, encode


@dataclass
class ImitationState:
    """A checkpoint that is written during cloning holds the steps so far, since they may have been costly."""

    is_pending: bool = False
    """Whether the clones have yet to be finished."""
    rounds: int = 0
    env_steps: int = 0
    """Those taken from a function. They are not among the run's own `env_steps`."""
    batches: dict[str, Batch] = field(default_factory=dict)
    """The rounds so far, by policy."""

    def add_round(self, batches: dict[str, Batch], env_steps: int) -> None:
        """Count a round. `batches` hold the earlier ones too."""
        self.batches = batches
        self.rounds += 1
        self.env_steps += env_steps

    def finish(self) -> None:
        """Note that the clones are made, and let go of the steps."""
        self.is_pending = False
        self.batches = {}

    def state(self, arrays: Arrays) -> dict[str, Any]:
        """Return what a checkpoint keeps. Arrays go into `arrays`."""
        batches = {name: vars(batch) for name, batch in self.batches.items()}
        return vars(self) | {"batches": encode(batches, arrays=arrays)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], arrays: Arrays) -> "ImitationState":
        """Return what `state` returned. That of a run without a source may be empty."""
        batches = {name: Batch(**columns) for name, columns in decode(state.get("batches", {}), arrays).items()}
        return cls(**{**state, "batches": batches})
