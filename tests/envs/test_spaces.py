"""Nested spaces: storing their values, and describing them in JSON."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from toys import BOX, Collect, Counter, config, train

from rollscope.spaces import from_json, leaves, to_json

NESTED = spaces.Dict(
    place=spaces.Box(-np.inf, np.array([[1.0, 2.0]]), dtype=np.float64),
    parts=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2, 3]], start=[[4, 0]])]),
    flags=spaces.MultiBinary([2, 2]),
    scalar=spaces.Box(0, 9, (), np.int16),
)
KEYS_THAT_ARE_NOT_TEXT = spaces.Dict([(np.int64(3), BOX), (("a", 1), BOX)])


class RandomNested(Counter):
    """Each episode is one step long."""

    observation_space = NESTED

    def reset(self, **arguments):
        return NESTED.sample(), {}

    def step(self, action):
        return NESTED.sample(), 0.0, True, False, {}


def field_at(path, value):
    for key in path:
        value = value[key]
    return value


def test_nested_observations_are_stored_and_given_back_whole():
    seen = Collect()

    train(config(RandomNested, seen))

    for path, space in leaves(NESTED):
        stored = field_at(path, seen.batches[0].obs)
        given = [field_at(path, episode.history().obs[0]) for episode in seen.episodes]
        assert stored.dtype == space.dtype
        np.testing.assert_allclose(stored, given, rtol=1e-6)


@pytest.mark.parametrize("space", [NESTED, KEYS_THAT_ARE_NOT_TEXT], ids=["nested", "odd keys"])
def test_a_space_survives_strict_json(space):
    text = json.dumps(to_json(space), allow_nan=False)

    assert from_json(json.loads(text)) == space
