"""Which inputs a policy uses: the score that it loses when one of them is taken from another moment of play.

Losing nothing is no fault by itself: a solved CartPole hardly needs the cart's position. An input is reported only if
it also looks like noise, or neither sways the actions nor answers to them. So is one that cannot reach the network.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces as gym

from rollscope.diagnosis.case import TOO_FEW_STEPS, Case
from rollscope.diagnosis.comparisons import Difference, compare
from rollscope.diagnosis.findings import Finding, number
from rollscope.diagnosis.outcome import InputUse
from rollscope.diagnosis.players import OTHER_RANDOM, PLAIN_FEATURES, RANDOM, PlayStyle
from rollscope.diagnosis.policy_tests import own_style
from rollscope.networks.wiring import critic_only_paths
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import MASK_KEY, VECTOR, Columns, Field, leaves

_MAX_INPUTS = 16
# Each input gets about this many env steps, in no fewer episodes than this.
_STEPS_PER_INPUT = 1500
_MIN_SEEDS = 4
# A loss under this share of the gain over random play is none.
_NO_LOSS = 0.1
# An input does not sway the actions if it changes them by less than this share of what all inputs together do.
_NO_SWAY = 0.1
# On this many seeds, it is seen whether actions change an input.
_CONTROL_SEEDS = 4
# Without `model.normalize_obs`, a network hardly sees an input whose spread is this share of the largest, or of 1.
_TINY_SPREAD = 0.005


@dataclass(frozen=True)
class Input:
    """A part of the observation that is shuffled as one."""

    name: str
    column: str
    span: slice
    """Its place in that column. It is the whole of an image's."""
    field: Field
    is_whole_field: bool

    def of(self, obs: Columns) -> np.ndarray:
        """Return its values in some rows, as a view."""
        return obs[self.column][:, self.span]


def split_into_inputs(policy: NetworkPolicy) -> list[Input]:
    """Return the fields of the observation. If there is only one, and it is an array, return its parts."""
    hidden = [(MASK_KEY,), *critic_only_paths(policy.spaces.observation, policy.config)]
    fields = [field for field in policy.observations.fields if field.path not in hidden]
    inputs = [
        Input(
            field.name, field.name if field.image else VECTOR, slice(None) if field.image else field.span, field, True
        )
        for field in fields
    ]
    is_array = len(fields) == 1 and isinstance(fields[0].space, gym.Box | gym.MultiBinary)
    if not is_array or fields[0].image or _feed_kind(policy, fields[0]) == "image":
        return inputs
    field = fields[0]
    length = field.space.shape[0] if field.space.shape else 1
    if length == 1:
        return inputs
    width = (field.span.stop - field.span.start) // length
    parts = []
    for places in np.array_split(np.arange(length), min(length, _MAX_INPUTS)):
        first = int(places[0])
        stop = int(places[-1]) + 1
        name = f"{field.name}[{first}]" if len(places) == 1 else f"{field.name}[{first}:{stop}]"
        span = slice(field.span.start + first * width, field.span.start + stop * width)
        parts.append(Input(name, VECTOR, span, field, is_whole_field=False))
    return parts


def _feed_kind(policy: NetworkPolicy, field: Field) -> str:
    paths = [path for path, _ in leaves(policy.spaces.observation)]
    return policy.wiring.feeds[paths.index(field.path)].kind


@dataclass(frozen=True, eq=False)
class _Shuffle:
    """Gives some inputs the values of rows that are drawn from a pool."""

    inputs: list[Input]
    pool: Columns

    def __call__(self, obs: Columns, rng: np.random.Generator) -> Columns:
        drawn = rng.integers(len(self.pool[VECTOR]), size=len(obs[VECTOR]))
        shuffled = obs | {part.column: obs[part.column].copy() for part in self.inputs}
        for part in self.inputs:
            part.of(shuffled)[:] = part.of(self.pool)[drawn]
        return shuffled


