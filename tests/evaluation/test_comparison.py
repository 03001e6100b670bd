"""The result keys that compare the trained policies with a baseline."""

import re

import numpy as np
import pytest
import scipy.stats
from evaluation.kit import Crashes, zero
from toys import Counter, Walk, config, train, vector

import rollscope as rs
from rollscope.loggers import text


def one(obs):
    return 1


def test_the_returns_are_compared_as_a_paired_t_test_compares_them():
    with rs.Trainer(config(Walk)) as trainer:
        result = trainer.evaluate(episodes=12, baselines={"zero": zero})

    trained = [record.total_reward for record in result.episodes]
    baseline = [record.total_reward for record in result.baseline_episodes["zero"]]
    interval = scipy.stats.ttest_rel(trained, baseline).confidence_interval()
    assert result["eval/vs/zero/return/mean"] == pytest.approx(np.mean(baseline))
    assert result["eval/vs/zero/return/diff"] == pytest.approx(np.mean(trained) - np.mean(baseline))
    assert result["eval/vs/zero/return/ci_low"] == pytest.approx(interval.low)
    assert result["eval/vs/zero/return/ci_high"] == pytest.approx(interval.high)


def test_a_custom_metric_is_compared_in_its_declared_direction():
    class Lefts(rs.Callback):
        def on_episode_step(self, episode):
            episode.log("lefts", episode.last_action() == 0, "sum")

    evaluation = {"episodes": 12, "baselines": {"left": zero}, "lower_is_better": ["lefts"]}
    with rs.Trainer(config(Walk, Lefts(), evaluation=evaluation)) as trainer:
        result = trainer.evaluate()

    assert result["eval/vs/left/lefts/mean"] == 6
    assert result["eval/vs/left/lefts/win_rate"] > 0.5


def test_summed_metrics_are_compared_by_their_sums_and_count_as_zero_where_never_logged():
    class Hits(rs.Callback):
        def on_episode_step(self, episode, metrics):
            if episode.last_action():
                metrics.log("of_iteration", 1, reduce="sum")
                episode.log("of_episode", 1, reduce="sum")

    with rs.Trainer(config(Walk, Hits)) as trainer:
        trainer.set_weights("default", {"policy_head.bias": np.array([99.0, 0.0])})
        result = trainer.evaluate(episodes=3, baselines={"one": one})

    for name in ("of_iteration", "of_episode"):
        assert [result[f"eval/vs/one/{name}/{stat}"] for stat in ("trained_mean", "mean", "diff")] == [0, 6, -6]


def test_one_episode_that_is_played_ten_times_counts_as_one_and_has_no_interval():
    (result,) = train(config(Counter, evaluation={"every": 1, "baselines": {"zero": zero}}))

    assert result["eval/return/count"] == 1
    assert result["eval/vs/zero/return/count"] == 1
    assert "eval/vs/zero/return/ci_low" not in result
    assert "count as one" in text.scores_table(result.evaluation)


@pytest.mark.parametrize(("setting", "name"), [("lower_is_better", "crashs"), ("higher_is_better", "Crashes")])
def test_a_direction_for_a_misspelt_metric_is_refused(setting, name):
    with pytest.raises(rs.ConfigError, match="Did you mean 'crashes'"):
        train(config(Walk, Crashes(), evaluation={"every": 1, setting: [name]}))


@pytest.mark.parametrize(
    ("direction", "wins"),
    [({"lower_is_better": ["crashes"]}, "100%"), ({"higher_is_better": ["crashes"]}, "0%"), ({}, "-")],
)
def test_a_metric_gets_a_verdict_only_once_its_direction_is_stated(direction, wins):
    with rs.Trainer(config(Walk, Crashes())) as trainer:
        trainer.set_weights(None, {"policy_head.bias": vector(9, -9)})
        result = trainer.evaluate(baselines={"one": one}, **direction)

    table = text.comparison_tables(result)
    last_column = re.search(r"^crashes .* (\S+)$", table, re.MULTILINE)[1]
    assert last_column == wins
    asks_for_a_direction = "evaluation.lower_is_better" in table
    assert asks_for_a_direction == (not direction)
