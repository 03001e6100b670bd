"""Evaluation during a run: when it comes, what it plays, and that it disturbs nothing."""

import random

import numpy as np
import pytest
from evaluation.kit import GlobalRandom, zero
from toys import Counter, Walk, config, frames, same_weights, train, weights_after

import rollscope as rs


def test_evaluation_comes_every_n_iterations():
    results = train(config(Counter, evaluation={"every": 2}), 3)

    assert ["eval/length/mean" in result for result in results] == [False, True, False]


@pytest.mark.slow
def test_workers_play_exactly_the_evaluations_episodes_in_turn_with_its_own_env_config():
    class LongOnOddSeeds(Counter):
        def reset(self, *, seed=None, options=None):
            if self.context.evaluation:
                self.length = 51 if seed % 2 else 1
            return super().reset(seed=seed)

    evaluation = {"every": 2, "episodes": 7, "env_config": {"truncate": True}}

    results = train(config(LongOnOddSeeds, envs=2, evaluation=evaluation, rollout={"workers": 2}), 3)

    records = results[1].evaluation.episodes
    assert [record.seed for record in records] == [0, 1, 2, 3, 4, 5, 6]
    assert [record.length for record in records] == [1, 51, 1, 51, 1, 51, 1]
    assert [record.worker_index for record in records] == [1, 2, 1, 2, 1, 2, 1]
    assert not any(record.terminated for record in records)
    # The run's own count has only the training episodes.
    assert results[-1]["episodes"] == 6


@pytest.mark.slow
@pytest.mark.parametrize("env", [Walk, GlobalRandom])
@pytest.mark.parametrize("video_source", ["evaluation", "training"])
def test_evaluation_and_video_leave_the_trained_weights_unchanged(env, video_source):
    evaluation = {
        "every": 1,
        "sample": True,
        "baselines": {"random": "random"},
        "function": lambda trainer: {"x": random.random()},
    }
    plain = config(env, steps=50, run_dir="plain")
    busy = config(env, steps=50, run_dir="busy", evaluation=evaluation, video={"every": 1, "source": video_source})

    assert same_weights(weights_after(plain, 3), weights_after(busy, 3))


def test_a_curriculum_reaches_the_evaluation_and_its_baseline():
    class Curriculum(rs.Callback):
        length = 2

        def on_env_created(self, env):
            env.length = self.length

        def on_train_result(self):
            self.length += 1

    results = train(config(Walk, Curriculum(), evaluation={"every": 1, "baselines": {"zero": zero}}), 3)

    assert [result["eval/length/mean"] for result in results] == [2, 3, 4]
    assert [result["eval/vs/zero/length/mean"] for result in results] == [2, 3, 4]


def test_an_evaluation_function_gets_an_env_an_actor_and_a_video():
    def play_one_episode(trainer):
        env = trainer.make_env(render=True)
        actor = trainer.actor()
        obs, _ = env.reset(seed=0)
        terminated = False
        with trainer.metrics.open_video("mine") as video:
            while not terminated:
                obs, _, terminated, _, _ = env.step(actor(obs))
                video.add(env.render())
        return {"steps": env.t, "deep": {"score": np.float32(2)}}

    evaluation = {"every": 1, "episodes": 0, "function": play_one_episode, "env_config": {"length": 3}}

    (result,) = train(config(Counter, evaluation=evaluation, checkpoint={"best_by": "eval/deep/score"}))

    assert result["eval/steps"] == 3
    assert result["eval/deep/score"] == 2
    assert "eval/return/mean" not in result
    assert result.media[0].key == "eval/mine"
    assert len(frames(result.media[0].path)) == 3
