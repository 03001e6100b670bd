"""Exact metrics, in the result, the logs and TensorBoard."""

import math

import numpy as np
import pytest
from toys import Counter, Walk, config, lines, tensorboard, train
from turn_based import Turns

import rollscope as rs

STATISTICS = ("mean", "min", "max", "std", "sum", "count")


def at_step(function):
    return type(
        "AtStep", (rs.Callback,), {"on_episode_step": lambda self, episode, metrics: function(episode, metrics)}
    )


def test_a_metric_has_no_keys_until_an_episode_ends():
    class Score(rs.Callback):
        def on_episode_end(self, episode):
            episode.log("score", 7)

    stop = {"metric": "train/score/mean", "at": 7}
    with rs.Trainer(config(Counter, Score(), env_config={"length": 25}, stop=stop)) as trainer:
        result = trainer.fit()

    logged = lines("run/metrics.jsonl")
    assert [line["episodes"] for line in logged] == [0, 0, 1]
    assert not [key for line in logged[:2] for key in line if key.startswith("train/")]
    assert (result["train/score/mean"], result["train/score/count"]) == (7, 1) and logged[2] == result
    assert [(event.step, event.value) for event in tensorboard().Scalars("train/score/mean")] == [(30, 7)]


def test_a_result_covers_its_own_iteration_and_smoothing_has_its_own_name():
    class Late(Counter):
        def step(self, action):
            late = self.episodes > 100
            self.t += 1
            over = self.t == (10 if late else 1)
            return np.zeros(1), float(late and over), over, False, {}

    second = train(config(Late, steps=100), 2)[1]

    assert [second[f"train/return/{name}"] for name in STATISTICS] == [1, 1, 1, 0, 10, 10]
    assert second["train/return/recent"] == 0.1
    assert [line["return"] for line in lines("run/episodes.jsonl")] == [0] * 100 + [1] * 10


def test_values_logged_in_one_step_are_all_kept():
    def log(episode, metrics):
        for value in (4, np.float32(8), False):
            metrics.log("x", value)
        metrics.log("total", [2, 3], reduce="sum")

    result = train(config(Counter, at_step(log), steps=1))[0]

    assert [result[f"train/x/{name}"] for name in STATISTICS] == pytest.approx([4, 0, 8, np.std([4, 8, 0]), 12, 3])
    assert result["train/total"] == 5


def test_an_episode_folds_its_values_across_cuts():
    def log(episode, metrics):
        for reduce in ("mean", "sum", "min", "max", "last"):
            episode.log(reduce, (3, 9, 1, 5, 2)[episode.length - 1], reduce)
        episode.log("a", {"b": {"c": episode.length}, "d": np.array([0, 2])})

    result = train(config(Counter, at_step(log), steps=2), 3)[-1]

    expected = {"mean": 4, "sum": 20, "min": 1, "max": 9, "last": 2, "a/b/c": 3, "a/d": 1}
    assert {name: result[f"train/{name}/mean"] for name in expected} == expected
    assert lines("run/episodes.jsonl")[0]["metrics"] == result.episodes[0]["metrics"] == expected


def test_statistics_equal_numpys_on_the_logged_episodes():
    result = train(config(Walk, envs=4, steps=240))[0]

    returns = np.array([line["return"] for line in lines("run/episodes.jsonl")])
    expected = [getattr(np, name)(returns) for name in STATISTICS[:-1]] + [40]
    assert [result[f"train/return/{name}"] for name in STATISTICS] == pytest.approx(expected, rel=1e-12)


def test_nan_is_left_out_with_one_warning_and_the_logs_stay_strict():
    class Odd(rs.Callback):
        def on_episode_step(self, episode):
            episode.log("x", math.nan if episode.length == 2 else episode.length)

        def on_train_result(self, result):
            result.update(nan=math.nan, nested={"n": np.float32(2)}, text="hi", array=np.array([1, math.inf]))

    with pytest.warns(rs.RollscopeWarning, match="'x' was given NaN") as warned:
        results = train(config(Counter, Odd()), 2)

    logged = lines("run/metrics.jsonl")[0]
    assert len(warned) == 1 and results[0]["train/x/mean"] == 13 / 4
    assert "nan" not in logged and (logged["nested/n"], logged["text"], logged["array"]) == (2, "hi", [1, None])


