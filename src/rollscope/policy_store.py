"""The trainer's own copy of every network policy, and the learner of each that learns."""

from rollscope.config import Config, Frozen, Learned, ModelConfig
from rollscope.config.encoding import encode_section
from rollscope.config.facts import Fact, names_with
from rollscope.errors import CheckpointError, ConfigError, listing, suggest
from rollscope.learners import algorithm_for, new_policy
from rollscope.learners.base import Learner
from rollscope.networks.base import Arrays
from rollscope.policies.kinds import restore_policy
from rollscope.policies.network import NetworkPolicy, PolicySnapshot
from rollscope.spaces import Spaces, signature
from rollscope.storage.checkpoints import Checkpoint
from rollscope.storage.finding import find
from rollscope.storage.policy_format import NOT_IN_FORMAT_1


class PolicyStore:
    """Learned policies join when a worker first reports their spaces."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.policies: dict[str, NetworkPolicy] = {}
        self.learners: dict[str, Learner] = {}
        # Learned policies that act, but are not updated for now.
        self.not_training: set[str] = set()

    def snapshots(self) -> dict[str, PolicySnapshot]:
        """Return every policy as it is now."""
        return {name: policy.snapshot() for name, policy in self.policies.items()}

    def add(self, name: str, spaces: Spaces) -> None:
        """Build a learned policy, with the same first weights as the worker that reported it."""
        if name not in self.policies:
            self.policies[name] = new_policy(self._config, name, spaces, self._config.device)
            self.learners[name] = algorithm_for(self._config, name).make_learner(self.policies[name])

    def load_frozen(self) -> None:
        """Read the frozen policies that no checkpoint of this run has supplied."""
        for name, spec in self._config.policies.items():
            if isinstance(spec, Frozen) and name not in self.policies:
                source = find(spec.path, spec.policy)
                snapshot = source.snapshot(source.pick(spec.policy), trust_code=self._config.trust_code)
                self.policies[name] = restore_policy(snapshot)

    def state(self) -> tuple[dict[str, PolicySnapshot], dict[str, Arrays]]:
        """Return what a checkpoint keeps: every policy, and the state of every learner."""
        return self.snapshots(), {name: learner.state() for name, learner in self.learners.items()}

    def load_state(self, checkpoint: Checkpoint, *, trust_code: bool, learning: bool = True) -> None:
        """Take a checkpoint's policies. Learned ones are built from today's settings, which must fit the weights."""
        listed = self._config.policies
        for name in checkpoint.policy_ids:
            spec, learned = listed.get(name), checkpoint.describe(name)["learns"]
            if isinstance(spec, Learned) or (learned and not listed):
                self._take_weights(name, checkpoint, name)
                if learning and learned:
                    self.learners[name].load_state(checkpoint.learner_state(name))
            elif learned and spec is None:
                raise CheckpointError(f"{checkpoint.path} has a policy {name!r}, and policies has {listing(listed)}.")
            elif not learned and isinstance(spec, Frozen):
                # A frozen policy that is now given another source is left for `load_frozen`.
                saved, given = checkpoint.settings["policies"].get(name, {}), encode_section(spec)
                if name in self.policies or all(saved.get(key) == given.get(key) for key in ("path", "policy")):
                    self.policies[name] = restore_policy(checkpoint.snapshot(name, trust_code=trust_code))

    def init_from(self, parent: Checkpoint) -> None:
        """Start learned policies from those of the same names in a checkpoint, or a lone one from its lone one."""
        listed = [name for name, spec in self._config.policies.items() if isinstance(spec, Learned)]
        # Where no agent has been announced, the policies will have the names that they had before.
        names = listed or list(self.learners) or ([] if self._config.policies else parent.learned_ids)
        sources = {name: name for name in names if name in parent.policy_ids}
        if not sources and len(names) == len(parent.learned_ids) == 1:
            sources = {names[0]: parent.learned_ids[0]}
        if not sources:
            raise CheckpointError(
                f"init_from holds the policies {listing(parent.policy_ids)}, and this run learns {listing(names)}. "
                "Give those that should start from it the same names."
            )
        for name, source in sources.items():
            self._take_weights(name, parent, source)

    def _take_weights(self, name: str, checkpoint: Checkpoint, source: str) -> None:
        model = self._config.model_for(name)
        saved = checkpoint.snapshot(source, model=model)
        policy = self.policies.get(name)
        try:
            _require_same_network(checkpoint.describe(source)["model"], model)
            if policy is None:
                policy = self.policies[name] = restore_policy(saved, self._config.device)
                self.learners[name] = algorithm_for(self._config, name).make_learner(policy)
            elif signature(policy.spaces) == signature(saved.spaces):
                policy.take_over(saved)
            else:
                raise ConfigError(f"It was trained on {tuple(saved.spaces)}, and this env has {tuple(policy.spaces)}.")
        except (ConfigError, KeyError) as error:
            raise CheckpointError(
                f"The policy {source!r} in {checkpoint.path} does not fit the model settings or the spaces. "
                f"Use those that it was trained with. {error}"
            ) from None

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


def _require_same_network(saved: dict[str, object], model: ModelConfig) -> None:
    """Refuse settings under which saved weights would act otherwise, even where their shapes fit."""
    before, now = encode_section(ModelConfig()) | saved, encode_section(model)
    for name in names_with(ModelConfig, Fact.WEIGHTS):
        if name in NOT_IN_FORMAT_1 and name not in saved:
            continue
        if before.get(name) != now.get(name):
            raise ConfigError(f"It was trained with model.{name} = {before.get(name)}, and not {now.get(name)}.")
