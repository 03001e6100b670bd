"""The order of the experiments, and how their findings are joined with those of the logs."""

import itertools
import statistics
import textwrap
from collections.abc import Sequence
from dataclasses import replace

from rollscope.diagnosis import policy_tests
from rollscope.diagnosis.case import FATAL_KINDS, KINDS_OF_EXPERIMENTS, TOO_FEW_STEPS, UNTIL_MENDED, Case
from rollscope.diagnosis.env_tests import EnvTests
from rollscope.diagnosis.findings import Finding
from rollscope.diagnosis.input_tests import InputTests
from rollscope.diagnosis.lab import Lab, PlayedEpisode
from rollscope.diagnosis.logs import LogReader
from rollscope.diagnosis.players import RANDOM, SAMPLED, Subject
from rollscope.policies.network import NetworkPolicy
from rollscope.utils.redaction import error_text

# How many random episodes show whether a policy plays against itself.
_GAME_EPISODES = 6
# The sides' mean return then varies by less than this share of what it would if they had nothing to do with each other.
_CONSTANT_SUM = 0.02
_SHUT_OUT_SEEDS = 16
_MAX_ERROR_LENGTH = 600


def examine(lab: Lab, logs: LogReader, policy_ids: Sequence[str], logged_mean: float | None) -> list[Case]:
    """Run the experiments on each policy. An error ends them, and becomes the reason for what was not tested.

    Args:
        lab: Where to play.
        logs: The run's logs.
        policy_ids: The learned policies. With none, as when there is no checkpoint, only the env is examined.
        logged_mean: What training logged as the recent return of these very weights in this very env, if it did.
    """
    cases = []
    failure = None
    subjects = [Subject(policy) for policy in policy_ids] or [Subject(None)]
    for place, subject in enumerate(subjects):
        budget = (lab.budget - lab.env_steps) // (len(subjects) - place)
        label = subject.policy if len(subjects) > 1 else None
        case = Case(lab, subject, logs.progress(), logs.signs(subject.policy or ""), budget, label)
        cases.append(case)
        try:
            if failure is None:
                _examine_subject(case, logs, logged_mean)
        except Exception as error:
            failure = f"an experiment failed: {describe_error(error)}"
        if failure is not None:
            case.skip(KINDS_OF_EXPERIMENTS, failure)
    return cases


def describe_error(error: Exception) -> str:
    """Return an error's message on one line, cut short if it is very long."""
    return textwrap.shorten(error_text(error), _MAX_ERROR_LENGTH, placeholder=" …").rstrip(".")


def _examine_subject(case: Case, logs: LogReader, logged_mean: float | None) -> None:
    last_step = case.lab.env_steps + case.budget
    trials = _first_random_episodes(case)
    if not any(trial.lives for trial in trials):
        case.skip(KINDS_OF_EXPERIMENTS, "the policy played no agent" if trials else TOO_FEW_STEPS)
        return
    if seats := _seats_against_itself(trials, is_declared=logs.settings.declares_a_game):
        case.subject = replace(case.subject, seats=seats)
        case.note("The agents play against each other, so each score is that of one side against random rivals.")
    elif case.label is not None and _is_shut_out(case):
        case.subject = replace(case.subject, others_at_random=True)
        case.note("Beside the other trained policies its score never varied, so they play at random here.")

    policy = case.lab.policies.policies.get(case.subject.policy or "")
    if policy is None:
        case.play_at_random()
    else:
        policy_tests.measure_against_random(case)
    env_tests = EnvTests(case)
    env_tests.run()
    if case.has_found(*FATAL_KINDS):
        case.skip(KINDS_OF_EXPERIMENTS, UNTIL_MENDED)
    elif not isinstance(policy, NetworkPolicy):
        case.skip(KINDS_OF_EXPERIMENTS, "the run has no checkpoint")
    elif not case.is_closed:
        _examine_policy(case, env_tests, logs, logged_mean)
        if len(case.lab.pools[case.subject]):
            InputTests(case, policy, steps_left=last_step - case.lab.env_steps).run()
        case.skip(KINDS_OF_EXPERIMENTS, TOO_FEW_STEPS)


def _examine_policy(case: Case, env_tests: EnvTests, logs: LogReader, logged_mean: float | None) -> None:
    policy_tests.judge_against_random(case)
    policy_tests.compare_greedy_with_sampled(case)
    if case.has_found("greedy_worse") and case.has_found("observation_blind") and env_tests.only_actions_decide():
        # Nothing is hidden but the policy's own past, and sampling is one way to do without that.
        case.findings[-1] = replace(case.findings[-1], explains="observation_blind")
    policy_tests.look_for_saturation(case, logs.settings)
    if logged_mean is not None:
        policy_tests.compare_with_logged_returns(case, logged_mean)
    policy_tests.compare_with_evaluation_env(case)


def _is_shut_out(case: Case) -> bool:
    """Say whether the subject's score is always the same, as it is against a rival that makes no mistakes."""
    pairs = case.lab.scores(case.subject, SAMPLED, RANDOM, allowance=0.1 * case.budget, seeds=_SHUT_OUT_SEEDS)
    scores: set[float] = set()
    for pair in pairs:
        scores.update(pair)
        if len(scores) > 1:
            return False
    return True


def _first_random_episodes(case: Case) -> list[PlayedEpisode]:
    trials = case.lab.trials(case.subject, RANDOM, allowance=0.1 * case.budget)
    return [trial for (trial,) in itertools.islice(trials, _GAME_EPISODES)]


def _seats_against_itself(trials: Sequence[PlayedEpisode], *, is_declared: bool) -> int:
    """Return how many sides the subject plays in a game where one's gain is another's loss, and otherwise 0."""
    games = [trial.side_returns for trial in trials if len(trial.side_returns) > 1]
    if not games:
        return 0
    seats = min(len(returns) for returns in games)
    if is_declared:
        return seats
    if len(games) < 3:
        return 0
    if_unrelated = statistics.fmean(statistics.variance(returns) / len(returns) for returns in games)
    is_constant_sum = statistics.variance(map(statistics.fmean, games)) < _CONSTANT_SUM * if_unrelated
    return seats if is_constant_sum else 0


def joined_findings(from_logs: Sequence[Finding], cases: Sequence[Case]) -> list[Finding]:
    """Return the experiments' findings, and those of the logs that they neither repeat nor overrule."""
    found = [finding for case in cases for finding in case.findings]
    return found + [finding for finding in from_logs if not any(_overrules(case, finding) for case in cases)]


def _overrules(case: Case, logged: Finding) -> bool:
    if logged.policy not in (None, case.label):
        return False
    if case.has_found(logged.kind):
        return True
    if logged.kind == "no_reward":
        return case.beats_random
    if case.has_found(*FATAL_KINDS):
        return case.label is None or logged.policy is not None
    if logged.kind == "no_better_than_random":
        # Untrained Box actions are not uniform, and may happen to be better than those that are.
        return case.beats_random and not case.signs.hardly_moves
    if logged.kind == "train_eval_gap":
        return case.has_found("greedy_worse")
    if logged.kind == "still_improving" and case.against_random is not None:
        # The logs lag behind the weights, which may have reached the task's ceiling since.
        return case.label is None and case.progress.is_the_best_seen(case.against_random.first)
    return False
