"""What the loop asks when an agent is first observed: which policy acts for it."""

from collections.abc import Callable, Hashable
from typing import Protocol

from rollscope.envs.adapters.base import Adapter
from rollscope.episode import Episode, state_of
from rollscope.errors import brief
from rollscope.policies.base import Policy
from rollscope.spaces import Spaces, signature
from rollscope.utils.seeding import derive

_MAX_REMEMBERED_SIGNATURES = 4096


class PolicyMapper(Protocol):
    """Gives each new life a policy. `RunPolicies` is the one that training uses."""

    def choose(self, agent: Hashable, episode: Episode) -> str:
        """Return the id of the policy for a new life."""

    def policy(self, name: str, agent: Hashable, adapter: Adapter) -> Policy:
        """Return the policy of that id. Raises ConfigError if it cannot serve the agent's spaces."""

    def greedy(self, name: str) -> bool:
        """Say whether the policy takes its likeliest action, and does not explore."""


class Signatures:
    """Remembers the signatures of space objects, as comparing spaces is slow and lives can be short."""

    def __init__(self) -> None:
        # By the ids of both spaces. Holding the spaces keeps those ids from being reused.
        self._known: dict[tuple[int, int], tuple[Spaces, str]] = {}

    def of(self, spaces: Spaces) -> str:
        """Return `signature(spaces)`."""
        key = id(spaces.observation), id(spaces.action)
        if key not in self._known:
            if len(self._known) > _MAX_REMEMBERED_SIGNATURES:
                self._known.clear()
            self._known[key] = spaces, signature(spaces)
        _, known_signature = self._known[key]
        return known_signature


class SamePolicyForAll:
    """One kind of policy for all agents, whatever the run's settings: random play, or a replay.

    Agents with the same spaces share a policy.
    """

    def __init__(self, make_policy: Callable[[Spaces], Policy]) -> None:
        self._make_policy = make_policy
        self._signatures = Signatures()

    def choose(self, agent: Hashable, episode: Episode) -> str:
        spaces = state_of(episode).adapter.spaces(agent)
        return f"{derive(self._signatures.of(spaces)):08x}"

    def policy(self, name: str, agent: Hashable, adapter: Adapter) -> Policy:
        return self._make_policy(adapter.spaces(agent))

    def greedy(self, name: str) -> bool:
        return False


def mismatch_message(who: str, policy_spaces: Spaces, agent: Hashable, agent_spaces: Spaces) -> str:
    """Word the error for a policy that cannot serve an agent."""
    return (
        f"{who} observes {brief(policy_spaces.observation, 200)} and acts in {brief(policy_spaces.action, 200)}, "
        f"but agent {agent!r} has {brief(agent_spaces.observation, 200)} and {brief(agent_spaces.action, 200)}. "
        "Agents that differ need separate policies, and a saved policy needs the spaces that it was trained on."
    )
