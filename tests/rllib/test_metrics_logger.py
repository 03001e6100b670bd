"""`metrics_logger`, and the new API stack's own result keys."""

import math
from pathlib import Path

import numpy as np
import pytest
from rllib.kit import Pair, Steps, result_of, seen, small, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import frames

from rollscope.rllib import MetricsLogger, RLlibCallback


def test_peek_finds_the_built_in_counts_in_the_algorithm():
    def look(metrics_logger, **_):
        return metrics_logger.peek(("env_runners", "num_env_steps_sampled_lifetime"))

    assert seen("on_train_result", look, small(new=True), 2) == [6, 12]


def test_peek_finds_the_built_in_counts_in_a_runner():
    def look(metrics_logger, **_):
        return metrics_logger.peek("num_env_steps_sampled_lifetime")

    assert seen("on_episode_end", look, small(new=True), 2) == [0, 0, 6, 6]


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


@pytest.mark.parametrize("reduce", [None, "item_series"])
def test_a_series_lists_each_iterations_values(reduce):
    assert logged(3, reduce=reduce) == [[1, 2, 3], [4], []]


def test_an_item_is_the_iterations_last_value():
    assert logged(3, reduce="item") == [3, 4, None]


def test_percentiles():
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


def test_the_new_stack_reports_a_single_agents_return_and_the_steps_trained():
    result = result_of(small(new=True), 2)

    assert result["env_runners"]["agent_episode_return_mean"] == {"default_agent": 6}
    assert result["learners"]["__all_modules__"]["num_env_steps_trained"] == 6
