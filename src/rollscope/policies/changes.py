"""The policies that have been added and removed since a run began."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rollscope.config import Config, Frozen, Learned, Scripted

PolicySpec = Learned | Scripted | Frozen


@dataclass(frozen=True)
class PolicyChanges:
    """The trainer replaces this object at each change, and workers then get the new one."""

    added: Mapping[str, PolicySpec] = field(default_factory=dict)
    removed: frozenset[str] = frozenset()
    """Of the policies that the run began with. One may since have been added anew."""
    serials: Mapping[str, int] = field(default_factory=dict)
    """A number for each added policy, which tells it from an earlier one of the same id."""

    def applied_to(self, config: Config) -> Config:
        """Return the run's settings with these changes to its `policies`."""
        if not self.added and not self.removed:
            return config
        kept = {name: spec for name, spec in config.policies.items() if name not in self.removed}
        # Not validated again, since the settings of an algorithm may outlive its last policy.
        return config.model_copy(update={"policies": kept | dict(self.added)})

    def is_gone(self, name: str) -> bool:
        """Say whether one of the policies that the run began with is no longer there."""
        return name in self.removed and name not in self.added

    def outdated_since(self, earlier: "PolicyChanges") -> set[str]:
        """Return the ids that stood for a policy then, and now stand for another or for none."""
        replaced = {name for name, serial in earlier.serials.items() if self.serials.get(name) != serial}
        return replaced | (self.removed - earlier.removed)
