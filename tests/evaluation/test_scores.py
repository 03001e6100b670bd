"""What an evaluation reports, and how it counts the episodes and values that it cannot use."""

import math

import numpy as np
import pytest
from evaluation.kit import zero
from toys import BOX, TWO, Counter, Walk, config, kept, lines, train, vector

import rollscope as rs


def test_a_step_limit_catches_an_episode_that_never_ends():
    evaluation = {"every": 1, "episodes": 1, "max_steps": 2500}

    with pytest.warns(rs.RollscopeWarning, match="max_steps"):
        (result,) = train(config(Counter, env_config={"length": -1}, evaluation=evaluation))

    assert result["eval/length/mean"] == 2500


def test_episodes_that_are_cut_off_are_counted():
    with rs.Trainer(config(Counter, env_config={"length": 5, "truncate": True})) as trainer:
        with pytest.warns(rs.RollscopeWarning, match="max_steps"):
            result = trainer.evaluate(max_steps=4)

        assert result["eval/cut_off"] == 10


def test_episodes_that_end_just_at_the_step_limit_are_not_cut_off():
    with rs.Trainer(config(Counter, env_config={"length": 5, "truncate": True})) as trainer:
        assert trainer.evaluate(max_steps=5)["eval/cut_off"] == 0


def test_a_score_with_dropped_episodes_is_counted_and_neither_ranks_nor_stops():
    class FailsOnOneSeed(Walk):
        def reset(self, *, seed=None, options=None):
            assert seed != 2
            return super().reset(seed=seed)

    settings = config(
        FailsOnOneSeed,
        evaluation={"every": 1},
        rollout={"max_restarts": 9},
        stop={"metric": "eval/length/mean", "at": 1, "iterations": 3},
        checkpoint={"best_by": "eval/return/mean"},
    )

    with pytest.warns(rs.RollscopeWarning, match="failed twice"), rs.Trainer(settings) as trainer:
        result = trainer.fit()

    assert result["eval/dropped"] == 1
    assert result["eval/return/count"] == 9
    assert kept() == [3]


def test_a_metric_with_nan_is_counted_and_ranks_nothing():
    class LogTime(rs.Callback):
        def on_episode_end(self, episode):
            is_unknown = episode.evaluation and episode.seed < 3
            episode.log("time", math.nan if is_unknown else -episode.iteration)

    with pytest.warns(rs.RollscopeWarning, match="'time' was given NaN"):
        results = train(config(Walk, LogTime(), evaluation={"every": 1}, checkpoint={"best_by": "eval/time/mean"}), 2)

    assert results[-1]["eval/time/dropped"] == 3
    assert results[-1]["eval/time/count"] == 7
    assert kept() == [2]


@pytest.mark.parametrize(("key", "in_every_info"), [("is_success", True), ("success", True), ("success", False)])
def test_success_in_the_envs_info_gives_a_success_rate(key, in_every_info):
    class WinsOnEvenSeeds(Walk):
        def reset(self, *, seed=None, options=None):
            self.will_win = seed % 2 == 0
            return super().reset(seed=seed)

        def step(self, action):
            obs, reward, terminated, _, _ = super().step(action)
            has_won = terminated and self.will_win
            info = {key: np.bool_(has_won)} if has_won or in_every_info else {}
            return obs, reward, terminated, False, info

    info_keys = [key] if in_every_info else []
    evaluation = {"every": 1, "baselines": {"zero": zero}}

    (result,) = train(config(WinsOnEvenSeeds, steps=60, evaluation=evaluation, metrics={"info_keys": info_keys}))

    assert result["train/success/mean"] == np.mean([record.seed % 2 == 0 for record in result.episodes])
    assert result["eval/success/mean"] == 0.5
    assert result[f"eval/{key}/mean"] == 0.5
    assert result["eval/vs/zero/success/mean"] == 0.5


def test_the_agents_1_and_text_1_have_returns_of_their_own():
    class LookalikeIds:
        observation_space = BOX
        action_space = TWO

        def reset(self, seed=None):
            return {1: vector(0), "1": vector(0)}, {}

        def step(self, actions):
            return {}, {1: 2.0, "1": 3.0}, {"__all__": True}, {}, {}

    (result,) = train(config(LookalikeIds))

    assert lines("run/episodes.jsonl")[0]["returns"] == {"1 (int)": 2, "1": 3}
    assert result["train/agent/1 (int)/return/mean"] == 2
    assert result["train/agent/1/return/mean"] == 3
