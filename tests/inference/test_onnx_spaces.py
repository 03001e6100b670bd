"""For every algorithm, built-in network and kind of space, the file gives the actor's actions over whole episodes."""

import shutil
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from inference.kit import THREE, VECTOR, FilePlayer, Noise, assert_plays_as, trained, two_of
from policy_fixtures import cases

import rollscope as rs
from rollscope.spaces import Simplex

PUSH = spaces.Box(np.float32([-1, 10]), np.float32([3, 11]))
PICTURE = spaces.Box(0, 255, (13, 14, 3), np.uint8)
OBSERVATIONS = {
    "discrete": spaces.Discrete(5, start=-2),
    "multi_discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-3, 5]]),
    "multi_binary": spaces.MultiBinary([2, 3]),
    "scalar": spaces.Box(-1, 1, ()),
    "table": spaces.Box(-np.inf, np.inf, (2, 3)),
    "integers": spaces.Box(-300, 300, (3,), np.int16),
    "bytes": spaces.Box(0, 255, (4,), np.uint8),
    "flags": spaces.Box(0, 1, (4,), bool),
    "half": spaces.Box(-9, 9, (4,), np.float16),
    "unix_time": spaces.Box(1.7e9, 1.7e9 + 1, (2,), np.float64),
    "large_integers": spaces.Box(2**40, 2**40 + 9, (2,), np.int64),
    "nested": spaces.Dict(arm=spaces.Tuple([VECTOR, THREE]), hand=spaces.Dict(open=spaces.MultiBinary(2))),
}
ACTIONS = {
    "discrete": spaces.Discrete(4, start=-7),
    "multi_discrete": spaces.MultiDiscrete([[3, 3], [2, 4]], np.int32, start=[[0, 5], [-1, 2]]),
    "multi_binary": spaces.MultiBinary([2, 2]),
    "bounded": PUSH,
    "scalar": spaces.Box(0, 4, ()),
    "unbounded": spaces.Box(np.float32([-np.inf, 5, -np.inf]), np.float32([np.inf, np.inf, -3])),
    "integers": spaces.Box(-3, 40, (2, 2), np.int32),
    "bytes": spaces.Box(0, 255, (2,), np.uint8),
    "doubles": spaces.Box(1e9, 1e9 + 1, (2,), np.float64),
    "simplex": Simplex((2, 3)),
    "nested": spaces.Dict(aim=spaces.Tuple([THREE, PUSH]), fire=spaces.Dict(on=spaces.MultiBinary(2), at=THREE)),
}


def export_and_play(observation_space=VECTOR, action_space=THREE, mask=None, **settings):
    env = partial(Noise, observation_space, action_space, mask)
    policy = trained(env, **settings)
    return assert_plays_as(policy.actor(), policy.to_onnx("policy.onnx"), env)


@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_each_kind_of_observation(kind):
    export_and_play(OBSERVATIONS[kind], PUSH)


@pytest.mark.parametrize("kind", ACTIONS)
def test_each_kind_of_action(kind):
    export_and_play(VECTOR, ACTIONS[kind])


@pytest.mark.parametrize(
    "model",
    [
        {"hidden": []},
        {"share_layers": True, "activation": "relu"},
        {"normalize_obs": False},
        {"robust_normalizer": False},
        {"scale_actions": False},
        {"state_dependent_std": True},
    ],
    ids=str,
)
def test_each_form_of_mlp(model):
    export_and_play(spaces.Box(-3, 3, (3,), np.float64), PUSH, model=model)


@pytest.mark.parametrize(
    ("algorithm", "observation_space", "action_space"),
    [
        ("sac", VECTOR, PUSH),
        ("sac", VECTOR, spaces.Dict(a=PUSH, b=spaces.Box(-2, 2, (1,)))),
        ("dqn", VECTOR, ACTIONS["discrete"]),
        pytest.param("sac", PICTURE, PUSH, marks=pytest.mark.slow),
        pytest.param("dqn", PICTURE, spaces.Discrete(9), marks=pytest.mark.slow),
    ],
)
def test_sac_and_dqn(algorithm, observation_space, action_space):
    export_and_play(observation_space, action_space, algorithm=algorithm)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "model"),
    [
        (PICTURE, {}),
        (PICTURE, {"normalize_obs": False, "conv": [[4, 5, 3]]}),
        (spaces.Box(0, 255, (2, 9, 9), np.uint8), {}),
        (spaces.Box(0, 255, (9, 10), np.uint8), {}),
        (spaces.Box(0, 255, (2, 9, 9, 3), np.uint8), {}),
        (spaces.Box(-1, 1, (9, 9, 2)), {"robust_normalizer": False}),
        (spaces.MultiBinary([5, 5, 2]), {"inputs": "image"}),
        (spaces.Dict(left=PICTURE, right=PICTURE, speed=VECTOR), {"recurrent": True, "memory": 6}),
    ],
)
def test_each_layout_of_image(space, model):
    export_and_play(space, PUSH, model=model)


