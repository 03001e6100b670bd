"""What a callback saves comes back equal, and nothing else of it is recorded."""

import dataclasses
import datetime
import decimal
import enum
import math
import random
import threading
import types
from collections import OrderedDict, defaultdict, deque
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from toys import Counter, config, kept, lines, told, train

import rollscope as rs


class Phase(enum.Enum):
    EASY, HARD = 1, 2


class Point(NamedTuple):
    x: int
    y: float


@dataclasses.dataclass
class Stage:
    level: int
    phase: Phase


class Keeper(rs.Callback):
    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return self.state or {}

    def load_state_dict(self, state):
        self.state = state


def restored(state):
    train(config(Counter, Keeper(state)))
    again = Keeper()
    rs.Trainer.resume(config(Counter, again)).close()
    return again.state


def test_plain_values_come_back_equal_and_of_the_same_type():
    state = {
        (1, 2): {(3, "a"): None, frozenset({1}): b"\xff"},
        7: [-math.inf, 2**200, 1 + 2j, decimal.Decimal("0.1"), range(3), "\udcff", Path("a")],
        "$odd": {"$set": 1},
        "when": (datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC), datetime.timedelta(1, 2, 3)),
        "window": deque([1.5], 4),
        "tally": defaultdict(list, a=[1]),
        "order": OrderedDict(b=1, a=2),
        "own": [Point(1, 2.5), Stage(3, Phase.HARD), types.SimpleNamespace(a={1})],
        "stamp": np.datetime64("2020-01-02"),
    }

    again = restored(state)

    assert again == state and repr(again) == repr(state)


def test_arrays_tensors_and_generators_come_back_equal():
    arrays = [np.arange(6).reshape(2, 3).T, np.zeros((0, 3)), np.array(["a", "bc"]), np.array([1j]), np.array(2.5)]
    arrays += [np.array(["2020-01"], "datetime64[M]"), np.array([None, (1, 2)], object)]
    tensors = [torch.ones(2, requires_grad=True), torch.tensor([1.5]).bfloat16(), torch.tensor(True)]
    generators = [np.random.default_rng(1), np.random.RandomState(2), random.Random(3)]

    again = restored({"arrays": arrays, "tensors": tensors, "generators": generators})

    for ours, theirs in zip(again["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert [(t.dtype, t.tolist()) for t in again["tensors"]] == [(t.dtype, t.tolist()) for t in tensors]
    assert [each.random() for each in again["generators"]] == [each.random() for each in generators]


def test_what_cannot_be_saved_is_refused_at_start_up():
    with pytest.raises(rs.ConfigError, match=r"Keeper\.state_dict\(\)\['lock'\] cannot be saved"):
        rs.Trainer(config(Counter, Keeper({"level": 1, "lock": [threading.Lock()]})))

    assert not Path("run").exists()


def test_a_key_that_cannot_be_an_attribute_needs_its_own_loading():
    class Table(rs.Callback):
        def state_dict(self):
            return {(0, 1): 2}

    with pytest.raises(rs.ConfigError, match="needs its own load_state_dict"):
        rs.Trainer(config(Counter, Table()))


def test_a_state_that_later_cannot_be_saved_is_an_error_that_costs_no_weights():
    keeper = Keeper({"level": 1})
    with rs.Trainer(config(Counter, keeper)) as trainer:
        keeper.state["lock"] = threading.Lock()
        with pytest.raises(rs.CheckpointError, match="'lock'") as caught:
            trainer.train()

    assert kept() == [1] and "are saved in" in told(caught.value)


def test_the_state_of_a_callback_that_a_resume_leaves_out_waits_for_it():
    train(config(Counter, Keeper({"seen": np.arange(3)}), checkpoint={"keep": 1}))
    with rs.Trainer.resume("run", callbacks=[]) as trainer:
        trainer.train()
    again = Keeper()
    rs.Trainer.resume("run", callbacks=[again]).close()

    assert kept() == [2] and again.state["seen"].tolist() == [0, 1, 2]


def test_a_renamed_callback_does_not_start_afresh_in_silence():
    train(config(Counter, Keeper({"level": 3})))

    with pytest.raises(rs.CheckpointError, match="state for Keeper, and none for Renamed"):
        rs.Trainer.resume("run", callbacks=[type("Renamed", (Keeper,), {})()])


class Tally(rs.Callback):
    count = 0

    def on_episode_end(self):
        self.count += 1

    def state_dict(self):
        return {"count": self.count}


def test_saving_an_attribute_that_only_workers_change_is_refused_with_the_way_to_do_it():
    class KeptUpToDate(Tally):
        def on_train_result(self, result):
            self.count = result["episodes"]

    with pytest.raises(rs.ConfigError, match=r"Tally\.count is saved by state_dict.*result\.episodes"):
        train(config(Counter, Tally(), rollout={"workers": 1}))

    assert train(config(Counter, KeptUpToDate(), rollout={"workers": 1}, run_dir="other"), 2)[-1]["episodes"] == 4


DEFAULT_SCALE = 1.0


class Bonus(rs.Callback):
    def __init__(self):
        self.scale = DEFAULT_SCALE
        self.weights = {"a": 1}
        self.made_in = f"process-{random.random()}"

    def on_episode_end(self, episode):
        self.last_note = "set-by-a-hook"
        episode.log("scale", self.scale * self.weights["a"])


def test_what_the_user_set_on_a_callback_is_resumed_and_what_its_own_code_set_is_not_recorded():
    bonus = Bonus()
    bonus.scale = 7.0
    bonus.weights["a"] = 2
    train(config(Counter, bonus, run_dir="earlier"))
    train(config(Counter, bonus))

    with rs.Trainer.resume("run", callbacks=[{**rs.load_run("run").settings["callbacks"][0], "class": Bonus}]) as again:
        again.train()

    assert [line["train/scale/mean"] for line in lines("run/metrics.jsonl")] == [14, 14]
    assert rs.load_run("run").settings["callbacks"][0]["$attributes"].keys() == {"scale", "weights"}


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


def test_evaluating_without_a_callback_that_sets_the_env_up_is_refused():
    train(config(Counter, SetsLength(9), Keeper()))

    with pytest.raises(rs.ConfigError, match=r"cannot be made again: SetsLength\(\.\.\.\)\. .*callbacks=\[\]"):
        rs.evaluate("run")
    assert rs.evaluate("run", callbacks=[SetsLength(9)])["eval/length/mean"] == 9
    assert rs.evaluate("run", callbacks=[])["eval/length/mean"] == 5


@pytest.mark.parametrize(
    "flags", [[True], np.array([True]), {"inner": [True]}, types.SimpleNamespace(inner=[True])], ids=repr
)
def test_a_flag_is_rearmed_inside_any_container_and_the_callback_keeps_its_class(flags):
    def holder(flags):
        return flags["inner"] if isinstance(flags, dict) else getattr(flags, "inner", flags)

    class Rearm(rs.Callback):
        def on_episode_end(self, episode):
            episode.log("fired", holder(self.flags)[0])
            holder(self.flags)[0] = False

        def on_train_result(self):
            assert type(self) is Rearm
            holder(self.flags)[0] = True

    callback = Rearm()
    callback.flags = flags
    results = train(config(Counter, callback, steps=15, rollout={"workers": 1}), 3)

    assert [result["train/fired/sum"] for result in results] == [1, 1, 1] and callback.flags is flags
    assert "__getattribute__" not in vars(rs.Callback)
