"""Starting a run as a clone of `imitate.source`: gathering demonstrations, fitting them, and warming the value up."""

import contextlib
import dataclasses
import math
import time
from functools import partial

from rollscope.batch import Batch, concatenate
from rollscope.callbacks.binding import overrides
from rollscope.config import Config
from rollscope.errors import ConfigError, listing, printable, suggest
from rollscope.learners.imitation.cloning import clone, default_epochs, default_lr
from rollscope.learners.imitation.demonstrations import as_whole_lives, refresh_states
from rollscope.learners.imitation.sources import find_recorded, read_recorded
from rollscope.loggers.terminal import Progress
from rollscope.loggers.text import format_number
from rollscope.policies.network import NetworkPolicy
from rollscope.policies.run_policies import is_learned
from rollscope.policies.teacher import LABEL
from rollscope.rollout.sampler import RolloutResult
from rollscope.training import refusals
from rollscope.training.iteration import IterationPhases
from rollscope.training.learning import own_random_numbers
from rollscope.training.saving import Saver
from rollscope.training.state import RunState
from rollscope.utils import seeding
from rollscope.utils.imports import resolve
from rollscope.workers.demonstrating import DemonstrationRound
from rollscope.workers.worker import Worker

DEFAULT_STEPS = 50_000
# A function's steps are taken in this many rounds. It acts itself in this share of them. In the rest the clone does,
# and the function says what it would have done, so that the clone learns to mend its own slips (Ross et al., 2011).
_ROUNDS = 10
_TEACHER_SHARE = 0.2
# The fit before each of those rounds gets this share of `imitate.epochs`.
_EPOCHS_BETWEEN_ROUNDS = 0.2


def check_source(config: Config) -> None:
    """Refuse a source that cannot be found, and policies that cannot clone it, before any env is made."""
    settings = config.imitate
    if settings.kind == "function":
        resolve(settings.source)
    elif settings.kind == "recorded":
        find_recorded(settings.source)
    learned = [name for name in config.policies if is_learned(config, name)]
    if settings.source is not None and config.policies:
        if not learned:
            raise ConfigError("imitate.source is set, but no policy learns. Add an rs.Learned() to policies.")
        _require_known(config, learned)
    clones = [name for name in learned if settings.clones(name)] if config.policies else [""]
    if settings.kind == "recorded" and any(config.model_for(name).critic == "state" for name in clones):
        raise ConfigError('Recorded steps hold no global state. Clone a function, or leave model.critic = "state" out.')


def _require_known(config: Config, learned: list[str]) -> None:
    for name in config.imitate.policies or ():
        if name not in learned:
            raise ConfigError(f"imitate.policies has {name!r}, which is no learned policy. {suggest(name, learned)}")


