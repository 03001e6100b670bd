"""Checking that an agent has what it needs to learn: rewards, actions that matter, and a view of the state."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rollscope.config import ModelConfig
from rollscope.episode import AgentState
from rollscope.evaluation.env_check.base import FEW_STEPS, MAX_STEPS, SHORT_STEPS, Finding, check_request
from rollscope.evaluation.env_check.notes import EnvNotes, Trace
from rollscope.policies.base import PolicyOutput
from rollscope.policies.fixed import RandomPolicy
from rollscope.policies.mapping import SamePolicyForAll
from rollscope.rollout.single_episode import EpisodePlayer
from rollscope.spaces import Columns, Spaces

# Actions count as ignored once this many pairs of episodes, or of steps, have shown no effect. Most envs show one in
# the first pair; the rest are for those in which few actions matter.
_MAX_PAIRS = 300
_MAX_PAIRED_STEPS = 2000
# To see whether actions have lasting effects, this many first actions are changed, on each of this many seeds.
_CHANGED_FIRST_STEPS = (1, 4, 16)
_LASTING_EFFECT_SEEDS = 4
# To see whether rewards depend on the seed, the same actions are played on this many.
_REWARD_SEEDS = 16

# From a step's number to the seed of its random actions.
_ActionSeeds = Callable[[int], tuple[int, ...]]


def check_learnability(player: EpisodePlayer, notes: EnvNotes) -> Iterator[Finding]:
    """Yield a warning for each thing that the env lacks.

    Args:
        player: Plays the experiments. The notes must be among its callbacks.
        notes: It must have seen some episodes of random play.
    """
    experiments = _Experiments(player, notes)
    if experiments.ignores_actions():
        no_rewards = "" if notes.saw_reward else "Every reward was 0. "
        yield Finding(
            "warning",
            f"{no_rewards}Actions had no effect: under one seed, different actions always gave the same observations "
            "and rewards. Check that step() uses its action, and returns the new state.",
        )
        return
    if not notes.saw_reward:
        yield Finding("warning", "Every reward was 0. An agent learns nothing until it meets one that is not.")

    # Steady observations are no fault in a bandit, or in a task of remembering the first one.
    all_observations = [step.observation_hashes for trace in notes.traces for step in trace]
    if not _varies(all_observations):
        if experiments.has_changing_state() or experiments.rewards_depend_on_seed():
            text = "The observation never changed, though the rewards depend on more than the action."
            yield Finding("warning", text)
    elif _is_steady_within_episodes(notes.traces) and experiments.has_changing_state():
        yield Finding(
            "warning",
            "Within an episode step() always gave the same observation, though its rewards or its end show that the "
            "state changes. Check that step() returns an observation of the new state.",
        )


def _is_steady_within_episodes(traces: Sequence[Trace]) -> bool:
    """Say whether each episode showed one observation throughout, its first and last aside."""
    could_have_varied = False
    for trace in traces:
        observations = [step.observation_hashes for step in trace[1:-1]]
        if _varies(observations):
            return False
        if len(observations) > 1:
            could_have_varied = True
    return could_have_varied


def _varies(steps: Sequence[Mapping[Hashable, object]]) -> bool:
    """Say whether some agent has two different values, given the values of each step by agent."""
    first_values: dict[Hashable, object] = {}
    for values in steps:
        for agent, value in values.items():
            if first_values.setdefault(agent, value) != value:
                return True
    return False


class _Trial(NamedTuple):
    """One episode of an experiment."""

    trace: Trace
    actions: list[bytes]

    def rewards_and_ends(self, start: int = 0) -> list[tuple[dict[Hashable, float], bool]]:
        """Return the rewards of each step from `start` on, and whether the step ended the episode."""
        return [(step.rewards, step.is_last) for step in self.trace[start:]]


class _Experiments:
    """Plays one seed with different actions, to see what depends on them."""

    def __init__(self, player: EpisodePlayer, notes: EnvNotes) -> None:
        self._player = player
        self._inspector = notes

    def ignores_actions(self) -> bool:
        """Say whether different actions gave the same observations, rewards and endings every time."""
        paired_steps = 0
        # Where only one action is legal there is nothing to ignore.
        had_a_choice = False
        for seed in range(_MAX_PAIRS):
            max_steps = FEW_STEPS if seed == 0 else MAX_STEPS
            first, second = self._play_pair(seed, max_steps, changed_steps=max_steps)
            if first.trace != second.trace:
                return False
            if first.actions != second.actions:
                had_a_choice = True
            paired_steps += max(len(first.actions), 1)
            if paired_steps >= _MAX_PAIRED_STEPS:
                break
        return had_a_choice

    def has_changing_state(self) -> bool:
        """Say whether something changes during an episode, going by its rewards and its end alone."""
        for seed in range(_LASTING_EFFECT_SEEDS):
            middle_steps = self._play_constant_actions(seed).trace[1:-1]
            if _varies([step.rewards for step in middle_steps]):
                return True
            if any(self._has_lasting_effect(seed, changed_steps) for changed_steps in _CHANGED_FIRST_STEPS):
                return True
        return False

    def rewards_depend_on_seed(self) -> bool:
        """Say whether the same actions earn different rewards under different seeds."""
        first = self._play_constant_actions(0).rewards_and_ends()
        return any(self._play_constant_actions(seed).rewards_and_ends() != first for seed in range(1, _REWARD_SEEDS))

    def _has_lasting_effect(self, seed: int, changed_steps: int) -> bool:
        """Say whether other actions in the first steps change the rewards, or the end, of the steps after them."""
        first, second = self._play_pair(seed, SHORT_STEPS, changed_steps)
        # A trace begins with the reset.
        first_later = first.rewards_and_ends(start=changed_steps + 1)
        second_later = second.rewards_and_ends(start=changed_steps + 1)
        return bool(first_later and second_later) and first_later != second_later

    def _play_pair(self, seed: int, max_steps: int, changed_steps: int) -> tuple[_Trial, _Trial]:
        """Play a seed twice, with other random actions in the first `changed_steps`, and the same ones after them."""
        first = self._play(seed, max_steps, lambda step: (seed, step, 0))
        second = self._play(seed, max_steps, lambda step: (seed, step, 1 if step < changed_steps else 0))
        return first, second

    def _play_constant_actions(self, seed: int) -> _Trial:
        return self._play(seed, SHORT_STEPS, lambda step: (0,))

    def _play(self, seed: int, max_steps: int, action_seeds: _ActionSeeds) -> _Trial:
        actions: list[bytes] = []
        model = self._player.config.model
        mapper = SamePolicyForAll(lambda spaces: _StepSeededPolicy(spaces, model, action_seeds, actions))
        self._player.play(check_request(seed, max_steps), mapper)
        # The trace is removed, so that the notes keep only those of plain random play.
        return _Trial(self._inspector.traces.pop(), actions)


class _StepSeededPolicy(RandomPolicy):
    """Acts at random with a seed for each step, so that two episodes can have the same actions in some steps."""

    def __init__(self, spaces: Spaces, config: ModelConfig, action_seeds: _ActionSeeds, chosen: list[bytes]) -> None:
        """Every choice of actions is appended to `chosen`."""
        super().__init__(spaces, config)
        self._action_seeds = action_seeds
        self._chosen = chosen

    def choose(
        self,
        obs: Columns,
        mask: np.ndarray | None,
        state: np.ndarray | None,
        noise: np.ndarray | None,
        lives: Sequence[AgentState],
    ) -> PolicyOutput:
        episode = lives[0].episode
        assert episode is not None
        rng = np.random.default_rng(self._action_seeds(episode.length))
        output = super().choose(obs, mask, state, self.distribution.noise(rng, len(lives)), lives)
        self._chosen.append(output.action.tobytes())
        return output
