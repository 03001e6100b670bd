"""Workers and their group, as programs use them."""

from pathlib import Path

import numpy as np
import pytest
from rllib.kit import Steps, result_of, seen, seen_by_subclass, small, train

from rollscope.rllib import (
    DefaultCallbacks,
)


def test_workers_know_the_timestep():
    def look(worker, **_):
        return worker.get_policy().global_timestep

    assert seen_by_subclass("on_sample_end", look, small(new=False), 2) == [0, 6]


def test_env_and_runner_members():
    def look(env, env_runner, env_index, rl_module, episode, **_):
        own = env.unwrapped.envs[env_index].unwrapped
        assert env_runner.env is env and env_runner.config.env_config == {"length": 3}
        assert episode.get_actions(-1) == own.taken[-1] and rl_module.action_space == own.action_space
        return own.context.vector_index, env.get_attr("t"), env.envs[env_index].render().max(), len(env.render())

    config = small(new=True, length=3).env_runners(num_envs_per_env_runner=2)

    assert seen("on_episode_end", look, config) == [(0, (3, 3), 120, 2), (1, (3, 3), 120, 2)]


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_make_env_moves_workers_to_a_new_task(workers):
    def harder(runner):
        runner.config.env_config["pay"] = 10.0
        runner.make_env()

    def on_train_result(algorithm, **_):
        algorithm.env_runner_group.foreach_env_runner(harder, local_env_runner=not workers)

    config = small(batch=8, new=True, workers=workers).callbacks(on_train_result=on_train_result)

    _, results = train(config.reporting(metrics_num_episodes_for_smoothing=1), 2)

    assert [result["env_runners"]["episode_return_mean"] for result in results] == [6.0, 60.0]


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_runner_remakes_its_envs_from_its_own_changed_config(workers):
    def shorten(runner):
        runner.config.environment(env_config={"length": 2})
        runner.make_env()

    def advance(algorithm, **_):
        algorithm._counters["task"] += 1
        algorithm.env_runner_group.foreach_env_runner(shorten)

    config = small(new=True, workers=workers).reporting(metrics_num_episodes_for_smoothing=1)
    algorithm, results = train(config.callbacks(on_train_result=advance), 2)

    assert [result["env_runners"]["episode_len_mean"] for result in results] == [3, 2]
    assert (algorithm._counters["task"], algorithm._counters["num_env_steps_sampled"]) == (2, 12)


@pytest.mark.slow
def test_worker_group_members_in_a_hook():
    class Look(DefaultCallbacks):
        def on_train_result(self, *, algorithm, result, **_):
            group = algorithm.workers
            assert group is algorithm.env_runner_group and group.local_worker() is group.local_env_runner
            algorithm.set_weights({"default_policy": {"value_head.bias": np.array([5.0])}})
            group.sync_weights()
            result["biases"] = group.foreach_worker(lambda w: w.get_policy().get_weights()["value_head.bias"][0])
            result["indices"] = group.foreach_env_runner(lambda runner: runner.worker_index)
            result["envs"] = group.foreach_env(lambda env: (env.context.worker_index, env.context.num_workers))
            result["own"] = (
                len(group.remote_workers()),
                algorithm.config["num_workers"],
                Path(algorithm.logdir).is_dir(),
            )

    result = result_of(small(Steps, Look, workers=2))

    assert (result["biases"], result["indices"]) == ([5, 5, 5], [0, 1, 2])
    assert (result["envs"], result["own"]) == ([[], [(1, 2)], [(2, 2)]], (2, 2, True))


def test_sampling_by_hand_leaves_training_intact():
    algorithm = small(batch=4, new=False).build()
    algorithm.train()

    assert algorithm.workers.local_worker().sample()["t"].tolist() == [0, 1, 2, 0]
    assert set(algorithm.train()["env_runners"]["hist_stats"]["episode_lengths"]) == {3}
    algorithm.stop()


def test_the_timestep_is_current_when_a_result_arrives():
    def look(algorithm, **_):
        return algorithm.get_policy().global_timestep, algorithm.env_runner.get_global_vars()["timestep"]

    assert seen("on_train_result", look, small(), 2) == [(6, 6), (12, 12)]
