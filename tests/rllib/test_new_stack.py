"""The new API stack's members, each used in a running callback."""

import copy
import math
from pathlib import Path

import numpy as np
import pytest
from rllib.kit import Pair, Steps, at, result_of, seen, small, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import frames, same_weights

from rollscope.rllib import MetricsLogger, NotSupportedError, RLlibCallback
from rollscope.rllib.models import rl_module


@pytest.mark.parametrize(
    ("look", "expected"),
    [
        (lambda e: (len(e), e.env_steps(), e.agent_steps(), e.get_return()), (3, 3, 3, 6.0)),
        (lambda e: (e.is_done, e.is_terminated, e.is_truncated), (True, True, False)),
        (lambda e: np.ravel(e.get_observations(slice(-2, None))).tolist(), [2, 3]),
        (lambda e: (e.get_rewards(), e.get_rewards([0, -1]), e.get_rewards(7, fill=-1.0)), ([1, 2, 3], [1, 3], -1)),
        (lambda e: (e.get_infos(0), e.infos[-1], len(e.get_actions())), ({"t": 0}, {"t": 3}, 3)),
        (lambda e: len(e.get_extra_model_outputs("vf_preds")), 3),
        (lambda e: copy.deepcopy(e).get_return(), 6.0),
    ],
)
def test_member_at_the_end(look, expected):
    assert at("on_episode_end", look)[0] == expected


def test_id_custom_data_and_timestep_data_last_across_cuts():
    def look(episode):
        episode.add_temporary_timestep_data("t", episode.t)
        episode.custom_data.setdefault("ids", set()).add(episode.id_)
        return len(episode), list(episode.get_temporary_timestep_data("t")), len(episode.custom_data["ids"])

    assert at("on_episode_step", look, batch=2, iterations=2)[2:] == [(1, [1, 2, 3], 1), (1, [1], 1)]


def test_multi_agent_chunks_after_a_cut():
    def look(episode, prev_episode_chunks, **_):
        return [
            (len(each), each.agent_steps(), each.get_return(), each.get_rewards(), each.is_done, each.module_for("b"))
            for each in (*prev_episode_chunks, episode)
        ], {agent: chunk.get_return() for agent, chunk in episode.agent_episodes.items()}

    (chunks, returns), *_ = seen("on_episode_end", look, small(Pair, batch=3, new=True), 2)

    assert chunks == [
        (3, 5, 7.0, {"a": [1, 1, 1], "b": [2, 2]}, False, "default_policy"),
        (1, 1, 1.0, {"a": [1]}, True, "default_policy"),
    ]
    assert returns == {"a": 1.0}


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


def test_rewards_can_be_edited_across_cuts_and_nothing_else_can():
    def shape(episode, **_):
        episode.rewards[-1] = 10 * episode.get_rewards(-1)

    config = small(new=True, batch=2).callbacks(on_episode_step=shape).training(gamma=0.0, vf_clip_param=1e9, lr=0.0)
    algorithm, results = train(config, 2)

    values = [float(algorithm.get_policy().forward([[t]], None)[1][0]) for t in (2, 0)]
    errors = np.array([30, 10]) - values
    assert results[1]["learners"]["default_policy"]["vf_loss"] == pytest.approx(np.mean(errors**2), rel=1e-4)
    assert results[1]["env_runners"]["episode_return_mean"] == 60
    with pytest.raises(NotSupportedError, match="editing a running episode"):
        at("on_episode_step", lambda episode: episode.set_actions(new_data=0, at_indices=-1))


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


def test_peek_finds_the_built_in_counts():
    key = "num_env_steps_sampled_lifetime"

    assert seen(
        "on_train_result", lambda metrics_logger, **_: metrics_logger.peek(("env_runners", key)), small(new=True), 2
    ) == [6, 12]
    assert seen("on_episode_end", lambda metrics_logger, **_: metrics_logger.peek(key), small(new=True), 2) == [
        0,
        0,
        6,
        6,
    ]


def test_a_custom_evaluation_may_return_what_the_logger_reduced():
    def evaluate(algorithm, group):
        sampled = group.foreach_env_runner(lambda runner: (runner.sample(num_episodes=2), runner.get_metrics())[1])
        algorithm.metrics.merge_and_log_n_dicts(sampled, key=("evaluation", "env_runners"))
        return algorithm.metrics.reduce(key=("evaluation", "env_runners")), 6, 6

    result = result_of(small(new=True).evaluation(evaluation_interval=1, custom_evaluation_function=evaluate))

    assert (
        result["evaluation"]["env_runners"]["episode_return_mean"] == result["evaluation"]["episode_return_mean"] == 6
    )


def test_weights_move_through_get_state_and_set_state():
    source, target = (train(small(new=True).debugging(seed=seed))[0] for seed in (1, 2))

    target.set_state(source.get_state())

    assert same_weights(*(each.get_module().get_state() for each in (source, target)))
    with pytest.raises(AttributeError, match=r"does not support PPO\.local_replay_buffer"):
        source.local_replay_buffer  # noqa: B018