class Imitator:
    """Makes the clones of one run. How far it has come is in `RunState.imitation`, so a resume goes on from there."""

    def __init__(self, state: RunState, phases: IterationPhases, saver: Saver, progress: Progress) -> None:
        self._config = state.config
        self._settings = state.config.imitate
        self._state = state
        self._phases = phases
        self._saver = saver
        self._progress = progress

    def run(self, resume_command: str) -> None:
        """Make the clones and save them. If that is cut short, save the steps so far, which may have been costly."""
        try:
            self._make_clones()
        except BaseException:
            if self._state.imitation.rounds:
                # A failure to save must not hide the first error.
                with contextlib.suppress(Exception):
                    self._saver.save()
                    self._progress.notify(f"Stopped while cloning. Go on with: {resume_command}")
            raise
        self._saver.weights_changed()
        if self._config.checkpoint.every or self._config.checkpoint.seconds:
            self._saver.save()

    def _make_clones(self) -> None:
        lives_by_policy = self._ask_function() if self._settings.kind == "function" else self._read_recorded()
        store = self._state.policy_store
        for name, lives in lives_by_policy.items():
            loss = self._fit(name, lives, share_of_epochs=1.0)
            whose = f" as {name}" if len(store.learners) > 1 else ""
            message = f"Cloned {len(lives):,} steps{whose}, to a loss of {format_number(loss)}. Warming the value up."
            self._progress.say(printable(message))
            self._warm_up(name, lives)
        self._state.imitation.finish()

    # Gathering.

    def _ask_function(self) -> dict[str, Batch]:
        imitation = self._state.imitation
        total_steps = self._settings.steps or DEFAULT_STEPS
        refusals.require_room_for_demonstrations(total_steps, self._state.policy_store.policies.values())
        while imitation.env_steps < total_steps:
            started = time.monotonic()
            teacher_acts = imitation.env_steps < _TEACHER_SHARE * total_steps
            if not teacher_acts:
                for name, rounds in imitation.batches.items():
                    self._fit(name, as_whole_lives(rounds), _EPOCHS_BETWEEN_ROUNDS)

            env_steps = min(math.ceil(total_steps / _ROUNDS), total_steps - imitation.env_steps)
            sample = self._play(DemonstrationRound(imitation.rounds + 1, env_steps, teacher_acts))
            self._add_round(sample)
            self._say_round(sample, total_steps, teacher_acts)
            self._saver.weights_changed()
            if self._saver.is_overdue(time.monotonic() - started):
                self._saver.save()

        _require_known(self._config, list(self._state.policy_store.learners))
        if not imitation.batches:
            raise ConfigError(
                f"In {total_steps:,} env steps, no agent of a learned policy finished a step, so there is nothing to "
                "clone. Raise imitate.steps."
            )
        return {name: as_whole_lives(rounds) for name, rounds in imitation.batches.items()}

    def _play(self, round: DemonstrationRound) -> RolloutResult:
        workers = self._state.workers
        sample = RolloutResult.joined(workers.call([partial(Worker.demonstrate, round=round)] * len(workers)))
        for fault in sample.faults:
            workers.count_restart(fault)
        self._phases.announce_restarts()
        return sample

    def _add_round(self, sample: RolloutResult) -> None:
        imitation = self._state.imitation
        batches = dict(imitation.batches)
        for name, batch in sample.batches.items():
            self._state.policy_store.policies[name].fit_input_scaling(batch.obs, batch.by_life().rows)
            labelled = dataclasses.replace(batch, outputs={LABEL: batch.outputs[LABEL]}, edits={})
            batches[name] = concatenate([batches[name], labelled]) if name in batches else labelled
        imitation.add_round(batches, sample.env_steps)

    def _say_round(self, sample: RolloutResult, total_steps: int, teacher_acts: bool) -> None:
        parts = [
            f"cloning {self._state.imitation.env_steps:,} of {total_steps:,} steps",
            "the source acts" if teacher_acts else "the clone acts",
        ]
        if sample.records:
            mean_return = math.fsum(record.total_reward for record in sample.records) / len(sample.records)
            parts.append(f"return {format_number(mean_return)}")
        self._progress.say(" | ".join(parts))

    def _read_recorded(self) -> dict[str, Batch]:
        policies = self._policies_to_clone()
        self._progress.say(printable(f"Reading {self._settings.source}"))
        # Those hooks cannot run without the env, so the edits that they made in the logged run stand in for them.
        hooks_may_edit = any(overrides(callback, "on_trajectory") for callback in self._state.callbacks)
        recording = read_recorded(self._settings, policies, edited_rewards=hooks_may_edit)
        for name, lives in recording.batches.items():
            policies[name].fit_input_scaling(lives.obs, lives.rows)
        self._state.evaluator.source.keep_scores(recording.scores)
        return recording.batches

    def _policies_to_clone(self) -> dict[str, NetworkPolicy]:
        """Return the policies that take recorded steps, which must have been built to tell what fits them."""
        store = self._state.policy_store
        listed = [name for name in self._config.policies if is_learned(self._config, name)]
        unbuilt = [name for name in listed if name not in store.learners and self._settings.clones(name)]
        if unbuilt or not store.learners:
            raise ConfigError(
                f"The env does not announce the spaces of {listing(unbuilt or ['its agents'])}, so recorded steps "
                "cannot be checked. Give each rs.Learned in policies its observation_space and action_space."
            )
        _require_known(self._config, list(store.learners))
        return {name: store.policies[name] for name in store.learners if self._settings.clones(name)}

    # Learning.

    def _fit(self, name: str, lives: Batch, share_of_epochs: float) -> float:
        store = self._state.policy_store
        policy = store.policies[name]
        seed = seeding.derive(self._config.seed, "clone", name, self._state.imitation.rounds)
        epochs = math.ceil(share_of_epochs * (self._settings.epochs or default_epochs(policy, len(lives))))
        with own_random_numbers(policy, seed):
            loss = clone(policy, lives, epochs, self._settings.lr or default_lr(policy), seed)
        store.learners[name].explore_as_clone()
        return loss

    def _warm_up(self, name: str, lives: Batch) -> None:
        store = self._state.policy_store
        policy = store.policies[name]
        refresh_states(policy, lives)
        seed = seeding.derive(self._config.seed, "warm up", name)
        with own_random_numbers(policy, seed):
            store.learners[name].warm_up(lives, partial(self._phases.on_learn_start, name), seed)