@pytest.mark.slow
@pytest.mark.parametrize("share_layers", [False, True])
def test_an_lstm_carries_only_the_policys_own_state(share_layers):
    player = export_and_play(VECTOR, PUSH, model={"recurrent": True, "memory": 6, "share_layers": share_layers})

    assert player.inputs["state"].shape == ["batch", 2 * 6]


@pytest.mark.parametrize(
    "model",
    [
        {"previous": ["action"]},
        {"previous": ["reward"]},
        pytest.param({"previous": ["action", "reward"], "recurrent": True, "memory": 4}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_previous_action_is_in_the_state_and_the_reward_is_an_input(model):
    player = export_and_play(OBSERVATIONS["unix_time"], ACTIONS["nested"], model=model)

    assert ("reward" in player.inputs) == ("reward" in model["previous"])


def test_fields_are_fed_as_model_inputs_says_and_ignored_ones_are_no_inputs():
    space = spaces.Dict(
        mission=spaces.Text(5),
        noise=VECTOR,
        level=spaces.Discrete(3, start=1),
        far=spaces.Box(11, 13, (1,)),
        picture=spaces.Box(0, 255, (8, 8), np.uint8),
    )
    inputs = {"mission": "ignore", "noise": "ignore", "level": "raw", "far": "raw", "picture": "vector"}

    player = export_and_play(space, PUSH, model={"inputs": inputs})

    assert set(player.inputs) == {"obs.level", "obs.far", "obs.picture"}


@pytest.mark.parametrize("recurrent", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_what_only_the_critic_sees_is_no_input(recurrent):
    space = spaces.Dict(answer=VECTOR, own=VECTOR)

    player = export_and_play(space, PUSH, model={"critic": ["answer"], "recurrent": recurrent})

    assert set(player.inputs) - {"state"} == {"obs.own"}


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_mask_in_the_info_is_an_input(algorithm):
    player = export_and_play(VECTOR, spaces.Discrete(6, start=3), two_of(6), algorithm=algorithm)

    assert set(player.inputs) == {"obs", "action_mask"}


@pytest.mark.parametrize("fed_as", ["vector", "ignore"])
def test_a_mask_in_the_observation_is_obeyed_whether_or_not_the_network_sees_it(fed_as):
    space = spaces.Dict(x=VECTOR, action_mask=spaces.MultiBinary(6))

    player = export_and_play(space, spaces.Discrete(6), two_of(6), model={"inputs": {"action_mask": fed_as}})

    assert set(player.inputs) == {"obs.x", "obs.action_mask"}


def test_a_nested_mask_may_have_another_order_than_the_actions_and_leave_some_out():
    actions = spaces.Dict([("move", spaces.Discrete(4)), ("push", PUSH), ("free", THREE), ("aim", spaces.Discrete(5))])
    masks = spaces.Dict([("aim", spaces.MultiBinary(5)), ("move", spaces.MultiBinary(4))])

    def draw(rng):
        return {"aim": two_of(5)(rng), "move": two_of(4)(rng)}

    export_and_play(spaces.Dict(x=VECTOR, action_mask=masks), actions, draw)


def test_a_policy_that_ignores_masks_takes_none():
    player = export_and_play(VECTOR, THREE, two_of(3), model={"action_masks": False})

    assert set(player.inputs) == {"obs"}


def test_a_far_observation_is_clipped_as_in_training():
    policy = trained(partial(Noise, VECTOR, spaces.Box(-np.inf, np.inf, (2,))), model={"hidden": []})
    far = np.float32([1e6, -1e6, 0])

    found = FilePlayer(policy.to_onnx("policy.onnx")).act([far])

    assert found["action"][0] == pytest.approx(policy.actor()(far), rel=1e-5)
    assert np.abs(found["action"]).max() < 100


@pytest.mark.slow
@pytest.mark.parametrize("name", cases.CASES)
def test_a_policy_of_format_1(name):
    case = cases.CASES[name]
    policy = rs.load_policy(shutil.copytree(cases.STORED / name, name), module=case.model.get("module"))

    env = partial(Noise, case.observation_space, case.action_space)
    assert_plays_as(policy.actor(), policy.to_onnx("policy.onnx"), env, atol=1e-6)
