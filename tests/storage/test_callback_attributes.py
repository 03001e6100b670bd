"""A callback's attributes: which of them a run records, and how they reach workers."""

import random
import types

import numpy as np
import pytest
from toys import Counter, config, lines, train

import rollscope as rs


class Bonus(rs.Callback):
    def __init__(self):
        self.scale = 1.0
        self.weights = {"a": 1}
        self.made_in = f"process-{random.random()}"

    def on_episode_end(self, episode):
        self.last_note = "set-by-a-hook"
        episode.log("scale", self.scale * self.weights["a"])


def recorded_callback():
    return rs.load_run("run").settings["callbacks"][0]


@pytest.fixture
def run_with_changed_bonus():
    """Make ./run with a `Bonus` that the user has changed, and whose hooks have already run in an earlier run."""
    bonus = Bonus()
    bonus.scale = 7.0
    bonus.weights["a"] = 2
    train(config(Counter, bonus, run_dir="earlier"))
    train(config(Counter, bonus))


def test_what_the_user_set_on_a_callback_is_resumed(run_with_changed_bonus):
    with rs.Trainer.resume("run", callbacks=[{**recorded_callback(), "class": Bonus}]) as trainer:
        trainer.train()

    assert [line["train/scale/mean"] for line in lines("run/metrics.jsonl")] == [14, 14]
    assert recorded_callback()["$attributes"].keys() == {"scale", "weights"}


def test_what_a_callbacks_own_code_set_is_not_recorded(run_with_changed_bonus):
    assert recorded_callback()["$attributes"].keys() == {"scale", "weights"}


def test_an_attribute_that_cannot_be_recorded_is_asked_for_again():
    bonus = Bonus()
    bonus.shape = lambda reward: reward
    train(config(Counter, bonus))

    with pytest.raises(rs.ConfigError, match=r"callbacks\.\$attributes\.shape"):
        rs.Trainer.resume("run")


class SetsLength(rs.Callback):
    def __init__(self, length):
        self.length = length

    def on_env_created(self, env):
        env.length = self.length


class Notes(rs.Callback):
    """Cannot be made again either, as it takes an argument, but has no hook beside the env."""

    def __init__(self, text):
        self.text = text


def test_evaluating_without_a_callback_that_sets_the_env_up_is_refused():
    train(config(Counter, SetsLength(9), Notes("not needed")))

    with pytest.raises(rs.ConfigError, match=r"cannot be made again: SetsLength\(\.\.\.\)\. .*callbacks=\[\]"):
        rs.evaluate("run")


def test_an_evaluation_may_be_given_that_callback_again_or_told_to_do_without():
    train(config(Counter, SetsLength(9), Notes("not needed")))

    assert rs.evaluate("run", callbacks=[SetsLength(9)])["eval/length/mean"] == 9
    assert rs.evaluate("run", callbacks=[])["eval/length/mean"] == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    "container", [[True], np.array([True]), {"inner": [True]}, types.SimpleNamespace(inner=[True])], ids=repr
)
def test_a_flag_is_rearmed_inside_any_container_and_the_callback_keeps_its_class(container):
    def flags_in(container):
        if isinstance(container, dict):
            return container["inner"]
        return getattr(container, "inner", container)

    class Rearm(rs.Callback):
        def on_episode_end(self, episode):
            episode.log("fired", flags_in(self.container)[0])
            flags_in(self.container)[0] = False

        def on_train_result(self):
            assert type(self) is Rearm
            flags_in(self.container)[0] = True

    callback = Rearm()
    callback.container = container
    results = train(config(Counter, callback, steps=15, rollout={"workers": 1}), 3)

    assert [result["train/fired/sum"] for result in results] == [1, 1, 1]
    assert callback.container is container
    assert "__getattribute__" not in vars(rs.Callback)
