"""The result keys that `checkpoint.best_by` and `stop.metric` watch."""

import pytest
from storage.helpers import best_at_four
from toys import Counter, Walk, config, kept, lines, train

import rollscope as rs


@pytest.mark.parametrize("key", ["train/retrun/mean", "train/return", "train/return/avg", "train/Return/mean"])
def test_a_misspelt_ranking_key_is_reported_with_the_valid_keys_and_nothing_is_lost(key):
    with pytest.raises(rs.ConfigError, match=r"Did you mean 'train/return/mean'.*train/length/mean"):
        train(config(Counter, checkpoint={"best_by": key}), 3)

    assert kept() == [1]


def test_ranking_by_an_evaluation_that_is_never_scheduled_is_refused():
    with pytest.raises(rs.ConfigError, match=r"Set evaluation\.every"):
        rs.Trainer(config(Counter, checkpoint={"best_by": "eval/return/mean"}))


def test_a_key_that_never_comes_gets_a_warning():
    settings = config(Counter, checkpoint={"best_by": "train/goals/mean"}, stop={"iterations": 2})

    with pytest.warns(rs.RollscopeWarning, match="no result has held"), rs.Trainer(settings) as trainer:
        trainer.fit()


@pytest.mark.filterwarnings("error:checkpoint.best_by")
def test_a_key_from_evaluation_is_missed_only_until_the_run_has_evaluated():
    settings = config(Walk, evaluation={"every": 3}, checkpoint={"best_by": "eval/return/mean"}, stop={"iterations": 2})
    with pytest.warns(rs.RollscopeWarning, match="no evaluation has been due"), rs.Trainer(settings) as trainer:
        trainer.fit()
    for iterations in (3, 4):
        with rs.Trainer.resume("run", stop={"iterations": iterations}) as trainer:
            trainer.fit()

    assert kept() == [3, 4]


def test_waiting_for_a_rare_evaluation_gives_no_warning(recwarn):
    settings = config(Walk, evaluation={"every": 30, "episodes": 1}, checkpoint={"best_by": "eval/return/mean"})

    assert "eval/return/mean" in train(settings, 30)[-1]
    assert not recwarn.list


def test_a_run_stops_in_the_metrics_own_direction():
    class Crashes(rs.Callback):
        def on_episode_end(self, episode):
            episode.log("crashes", episode.iteration)

    stop = {"metric": "train/crashes/mean", "at": 3, "iterations": 5}
    with rs.Trainer(config(Counter, Crashes(), evaluation={"lower_is_better": ["crashes"]}, stop=stop)) as trainer:
        assert trainer.fit()["iteration"] == 1


def test_a_run_that_reached_its_target_trains_on_a_harder_task_with_fresh_returns():
    with rs.Trainer(config(Counter, stop={"metric": "train/return/recent", "at": 15, "iterations": 3})) as trainer:
        assert trainer.fit()["iteration"] == 1

    with rs.Trainer.resume("run", env_config={"length": 2}, checkpoint={"every": 1, "keep": 1}) as trainer:
        result = trainer.fit()

    assert result["iteration"] == 3
    assert result["train/return/recent"] == 1 + 2
    assert kept() == [1, 3]


def test_patience_counts_values_without_a_better_one_across_a_resume():
    settings = best_at_four(stop={"metric": "score", "patience": 3, "iterations": 5})
    with rs.Trainer(settings) as trainer:
        trainer.fit()

    with rs.Trainer.resume(settings, stop={"iterations": 50}) as trainer:
        assert trainer.fit()["iteration"] == 7

    assert [line["stop/since_best"] for line in lines("run/metrics.jsonl")] == [0, 0, 0, 0, 1, 2, 3]
