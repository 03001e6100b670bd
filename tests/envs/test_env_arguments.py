"""What each env gets of `env_config`."""

import collections
import dataclasses
import queue
import types

import gymnasium
import numpy as np
import pandas as pd
import pytest
from toys import Counter, config, train

import rollscope as rs


class Shop(Counter):
    """Sells one item a step, from the list that it was given, and restocks at each reset."""

    def __init__(self, stock, **others):
        super().__init__()
        self.stock, self.others = stock, others

    def reset(self, *, seed=None, options=None):
        self.stock[0] = 10
        return super().reset(seed=seed)

    def step(self, action):
        self.stock[0] -= 1
        obs, reward, _, _, info = super().step(action)
        return obs, reward, self.stock[0] <= 0, False, info


@pytest.mark.parametrize("stock", [[10], {0: 10}, np.array([10])], ids=["list", "dict", "array"])
@pytest.mark.parametrize("env", [Shop, gymnasium.envs.registration.EnvSpec("Shop-v0", Shop)], ids=["class", "id"])
def test_envs_that_change_their_arguments_disturb_neither_each_other_nor_the_settings(env, stock):
    result = train(config(env, envs=4, steps=100, env_config={"stock": stock}))[0]

    assert (result["train/length/min"], result["train/length/max"], stock[0]) == (10, 10, 10)


@dataclasses.dataclass
class Prices:
    history: list


def arguments_of_two_envs(**given):
    with rs.Trainer(config(Shop, envs=2, env_config={"stock": [10], **given})) as trainer:
        return trainer.for_each_env(lambda env: env.others)


def test_nested_containers_are_copied_with_their_types_and_their_aliases():
    shelf = [1]
    given = {
        "nested": ({"shelf": shelf},),
        "alias": shelf,
        "counts": collections.defaultdict(list, a=[2]),
        "prices": Prices([3]),
        "names": types.SimpleNamespace(seen={4}),
    }

    one, other = arguments_of_two_envs(**given)
    one["alias"].append(0)
    one["counts"]["a"].append(0)
    one["prices"].history.append(0)
    one["names"].seen.add(0)

    assert one["nested"][0]["shelf"] == [1, 0] and one["counts"]["new"] == []
    assert other == given
    assert (shelf, other["counts"], other["prices"].history, other["names"].seen) == ([1], {"a": [2]}, [3], {4})


def test_large_arrays_frames_and_other_objects_are_shared():
    data = [np.zeros(100_000), pd.DataFrame({"price": [1.0]}), queue.Queue()]

    for arguments in arguments_of_two_envs(data=data):
        assert arguments["data"] is not data
        assert all(got is given for got, given in zip(arguments["data"], data, strict=True))
