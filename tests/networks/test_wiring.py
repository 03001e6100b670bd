"""How each field of an observation is fed, and what is said about it."""

import numpy as np
import pytest
from gymnasium import spaces
from networks.helpers import pixels, showing
from torch import nn
from toys import BOX, TWO, Counter, config, train

import rollscope as rs
from rollscope.config import ModelConfig
from rollscope.evaluation.env_check import check
from rollscope.networks.wiring import describe_inputs
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.spaces import Spaces
from rollscope.unity.sensors import Sensor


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
def test_images_are_found_in_any_dtype_layout_or_stacking(space, line):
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


def test_nested_inputs_are_read_as_dotted_names():
    assert ModelConfig(inputs={"arm": {1: "raw"}}).inputs == {"arm.1": "raw"}


def test_the_plain_vectors_among_many_fields_are_only_counted():
    space = spaces.Tuple([*[BOX] * 8, pixels(8, 8)])

    assert describe_inputs(Spaces(space, TWO), ModelConfig()) == "8: image 8x8 with 1 channel; 8 fields: vector"


@pytest.mark.parametrize(
    ("sensor", "line"),
    [
        (Sensor("grid", (20, 10, 14), True, True, (), 0), "obs: image 10x14 with 20 channels"),
        (Sensor("grid", (10, 10, 14), False, False, (1, 2, 2), 0), "obs: image 10x14 with 10 channels"),
    ],
)
def test_the_layout_of_a_unity_grid_with_many_tags_is_not_guessed(sensor, line):
    assert describe_inputs(Spaces(sensor.space, TWO), ModelConfig()) == line


WITH_TEXT = spaces.Dict(cue=BOX, mission=spaces.Text(20))


def test_a_text_field_is_refused_by_name_with_the_cure():
    with pytest.raises(rs.ConfigError, match=r"obs\['mission'\] is Text.*--model\.inputs\.mission ignore"):
        rs.Trainer(config(showing(WITH_TEXT)))


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_an_ignored_text_field_trains_and_loads(workers):
    env = showing(WITH_TEXT, lambda cue: {"cue": [cue], "mission": "say the cue"})
    model = {"inputs": {"mission": "ignore"}}

    train(config(env, steps=64, model=model, rollout={"workers": workers}, ppo={"epochs": 10}), 3)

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
    class Speaker(Counter):
        action_space = spaces.Dict(say=spaces.Text(5), move=TWO)

    with pytest.raises(rs.ConfigError, match=r"action\['say'\] is Text"):
        rs.Trainer(config(Speaker))


ThreeFields = showing(spaces.Dict(camera=pixels(16, 16, 3), order=spaces.Text(4), speed=BOX))
WITHOUT_TEXT = {"inputs": {"order": "ignore"}}
THREE_FIELDS_LINE = "camera: image 16x16 with 3 channels; order: ignored; speed: vector of 1"


@pytest.mark.slow
def test_start_up_says_once_how_each_field_is_fed(capsys):
    with rs.Trainer(config(ThreeFields, model=WITHOUT_TEXT, progress=True, stop={"iterations": 2})) as trainer:
        trainer.fit()

    printed = capsys.readouterr().out
    assert printed.splitlines()[1] == f"Inputs: {THREE_FIELDS_LINE}"
    assert printed.count("Inputs") == 1


def test_check_says_how_each_field_would_be_fed():
    findings = list(check(config(ThreeFields, model=WITHOUT_TEXT)))

    assert findings[-1].text == f"The network's inputs would be {THREE_FIELDS_LINE}."


def test_check_refuses_a_text_field_with_the_cure():
    with pytest.raises(rs.ConfigError, match=r"--model\.inputs\.order ignore"):
        list(check(config(ThreeFields)))
