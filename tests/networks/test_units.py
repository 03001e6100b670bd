"""Learning does not depend on a feature's unit, offset or dtype, and exploration starts inside the bounds."""

import numpy as np
import pytest
from gymnasium import spaces
from networks.helpers import showing
from toys import Collect, Counter, config, train, vector

import rollscope as rs
from rollscope.spaces import ActionCodec


def cue_env(offset, unit, dtype):
    """Return an env that shows `offset + unit * cue`, and pays for repeating the cue."""
    space = spaces.Box(-np.inf, np.inf, (1,), dtype)
    return showing(space, lambda cue: np.array([offset + unit * cue], dtype))


@pytest.mark.parametrize(
    ("offset", "unit", "dtype"),
    [
        (0, 1, "float32"),
        (0, 1e-6, "float32"),
        (0, 1e-12, "float32"),
        (1e9, 1e9, "float32"),
        (1.7e9, 10, "float64"),
        (1_700_000_000_000, 1, "int64"),
        (1_700_000_000, 1, "int32"),
    ],
)
def test_the_first_batch_is_learnt_from_in_any_unit(offset, unit, dtype):
    train(config(cue_env(offset, unit, dtype), steps=256, model={}, ppo={"epochs": 10}))

    observations = [np.array([offset + unit * cue], dtype) for cue in (0, 1)]
    assert rs.load_policy("run").actor().batch(observations) == [0, 1]


def test_hooks_see_a_float64_observation_whole():
    seen = Collect()

    train(config(cue_env(offset=1.7e9, unit=0.001, dtype="float64"), seen, steps=20))

    assert set(seen.batches[0].obs[:, 0]) == {1.7e9, 1.7e9 + 0.001}


def test_a_float64_number_beyond_float32_is_refused():
    with pytest.raises(rs.EnvError, match="beyond float32"):
        train(config(cue_env(offset=1e200, unit=1, dtype="float64")))


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (300, np.inf, np.float32),
        (-np.inf, -300, np.float32),
        (0, np.inf, np.float32),
        (1e9, np.inf, np.float32),
        (50, np.inf, np.int64),
    ],
)
def test_an_action_with_one_bound_starts_inside_it(low, high, dtype):
    class Oven(Counter):
        action_space = spaces.Box(low, high, (1,), dtype)

    seen = Collect()

    train(config(Oven, seen, steps=200))

    sent = seen.batches[0].actions[:, 0]
    assert ((low <= sent) & (sent <= high)).all()
    is_strictly_inside = (low < sent) & (sent < high)
    assert is_strictly_inside.mean() > 0.6


def test_only_a_lone_bound_near_or_past_zero_moves_an_action():
    space = spaces.Box(vector(300, -np.inf, -1000, -np.inf, 2), vector(np.inf, 0, np.inf, np.inf, 4))

    assert ActionCodec(space).to_sent(np.zeros((1, 5))).tolist() == [[301, -1, 0, 0, 3]]
    assert ActionCodec(space, shift=False).to_sent(np.zeros((1, 5))).tolist() == [[300, 0, 0, 0, 3]]
