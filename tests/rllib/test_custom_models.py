"""Custom and stock torch models: their inputs, their settings and their losses."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from rllib.kit import Choice, chance_of_one, result_of, small, train
from torch import nn

from rollscope import rllib
from rollscope.rllib import (
    FullyConnectedNetwork,
    ModelCatalog,
    NotSupportedError,
    TorchModelV2,
)


class Masked(gymnasium.Env):
    observation_space = spaces.Dict(
        action_mask=spaces.Box(0, 1, (3,)), room=spaces.Discrete(2), view=spaces.Box(0, 255, (8, 8, 1), np.uint8)
    )
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return {"action_mask": np.array([0, 1, 1.0]), "room": 1, "view": np.full((8, 8, 1), 200, np.uint8)}, {}

    def step(self, action):
        return self.reset()[0], float(action == 0), True, False, {}


def test_model_gets_nested_and_flat_observations_and_its_own_config():
    seen = {}

    class Masking(TorchModelV2, nn.Module):
        def __init__(self, obs_space, action_space, num_outputs, model_config, name, floor):
            TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
            nn.Module.__init__(self)
            seen.update(original=obs_space.original_space, shape=obs_space.shape)
            self.floor = floor
            self.inner = FullyConnectedNetwork(spaces.Box(0, 1, (2,)), action_space, num_outputs, model_config, name)

        def forward(self, input_dict, state, seq_lens):
            obs = input_dict["obs"]
            seen.update(
                flat=input_dict["obs_flat"][0].tolist(), room=obs["room"][0].tolist(), view=obs["view"].shape[1:]
            )
            return self.inner({"obs": obs["room"]})[0] + self.floor * (1 - obs["action_mask"]), state

        def value_function(self):
            return self.inner.value_function()

    ModelCatalog.register_custom_model("masking", Masking)
    config = small(Masked, batch=40).training(model={"custom_model": "masking", "custom_model_config": {"floor": -1e9}})

    algorithm, (result,) = train(config)

    assert result["episode_reward_max"] == 0 and isinstance(algorithm.get_policy().model, Masking)
    flat = [0, 1, 1, 0, 1] + [200] * 64
    assert seen == {
        "original": Masked.observation_space,
        "shape": (69,),
        "flat": flat,
        "room": [0, 1],
        "view": (8, 8, 1),
    }


@pytest.mark.slow
def test_custom_loss_is_trained_and_metrics_are_reported():
    class Anchored(FullyConnectedNetwork):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.anchor = nn.Parameter(torch.zeros(()))

        def custom_loss(self, policy_loss, loss_inputs):
            return [loss + (self.anchor - 0.5) ** 2 for loss in policy_loss]

        def metrics(self):
            return {"anchor": self.anchor.item()}

    result = result_of(small().training(lr=0.02, num_epochs=80, model={"custom_model": Anchored}))

    assert result["info"]["learner"]["default_policy"]["model"]["anchor"] == pytest.approx(0.5, abs=0.05)


def test_a_custom_loss_that_scales_the_policy_loss_is_refused():
    class Halved(FullyConnectedNetwork):
        def custom_loss(self, policy_loss, loss_inputs):
            return [0.5 * loss for loss in policy_loss]

    with pytest.raises(NotSupportedError, match="scales or drops"):
        train(small().training(model={"custom_model": Halved}))


def test_model_that_passes_its_keywords_on_reads_them_from_model_config():
    class Passing(FullyConnectedNetwork):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            self.size = self.model_config["custom_model_config"]["size"]

    algorithm, _ = train(small().training(model={"custom_model": Passing, "custom_model_config": {"size": 3}}))

    assert algorithm.get_policy().model.size == 3


def test_without_the_preprocessor_a_model_gets_discrete_fields_as_numbers():
    class Raw(TorchModelV2, nn.Module):
        def __init__(self, *arguments):
            nn.Module.__init__(self)
            TorchModelV2.__init__(self, *arguments)
            self.rooms = nn.Embedding(self.obs_space["room"].n, 4)

        def forward(self, input_dict, state, seq_lens):
            self.room, self.out = input_dict["obs"]["room"], self.rooms(input_dict["obs"]["room"])
            return self.out[:, :3], state

        def value_function(self):
            return self.out[:, 3]

    config = small(Masked).experimental(_disable_preprocessor_api=True)

    assert train(config.training(model={"custom_model": Raw}))[0].get_policy().model.room.tolist() == [1] * 6


def test_without_the_preprocessor_a_stock_model_still_trains():
    config = small(Masked).experimental(_disable_preprocessor_api=True)

    assert result_of(config.training(model={"fcnet_activation": "elu"}))["episode_len_mean"] == 1


def test_other_activations_and_head_layers_learn():
    model = {"fcnet_activation": "swish", "post_fcnet_hiddens": [5]}

    algorithm, _ = train(small(Choice, batch=64).training(lr=0.01, num_epochs=5, model=model), 4)

    assert chance_of_one(algorithm) > 0.75
    assert any(isinstance(layer, nn.SiLU) for layer in algorithm.get_policy().model.modules())


def test_conv_filters_are_padded_as_in_rllib():
    algorithm, _ = train(small(Masked, new=False).training(model={"conv_filters": [[4, [3, 3], 2], [6, [4, 4], 1]]}))

    shapes = {name: each.shape for name, each in algorithm.get_policy().get_weights().items()}
    # 8x8 becomes 4x4 and then 1x1, whose 6 channels join the 5 other numbers.
    assert shapes["_logits._model.0.weight"] == (3, 11)


class Listener(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.head, self.heard = nn.Linear(1, num_outputs), []

    def forward(self, input_dict, state, seq_lens):
        self.heard.append((input_dict["prev_actions"].tolist(), input_dict["prev_rewards"].tolist()))
        self.outputs = self.head(input_dict["obs"])
        return self.outputs, state

    def value_function(self):
        return self.outputs[:, 0]


def test_a_custom_model_reads_the_previous_action_and_reward():
    config = small(actions=spaces.Discrete(9)).training(model={"custom_model": Listener})
    algorithm = config.build()
    algorithm.train()
    taken, heard = algorithm.env_runner.env.taken, algorithm.get_policy().model.heard

    assert heard[:4] == [([0], [0]), ([taken[0]], [1]), ([taken[1]], [2]), ([0], [0])]
    algorithm.compute_single_action(np.zeros(1), prev_action=7, prev_reward=0.5)
    assert heard[-1] == ([7], [0.5])
    algorithm.stop()


def test_a_scalar_box_keeps_its_shape_in_a_models_observation():
    space = rllib.Preprocessor(spaces.Dict(fuel=spaces.Box(0, 1, ()), at=spaces.Box(0, 1, (1,))))

    obs = rllib.restore_original_dimensions(torch.zeros(5, 2), space.observation_space)

    assert {name: tuple(each.shape) for name, each in obs.items()} == {"at": (5, 1), "fuel": (5,)}
