"""Evaluation: scheduled, by hand, and by a program's own function."""

import numpy as np
import pytest
from rllib.kit import Pair, result_of, small, train
from toys import frames

from rollscope.rllib import (
    collect_metrics,
)


def test_a_custom_evaluation_may_return_what_the_logger_reduced():
    def evaluate(algorithm, group):
        sampled = group.foreach_env_runner(lambda runner: (runner.sample(num_episodes=2), runner.get_metrics())[1])
        algorithm.metrics.merge_and_log_n_dicts(sampled, key=("evaluation", "env_runners"))
        return algorithm.metrics.reduce(key=("evaluation", "env_runners")), 6, 6

    result = result_of(small(new=True).evaluation(evaluation_interval=1, custom_evaluation_function=evaluate))

    assert (
        result["evaluation"]["env_runners"]["episode_return_mean"] == result["evaluation"]["episode_return_mean"] == 6
    )


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_evaluation_plays_exactly_its_episodes_in_its_own_envs(workers):
    config = small().env_runners(num_envs_per_env_runner=2)
    changes = {"env_config": {"pay": 2.0}, "explore": False}
    config.evaluation(
        evaluation_interval=1, evaluation_duration=5, evaluation_num_workers=workers, evaluation_config=changes
    )
    algorithm = config.build()

    result, again = algorithm.train(), algorithm.evaluate()

    assert result["evaluation"]["hist_stats"]["episode_reward"] == [12.0] * 5
    assert (result["episode_reward_mean"], result["timesteps_total"]) == (6.0, 6)
    assert again["evaluation"]["episodes_this_iter"] == again["env_runners"]["num_episodes"] == 5
    taken = [env for envs in algorithm.eval_env_runner_group.foreach_env(lambda env: env.taken) for env in envs]
    greedy = [algorithm.compute_single_action(np.array([t]), explore=False) for t in range(3)]
    assert sum(map(len, taken)) == 30 and all(each == greedy * (len(each) // 3) for each in taken)
    algorithm.stop()


@pytest.mark.parametrize(
    "function",
    [
        lambda: {"mine": 4},
        lambda trainer: {"mine": 4},
        lambda a, group: {"mine": 4},
        lambda a, group: ({"mine": 4}, 0, 0),
    ],
)
@pytest.mark.parametrize("new", [False, True])
def test_custom_evaluation_of_each_era_reaches_the_result(function, new):
    config = small(new=new).evaluation(evaluation_interval=1, custom_evaluation_function=function)

    assert result_of(config)["evaluation"] == {"mine": 4}


def test_early_programs_find_evaluation_stats_and_settings_where_they_were():
    def on_evaluate_end(algorithm, evaluation_metrics, **_):
        inner = evaluation_metrics["evaluation"]
        inner["scaled"] = inner["episode_reward_mean"] * algorithm.config["evaluation_config"]["env_config"]["pay"]

    config = small(pay=2.0).evaluation(evaluation_interval=1).callbacks(on_evaluate_end=on_evaluate_end)

    assert result_of(config)["evaluation"]["scaled"] == 24


@pytest.mark.slow
def test_custom_evaluation_drives_remote_workers():
    def evaluate(trainer, workers):
        for worker, pay in zip(workers.remote_workers(), (1.0, 3.0), strict=True):
            worker.foreach_env.remote(lambda env, pay=pay: setattr(env, "pay", pay))
        batches = workers.foreach_worker(lambda worker: worker.sample(), local_worker=False)
        return collect_metrics(remote_workers=workers.remote_workers()) | {"last": batches[1]["rewards"].tolist()}

    config = (
        small().rollouts().evaluation(evaluation_interval=1, evaluation_num_workers=2, custom_eval_function=evaluate)
    )

    evaluation = result_of(config)["evaluation"]

    assert (evaluation["episode_reward_mean"], evaluation["last"]) == (12.0, [3, 6, 9])


@pytest.mark.slow
def test_episodes_come_back_from_remote_runners():
    def evaluate(algorithm, runners):
        played = runners.foreach_env_runner(
            lambda runner: (runner.sample(num_episodes=2), runner.get_metrics()), local_env_runner=False
        )
        algorithm.metrics.aggregate([metrics for _, metrics in played], key=("evaluation", "env_runners"))
        return {"returns": [episode.get_return() for episode in played[0][0]]}, 8, 12

    config = small(Pair, new=True)
    config.evaluation(evaluation_interval=1, evaluation_num_env_runners=1, custom_evaluation_function=evaluate)

    evaluation = result_of(config)["evaluation"]

    assert evaluation["returns"] == [8.0, 8.0] and evaluation["env_runners"]["num_env_steps_sampled"] == 8


def test_record_env_records_evaluation_episodes(tmp_path):
    changes = {"record_env": str(tmp_path / "videos")}

    train(small().evaluation(evaluation_interval=1, evaluation_num_episodes=2, evaluation_config=changes))

    videos = [[frame.mean() for frame in frames(path)] for path in (tmp_path / "videos").glob("*.mp4")]
    assert videos == [pytest.approx([0, 40, 80, 120], abs=4)] * 2


def test_evaluation_keeps_lifetime_counts():
    config = small(new=True).evaluation(evaluation_interval=1, evaluation_duration=2)
    result = train(config, 2)[1][-1]

    evaluated = result["evaluation"]["env_runners"]
    assert (evaluated["num_episodes_lifetime"], evaluated["num_env_steps_sampled_lifetime"]) == (4, 12)
