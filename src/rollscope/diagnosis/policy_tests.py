"""Experiments on the trained policy: against random play, greedy against sampled, its bounds, and its evaluation."""

import numpy as np

from rollscope.diagnosis.case import TOO_FEW_STEPS, Case
from rollscope.diagnosis.comparisons import MAX_PAIRS, Difference, compare
from rollscope.diagnosis.findings import Finding, number
from rollscope.diagnosis.history import RETURN, NumberSummary
from rollscope.diagnosis.learner_signs import SATURATED, saturation_finding
from rollscope.diagnosis.players import GREEDY, RANDOM, SAMPLED, PlayStyle
from rollscope.diagnosis.progress import GENERAL_CURE, LARGE_GAP, WIDEN_TRAINING, is_clearly_above
from rollscope.diagnosis.stored import StoredSettings
from rollscope.learners.saturation import bounded_entries, shares_at_bounds

# With fewer pairs than this, seeing no difference says little.
_MIN_PAIRS_FOR_NO_DIFFERENCE = 12
# A lead of this share of its interval's half-width, or 1.5 standard errors, is promising.
_PROMISING = 0.75
# A share of what the policy gains over random play.
_LARGE_GREEDY_LOSS = 0.25
# A share of what its greedy actions gain.
_SLIGHT_GAIN = 0.15
# The shares of greedy actions at a bound: over all the action's values, and for any one of them.
_GREEDY_SATURATED = 0.9
_ONE_VALUE_SATURATED = 0.99


def own_style(case: Case) -> PlayStyle:
    """Return the style that shows what a policy has learnt. DQN's random actions are no part of that."""
    return GREEDY if case.lab.config.algorithm_of(case.subject.policy or "") == "dqn" else SAMPLED


def measure_against_random(case: Case) -> None:
    """Set `case.against_random`, if the budget allows."""
    scores = case.lab.scores(case.subject, own_style(case), RANDOM, allowance=0.4 * case.budget)
    case.against_random = compare(scores, lambda difference: difference.is_clear)


def judge_against_random(case: Case) -> None:
    """Report a policy that is no better than random play, if the episodes were enough to tell."""
    difference = case.against_random
    if difference is None:
        case.skip(["no_better_than_random"], TOO_FEW_STEPS)
        return
    evidence = difference.describe("the policy", "random play")
    cure = case.signs.cure_for_standstill()
    if case.beats_random:
        case.tested.add("no_better_than_random")
        if not (cure and _report_if_held_back(case, difference, cure)):
            case.note(f"The policy is better than random. {evidence}")
        return
    if not difference.is_clear and _may_yet_be_better(case, difference):
        case.skip(["no_better_than_random"], f"{difference.pairs} pairs of episodes were too few to tell")
        return
    summary = f"The policy {'is worse than' if difference.is_clear else 'cannot be told from'} random play."
    case.report(Finding("no_better_than_random", summary, evidence, cure or GENERAL_CURE))


def _may_yet_be_better(case: Case, difference: Difference) -> bool:
    """Say whether more episodes might well show a policy to be better than random, though these did not."""
    progress = case.progress
    if difference.pairs < _MIN_PAIRS_FOR_NO_DIFFERENCE:
        return True
    if progress.has_risen:
        # Training has seen many more episodes, and a rise there stands unless these rule it out.
        return case.label is not None or difference.at_most > progress.rise / 2
    if progress.is_flat or case.signs.hardly_moves or difference.pairs >= MAX_PAIRS:
        return False
    return difference.mean > _PROMISING * (difference.mean - difference.low)


def _report_if_held_back(case: Case, difference: Difference, cure: str) -> bool:
    """Report a policy whose noise hides nearly all that it has learnt, and say whether this is one."""
    scores = case.lab.scores(case.subject, GREEDY, RANDOM, allowance=0.1 * case.budget)
    greedy = compare(scores, lambda gain: gain.is_clear)
    if greedy is None or difference.at_most >= _SLIGHT_GAIN * greedy.mean:
        return False
    summary = "As it plays in training, the policy is hardly better than random."
    evidence = f"{difference.describe('the policy', 'random play')} Its greedy actions gain {number(greedy.mean)}."
    case.report(Finding("no_better_than_random", summary, evidence, cure))
    return True