def logged(iterations=2, **options):
    """Log 1, 2 and 3 in the first iteration, 4 in the second, and nothing after."""
    values = iter([1, 2, 3, 4])

    def log(episode, metrics_logger, **_):
        if (value := next(values, None)) is not None:
            metrics_logger.log_value("x", value, **options)

    _, results = train(small(batch=3, new=True).callbacks(on_episode_step=log), iterations)
    return [result["env_runners"]["x"] for result in results]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"reduce": "mean"}, [2, 4, math.nan]),
        ({"reduce": "min"}, [1, 4, math.nan]),
        ({"reduce": "max"}, [3, 4, math.nan]),
        ({"reduce": "sum", "clear_on_reduce": True}, [6, 4, math.nan]),
        ({"reduce": "sum", "clear_on_reduce": False}, [6, 10, 10]),
        ({"reduce": "lifetime_sum"}, [6, 10, 10]),
        ({"window": 2}, [2.5, 3.5, math.nan]),
        ({"window": 2, "clear_on_reduce": True}, [2.5, 4, math.nan]),
        ({"reduce": "ema", "ema_coeff": 0.5}, [2.25, 3.125, 3.125]),
        ({}, [1.0299, 1.059601, 1.059601]),
    ],
)
def test_reduction(options, expected):
    assert logged(3, **options) == pytest.approx(expected, nan_ok=True)


def test_items_lists_and_percentiles():
    assert logged(3, reduce=None) == logged(3, reduce="item_series") == [[1, 2, 3], [4], []]
    assert logged(3, reduce="item") == [3, 4, None]
    assert logged(1, reduce="percentiles", percentiles=[50, 100]) == [{50: 2, 100: 3}]


@pytest.mark.parametrize(
    "options", [{"reduce": "median"}, {"reduce": "ema", "window": 3}, {"reduce": "mean", "ema_coeff": 0.1}]
)
def test_options_that_make_no_sense_are_refused(options):
    with pytest.raises(ValueError, match="reduce="):
        MetricsLogger().log_value("x", 1, **options)


def test_log_dict_log_time_and_peek():
    class Logging(RLlibCallback):
        def on_episode_end(self, *, episode, metrics_logger, **_):
            with metrics_logger.log_time("timed"):
                metrics_logger.log_dict({"a": {"b": len(episode)}, "c/d": 1}, key="tree")
            metrics_logger.log_value("peeked", metrics_logger.peek("tree"), reduce="item")
            metrics_logger.log_value("absent", metrics_logger.peek("nothing", default=7), reduce="item")
            with pytest.raises(KeyError):
                metrics_logger.peek("nothing")

        def on_train_result(self, *, metrics_logger, result, **_):
            metrics_logger.log_value("later", result["training_iteration"], reduce="max")

    _, (first, second) = train(small(Steps, Logging), 2)

    section = first["env_runners"]
    assert section["tree"] == section["peeked"] == {"a": {"b": 3}, "c/d": 1} and section["absent"] == 7
    assert 0 < section["timed"] < math.inf
    assert "later" not in first and second["later"] == 1


@pytest.mark.slow
def test_mean_over_workers_weighs_every_value_alike():
    def log(env_runner, metrics_logger, **_):
        for value in {1: [1, 1, 1, 1], 2: [4]}[env_runner.worker_index]:
            metrics_logger.log_value("x", value, reduce="mean")

    assert result_of(small(workers=2).callbacks(on_sample_end=log))["env_runners"]["x"] == 1.6


def test_arrays_become_files_and_show_in_tensorboard():
    def log(metrics_logger, **_):
        video = np.arange(0, 200, 50, np.uint8).reshape(1, 4, 1, 1, 1) * np.ones((3, 16, 24), np.uint8)
        metrics_logger.log_value("clip", video, reduce=None)
        metrics_logger.log_value("still", video[0, 1], reduce="item")
        metrics_logger.log_value("sheet", video[0, :2])

    algorithm, _ = train(small(batch=3).callbacks(on_episode_end=log))

    folder = Path(algorithm.logdir)
    (clip,) = folder.rglob("*.mp4")
    assert [frame.mean() for frame in frames(clip)] == pytest.approx([0, 50, 100, 150], abs=4)
    assert len(list(folder.rglob("*.png"))) == 3
    tags = EventAccumulator(str(folder)).Reload().Tags()
    assert set(tags["images"]) == {f"ray/tune/env_runners/{name}" for name in ("clip", "still", "sheet", "sheet/2")}
    assert "ray/tune/env_runners/episode_return_mean" in tags["scalars"]


def test_steps_and_returns_by_agent_and_module():
    section = result_of(small(Pair, batch=3, new=True), 2)["env_runners"]

    assert section["num_agent_steps_sampled"] == {"a": 3, "b": 2}
    assert section["num_agent_steps_sampled_lifetime"] == {"a": 6, "b": 4}
    assert (section["agent_steps"], section["module_episode_returns_mean"]) == ({"a": 4, "b": 2}, {"default_policy": 8})


def test_a_state_of_many_parts_keeps_its_order():
    assert rl_module.state_as_list(rl_module.state_as_dict(list(range(12)))) == list(range(12))
