"""What the old API stack's hooks write into `custom_metrics`, `hist_data` and `media`."""

import math

import numpy as np
import pytest
from rllib.kit import Steps, result_of, small, train

import rollscope as rs
from rollscope.rllib import DefaultCallbacks


def metrics_after(write, section="custom_metrics", **options):
    """Run two episodes, numbered 1 and 2."""

    class Writer(DefaultCallbacks):
        count = 0

        def on_episode_end(self, *, episode, worker, **_):
            self.count += 1
            write(episode, self.count)

    return result_of(small(Steps, Writer, **options))[section]


def spread(name, low, mean, high):
    return {f"{name}_min": low, f"{name}_mean": mean, f"{name}_max": high}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (lambda e, n: n, spread("x", 1, 1.5, 2)),
        (lambda e, n: np.float32(n), spread("x", 1, 1.5, 2)),
        (lambda e, n: n == 1, spread("x", 0, 0.5, 1)),
        (lambda e, n: np.array([[n, 3 * n]]), spread("x", 1, 3, 6)),
        (lambda e, n: [3.0 * n] * n, spread("x", 3, 5, 6)),
        (lambda e, n: [n] * (n - 1), spread("x", 2, 2, 2)),
        (lambda e, n: [], {}),
        (lambda e, n: [[1], [n, 2]], spread("x", 1, 1.5, 2)),
        (lambda e, n: math.nan if n == 1 else 4, spread("x", 4, 4, 4)),
        (lambda e, n: {"a": {"b": n}, "c": [0, n]}, spread("x/a/b", 1, 1.5, 2) | spread("x/c", 0, 0.75, 2)),
        (lambda e, n: e.agent_rewards, spread("x/agent0/default_policy", 6, 6, 6)),
    ],
)
def test_kind_of_custom_metric(value, expected):
    assert metrics_after(lambda episode, n: episode.custom_metrics.update(x=value(episode, n))) == expected


def test_list_that_grows_during_the_episode():
    class Appender(DefaultCallbacks):
        def on_episode_step(self, *, episode, worker, **_):
            episode.custom_metrics.setdefault("t", []).append(episode.length)

    assert result_of(small(Steps, Appender, batch=2), 2)["custom_metrics"] == spread("t", 1, 2, 3)


def test_replaced_dict_with_text_keeps_its_numbers_and_names_the_rest_once():
    def write(episode, n):
        episode.custom_metrics = {"cash": n, "mood": "calm", "owner": None, "till/open": True}

    with pytest.warns(rs.RollscopeWarning, match="left out: mood, owner") as warnings:
        metrics = metrics_after(write)

    assert metrics == spread("cash", 1, 1.5, 2) | spread("till/open", 1, 1, 1) and len(warnings) == 1


def test_hist_data_of_numbers_and_of_dicts():
    def write(episode, n):
        episode.hist_data = {"plain": [n, n], "sales": [{"price": n, "item": "tea"}]}

    hist = metrics_after(write, "hist_stats")

    assert (hist["plain"], hist["sales/price"], hist["episode_lengths"]) == ([1, 1, 2, 2], [1, 2], [3, 3])
    assert hist["sales"][1] == {"price": 2, "item": "tea"}


def test_media_is_reported_once():
    class Noter(DefaultCallbacks):
        def on_episode_end(self, *, episode, worker, **_):
            episode.media["note"] = episode.length

    _, results = train(small(Steps, Noter, batch=2, length=4), 3)

    assert [result["episode_media"] for result in results] == [{}, {"note": [4]}, {}]
