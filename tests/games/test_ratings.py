"""The maths of ratings, against the choix library and against simulation."""

import math

import choix
import numpy as np
import pytest

from rollscope.metrics.ratings import Tally, expected_score, fit_ratings, performance_rating, score_interval

POINTS_PER_LOGIT = 400 / math.log(10)


@pytest.mark.parametrize("seed", range(5))
def test_ratings_are_those_that_choix_fits(seed):
    rng = np.random.default_rng(seed)
    players = list("abcde")
    tallies, wins = {}, np.zeros((5, 5))
    for first in range(5):
        for second in range(first):
            games = int(rng.integers(1, 200))
            points = rng.choice([0, games, rng.integers(2 * games) / 2])
            tallies[players[first], players[second]] = Tally(points, games)
            # With the one made-up draw.
            wins[first, second], wins[second, first] = points + 0.5, games - points + 0.5

    ratings = fit_ratings(players, tallies)

    expected = 1000 + POINTS_PER_LOGIT * choix.ilsr_pairwise_dense(wins, max_iter=10_000, tol=1e-12)
    np.testing.assert_allclose(list(ratings.values()), expected, atol=0.01)


def test_a_lead_of_400_takes_ten_points_of_eleven():
    assert expected_score(1400, 1000) == pytest.approx(10 / 11)
    assert performance_rating([(1000, Tally(10, 11))]) == pytest.approx(1400, abs=0.01)


@pytest.mark.parametrize("chances", [(0.5, 0, 0.5), (0.97, 0, 0.03), (0.05, 0.9, 0.05), (0.8, 0.15, 0.05)])
@pytest.mark.parametrize("games", [5, 20, 100])
def test_the_interval_of_a_score_covers_the_truth(chances, games):
    rng = np.random.default_rng(0)
    truth = chances[0] + chances[1] / 2

    intervals = [score_interval(rng.choice([1, 0.5, 0], games, p=chances).tolist()) for _ in range(300)]

    assert np.mean([low <= truth <= high for low, high in intervals]) > 0.9
