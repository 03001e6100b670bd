"""The built-in CNN."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from networks.helpers import pixels, showing
from toys import BOX, TWO, Collect, config, train, vector, weights_after

import rollscope as rs
from rollscope.config import ModelConfig
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.spaces import Spaces


def values_of(policy, observations):
    prepared = policy.prepare(policy.observations.encode(observations))
    values, _ = policy.network.predict_values(prepared, None)
    return values


FRAMES = np.random.default_rng(0).integers(0, 256, (2, 3, 10, 10), np.uint8)
PLANES = FRAMES.reshape(6, 10, 10)
# One image, with the upper bound of its space.
IN_EACH_LAYOUT = pytest.mark.parametrize(
    ("image", "high"),
    [
        pytest.param(PLANES, 255, id="channels first"),
        pytest.param(PLANES.transpose(1, 2, 0), 255, id="channels last"),
        pytest.param(FRAMES, 255, id="stacked, channels first"),
        pytest.param(FRAMES.transpose(0, 2, 3, 1), 255, id="stacked, channels last"),
        pytest.param(PLANES.astype(np.float64), 255, id="float64"),
        pytest.param(PLANES.astype(np.float32) / 255, 1, id="float32 from 0 to 1"),
    ],
)


def policy_for(image, high=255):
    return ActorCriticPolicy(Spaces(pixels(*image.shape, high=high, dtype=image.dtype), TWO), ModelConfig())


@IN_EACH_LAYOUT
def test_every_layout_and_dtype_of_an_image_gives_the_network_the_same_planes(image, high):
    [expected] = values_of(policy_for(PLANES), [PLANES])

    [value] = values_of(policy_for(image, high), [image])

    assert expected != 0
    assert value == pytest.approx(expected, abs=1e-5)


@IN_EACH_LAYOUT
def test_every_layout_and_dtype_of_an_image_is_stored_without_loss(image, high):
    codec = policy_for(image, high).observations

    assert np.array_equal(codec.decode(codec.encode([image])), [image])


@pytest.mark.parametrize("shape", [(9, 9), (13, 21), (39, 43)])
def test_the_convolutions_read_the_last_row_and_column(shape):
    dark = np.zeros(shape, np.uint8)
    lit = dark.copy()
    lit[-1, -1] = 255

    dark_value, lit_value = values_of(policy_for(dark), [dark, lit])

    assert dark_value != lit_value


def test_stacked_colour_frames_are_convolved_and_stored_as_bytes():
    def make_env():
        env_class = showing(pixels(16, 16, 3))
        return gymnasium.wrappers.FrameStackObservation(env_class(), 4)

    seen = Collect()

    weights = weights_after(config(make_env, seen), 1)

    assert weights["encoders.0.layers.0.weight"].shape == (16, 12, 4, 4)
    assert seen.batches[0].editor.batch.obs["obs"].dtype == np.uint8


@pytest.mark.slow
@pytest.mark.parametrize(("side", "cell", "base"), [(7, 3, 1), (9, 3, 1), (9, 8, 200), (16, 15, 1)])
def test_a_grid_of_small_codes_is_learnt(side, cell, base):
    def draw(cue):
        grid = np.full((side, side, 3), base, np.uint8)
        grid[cell, cell, 0] += cue
        return grid

    settings = config(showing(pixels(side, side, 3), draw), envs=4, steps=128, model={}, ppo={"epochs": 10})

    assert train(settings, 8)[-1]["train/return/mean"] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(12, 12, 3), (3, 12, 12), (12, 12), (40, 36, 1)])
def test_a_cnn_learns_from_an_image_beside_a_vector(shape):
    def draw(cue):
        image = np.zeros(shape, np.uint8)
        halves = np.array_split(image, 2, axis=1)
        halves[cue][:] = 255
        return {"image": image, "gain": vector(3)}

    env = showing(spaces.Dict(image=pixels(*shape), gain=BOX), draw)
    seen = Collect()
    with rs.Trainer(config(env, seen, envs=4, steps=128, ppo={"epochs": 8})) as trainer:
        for _ in range(5):
            trainer.train()

        assert trainer.evaluate(episodes=20)["eval/return/mean"] == 1
        assert any("encoders" in name for name in trainer.get_weights())
    assert seen.batches[0].obs["image"].dtype == np.uint8