class InputTests:
    """Run these last, since they take whatever is left of the budget."""

    def __init__(self, case: Case, policy: NetworkPolicy, steps_left: int) -> None:
        """The case's pool must hold some observations."""
        self._case = case
        self._policy = policy
        self._steps_left = steps_left
        self._obs, self._mask, self._state = case.lab.pools[case.subject].stacked(policy.actions.mask_size)
        inputs = split_into_inputs(policy)
        self._varying = [part for part in inputs if np.ptp(part.of(self._obs), axis=0).any()]
        self._constant = [part for part in inputs if part not in self._varying]

    def run(self) -> None:
        """Add each input's use, and any finding, to the case."""
        case = self._case
        if self._constant and self._varying:
            case.note(f"Never seen to change: {_names(self._constant)}.")
        blocked = self._report_blocked_inputs()
        if not case.beats_random:
            case.skip(["unused_input"], "a policy that is not surely better than random has no score to lose")
            return
        inputs = [part for part in self._varying if part not in blocked]
        if len(inputs) > _MAX_INPUTS:
            case.note(f"Only the first {_MAX_INPUTS} of the {len(inputs)} inputs were shuffled.")
            inputs = inputs[:_MAX_INPUTS]
        unused = [part for part in inputs if self._is_unused(part, self._steps_left / len(inputs))]
        if unused:
            self._report_unused(unused)
        if len(case.inputs) < len(inputs):
            case.skip(["unused_input"], TOO_FEW_STEPS)
        case.tested.add("unused_input")

    # Inputs that cannot reach the network.

    def _report_blocked_inputs(self) -> list[Input]:
        """Return those inputs, and report them if they may be what the policy lacks."""
        policy = self._policy
        ignored = [part for part in self._varying if _feed_kind(policy, part.field) == "ignore"]
        spreads = {part.name: float(part.of(self._obs).std(axis=0).max()) for part in self._varying}
        limit = _TINY_SPREAD * max([1.0, *spreads.values()])
        unscaled = [part for part in self._varying if part not in ignored and self._is_unscaled(part)]
        tiny = [part for part in unscaled if spreads[part.name] < limit]

        if needed := [part for part in ignored if self._may_be_needed(part)]:
            evidence = "It varies, and model.inputs leaves it out."
            self._report_blocked(needed, evidence, "Take it out of model.inputs, so that the network gets it.")
        if needed := [part for part in tiny if self._may_be_needed(part)]:
            evidence = f"Its standard deviation is only {number(spreads[needed[0].name])}, and it is not rescaled."
            self._report_blocked(needed, evidence, "Set model.normalize_obs = true, and do not feed it as raw.")
        return ignored

    def _is_unscaled(self, part: Input) -> bool:
        kind = _feed_kind(self._policy, part.field)
        return kind == "raw" or (kind == "vector" and not self._policy.config.normalize_obs)

    def _may_be_needed(self, part: Input) -> bool:
        case = self._case
        if case.has_found("no_better_than_random"):
            return True
        play = case.random_play
        is_telling = play is not None and self._has_features(part) and play.telling_inputs[part.span].any()
        return bool(is_telling) and not self._sways_actions(part)

    def _report_blocked(self, parts: list[Input], evidence: str, advice: str) -> None:
        summary = f"The policy cannot see {_names(parts)}, which it may need."
        self._case.report(Finding("unused_input", summary, evidence, advice, explains="actions_saturated"))

    # Inputs that reach it.

    def _is_unused(self, part: Input, allowance: float) -> bool:
        """Measure what an input is worth, and say whether it is surely of no use."""
        case = self._case
        assert case.against_random is not None
        small = _NO_LOSS * case.against_random.mean
        style = own_style(case)
        shuffled = replace(style, alter=_Shuffle([part], self._obs))
        is_suspect = self._is_noise(part) or (not self._sways_actions(part) and self._is_beyond_control(part))

        scores = case.lab.scores(case.subject, style, shuffled, allowance=allowance)
        if not is_suspect:
            scores = itertools.islice(scores, self._seeds_for_a_figure(style))

        def is_settled(loss: Difference) -> bool:
            return is_suspect and (loss.at_least > small or loss.at_most < small)

        loss = compare(scores, is_settled)
        if loss is None:
            return False
        case.inputs.append(InputUse(part.name, loss.mean, loss.low, loss.high, loss.pairs, case.label))
        return is_suspect and loss.high < small and loss.mean < small / 2

    def _seeds_for_a_figure(self, style: PlayStyle) -> int:
        lengths = [trial.length for trial in self._case.lab.played(self._case.subject, style)]
        return min(max(int(_STEPS_PER_INPUT / np.mean(lengths)), _MIN_SEEDS), 64)

    def _sways_actions(self, part: Input) -> bool:
        return self._sway([part]) > _NO_SWAY * self._sway(self._varying)

    def _sway(self, parts: list[Input]) -> float:
        """Return how much the greedy actions change when some inputs are shuffled, over the rows in which they do."""
        shuffled = _Shuffle(parts, self._obs)(self._obs, np.random.default_rng(0))
        has_changed = np.zeros(len(shuffled[VECTOR]), bool)
        for part in parts:
            has_changed |= (part.of(shuffled) != part.of(self._obs)).reshape(len(has_changed), -1).any(axis=1)
        if not has_changed.any():
            return 0.0
        before, after = (self._greedy_actions(obs)[has_changed] for obs in (self._obs, shuffled))
        change = np.abs(before - after)
        for field in self._policy.actions.fields:
            if not isinstance(field.space, gym.Box):
                change[:, field.span] = change[:, field.span] > 0
        return float(change.mean())

    def _greedy_actions(self, obs: Columns) -> np.ndarray:
        policy = self._policy
        action = policy.choose(obs, self._mask, self._state, None, []).action
        return policy.actions.to_sampled(policy.to_sent(action))

    def _has_features(self, part: Input) -> bool:
        return part.column == VECTOR and part.span.stop <= PLAIN_FEATURES

    def _is_noise(self, part: Input) -> bool:
        play = self._case.random_play
        return play is not None and self._has_features(part) and play.is_drawn_anew(part.span)

    def _is_beyond_control(self, part: Input) -> bool:
        """Say whether an input takes the same course whatever the actions, so that it is no part of what they steer."""
        if not self._has_features(part):
            return False
        case = self._case
        pairs = case.lab.trials(case.subject, RANDOM, OTHER_RANDOM, allowance=0.03 * case.budget)
        is_alike = [
            np.array_equal(seen[part.span], other_seen[part.span])
            for first, second in itertools.islice(pairs, _CONTROL_SEEDS)
            for one, other in zip(first.lives, second.lives, strict=False)
            for seen, other_seen in zip(one.features, other.features, strict=False)
        ]
        return bool(is_alike) and all(is_alike)

    def _report_unused(self, parts: list[Input]) -> None:
        case = self._case
        assert case.against_random is not None
        names = {part.name for part in parts}
        most_lost = max(use.ci_high for use in case.inputs if use.name in names)
        advice = "If it should matter, check that the env fills it in, and that the reward depends on it."
        if len(parts) < len(self._varying):
            removal = "leave it out with model.inputs" if parts[0].is_whole_field else "take it out of the observation"
            advice += f" If not, {removal}."
        case.report(
            Finding(
                "unused_input",
                f"The policy gains nothing from {_names(parts)}.",
                f"Shuffling {'any one of ' if len(parts) > 1 else ''}{_names(parts)} cost at most "
                f"{number(max(most_lost, 0.0))} of the {number(case.against_random.mean)} that the policy gains over "
                "random play.",
                advice,
            )
        )


def _names(parts: list[Input]) -> str:
    return ", ".join(part.name for part in parts)
