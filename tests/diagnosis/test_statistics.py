"""The statistics of a diagnosis, against NumPy, SciPy and simulation."""

import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from rollscope.diagnosis.comparisons import MAX_PAIRS, Difference, compare
from rollscope.diagnosis.dependence import depends
from rollscope.diagnosis.history import NumberSummary
from rollscope.learners.saturation import shares_at_bounds
from rollscope.spaces import ActionCodec, Simplex


def test_tallies_that_are_joined_give_the_statistics_of_all_their_numbers():
    values = 1e6 + np.random.default_rng(0).normal(size=100)
    tally = NumberSummary()
    for part in np.split(values, [1, 1, 40]):
        tally.add(NumberSummary.of(part))

    assert (tally.count, tally.low, tally.high) == (100, values.min(), values.max())
    assert tally.mean == pytest.approx(values.mean(), abs=1e-8)
    assert tally.deviation == pytest.approx(values.std(ddof=1))


def test_the_interval_of_a_difference_is_that_of_scipy():
    first, second = np.random.default_rng(0).normal(size=(2, 12))

    difference = Difference.of(list(zip(first, second, strict=True)))

    assert (difference.low, difference.high) == pytest.approx(
        tuple(stats.ttest_rel(first, second).confidence_interval())
    )


def test_a_comparison_stops_once_it_is_settled_and_never_goes_on_without_end():
    rng = np.random.default_rng(0)

    def endless(lead):
        while True:
            yield lead + rng.normal(), rng.normal()

    assert compare(endless(10), lambda difference: difference.is_clear).pairs == 8
    assert compare(endless(0), lambda difference: False).pairs == MAX_PAIRS
    assert compare([(1.0, 0.0)] * 2, lambda difference: True) is None


@pytest.mark.slow
@pytest.mark.parametrize("draw", ["normal", "exponential", "rare wins"])
def test_equal_players_are_seldom_told_apart_however_often_the_answer_is_looked_at(draw):
    rng = np.random.default_rng(0)
    shape = (300, MAX_PAIRS, 2)
    scores = (rng.random(shape) < 0.05) * 1.0 if draw == "rare wins" else getattr(rng, draw)(size=shape)

    verdicts = [compare(pairs, lambda difference: difference.is_clear).is_clear for pairs in scores.tolist()]

    assert np.mean(verdicts) <= 0.04


def test_outcomes_that_ignore_the_action_are_seldom_said_to_depend_on_it():
    rng = np.random.default_rng(0)
    alarms = 0
    for _ in range(200):
        # The chances of the actions follow the state, as under masks, and so do the outcomes, with long tails.
        state = np.cumsum(rng.normal(size=(400, 1)), axis=0)
        sent, unsent = rng.random((2, 400, 3)) < 1 / (1 + np.exp(-state / 10))
        alarms += depends(1.0 * sent - unsent, state + rng.standard_cauchy((400, 20))).any()

    assert alarms <= 2


def test_the_one_outcome_that_depends_on_the_action_is_found():
    rng = np.random.default_rng(0)
    sent, unsent = rng.normal(size=(2, 3000, 2))
    outcomes = rng.normal(size=(3000, 5))
    outcomes[:, 3] += 0.2 * sent[:, 1]

    assert depends(sent - unsent, outcomes).tolist() == [False, False, False, True, False]


def test_only_real_values_with_a_bound_count_as_at_it():
    space = spaces.Tuple(
        [
            spaces.Discrete(2),
            spaces.Box(np.float32([-2, 0, -np.inf, 1]), np.float32([2, np.inf, np.inf, 1])),
            spaces.Box(0, 1, (1,), np.int64),
            Simplex((2,)),
        ]
    )
    sent = np.array(
        [
            [0, -2.0, 0.0, 9e9, 1, 0, 0, 1],
            [1, 1.99, 1e9, 0.0, 1, 1, 1, 0],
            [1, 2.0, 0.01, 0.0, 1, 1, 1, 0],
            [0, 1.9, 5.0, 0.0, 1, 0, 0, 1],
        ]
    )

    assert shares_at_bounds(ActionCodec(space), sent).tolist() == [0.75, 0.25]
