"""Each field of an observation reaches the right network."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from toys import BOX, TWO, Collect, config, train

import rollscope as rs
from rollscope.config import ModelConfig
from rollscope.evaluation.env_check import check
from rollscope.networks.wiring import describe_inputs
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.spaces import Spaces
from rollscope.unity.sensors import Sensor


def pixels(*shape, high=255, dtype=np.uint8):
    return spaces.Box(0, high, shape, dtype)


def showing(space, draw=None):
    """An env of one step, which shows `draw(cue)` and pays for repeating the cue."""

    class Showing(gymnasium.Env):
        observation_space, action_space = space, TWO

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.cue = int(self.np_random.integers(2))
            self.obs = draw(self.cue) if draw else space.sample()
            return self.obs, {}

        def step(self, action):
            return self.obs, float(action == self.cue), True, False, {}

    return Showing


@pytest.mark.parametrize(
    ("space", "line"),
    [
        (pixels(84, 84, 3), "image 84x84 with 3 channels"),
        (pixels(4, 84, 84), "image 84x84 with 4 channels"),
        (pixels(210, 160, 3), "image 210x160 with 3 channels"),
        (pixels(3, 20, 30), "image 20x30 with 3 channels"),
        (pixels(12, 8, 8), "image 8x8 with 12 channels"),
        (pixels(8, 8, 111, high=1, dtype=bool), "image 8x8 with 111 channels"),
        (pixels(4, 40, 40, 3), "image 40x40 with 12 channels"),
        (pixels(4, 3, 30, 40), "image 30x40 with 12 channels"),
        (pixels(16, 16, 3, high=1, dtype=np.float32), "image 16x16 with 3 channels"),
        (pixels(64, 64, dtype=np.float64), "image 64x64 with 1 channel"),
        (spaces.Box(-np.inf, np.inf, (1, 64, 64)), "image 64x64 with 1 channel"),
        (pixels(7, 7, 3), "vector of 147"),
        (pixels(128), "vector of 128"),
        (spaces.Box(0, 1, (30, 10)), "vector of 300"),
        (spaces.Box(-np.inf, np.inf, (4, 10, 12)), "vector of 480"),
        (spaces.Discrete(5), "one-hot vector of 5"),
    ],
)
def test_pictures_are_found_in_any_dtype_layout_or_stacking(space, line):
    assert describe_inputs(Spaces(space, TWO), ModelConfig()) == f"obs: {line}"


@pytest.mark.parametrize(
    ("space", "model", "line"),
    [
        (pixels(84, 84, 3), {"inputs": "vector"}, "vector of 21,168"),
        (pixels(84, 84, 3), {"inputs": {"obs": "raw"}}, "raw"),
        (pixels(7, 7, 3), {"inputs": "Image"}, "image 7x7 with 3 channels"),
        (pixels(12, 8, 10), {"inputs": "channels_first"}, "image 8x10 with 12 channels"),
        (pixels(12, 8, 8), {"inputs": "channels_last"}, "image 12x8 with 8 channels"),
        (pixels(4, 40, 40, 3), {"guess_inputs": False}, "vector of 19,200"),
        (spaces.Box(0, 49, (3,), np.int64), {"module": nn.Identity}, "raw"),
        (spaces.Box(0, 2**62, (3,), np.int64), {"module": nn.Identity}, "vector of 3"),
    ],
)
def test_settings_decide_how_a_field_is_fed(space, model, line):
    assert describe_inputs(Spaces(space, TWO), ModelConfig(**model)) == f"obs: {line}"


def test_fields_are_named_by_their_path_or_by_a_group_that_holds_them():
    space = spaces.Dict(arm=spaces.Tuple([BOX, BOX, TWO]), camera=pixels(8, 8))
    model = ModelConfig(inputs={"arm": "ignore", "arm.1": "raw", "camera": "vector"})

    line = ActorCriticPolicy(Spaces(space, TWO), model).describe_inputs()

    assert line == "arm.0: ignored; arm.1: raw; arm.2: ignored; camera: vector of 64"
    assert ModelConfig(inputs={"arm": {1: "raw"}}).inputs == {"arm.1": "raw"}


@pytest.mark.parametrize(
    ("sensor", "line"),
    [
        (Sensor("grid", (20, 10, 14), True, True, (), 0), "obs: image 10x14 with 20 channels"),
        (Sensor("grid", (10, 10, 14), False, False, (1, 2, 2), 0), "obs: image 10x14 with 10 channels"),
    ],
)
def test_the_layout_of_a_unity_grid_with_many_tags_is_not_guessed(sensor, line):
    assert describe_inputs(Spaces(sensor.space, TWO), ModelConfig()) == line


def test_every_layout_and_dtype_of_a_picture_gives_the_network_the_same_planes():
    frames = np.random.default_rng(0).integers(0, 256, (2, 3, 10, 10), np.uint8)
    planes = frames.reshape(6, 10, 10)
    views = [
        (planes, 255),
        (planes.transpose(1, 2, 0), 255),
        (frames, 255),
        (frames.transpose(0, 2, 3, 1), 255),
        (planes.astype(np.float64), 255),
        (planes.astype(np.float32) / 255, 1),
    ]
    values = []
    for view, high in views:
        policy = ActorCriticPolicy(Spaces(pixels(*view.shape, high=high, dtype=view.dtype), TWO), ModelConfig())
        stored = policy.observations.encode([view])
        values.append(policy.network.predict(policy.prepare(stored), None)[0][0])
        assert np.array_equal(policy.observations.decode(stored)[0], view)

    assert values == pytest.approx([values[0]] * len(views), abs=1e-5) and values[0] != 0


@pytest.mark.parametrize("shape", [(9, 9), (13, 21), (39, 43)])
def test_the_convolutions_read_the_last_row_and_column(shape):
    policy = ActorCriticPolicy(Spaces(pixels(*shape), TWO), ModelConfig())
    dark, lit = np.zeros((2, *shape), np.uint8)
    lit[-1, -1] = 255

    values, _ = policy.network.predict(policy.prepare(policy.observations.encode([dark, lit])), None)

    assert values[0] != values[1]


def test_stacked_colour_frames_are_convolved_and_stored_as_bytes():
    seen = Collect()
    stacked = config(lambda: gymnasium.wrappers.FrameStackObservation(showing(pixels(16, 16, 3))(), 4), seen)
    with rs.Trainer(stacked) as trainer:
        trainer.train()

        assert trainer.get_weights()["encoders.0.layers.0.weight"].shape == (16, 12, 4, 4)
    assert seen.batches[0]._batch.obs["obs"].dtype == np.uint8


@pytest.mark.parametrize(("side", "cell", "base"), [(7, 3, 1), (9, 3, 1), (9, 8, 200), (16, 15, 1)])
def test_a_grid_of_small_codes_is_learnt(side, cell, base):
    def draw(cue):
        grid = np.full((side, side, 3), base, np.uint8)
        grid[cell, cell, 0] += cue
        return grid

    settings = config(showing(pixels(side, side, 3), draw), envs=4, steps=128, model={}, ppo={"epochs": 10})

    assert train(settings, 8)[-1]["train/return/mean"] > 0.8


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 3)

    def forward(self, obs):
        rows = self.table(obs[:, 0].long())
        return rows[:, :2], rows[:, 2]


def test_a_module_learns_from_token_ids():
    env = showing(spaces.Box(0, 9, (1,), np.int64), lambda cue: np.array([7 + cue]))
    settings = config(env, steps=64, model={"module": Lookup}, ppo={"lr": 0.1, "epochs": 10})

    assert train(settings, 12)[-1]["train/return/mean"] > 0.9


def test_a_module_gets_each_field_as_it_is_fed():
    given = {}

    class Spy(nn.Module):
        def __init__(self, observation_space, inputs):
            super().__init__()
            self.head = nn.Linear(1, 3)
            given.update(fields=list(observation_space), inputs=inputs)

        def forward(self, obs, previous_reward):
            given["obs"] = {name: each[0] for name, each in obs.items()}
            outputs = self.head(previous_reward)
            return outputs[:, :2], outputs[:, 2]

    space = spaces.Dict(
        card=spaces.Discrete(4, start=10),
        hash=spaces.Box(0, 2**40, (1,), np.int64),
        height=BOX,
        noise=BOX,
        picture=spaces.Box(-1, 1, (8, 8, 1)),
        speed=BOX,
        tokens=spaces.Box(0, 50_000, (2,), np.int32),
    )
    obs = {"card": 12, "hash": [2**40 - 1], "height": [900.5], "noise": [1], "speed": [3], "tokens": [49_999, 5]}
    env = showing(space, lambda cue: {**obs, "picture": np.full((8, 8, 1), 0.5, np.float32)})
    inputs = {"card": "raw", "hash": "raw", "height": "raw", "noise": "ignore"}

    train(config(env, model={"module": Spy, "inputs": inputs, "previous": "reward"}), 2)

    assert torch.equal(given["obs"].pop("picture"), torch.full((8, 8, 1), 0.75))
    seen = {name: each.tolist() for name, each in given["obs"].items()}
    assert seen == {"card": [12], "hash": [2**40 - 1], "height": [900.5], "speed": [0], "tokens": [49_999, 5]}
    assert "noise" not in given["fields"] and given["inputs"] == 6


WITH_TEXT = spaces.Dict(cue=BOX, mission=spaces.Text(20))


def test_a_text_field_is_refused_by_name_with_the_cure():
    with pytest.raises(rs.ConfigError, match=r"obs\['mission'\] is Text.*--model\.inputs\.mission ignore"):
        rs.Trainer(config(showing(WITH_TEXT)))


@pytest.mark.parametrize("workers", [0, 1])
def test_an_ignored_text_field_trains_and_loads(workers):
    env = showing(WITH_TEXT, lambda cue: {"cue": [cue], "mission": "say the cue"})
    model, rollout = {"inputs": {"mission": "ignore"}}, {"workers": workers}

    train(config(env, steps=64, model=model, rollout=rollout, ppo={"epochs": 10}), 3)

    assert rs.load_policy("run").actor().batch([{"cue": [0], "mission": "?"}, {"cue": [1]}]) == [0, 1]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"mission": "ignore", "que": "raw"}, "model.inputs names 'que'.*Did you mean 'cue'"),
        ({"mission": "ignore", "cue": "image"}, r"obs\['cue'\] as an image.*no height and width"),
        ({"mission": "vector"}, r"obs\['mission'\] is Text"),
        ("ignore", "ignores the whole observation"),
        ({"cue": "picture"}, "model.inputs.*should be one of vector, image"),
    ],
)
def test_inputs_that_cannot_be_followed_are_refused(inputs, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Trainer(config(showing(WITH_TEXT), model={"inputs": inputs}))


def test_a_text_action_is_refused_by_name():
    env = type("Speaker", (showing(BOX),), {"action_space": spaces.Dict(say=spaces.Text(5), move=TWO)})

    with pytest.raises(rs.ConfigError, match=r"action\['say'\] is Text"):
        rs.Trainer(config(env))


def test_start_up_and_check_say_how_each_field_is_fed(capsys):
    env = showing(spaces.Dict(camera=pixels(16, 16, 3), order=spaces.Text(4), speed=BOX))
    settings = config(env, model={"inputs": {"order": "ignore"}}, progress=True, stop={"iterations": 2})
    line = "camera: image 16x16 with 3 channels; order: ignored; speed: vector of 1"

    with rs.Trainer(settings) as trainer:
        trainer.fit()

    printed = capsys.readouterr().out
    assert printed.splitlines()[1] == f"Inputs: {line}" and printed.count("Inputs") == 1
    assert list(check(settings))[-1].text == f"The network's inputs would be {line}."
    with pytest.raises(rs.ConfigError, match=r"--model\.inputs\.order ignore"):
        list(check(config(env)))
