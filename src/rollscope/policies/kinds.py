"""Every kind of network policy, so that a snapshot can be rebuilt with no learner and no settings of a run."""

from rollscope.errors import CheckpointError
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.policies.central_critic import CentralCriticPolicy
from rollscope.policies.network import NetworkPolicy, PolicySnapshot
from rollscope.policies.q_values import QPolicy
from rollscope.policies.squashed_gaussian import SquashedGaussianPolicy

POLICY_CLASSES: dict[str, type[NetworkPolicy]] = {
    policy_class.kind: policy_class
    for policy_class in (ActorCriticPolicy, CentralCriticPolicy, QPolicy, SquashedGaussianPolicy)
}


def restore_policy(snapshot: PolicySnapshot, device: str = "cpu") -> NetworkPolicy:
    """Build the policy that a snapshot was taken of."""
    if snapshot.kind not in POLICY_CLASSES:
        raise CheckpointError(
            f"The saved policy is of the kind {snapshot.kind!r}, which this release does not know. Upgrade rollscope."
        )
    policy_class = POLICY_CLASSES[snapshot.kind]
    policy = policy_class(snapshot.spaces, snapshot.config, snapshot.seed, device, snapshot.wiring)
    policy.take_over(snapshot)
    return policy
