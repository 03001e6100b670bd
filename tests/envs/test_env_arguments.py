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
        self.stock = stock
        self.others = others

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
    (result,) = train(config(env, envs=4, steps=100, env_config={"stock": stock}))

    assert result["train/length/min"] == 10
    assert result["train/length/max"] == 10
    assert stock[0] == 10


@dataclasses.dataclass
class Prices:
    history: list


def arguments_of_two_envs(**given):
    with rs.Trainer(config(Shop, envs=2, env_config={"stock": [10], **given})) as trainer:
        return trainer.for_each_env(lambda env: env.others)


def nested_arguments():
    shelf = [1]
    return {
        "nested": ({"shelf": shelf},),
        "alias": shelf,
        "counts": collections.defaultdict(list, a=[2]),
        "prices": Prices([3]),
        "names": types.SimpleNamespace(seen={4}),
    }


def test_a_change_deep_inside_one_envs_arguments_reaches_nothing_else():
    given = nested_arguments()
    one, other = arguments_of_two_envs(**given)

    one["alias"].append(0)
    one["counts"]["a"].append(0)
    one["prices"].history.append(0)
    one["names"].seen.add(0)

    assert other == nested_arguments()
    assert given == nested_arguments()


def test_a_list_that_is_given_twice_is_one_list_in_the_copy():
    arguments, _ = arguments_of_two_envs(**nested_arguments())

    arguments["alias"].append(0)

    assert arguments["nested"][0]["shelf"] == [1, 0]


def test_a_defaultdict_keeps_its_default():
    arguments, _ = arguments_of_two_envs(**nested_arguments())

    assert arguments["counts"]["new"] == []


def test_large_arrays_frames_and_other_objects_are_shared():
    data = [np.zeros(100_000), pd.DataFrame({"price": [1.0]}), queue.Queue()]

    for arguments in arguments_of_two_envs(data=data):
        assert arguments["data"] is not data
        assert all(got is given for got, given in zip(arguments["data"], data, strict=True))
