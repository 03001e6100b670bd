"""The trainer's own copy of every network policy, and the learner of each that learns."""

from rollscope.config import Config, Frozen, Learned
from rollscope.errors import CheckpointError, ConfigError, listing, suggest
from rollscope.learners import Learner, build_learner
from rollscope.policies import NetworkPolicy, Snapshot
from rollscope.rollout.casting import new_policy
from rollscope.spaces import Spaces
from rollscope.storage import checkpoints


class Team:
    """Learned policies join when a worker first reports their spaces."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.policies: dict[str, NetworkPolicy] = {}
        self.learners: dict[str, Learner] = {}
        # Learned policies that act, but are not updated for now.
        self.paused: set[str] = set()

    def snapshots(self) -> dict[str, Snapshot]:
        """Return every policy as it is now."""
        return {name: policy.snapshot() for name, policy in self.policies.items()}

    def adopt(self, name: str, spaces: Spaces) -> None:
        """Build a learned policy, with the same first weights as the worker that reported it."""
        if name not in self.policies:
            self.policies[name] = new_policy(self._config, name, spaces, self._config.device)
            self.learners[name] = build_learner(self._config, name, self.policies[name])

    def load_frozen(self) -> None:
        """Read the frozen policies that no checkpoint of this run has supplied."""
        for name, spec in self._config.policies.items():
            if isinstance(spec, Frozen) and name not in self.policies:
                source = checkpoints.find(spec.path)
                self.policies[name] = NetworkPolicy.restore(source.snapshot(source.pick(spec.policy)))

    def restore(self, checkpoint: checkpoints.Checkpoint, *, learning: bool = True) -> None:
        """Take a checkpoint's policies. Learned ones are built from today's settings, which must fit the weights."""
        listed = self._config.policies
        for name in checkpoint.policy_ids:
            if isinstance(listed.get(name), Frozen):
                if not checkpoint.describe(name)["learns"]:
                    self.policies[name] = NetworkPolicy.restore(checkpoint.snapshot(name))
            elif not listed or isinstance(listed.get(name), Learned):
                self._restore_learned(checkpoint, name, learning)
            elif name not in listed:
                raise CheckpointError(f"{checkpoint.path} has a policy {name!r}, and policies has {listing(listed)}.")

    def _restore_learned(self, checkpoint: checkpoints.Checkpoint, name: str, learning: bool) -> None:
        saved = checkpoint.snapshot(name, model=self._config.model_for(name))
        self.adopt(name, saved.spaces)
        policy = self.policies[name]
        try:
            policy.check_weights(saved.weights)
            policy.load_weights(saved.weights)
        except (ConfigError, KeyError) as error:
            raise CheckpointError(
                f"The policy {name!r} in {checkpoint.path} does not fit the model settings. Use those that it was "
                f"trained with. ({error})"
            ) from None
        if learning and checkpoint.describe(name)["learns"]:
            self.learners[name].load_state(checkpoint.learner_state(name))

    def pick(self, name: str | None) -> str:
        """Return the id of the policy that was named, or of the only learned one."""
        if name is None and len(self.learners) == 1:
            return next(iter(self.learners))
        if name is not None and name in self.policies:
            return name
        if not self.policies or isinstance(self._config.policies.get(name or ""), Learned):
            raise ConfigError(
                "That policy has not been built, since no agent has shown it its spaces yet. Train one iteration "
                "first, or give rs.Learned its observation_space and action_space."
            )
        if name is None:
            raise ConfigError(f"Say which policy: {listing(self.policies)}.")
        raise ConfigError(f"There is no policy {name!r} with weights. {suggest(name, self.policies)}")
