"""A setting is followed or refused, and so is a size."""

import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces
from torch import nn
from toys import BOX, TWO, Counter, Walk, config, train

import rollscope as rs
from rollscope.config import PPOConfig
from rollscope.learners.ppo import loss
from rollscope.networks.distributions import ActionDistribution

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


def test_a_shared_setting_need_only_serve_one_policy_but_a_policys_own_must_serve_it():
    def team(**own):
        return {
            "pusher": rs.Learned(observation_space=BOX, action_space=BOX),
            "chooser": rs.Learned(observation_space=BOX, action_space=TWO, model=own),
        }

    settings = config(Counter, model={"log_std": -1}, policies=team(), policy_for=lambda agent: "chooser")
    with rs.Trainer(settings) as trainer:
        assert trainer.get_weights("pusher")["policy_head.bias"].tolist() == [0, -1]
    with pytest.raises(rs.ConfigError, match=r"model\.log_std is set for the policy 'chooser'"):
        rs.Trainer(settings.replace(policies=team(log_std=-2), run_dir="own"))


def test_a_kl_target_alone_is_followed():
    results = train(config(Walk, steps=64, ppo={"epochs": 5, "kl_target": 10}), 3)

    assert [result["learn/default/kl_penalty"] for result in results] == [1, 0.5, 0.25]


def test_a_device_for_the_numpy_network_is_refused():
    with pytest.raises(rs.ConfigError, match="device is 'cuda', but the default network runs in NumPy"):
        rs.Trainer(config(Counter, device="cuda"))


@pytest.mark.parametrize(
    ("spaces_by_name", "model", "message"),
    [
        ({"observation_space": spaces.Discrete(10**11)}, {}, "100,000,000,000 numbers.*observation space"),
        ({"action_space": spaces.Discrete(10**11)}, {}, "100,000,000,000 numbers.*action space"),
        ({}, {"hidden": [1_000_000, 1_000_000]}, "Lower model.hidden"),
        ({}, {"recurrent": True, "memory": 1_000_000}, "Lower model.memory"),
        ({"observation_space": spaces.Box(0, 1, (64, 64))}, {"conv": [[10**6, 1, 1]]}, "model.conv fewer channels"),
    ],
)
def test_a_policy_that_cannot_fit_in_memory_is_refused_by_name(spaces_by_name, model, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Trainer(config(type("Huge", (Counter,), spaces_by_name), model=model))


@pytest.mark.parametrize("wide", ["observation", "action"])
def test_a_wide_batch_takes_a_small_multiple_of_its_own_memory(wide):
    width, steps = 40_000, 512
    obs = np.ones(width if wide == "observation" else 1, np.float32)

    class Wide(Counter):
        observation_space = spaces.Box(0, 1, obs.shape)
        action_space = spaces.Discrete(width if wide == "action" else 2)

        def reset(self, *, seed=None, options=None):
            return obs, {}

        def step(self, action):
            return obs, float(action % 2), False, False, {}

    tracemalloc.start()
    try:
        train(config(Wide, steps=steps, replay={"keep": "none"}), 2)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 6 * (4 * width * steps)


def test_a_loss_in_pieces_equals_the_whole(monkeypatch):
    rng, distribution = np.random.default_rng(0), ActionDistribution(spaces.Discrete(5))
    before, inputs = rng.normal(size=(2, 7, 5))
    action = distribution.sample(before, None)
    values, *columns = rng.normal(size=(4, 7))
    old = loss.Minibatch(action, distribution.terms(before, action).log_prob, *columns, before)
    arguments = distribution, inputs, values, old, loss.ScheduledValues(0, 0.2, 0.1, 0.3), PPOConfig()
    whole = loss.gradients(*arguments, report=True)
    for module in ("rollscope.batch", "rollscope.learners.ppo.loss"):
        monkeypatch.setattr(f"{module}.PIECE_NUMBERS", 15)

    in_pieces = loss.gradients(*arguments, report=True)

    for ours, expected in zip(in_pieces, whole, strict=True):
        assert ours == pytest.approx(expected)
