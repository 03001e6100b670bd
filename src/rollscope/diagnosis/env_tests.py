"""Experiments on the env: whether it pays, whether actions matter, and whether the observation shows the state.

Where the env repeats under a seed, two episodes with different actions answer exactly. Where it does not, the answer
comes from the statistics of random play, and is worded as what could not be seen.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from rollscope.diagnosis.case import FATAL_KINDS, KINDS_OF_EXPERIMENTS, TOO_FEW_STEPS, Case
from rollscope.diagnosis.comparisons import compare
from rollscope.diagnosis.findings import Finding, number
from rollscope.diagnosis.lab import PlayedEpisode
from rollscope.diagnosis.players import GREEDY, OTHER_RANDOM, RANDOM, SAMPLED, LifeTrace, PlayStyle
from rollscope.diagnosis.progress import MORE_REWARD

# An env repeats once this many steps, or episodes, have come out the same twice.
_REPEATED_STEPS = 100
_REPEATED_EPISODES = 30
# Actions count as ignored once this many steps have shown no effect. Most envs show one in the first few.
_PAIRED_STEPS = 2000
# Nothing is concluded from the absence of something in fewer steps than this.
_MIN_STEPS = 200
_MIN_EPISODES = 10
# To see whether actions have lasting effects, this many first actions are changed, on each of this many seeds.
_CHANGED_FIRST_STEPS = (1, 4, 16)
_LASTING_EFFECT_SEEDS = 4

_SHOW_THE_STATE = (
    "Check that step() returns an observation of the new state. If the state is hidden on purpose, give the policy a "
    "memory with model.recurrent = true."
)


class EnvTests:
    """Run these after the comparison with random play, whose episodes they use too."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._lab = case.lab

    def run(self) -> None:
        """Add the findings about the env to the case."""
        self._test_reward()
        if self._case.is_closed:
            return
        self._test_actions()
        if not self._case.has_found(*FATAL_KINDS):
            self._test_observation()

    @cached_property
    def repeats(self) -> bool:
        """Whether the same seed and actions give the same episode."""
        case = self._case
        steps = 0
        trials = self._lab.trials(case.subject, RANDOM, allowance=0.05 * case.budget)
        for index, (first,) in enumerate(itertools.islice(trials, _REPEATED_EPISODES)):
            again = self._lab.play(case.subject, RANDOM, index)
            if again is not None and not _is_same(first, again):
                case.note("The env does not repeat under a seed, so the tests are statistical and less sharp.")
                return False
            steps += first.length
            if again is None or steps >= _REPEATED_STEPS:
                break
        return True

    @cached_property
    def _pairs(self) -> list[tuple[PlayedEpisode, PlayedEpisode]]:
        """Episodes on one seed with different random actions, until both rewards and observations have differed."""
        case = self._case
        pairs = []
        steps = 0
        rewards_differ = False
        observations_differ = False
        for first, second in self._lab.trials(case.subject, RANDOM, OTHER_RANDOM, allowance=0.1 * case.budget):
            pairs.append((first, second))
            steps += first.length
            rewards_differ = rewards_differ or not _pay_alike(first, second)
            observations_differ = observations_differ or not _look_alike(first, second)
            if (rewards_differ and observations_differ) or steps >= _PAIRED_STEPS:
                break
        return pairs

    # Reward.

    def _test_reward(self) -> None:
        case = self._case
        trials = [trial for trial in case.plain_trials() if trial.lives]
        rewards = [life.rewards() for trial in trials for life in trial.lives]
        values = np.concatenate(rewards) if rewards else np.zeros(0)
        is_unpaid = not values.any()
        pays_alike = len({len(life) for life in rewards}) == 1 and np.allclose(values, values[0], rtol=1e-7, atol=0)
        if not (is_unpaid or pays_alike) or case.progress.has_risen:
            case.tested.add("no_reward")
            return
        if len(trials) < _MIN_EPISODES or len(values) < _MIN_STEPS:
            case.skip(["no_reward"], TOO_FEW_STEPS)
            return

        if any(trial.was_cut_off for trial in trials) and self._is_paid_otherwise_later(values[0]):
            case.tested.add("no_reward")
            reason = f"rewards come later than the {self._lab.horizon:,} steps at which episodes were cut off"
            case.skip(KINDS_OF_EXPERIMENTS, reason)
            return

        summary = "The agent meets no reward." if is_unpaid else "Every step is paid the same, whatever the agent does."
        evidence = f"All {len(values):,} rewards in {len(trials)} episodes were {number(values[0])}."
        logged = case.progress.whole
        if logged.count and not logged.is_constant:
            evidence += f" Training did see returns from {number(logged.low)} to {number(logged.high)}."
        elif logged.count:
            evidence += f" All {logged.count:,.0f} training episodes had a return of {number(logged.low)}."
        case.report(Finding("no_reward", summary, evidence, MORE_REWARD))

    def _is_paid_otherwise_later(self, usual_reward: float) -> bool:
        """Say whether one long episode holds some other reward."""
        case = self._case
        longest = min(case.budget // 5, self._lab.config.evaluation.max_steps)
        if longest <= self._lab.horizon:
            return False
        trial = self._lab.play(case.subject, PlayStyle(at_random=True, horizon=longest), index=0)
        lives = [] if trial is None else trial.lives
        return not all(np.allclose(life.rewards(), usual_reward, rtol=1e-7, atol=0) for life in lives)

    # Actions.

    def _test_actions(self) -> None:
        case = self._case
        repeats = self.repeats
        if case.against_random is not None and case.against_random.is_clear:
            case.tested.add("actions_ignored")
        elif repeats:
            self._test_actions_exactly()
        else:
            self._test_actions_by_statistics()

    def _test_actions_exactly(self) -> None:
        case = self._case
        random_trials = self._lab.played(case.subject, RANDOM)
        pairs = list(self._pairs)
        for style in (SAMPLED, GREEDY):
            pairs += zip(random_trials, self._lab.played(case.subject, style), strict=False)
        if not all(_pay_alike(*pair) for pair in pairs):
            case.tested.add("actions_ignored")
            return
        steps = sum(first.length for first, _ in pairs)
        if steps < _MIN_STEPS:
            case.skip(["actions_ignored"], TOO_FEW_STEPS)
            return
        if all(_act_alike(*pair) for pair in pairs):
            case.skip(["actions_ignored"], "the agents never had two actions to choose from")
            return

        measured = f"In {len(pairs)} pairs of episodes ({steps:,} steps), one seed with different actions gave the same"
        case.tested.add("actions_ignored")
        if all(_is_same(*pair) for pair in pairs):
            finding = _actions_ignored("The env ignores its actions.", f"{measured} observations and rewards.")
            # Where nothing moves by itself, the agent cannot get to a reward. Otherwise actions may only have set it.
            case.report(replace(finding, explains="no_reward") if _stands_still(random_trials) else finding)
        elif _rewards_vary(random_trials) and case.label is None and not case.progress.has_risen:
            advice = "Check that the reward is computed from what the action did."
            summary = "Actions change the observation, but never the reward."
            case.report(Finding("actions_ignored", summary, f"{measured} rewards.", advice))

    def _test_actions_by_statistics(self) -> None:
        case = self._case
        play = case.random_play
        if play is None:
            case.skip(["actions_ignored"], "the env does not repeat under a seed, and its agents differ")
            return
        has_effect = play.action_moves_observation or play.some_action_pays or play.telling_inputs.any()
        if has_effect or case.progress.has_risen:
            case.tested.add("actions_ignored")
            return
        # Some effects show only when they add up.
        held_style = PlayStyle(at_random=True, holds_action=True)
        scores = self._lab.scores(case.subject, held_style, RANDOM, allowance=0.1 * case.budget)
        # A false lead would clear the env, so the answer is looked at only once, when the allowance is spent.
        held = compare(scores, is_settled=lambda difference: False)
        if held is None or play.rows < _MIN_STEPS:
            case.skip(["actions_ignored"], TOO_FEW_STEPS)
            return
        case.tested.add("actions_ignored")
        if not held.is_clear:
            evidence = (
                f"In {play.rows:,} random steps, neither the next observation, the reward nor the end was seen to "
                f"depend on the action. {held.describe('one action held throughout', 'random play')}"
            )
            case.report(_actions_ignored("No effect of the actions can be seen.", evidence))

    # The observation.

    def _test_observation(self) -> None:
        case = self._case
        if _is_steady(self._plain_lives()):
            # It takes many steps to be sure of that.
            case.play_at_random()
        lives = self._plain_lives()
        steps = sum(len(life.actions) for life in lives)
        is_constant = _is_constant(lives)
        is_steady = _is_steady(lives)
        if is_steady and steps < _MIN_STEPS:
            case.skip(["observation_blind"], TOO_FEW_STEPS)
            return
        case.tested.add("observation_blind")
        if is_steady:
            extent = "at all" if is_constant else "after an episode's first step"
            self._test_steady_observation(f"In {steps:,} steps it never changed {extent}", is_constant)
        elif case.signs.has_had_time and not self._has_memory and self._nothing_says_what_pays():
            case.report(
                Finding(
                    "observation_blind",
                    "The observation changes, but does not seem to say which action is good.",
                    "In random play it never answered to an action, and no part of it went with an action's reward.",
                    _SHOW_THE_STATE,
                )
            )

    def _plain_lives(self) -> list[LifeTrace]:
        return [life for trial in self._case.plain_trials() for life in trial.lives]

    def _test_steady_observation(self, measured: str, is_constant: bool) -> None:
        """A steady observation is no fault in a bandit, or in a task of remembering the first one."""
        case = self._case
        if self._has_memory and (case.beats_random or not is_constant):
            return
        play = case.random_play
        # A bandit seems to have lasting effects if its arms draw different amounts of random numbers.
        is_solved_bandit = case.beats_random and play is not None and play.some_action_pays
        if not is_solved_bandit and self._has_lasting_effects():
            evidence = f"{measured}, though early actions changed later rewards, or the episode's end."
        elif self._nothing_says_what_pays():
            evidence = f"{measured}, and no action paid better than another on the whole."
        else:
            return
        case.report(Finding("observation_blind", "The observation does not show the state.", evidence, _SHOW_THE_STATE))

    @property
    def _has_memory(self) -> bool:
        return self._lab.config.model_for(self._case.subject.policy or "").recurrent

    def _nothing_says_what_pays(self) -> bool:
        """Say whether nothing was learnt, and random play shows nothing that could have been."""
        case = self._case
        # Against a random rival, no action need be better than another.
        if not case.shows_no_skill or case.subject.seats or case.subject.others_at_random:
            return False
        play = case.random_play
        if play is None or play.rows < _MIN_STEPS or play.some_action_pays or play.telling_inputs.any():
            return False
        if self.repeats:
            return all(_look_alike(*pair) for pair in self._pairs)
        return not play.action_moves_observation

    def _has_lasting_effects(self) -> bool:
        """Say whether other actions in the first steps change the rewards, or the end, of the steps after them."""
        case = self._case
        if not self.repeats:
            return False
        for changed_steps in _CHANGED_FIRST_STEPS:
            style = PlayStyle(at_random=True, changed_steps=changed_steps)
            pairs = self._lab.trials(case.subject, RANDOM, style, allowance=0.03 * case.budget)
            for first, second in itertools.islice(pairs, _LASTING_EFFECT_SEEDS):
                if min(first.length, second.length) > changed_steps and not _pay_alike(first, second, changed_steps):
                    return True
        return False

    def only_actions_decide(self) -> bool:
        """Say whether the same actions earned the same rewards under every seed."""
        if not self.repeats:
            return False
        trials = [second for _, second in self._pairs]
        return len(trials) > 2 and all(_pay_alike(trials[0], trial) for trial in trials)


def _actions_ignored(summary: str, evidence: str) -> Finding:
    return Finding(
        "actions_ignored", summary, evidence, "Check that step() uses its action, and returns the new state."
    )


def _pay_alike(first: PlayedEpisode, second: PlayedEpisode, from_step: int = 0) -> bool:
    """Say whether two episodes were as long, and paid the subject the same for each action from some step on."""
    if first.length != second.length or len(first.lives) != len(second.lives):
        return False
    for one, other in zip(first.lives, second.lives, strict=True):
        if one.env_steps != other.env_steps:
            return False
        is_counted = np.array(one.env_steps) >= from_step
        # Rewards are differences of running totals, and so have their rounding.
        rounding = 1e-12 * max(map(abs, [*one.earlier_totals, *other.earlier_totals, one.total]))
        if (np.abs(one.rewards() - other.rewards())[is_counted] > rounding).any():
            return False
    return True


def _look_alike(first: PlayedEpisode, second: PlayedEpisode) -> bool:
    """Say whether the subject saw the same in two episodes, for as long as both lasted."""
    return all(
        seen == other_seen
        for one, other in zip(first.lives, second.lives, strict=False)
        for seen, other_seen in zip(one.observation_hashes, other.observation_hashes, strict=False)
    )


def _act_alike(first: PlayedEpisode, second: PlayedEpisode) -> bool:
    lives = zip(first.lives, second.lives, strict=True)
    return all(np.array_equal(one.actions, other.actions) for one, other in lives)


def _is_same(first: PlayedEpisode, second: PlayedEpisode) -> bool:
    return first.checksums == second.checksums and _pay_alike(first, second)


def _rewards_vary(trials: Sequence[PlayedEpisode]) -> bool:
    rewards = np.concatenate([life.rewards() for trial in trials for life in trial.lives])
    return not np.allclose(rewards, rewards[0], rtol=1e-7, atol=0)


def _stands_still(trials: Sequence[PlayedEpisode]) -> bool:
    """Say whether most steps left the observation as it was."""
    is_unchanged = [
        before == after
        for trial in trials
        for life in trial.lives
        for before, after in itertools.pairwise(life.observation_hashes)
    ]
    return 2 * sum(is_unchanged) > len(is_unchanged)


def _is_constant(lives: Sequence[LifeTrace]) -> bool:
    return len({checksum for life in lives for checksum in life.observation_hashes}) == 1


def _is_steady(lives: Sequence[LifeTrace]) -> bool:
    """Say whether each life showed one observation throughout, its first aside."""
    if _is_constant(lives):
        return True
    later = [life.observation_hashes[1:] for life in lives]
    return any(len(hashes) > 1 for hashes in later) and all(len(set(hashes)) <= 1 for hashes in later)
