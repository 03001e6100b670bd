"""`export_policy_model(onnx=...)`, whose file gives what `compute_single_action(explore=False)` does."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from inference.kit import FilePlayer, onnx
from rllib.kit import Pair, Steps, small, train
from rllib.test_connectors import Append, connected
from torch import nn

from rollscope.errors import ConfigError, RollscopeWarning
from rollscope.rllib import (
    DQNConfig,
    FlattenObservations,
    MeanStdFilter,
    NotSupportedError,
    Policy,
    RLModuleSpec,
    SACConfig,
    TorchModelV2,
    TorchRLModule,
)

PUSH = spaces.Box(-3, 5, (2,))
OBSERVATIONS = list(np.linspace(-2, 3, 7, dtype=np.float32)[:, None])


class OwnModel(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.layer = nn.Linear(1, num_outputs + 1)

    def forward(self, input_dict, state, seq_lens):
        self.outputs = self.layer(input_dict["obs_flat"].float())
        return self.outputs[:, 1:], state

    def value_function(self):
        return self.outputs[:, 0]


class OwnModule(TorchRLModule):
    def setup(self):
        self.layer = nn.Linear(1, 5)

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": torch.sin(self.layer(batch["obs"]))[:, 1:]}

    def compute_values(self, batch, embeddings=None):
        return self.layer(batch["obs"])[:, 0]


def off_policy(kind, actions):
    config = kind().environment(Steps, env_config={"actions": actions}).debugging(seed=0)
    return config.reporting(min_sample_timesteps_per_iteration=4, min_time_s_per_iteration=0)


CONFIGS = {
    "default": lambda: small(actions=PUSH),
    "filter": lambda: connected(lambda: [FlattenObservations(), MeanStdFilter()], actions=PUSH),
    "other_activation": lambda: small(actions=PUSH).training(model={"fcnet_activation": "swish"}),
    "model": lambda: small(new=False, actions=PUSH).training(model={"custom_model": OwnModel}),
    "module": lambda: small(new=True, actions=PUSH).rl_module(rl_module_spec=RLModuleSpec(module_class=OwnModule)),
    "dqn": lambda: off_policy(DQNConfig, spaces.Discrete(5)),
    "sac": lambda: off_policy(SACConfig, PUSH),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CONFIGS)
def test_the_file_gives_the_algorithms_actions_from_observations_alone(name):
    algorithm = CONFIGS[name]().build()
    algorithm.train()

    algorithm.export_policy_model("exported", onnx=11)

    player = FilePlayer("exported/model.onnx")
    expected = [algorithm.compute_single_action(obs, explore=False) for obs in OBSERVATIONS]
    assert player.act(OBSERVATIONS)["action"] == pytest.approx(np.array(expected), abs=1e-5)
    assert list(player.inputs) == ["obs"]
    assert [each.version for each in onnx.load("exported/model.onnx").opset_import] == [11]
    assert algorithm.train()["training_iteration"] == 2
    algorithm.stop()


@pytest.mark.slow
@pytest.mark.parametrize("reads_previous", [False, True])
def test_an_lstm_carries_its_state(reads_previous):
    model = {"use_lstm": True, "lstm_cell_size": 4, "lstm_use_prev_reward": reads_previous}
    algorithm, _ = train(small(new=False, actions=PUSH).training(model=model))
    algorithm.get_policy().export_model("exported", onnx=17)
    player = FilePlayer("exported/model.onnx")
    state = algorithm.get_policy().get_initial_state()

    for step, obs in enumerate(OBSERVATIONS):
        action, state, _ = algorithm.compute_single_action(obs, state, prev_reward=step, explore=False)

        assert player.act([obs], rewards=[step])["action"][0] == pytest.approx(action, abs=1e-5)
    assert ("reward" in player.inputs) == reads_previous


def test_actions_that_the_algorithm_leaves_unclipped_are_so_in_the_file():
    algorithm = small(actions=spaces.Box(2, 3, (1,))).environment(normalize_actions=False).build()

    algorithm.export_policy_model("exported", onnx=17)

    [action] = FilePlayer("exported/model.onnx").act(OBSERVATIONS[:1])["action"]
    assert action == pytest.approx(algorithm.compute_single_action(OBSERVATIONS[0], explore=False), abs=1e-6)
    assert action < 2
    algorithm.stop()


def test_connectors_are_said_to_be_outside_the_file_also_from_a_checkpoint():
    algorithm = connected(lambda: Append(7)).build()
    algorithm.save("saved")

    with pytest.warns(RollscopeWarning, match="behind connectors that change observations"):
        assert algorithm.export_model("onnx", "exported") == {"onnx": str(Path("exported/onnx"))}
    algorithm.stop()
    with pytest.warns(RollscopeWarning, match="behind connectors that change observations"):
        Policy.from_checkpoint("saved")["default_policy"].export_model("loaded", onnx=True)

    assert FilePlayer("exported/onnx/model.onnx").inputs["obs"].shape == ["batch", 2]
    assert Path("loaded/model.onnx").read_bytes() == Path("exported/onnx/model.onnx").read_bytes()


def test_what_cannot_be_exported_says_what_to_do():
    algorithm = small(Pair).multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, *_, **__: agent).build()

    with pytest.raises(ConfigError, match="Pass policy_id, one of: a, b"):
        algorithm.export_policy_model("exported", onnx=17)
    with pytest.raises(NotSupportedError, match="Pass onnx=17"):
        algorithm.export_policy_model("exported", "a")
    with pytest.raises(ConfigError, match="opset 7 cannot be written"):
        algorithm.export_policy_model("exported", "a", onnx=7)

    algorithm.stop()
    assert not Path("exported").exists()
