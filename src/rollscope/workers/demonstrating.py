"""A worker's share of the steps that `imitate` takes from a function."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from rollscope.config import Config
from rollscope.policies.base import Policy
from rollscope.policies.run_policies import is_learned
from rollscope.policies.teacher import FunctionTeacher, Teacher
from rollscope.rollout.sampler import EpisodeName, RolloutOptions, RolloutResult, Sampler
from rollscope.utils import seeding
from rollscope.utils.imports import resolve
from rollscope.workers.shares import share_of_env


class DemonstrationRound(NamedTuple):
    """What the trainer asks of all workers together."""

    number: int
    """Counted from 1."""
    env_steps: int
    teacher_acts: bool
    """Whether the envs get the function's actions. Otherwise they get the clone's, and the function only labels."""


class Demonstrator:
    """Plays a worker's training envs with a teacher beside each policy. Episodes go on from round to round."""

    def __init__(
        self,
        config: Config,
        training_options: RolloutOptions,
        new_sampler: Callable[[RolloutOptions], Sampler],
        first_round: int,
        total_envs: int,
    ) -> None:
        """Get ready to play.

        Args:
            config: The run's settings.
            training_options: Those with which the envs are played in training.
            new_sampler: Returns a sampler of the training envs.
            first_round: The round that it is made for. After a restart or a resume, that gives new episodes.
            total_envs: The envs of all workers.
        """
        self._config = config
        self._first_round = first_round
        self._total_envs = total_envs
        self._teacher_acts = True
        options = replace(
            training_options,
            name_episode=self._name_episode,
            seed=seeding.derive(config.seed, "imitate", first_round),
            learns=self._is_cloned,
            teacher_for=self._teacher_for,
            count_agent_steps=False,
            keep_replays="none",
        )
        self._sampler = new_sampler(options)

    def play(self, round: DemonstrationRound, env_indices: Sequence[int], restarts_left: int) -> RolloutResult:
        """Take these envs' share of a round's steps."""
        self._teacher_acts = round.teacher_acts
        envs = self._config.rollout.envs
        steps = [share_of_env(round.env_steps, envs, round.number, env_index) for env_index in env_indices]
        return self._sampler.sample(0, steps, restarts_left)

    def _is_cloned(self, name: str) -> bool:
        return is_learned(self._config, name) and self._config.imitate.clones(name)

    def _teacher_for(self, name: str, policy: Policy) -> Teacher | None:
        if not self._is_cloned(name):
            return None
        return FunctionTeacher(policy, resolve(self._config.imitate.source), acts=lambda: self._teacher_acts)

    def _name_episode(self, env_index: int, episodes_opened: int) -> EpisodeName:
        number = episodes_opened * self._total_envs + env_index
        seed_offset = seeding.derive(self._config.seed, "imitate episodes", self._first_round)
        return EpisodeName(f"imitate-{number}", seeding.training_seed(seed_offset, number))
