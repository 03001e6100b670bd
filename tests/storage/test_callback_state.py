"""What a callback returns from `state_dict` comes back equal, or is refused."""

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
from toys import Counter, config, kept, told, train

import rollscope as rs


class Phase(enum.Enum):
    EASY = 1
    HARD = 2


class Point(NamedTuple):
    x: int
    y: float


@dataclasses.dataclass
class Lesson:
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
    """Save a state in a run, and return what a resume gives back."""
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
        "own": [Point(1, 2.5), Lesson(3, Phase.HARD), types.SimpleNamespace(a={1})],
        "stamp": np.datetime64("2020-01-02"),
    }

    again = restored(state)

    assert again == state
    assert repr(again) == repr(state)


def test_arrays_come_back_equal():
    arrays = [
        np.arange(6).reshape(2, 3).T,
        np.zeros((0, 3)),
        np.array(["a", "bc"]),
        np.array([1j]),
        np.array(2.5),
        np.array(["2020-01"], "datetime64[M]"),
        np.array([None, (1, 2)], object),
    ]

    again = restored({"arrays": arrays})

    for loaded, original in zip(again["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(loaded, original, strict=True)


@pytest.mark.slow
def test_tensors_come_back_equal():
    import torch

    tensors = [torch.ones(2, requires_grad=True), torch.tensor([1.5]).bfloat16(), torch.tensor(True)]

    again = restored({"tensors": tensors})

    for loaded, original in zip(again["tensors"], tensors, strict=True):
        assert loaded.dtype == original.dtype
        assert loaded.tolist() == original.tolist()


def test_random_generators_go_on_where_they_were():
    generators = [np.random.default_rng(1), np.random.RandomState(2), random.Random(3)]

    again = restored({"generators": generators})

    assert [loaded.random() for loaded in again["generators"]] == [original.random() for original in generators]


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

    assert kept() == [1]
    assert "are saved in" in told(caught.value)


def test_the_state_of_a_callback_that_a_resume_leaves_out_waits_for_it():
    train(config(Counter, Keeper({"seen": np.arange(3)}), checkpoint={"keep": 1}))
    with rs.Trainer.resume("run", callbacks=[]) as trainer:
        trainer.train()
    again = Keeper()
    rs.Trainer.resume("run", callbacks=[again]).close()

    assert kept() == [2]
    assert again.state["seen"].tolist() == [0, 1, 2]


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


@pytest.mark.slow
def test_saving_an_attribute_that_only_workers_change_is_refused_with_the_way_to_do_it():
    with pytest.raises(rs.ConfigError, match=r"Tally\.count is saved by state_dict.*result\.episodes"):
        train(config(Counter, Tally(), rollout={"workers": 1}))


@pytest.mark.slow
def test_an_attribute_that_workers_change_can_be_saved_if_the_trainer_sets_it_too():
    class KeptUpToDate(Tally):
        def on_train_result(self, result):
            self.count = result["episodes"]

    results = train(config(Counter, KeptUpToDate(), rollout={"workers": 1}), 2)

    assert results[-1]["episodes"] == 4
