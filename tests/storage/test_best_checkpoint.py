"""The best checkpoint holds the weights that earned the best score, and nothing destroys it."""

import math

import pytest
from storage.helpers import best_at_four, callback_with, force_action, train_for
from toys import Counter, Walk, config, kept, same_weights, train

import rollscope as rs
from rollscope.storage.finding import find_checkpoint


class Crashes(rs.Callback):
    def on_episode_end(self, episode):
        episode.log("crashes", episode.iteration)


class PaysTheAction(Counter):
    """An episode returns 5 if the policy always picks 1, and 0 if it always picks 0."""

    def step(self, action):
        obs, _, terminated, truncated, info = super().step(action)
        return obs, float(action), terminated, truncated, info


class NestedScores(rs.Callback):
    """The highest score is in iteration 3 and the lowest in 2. The first has none, and the fourth has NaN."""

    def on_train_result(self, result):
        scores = {2: 3, 3: 9, 4: math.nan, 5: 5, 6: 6}
        if result["iteration"] in scores:
            result["eval"] = {"nested": {"score": scores[result["iteration"]]}}


class PeakAtTwo(rs.Callback):
    def on_train_result(self, result):
        scores = {1: 5, 2: 9}
        result["score"] = scores.get(result["iteration"], 1)


def test_without_a_ranking_the_latest_are_kept():
    train(config(Counter, checkpoint={"every": 2, "keep": 2}), 7)

    assert kept() == [6, 7]


@pytest.mark.parametrize(("mode", "best"), [("max", 3), ("min", 2)])
def test_the_best_by_a_nested_metric_is_kept_with_the_latest_also_after_a_resume(mode, best):
    checkpoint = {"every": 1, "keep": 1, "best_by": "eval/nested/score", "mode": mode}
    settings = config(Counter, NestedScores(), checkpoint=checkpoint)
    train(settings, 5)
    assert kept() == [best, 5]

    with rs.Trainer.resume(settings) as trainer:
        trainer.train()

    assert kept() == [best, 6]
    assert find_checkpoint("run").iteration == best


@pytest.mark.parametrize(("mode", "best"), [(None, 1), ("max", 5)])
def test_a_metric_ranks_in_its_own_direction_unless_another_is_asked_for(mode, best):
    evaluation = {"every": 1, "episodes": 1, "lower_is_better": ["crashes"]}
    checkpoint = {"best_by": "eval/crashes/mean", "mode": mode}

    train(config(Counter, Crashes(), evaluation=evaluation, checkpoint=checkpoint), 5)

    assert find_checkpoint("run").iteration == best


@pytest.mark.parametrize("every", [0, 1])
def test_a_training_return_ranks_the_weights_that_sampled_it(every):
    class OnlyThirdUpdateIsGood(rs.Callback):
        def on_learn_start(self, trainer):
            force_action(trainer, 1 if trainer.iteration == 2 else 0)

    checkpoint = {"best_by": "train/return/mean", "keep": 1, "every": every}
    results = train(config(PaysTheAction, OnlyThirdUpdateIsGood(), steps=50, checkpoint=checkpoint), 6)

    assert [result["train/return/mean"] for result in results[1:]] == [0, 0, 5, 0, 0]
    assert kept() == [3, 6]
    assert rs.evaluate("run")["eval/return/mean"] == 5


@pytest.mark.parametrize("hook", ["on_evaluate_end", "on_train_result"])
def test_weights_that_a_hook_replaces_are_saved_with_the_score_that_they_earned(hook):
    def spoil(self, trainer):
        force_action(trainer, 0)

    checkpoint = {"best_by": "eval/return/mean", "keep": 1}
    settings = config(PaysTheAction, callback_with(hook, spoil), evaluation={"every": 1}, checkpoint=checkpoint)
    with rs.Trainer(settings) as trainer:
        force_action(trainer, 1)
        train_for(trainer, 2)

    assert rs.evaluate("run")["eval/return/mean"] == 5


def test_saving_again_or_setting_weights_never_costs_a_ranked_checkpoint():
    with rs.Trainer(config(Walk, PeakAtTwo(), checkpoint={"best_by": "score", "keep": 2})) as trainer:
        train_for(trainer, 2)
        trainer.save()
        best_weights = trainer.get_weights()
        trainer.set_weights("default", {"policy_head.bias": [5.0, 0.0]})
        with pytest.raises(rs.ConfigError, match="NaN"):
            trainer.set_weights("default", {"policy_head.bias": [math.nan, 0.0]})

    assert kept() == [1, 2, 2]
    assert same_weights(rs.load_policy("run").get_weights(), best_weights)


@pytest.mark.parametrize(
    "change",
    [
        {"evaluation": {"env_config": {"length": 2}}},
        {"evaluation": {"episodes": 2}},
        {"rollout": {"max_episode_steps": 2}},
        {"checkpoint": {"best_by": "eval/length/mean"}},
        {"checkpoint": {"mode": "min"}},
        {"checkpoint": {"best_by": None}},
    ],
    ids=str,
)
def test_another_way_of_scoring_starts_a_new_ranking_and_keeps_the_earlier_best(change):
    class Decline(rs.Callback):
        def on_evaluate_end(self, result):
            result["eval/score"] = -result["iteration"]
            result["eval/length/mean"] = result["iteration"]

    evaluation = {"every": 1, "episodes": 1}
    settings = config(Counter, Decline(), evaluation=evaluation, checkpoint={"best_by": "eval/score", "keep": 1})
    train(settings, 2)

    with rs.Trainer.resume(settings, **change) as trainer:
        train_for(trainer, 3)

    assert find_checkpoint("run").iteration > 2
    assert kept()[0] == 1


def test_a_change_that_leaves_the_scores_alone_keeps_one_ranking():
    settings = best_at_four(evaluation={"every": 9})
    train(settings, 5)

    with rs.Trainer.resume(settings, ppo={"lr": 0.1}, rollout={"envs": 2}, evaluation={"every": 8}) as trainer:
        trainer.train()

    assert kept() == [4, 6]
    assert find_checkpoint("run").iteration == 4


def test_scores_from_another_task_do_not_compete_and_its_best_is_kept():
    train(config(Counter, evaluation={"every": 1}, checkpoint={"best_by": "eval/return/mean", "keep": 1}), 2)

    with rs.Trainer.resume("run", env_config={"length": 2}) as trainer:
        train_for(trainer, 3)

    best = rs.evaluate("run")
    assert best["iteration"] == 5
    assert best["eval/length/mean"] == 2
    assert rs.evaluate("run/checkpoints/000002")["eval/length/mean"] == 5


def test_a_misspelt_key_on_resume_keeps_the_best():
    train(config(Walk, PeakAtTwo(), checkpoint={"best_by": "score", "keep": 1}), 3)
    misspelt = config(Walk, PeakAtTwo(), checkpoint={"best_by": "scroe", "keep": 1, "every": 1})

    with rs.Trainer.resume(misspelt) as trainer:
        train_for(trainer, 2)

    assert kept() == [2, 5]
    assert find_checkpoint("run").iteration == 2
