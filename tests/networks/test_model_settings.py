"""A `model` or `device` setting is followed or refused."""

import sys

import pytest
import torch
from torch import nn
from toys import BOX, TWO, Counter, Walk, config, train

import rollscope as rs

MODULE = {"module": nn.Linear(1, 2)}


@pytest.mark.parametrize(
    ("model", "setting", "reason"),
    [
        ({"conv": [[8, 3, 1]]}, "conv", "no field is fed as an image"),
        ({"memory": 32}, "memory", "not recurrent"),
        ({"sequence_length": 8}, "sequence_length", "not recurrent"),
        ({"log_std": -1}, "log_std", "no action is a Box"),
        ({"state_dependent_std": True}, "state_dependent_std", "no action is a Box"),
        ({"hidden": [], "activation": "relu"}, "activation", "model.hidden is empty"),
        ({"module_config": {"width": 3}}, "module_config", "no model.module"),
        ({"train_mode": True}, "train_mode", "no model.module"),
        ({**MODULE, "hidden": [8]}, "hidden", "replaces the built-in network"),
        ({**MODULE, "share_layers": True}, "share_layers", "replaces the built-in network"),
        ({**MODULE, "sequence_length": 8}, "sequence_length", "not recurrent"),
    ],
)
def test_a_model_setting_that_nothing_would_follow_is_refused(model, setting, reason):
    with pytest.raises(rs.ConfigError, match=f"model.{setting} is set, but .*{reason}"):
        rs.Trainer(config(Counter, model=model))


def test_arguments_for_a_module_that_is_already_built_are_refused():
    with pytest.raises(rs.ConfigError, match=r"model\.module_config is set, but model\.module is already built"):
        rs.Trainer(config(Counter, model={**MODULE, "module_config": {"width": 3}}))


def pusher_and_chooser(**choosers_model):
    """Return a run that sets `log_std` for two policies, of which only one has a Box action."""
    policies = {
        "pusher": rs.Learned(observation_space=BOX, action_space=BOX),
        "chooser": rs.Learned(observation_space=BOX, action_space=TWO, model=choosers_model),
    }
    return config(Counter, model={"log_std": -1}, policies=policies, policy_for=lambda agent: "chooser")


def test_a_shared_setting_need_only_serve_one_policy():
    with rs.Trainer(pusher_and_chooser()) as trainer:
        assert trainer.get_weights("pusher")["policy_head.bias"].tolist() == [0, -1]


def test_a_policys_own_setting_must_serve_it():
    with pytest.raises(rs.ConfigError, match=r"model\.log_std is set for the policy 'chooser'"):
        rs.Trainer(pusher_and_chooser(log_std=-2))


def test_a_device_for_the_numpy_network_is_refused():
    with pytest.raises(rs.ConfigError, match="device is 'cuda', but the default network runs in NumPy"):
        rs.Trainer(config(Counter, device="cuda"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has CUDA")
def test_a_missing_device_is_explained():
    with pytest.raises(rs.ConfigError, match="device is 'cuda'"):
        train(config(Walk, model={"recurrent": True}, device="CUDA"))


def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)

    with pytest.raises(rs.ConfigError, match=r'model\.recurrent needs torch.*pip install ".\[torch\]"'):
        train(config(Walk, model={"recurrent": True}))