@pytest.mark.parametrize(
    ("log", "error", "message"),
    [
        (lambda e, m: e.log("x", "high"), TypeError, "'x' must be a number"),
        (lambda e, m: e.log("x", 1, "avg"), ValueError, "no reduce='avg'"),
        (lambda e, m: e.log("x", 1, ("mean", "sum")[e.length % 2]), ValueError, "Use two names"),
        (lambda e, m: m.log("return", 1), ValueError, "another name"),
    ],
)
def test_a_bad_call_to_log_is_explained(log, error, message):
    with pytest.raises(error, match=message):
        train(config(Counter, at_step(log)))


def test_a_misspelt_result_key_suggests_the_nearest():
    with pytest.raises(KeyError, match="Did you mean 'train/return/mean'"):
        train(config(Counter))[0]["train/retrun/mean"]


def test_info_keys_are_logged_without_a_callback():
    class Nested(Counter):
        def step(self, action):
            *rest, info = super().step(action)
            return *rest, {**info, "till": {"cash": 10}, **({"won": True} if self.t == 5 else {})}

    keys = {"t": "max", "till/cash": "sum", "won": "mean", "til/cash": "mean"}
    with pytest.warns(rs.RollscopeWarning, match="'til/cash'.*Did you mean 'till/cash'"):
        result = train(config(Nested, metrics={"info_keys": keys}))[0]

    assert [result[f"train/{key}/mean"] for key in list(keys)[:3]] == [5, 50, 1]


def test_tensorboard_reads_scalars_histograms_and_images_on_the_env_step_axis():
    def log(episode, metrics):
        metrics.histogram("t?", episode.length)
        if episode.length == 5:
            metrics.image("map", np.eye(4, 6))

    train(config(Counter, at_step(log), steps=5), 2)

    board = tensorboard()
    assert [(event.step, event.value) for event in board.Scalars("train/return/mean")] == [(5, 15), (10, 15)]
    histogram = board.Histograms("train/t?")[1].histogram_value
    assert (histogram.min, histogram.max, histogram.num, histogram.sum, sum(histogram.bucket)) == (1, 5, 5, 15, 5)
    assert [(image.step, image.height, image.width) for image in board.Images("train/map")] == [(5, 4, 6), (10, 4, 6)]


def test_what_on_train_result_logs_belongs_to_its_iteration_and_later_images_are_saved():
    class Late(rs.Callback):
        def on_sample_end(self, metrics):
            metrics.log("both", 0)

        def on_train_result(self, trainer, result):
            trainer.metrics.log("both", result["iteration"])
            trainer.metrics.image("map", np.zeros((8, 8, 3), np.uint8))

        def on_trainer_close(self, trainer):
            trainer.metrics.image("last", np.zeros((8, 8, 3), np.uint8))

    train(config(Counter, Late), 2)

    assert [(line["train/both/mean"], line["train/both/count"]) for line in lines("run/metrics.jsonl")] == [
        (0.5, 2),
        (1, 2),
    ]
    saved = [(line["iteration"], line["key"]) for line in lines("run/media.jsonl")]
    assert saved == [(1, "train/map"), (2, "train/map"), (2, "train/last")]


def test_a_huge_value_is_left_out_even_where_no_other_is():
    log = at_step(lambda episode, metrics: metrics.log("x", 1e200 if episode.length == 1 else 2))

    with pytest.warns(rs.RollscopeWarning, match="beyond 1e150"):
        (result,) = train(config(Counter, log, steps=5))

    assert (result["train/x/mean"], result["train/x/dropped"]) == (2, 1)


def test_a_metric_cannot_overwrite_the_return_of_a_policy():
    log = at_step(lambda episode, metrics: episode.log("policy/default/return", -7))

    with pytest.warns(rs.RollscopeWarning, match="shown as 'logged/policy/default/return'"):
        (result,) = train(config(Turns, log, steps=3))

    assert result["train/policy/default/return/mean"] == (1.5 - 1) / 2
    assert result["train/logged/policy/default/return/mean"] == -7
