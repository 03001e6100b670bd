"""The trainer's own copy of every network policy, and the learner of each that learns."""

import warnings

from rollscope.config import Config, Frozen, Learned
from rollscope.errors import CheckpointError, ConfigError, RollscopeWarning, listing, suggest
from rollscope.learners import Learner, build_learner
from rollscope.policies import NetworkPolicy, Snapshot
from rollscope.rollout.casting import new_policy
from rollscope.spaces import Spaces
from rollscope.storage import checkpoints
from rollscope.storage.config_file import encode_section

# Saved weights fit whatever these are, and act otherwise.
_READINGS = ("activation", "normalize_obs", "scale_actions")


def _warn(message: str) -> None:
    warnings.warn(message, RollscopeWarning, stacklevel=2)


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
            spec, learned = listed.get(name), checkpoint.describe(name)["learns"]
            if isinstance(spec, Learned) or (learned and not listed):
                self._restore_learned(checkpoint, name, learning)
            elif learned and spec is None:
                raise CheckpointError(f"{checkpoint.path} has a policy {name!r}, and policies has {listing(listed)}.")
            elif learned and learning:
                _warn(
                    f"The policy {name!r} no longer learns, so new checkpoints will not hold what it had learnt. "
                    f"To keep that, copy {checkpoint.path} now."
                )
            elif not learned and isinstance(spec, Frozen):
                # A frozen policy that is now given another source is left for `load_frozen`.
                saved, given = checkpoint.state["config"]["policies"].get(name, {}), encode_section(spec)
                if name in self.policies or all(saved.get(key) == given.get(key) for key in ("path", "policy")):
                    self.policies[name] = NetworkPolicy.restore(checkpoint.snapshot(name))

    def _restore_learned(self, checkpoint: checkpoints.Checkpoint, name: str, learning: bool) -> None:
        saved = checkpoint.snapshot(name, model=self._config.model_for(name))
        policy = self.policies.get(name)
        try:
            if policy is None:
                policy = NetworkPolicy.restore(saved, self._config.device)
                self.policies[name] = policy
                self.learners[name] = build_learner(self._config, name, policy)
            else:
                policy.take_over(saved)
        except (ConfigError, KeyError) as error:
            raise CheckpointError(
                f"The policy {name!r} in {checkpoint.path} does not fit the model settings. Use those that it was "
                f"trained with. ({error})"
            ) from None
        before = checkpoint.describe(name)["model"]
        for key in _READINGS:
            if before.get(key, now := getattr(policy.config, key)) != now:
                _warn(f"The policy {name!r} was trained with model.{key} = {before[key]}, and will act differently.")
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