def compare_greedy_with_sampled(case: Case) -> None:
    """Report a policy that needs its noise, since evaluation and loaded policies do without it."""
    gain = _gain(case, SAMPLED)
    large = _LARGE_GREEDY_LOSS * gain

    def is_settled(loss: Difference) -> bool:
        return loss.at_most <= large or (loss.at_least > 0 and loss.mean > large)

    loss = compare(case.lab.scores(case.subject, SAMPLED, GREEDY, allowance=0.15 * case.budget), is_settled)
    if loss is None:
        case.skip(["greedy_worse"], TOO_FEW_STEPS)
        return
    case.tested.add("greedy_worse")
    evidence = loss.describe("sampled actions", "greedy ones")
    # The likeliest action of a policy that has not been trained is arbitrary.
    is_trained = case.beats_random or case.signs.has_had_time
    if loss.at_least <= 0 or loss.mean <= large or not is_trained or case.lab.config.evaluation.sample:
        case.note(evidence)
        return
    case.report(
        Finding(
            "greedy_worse",
            "The policy does much worse with its likeliest action than when it samples, as it did in training.",
            evidence,
            "Set evaluation.sample = true, and use actor(sample=True) of a loaded policy. It may be using noise to get "
            "out of states that look alike, which model.recurrent = true can tell apart.",
        )
    )


def _gain(case: Case, style: PlayStyle) -> float:
    """Return how much more than random play a style has scored so far, or 0 if it has not."""
    own, at_random = (_scores(case, played) for played in (style, RANDOM))
    return max(own.mean - at_random.mean, 0.0) if own.count else 0.0


def _scores(case: Case, style: PlayStyle) -> NumberSummary:
    return NumberSummary.of(trial.score for trial in case.lab.played(case.subject, style) if trial.score is not None)


def look_for_saturation(case: Case, settings: StoredSettings) -> None:
    """Report Box actions that are nearly always at a bound. It uses the episodes that have been played."""
    shares = []
    for style in (SAMPLED, GREEDY):
        trials = [trial for trial in case.lab.played(case.subject, style) if trial.lives]
        actions = trials[0].actions if trials else None
        if actions is None:
            case.skip(["actions_saturated"], TOO_FEW_STEPS)
            return
        sent = np.concatenate([life.actions for trial in trials for life in trial.lives])
        shares.append(shares_at_bounds(actions, sent))
    case.tested.add("actions_saturated")
    sampled, greedy = shares
    if actions is None or not sampled.size:
        return

    evidence = (
        f"{sampled.mean():.0%} of the sampled action values were at a bound, and {greedy.mean():.0%} of greedy ones."
    )
    if sampled.mean() < SATURATED and greedy.mean() < _GREEDY_SATURATED:
        if greedy.max() < _ONE_VALUE_SATURATED:
            case.note(evidence)
            return
        entry = bounded_entries(actions)[greedy.argmax()]
        evidence = f"In greedy play, value {entry} of the action was at a bound in {greedy.max():.0%} of the steps."
    case.report(saturation_finding(evidence, settings, case.subject.policy))


def compare_with_logged_returns(case: Case, logged_mean: float) -> None:
    """Report a policy that, played as in training, does not score what training logged for it."""
    progress = case.progress
    trials = case.lab.played(case.subject, SAMPLED)
    is_same_score = progress.key == RETURN and case.label is None and not case.subject.seats
    if not is_same_score or not progress.has_risen or any(trial.was_cut_off for trial in trials):
        return
    played = _scores(case, SAMPLED)
    if not played.count:
        return
    case.tested.add("train_eval_gap")
    # The lower of two readings, since the return may have been rising or falling.
    trained = min(logged_mean, progress.recent.mean)
    if is_clearly_above(progress.recent, played) and trained - played.mean > LARGE_GAP * progress.rise:
        case.report(
            Finding(
                "train_eval_gap",
                "In a new env, the policy does much worse than it did in training.",
                f"With sampled actions it scored {number(played.mean)} in {played.count:.0f} episodes on new seeds, "
                f"and {number(trained)} at the end of training.",
                "Look for what only the training envs have: a curriculum's level, a test of context.evaluation, or "
                "a task that each env draws once. Draw tasks in reset(), or raise rollout.envs.",
            )
        )


def compare_with_evaluation_env(case: Case) -> None:
    """Report a policy that does much worse under `evaluation.env_config`. Both halves take actions in one way."""
    if not case.lab.config.evaluation.env_config or not case.beats_random or case.has_found("train_eval_gap"):
        return
    style = own_style(case)
    large = LARGE_GAP * _gain(case, style)
    # Only seeds that have been played are used, so that the env is made only once more.
    seeds = len(case.lab.played(case.subject, style))
    in_evaluation = PlayStyle(greedy=style.greedy, in_evaluation_env=True)
    scores = case.lab.scores(case.subject, style, in_evaluation, allowance=0.1 * case.budget, seeds=seeds)
    gap = compare(scores, lambda gap: gap.at_most <= large or gap.at_least > large)
    if gap is None:
        case.tested.discard("train_eval_gap")
        case.skip(["train_eval_gap"], TOO_FEW_STEPS)
        return
    case.tested.add("train_eval_gap")
    evidence = gap.describe("play under env_config", "play under evaluation.env_config")
    if gap.at_least > 0 and gap.mean > large:
        summary = "The policy does much worse in the evaluation env than in the one that it was trained in."
        case.report(Finding("train_eval_gap", summary, evidence, WIDEN_TRAINING))
    else:
        case.note(evidence)
