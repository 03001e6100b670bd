"""The trainer's own copy of every network policy, and the learner of each that learns."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rollscope.config import Config, Frozen, Learned, ModelConfig
from rollscope.config.encoding import encode_section
from rollscope.config.facts import Fact, names_with
from rollscope.config.schema import read_policy
from rollscope.errors import CheckpointError, ConfigError, RollscopeWarning, listing, suggest
from rollscope.learners import ALGORITHMS, algorithm_for, new_policy
from rollscope.learners.base import Learner
from rollscope.networks.base import Arrays
from rollscope.policies.changes import PolicyChanges, PolicySpec
from rollscope.policies.kinds import restore_policy
from rollscope.policies.network import NetworkPolicy, PolicySnapshot
from rollscope.policies.run_policies import is_learned
from rollscope.policies.self_play import PoolDraw
from rollscope.spaces import Spaces, signature
from rollscope.storage.checkpoints import BUFFERS, Checkpoint
from rollscope.storage.finding import find_checkpoint
from rollscope.storage.policy_format import NOT_IN_FORMAT_1
from rollscope.utils.copy_names import is_copy, original_of
from rollscope.utils.serialization import decode


class VersionedSnapshot(NamedTuple):
    """A policy as it is, with a number that goes up whenever it has changed."""

    version: int
    snapshot: PolicySnapshot


class PolicyStore:
    """Holds the policies that have weights, by id. A learned one joins when a worker first reports its spaces."""

    def __init__(self, config: Config) -> None:
        self.policies: dict[str, NetworkPolicy] = {}
        """The learned and the frozen ones. Their weights may be changed in place, with no need to tell the store."""
        self.learners: dict[str, Learner] = {}
        self.not_training: set[str] = set()
        """The learned policies that act, but are not updated for now."""
        self.copies: dict[str, VersionedSnapshot] = {}
        """The past copies of self-play. They never change, and only workers build them."""
        self.pool_draw = PoolDraw()
        """Those of them that play at present."""
        self.changes = PolicyChanges()
        self.config = config
        """The run's settings, with `changes` applied."""
        self._first_config = config
        self._latest: dict[str, VersionedSnapshot] = {}
        # Versions and serials are never used twice, so an id that comes back is not taken for its forerunner.
        self._numbers = itertools.count(1)

    def add(self, name: str, spaces: Spaces, state_space: gymnasium.Space | None = None) -> None:
        """Build a learned policy, unless it is here. It gets the same first weights as the worker that reported it."""
        if name not in self.policies:
            policy = new_policy(self.config, name, spaces, self.config.device)
            if state_space is not None:
                policy.see_state(state_space)
            self._add_learned(name, policy)

    def _add_learned(self, name: str, policy: NetworkPolicy) -> None:
        self.policies[name] = policy
        self.learners[name] = algorithm_for(self.config, name).make_learner(policy)

    def pick(self, name: str | None) -> str:
        """Check a policy's id that the user gave, and return it. None stands for the only learned policy."""
        if name is None and len(self.learners) == 1:
            return next(iter(self.learners))
        if name is not None and name in self.policies:
            return name
        is_listed_as_learned = name is not None and isinstance(self.config.policies.get(name), Learned)
        if is_listed_as_learned or not self.policies:
            raise ConfigError(
                "That policy has not been built, since no agent has shown it its spaces yet. Train one iteration "
                "first, or give rs.Learned its observation_space and action_space."
            )
        if name is None:
            raise ConfigError(f"Say which policy: {listing(self.policies)}.")
        raise ConfigError(f"There is no policy {name!r} with weights. {suggest(name, self.policies)}")

    # Policies that come and go.

    def names(self) -> list[str]:
        """Return the ids of all policies but the past copies, with those that have no weights, or none yet."""
        return list(dict.fromkeys([*self.config.policies, *self.policies]))

    def learns(self, name: str) -> bool:
        """Say whether a policy is trained."""
        return is_learned(self.config, name)

    def add_spec(self, name: str, spec: PolicySpec) -> None:
        """Add to the run's policies. A frozen one is read at once, and a learned one waits for a worker's report."""
        changes = self.changes
        serials = {**changes.serials, name: next(self._numbers)}
        self.change_to(PolicyChanges({**changes.added, name: spec}, changes.removed, serials))
        self.load_frozen()

    def remove(self, name: str) -> None:
        """Take a policy out of the run."""
        changes = self.changes
        added = {other: spec for other, spec in changes.added.items() if other != name}
        removed = changes.removed if name in changes.added else changes.removed | {name}
        self.change_to(PolicyChanges(added, removed, {other: changes.serials[other] for other in added}))

    def change_to(self, changes: PolicyChanges) -> None:
        """Take over other changes, and let go of the policies that they outdate."""
        outdated = changes.outdated_since(self.changes)
        self.changes = changes
        self.config = changes.applied_to(self._first_config)
        for name in outdated:
            self.policies.pop(name, None)
            self.learners.pop(name, None)
            self._latest.pop(name, None)
            self.not_training.discard(name)
        self.copies = {name: copy for name, copy in self.copies.items() if original_of(name) not in outdated}

    def add_copy(self, name: str) -> None:
        """Keep a learned policy as it is now, under the id of one of its copies."""
        self.copies[name] = VersionedSnapshot(next(self._numbers), self.policies[original_of(name)].snapshot())

    def remove_copy(self, name: str) -> None:
        """Let go of a past copy."""
        del self.copies[name]

    # For workers.

    def versioned_snapshots(self) -> dict[str, VersionedSnapshot]:
        """Return every policy as it is now, so that a worker can be sent those whose version it lacks.

        Users' torch modules and the RLlib front change weights in place. So a change is found by comparing with the
        last snapshot, and nobody has to report one. Callers share the snapshots, and must not write to them.
        """
        for name, policy in self.policies.items():
            snapshot = policy.snapshot()
            last = self._latest.get(name)
            if last is None or not _acts_alike(last.snapshot, snapshot):
                self._latest[name] = VersionedSnapshot(next(self._numbers), snapshot)
        return {name: self._latest[name] for name in self.policies} | self.copies

    # For checkpoints.

    def snapshots(self) -> dict[str, PolicySnapshot]:
        """Return a copy of every policy, and the past copies."""
        snapshots = {name: policy.snapshot() for name, policy in self.policies.items()}
        return snapshots | {name: copy.snapshot for name, copy in self.copies.items()}

    def changes_state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps of the policies that have been added and removed."""
        added = {name: encode_section(spec) for name, spec in self.changes.added.items()}
        return {"added": added, "removed": sorted(self.changes.removed)}

    def learner_states(self) -> dict[str, Arrays]:
        """Return the state of every learner."""
        return {name: learner.state() for name, learner in self.learners.items()}

    def buffer_states(self) -> dict[str, Arrays]:
        """Return views of every replay buffer that holds something."""
        states = {name: learner.buffer_state() for name, learner in self.learners.items()}
        return {name: state for name, state in states.items() if state}

    def load_buffers(self, checkpoint: Checkpoint) -> None:
        """Take the replay buffers that a checkpoint holds. A learner that finds none there keeps its own."""
        for name, learner in self.learners.items():
            state = checkpoint.buffer_state(name) if name in checkpoint.policy_ids else {}
            if not state:
                continue
            try:
                learner.load_buffer_state(state)
            except (KeyError, IndexError) as error:
                raise CheckpointError(
                    f"The replay buffer in {checkpoint.path / BUFFERS} is not whole ({error}). Copy it again, or "
                    "delete that folder to go on with an empty buffer."
                ) from None

    def load_frozen(self) -> None:
        """Read the frozen policies that no checkpoint of this run has supplied."""
        for name, spec in self.config.policies.items():
            if isinstance(spec, Frozen) and name not in self.policies:
                source = find_checkpoint(spec.path, spec.policy)
                snapshot = source.snapshot(source.pick(spec.policy), trust_code=self.config.trust_code)
                self.policies[name] = restore_policy(snapshot)

    def load_state(self, checkpoint: Checkpoint, *, trust_code: bool, learning: bool = True) -> None:
        """Take a checkpoint's policies. Learned ones are built from this run's settings, which must fit the weights.

        Args:
            checkpoint: Where to read them.
            trust_code: Whether a frozen policy may run the code that the checkpoint names.
            learning: Whether to read the learners' state too, which evaluation has no use for.
        """
        self._load_changes(checkpoint, trust_code)
        listed = self.config.policies
        for name in checkpoint.policy_ids:
            spec = listed.get(name)
            was_learned = checkpoint.describe(name)["learns"]
            if isinstance(spec, Learned) or (was_learned and spec is None and not self._first_config.policies):
                self._load_learned(name, checkpoint, saved_name=name)
                if learning and was_learned:
                    with _explaining_misfit(checkpoint, name):
                        self.learners[name].load_state(checkpoint.learner_state(name))
            elif was_learned and spec is None:
                raise CheckpointError(f"{checkpoint.path} has a policy {name!r}, and policies has {listing(listed)}.")
            elif not was_learned and isinstance(spec, Frozen):
                # One that this run gives another source is left for `load_frozen`, if that is still to come.
                has_same_source = name in self.changes.added or _has_same_source(checkpoint, name, spec)
                if name in self.policies or has_same_source:
                    self.policies[name] = restore_policy(checkpoint.snapshot(name, trust_code=trust_code))
        if learning:
            self._load_copies(checkpoint)

    def _load_changes(self, checkpoint: Checkpoint, trust_code: bool) -> None:
        saved = checkpoint.policy_changes()
        removed = frozenset(saved["removed"])
        # One that was added, and that the settings now list, follows the settings.
        names = [name for name in saved["added"] if name in removed or name not in self._first_config.policies]
        if not (names or removed or self.changes.added or self.changes.removed):
            return
        added = {}
        serials = {}
        for name in names:
            present = self.changes.added.get(name)
            if present is not None and encode_section(present) == saved["added"][name]:
                # It may hold code that a checkpoint cannot.
                added[name] = present
                serials[name] = self.changes.serials[name]
            else:
                added[name] = read_policy(decode(saved["added"][name], code=checkpoint.code_finder(trust_code)))
                serials[name] = next(self._numbers)
        self.change_to(PolicyChanges(added, removed, serials))

    def _load_copies(self, checkpoint: Checkpoint) -> None:
        self.copies = {}
        for name in checkpoint.policy_ids:
            if is_copy(name) and original_of(name) in self.learners:
                snapshot = checkpoint.snapshot(name, model=self.config.model_for(original_of(name)))
                self.copies[name] = VersionedSnapshot(next(self._numbers), snapshot)

    def init_from(self, parent: Checkpoint) -> None:
        """Start each learned policy from its namesake in a checkpoint. If both have only one, names do not matter."""
        names = self._names_to_learn(parent)
        saved_names = {name: name for name in names if name in parent.policy_ids}
        if not saved_names and len(names) == 1 and len(parent.learned_ids) == 1:
            saved_names = {names[0]: parent.learned_ids[0]}
        if not saved_names:
            raise CheckpointError(
                f"init_from holds the policies {listing(parent.policy_ids)}, and this run learns {listing(names)}. "
                "Give those that should start from it the same names."
            )
        if left_out := [name for name in parent.learned_ids if name not in saved_names.values()]:
            message = f"init_from also holds {listing(left_out)}. To learn on from there, list it in policies."
            warnings.warn(message, RollscopeWarning, stacklevel=1)
        for name, saved_name in saved_names.items():
            self._load_learned(name, parent, saved_name)
            with _explaining_misfit(parent, saved_name):
                self.learners[name].start_from(parent.learner_state(saved_name))

    def _names_to_learn(self, parent: Checkpoint) -> list[str]:
        listed = [name for name, spec in self.config.policies.items() if isinstance(spec, Learned)]
        if listed:
            return listed
        if self.learners or self.config.policies:
            return list(self.learners)
        # No agent has been announced, so the policies will have the names that they had before.
        return parent.learned_ids

    def _load_learned(self, name: str, checkpoint: Checkpoint, saved_name: str) -> None:
        """Give a learned policy the weights of a saved one, and build it first if it is not here yet."""
        model = self.config.model_for(name)
        saved = checkpoint.snapshot(saved_name, model=model)
        policy = self.policies.get(name)
        with _explaining_misfit(checkpoint, saved_name):
            _require_same_algorithm(saved, self.config, name)
            _require_same_network(checkpoint.describe(saved_name)["model"], model)
            if policy is None:
                self._add_learned(name, restore_policy(saved, self.config.device))
            elif signature(policy.spaces) == signature(saved.spaces):
                policy.take_over(saved)
            else:
                raise ConfigError(f"It was trained on {tuple(saved.spaces)}, and this env has {tuple(policy.spaces)}.")


@contextlib.contextmanager
def _explaining_misfit(checkpoint: Checkpoint, saved_name: str) -> Iterator[None]:
    try:
        yield
    except (ConfigError, KeyError) as error:
        raise CheckpointError(
            f"The policy {saved_name!r} in {checkpoint.path} does not fit the model settings or the spaces. "
            f"Use those that it was trained with. {error}"
        ) from None


def _require_same_algorithm(saved: PolicySnapshot, config: Config, name: str) -> None:
    for algorithm, spec in ALGORITHMS.items():
        if spec.policy_kind == saved.kind and algorithm != config.algorithm_of(name):
            raise ConfigError(f"It was trained with algorithm = {algorithm!r}, and not {config.algorithm_of(name)!r}.")


def _acts_alike(old: PolicySnapshot, new: PolicySnapshot) -> bool:
    """Say whether a worker that has loaded one snapshot has nothing to gain from the other."""
    is_built_alike = old.kind == new.kind and old.seed == new.seed and old.wiring == new.wiring
    if not is_built_alike or old.weights.keys() != new.weights.keys():
        return False
    return all(np.array_equal(old.weights[name], array) for name, array in new.weights.items())


def _has_same_source(checkpoint: Checkpoint, name: str, spec: Frozen) -> bool:
    """Say whether a checkpoint's frozen policy was read from where `spec` points."""
    saved = checkpoint.settings["policies"].get(name, {})
    given = encode_section(spec)
    return saved.get("path") == given.get("path") and saved.get("policy") == given.get("policy")


def _require_same_network(saved_model: dict[str, object], model: ModelConfig) -> None:
    """Refuse settings under which saved weights would act otherwise, even where their shapes fit."""
    saved = encode_section(ModelConfig()) | saved_model
    given = encode_section(model)
    for name in names_with(ModelConfig, Fact.WEIGHTS):
        if name in NOT_IN_FORMAT_1 and name not in saved_model:
            continue
        if saved.get(name) != given.get(name):
            raise ConfigError(f"It was trained with model.{name} = {saved.get(name)}, and not {given.get(name)}.")
