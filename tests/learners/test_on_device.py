"""The update that stays on a GPU, run here on the CPU, and `model.precision`."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import config

import rollscope as rs
from rollscope.learners.ppo import learner, on_device
from rollscope.spaces import Simplex

VECTOR = spaces.Box(-1, 1, (3,), np.float32)
PICTURE = spaces.Box(0, 255, (4, 12, 12), np.uint8)
MIXED = spaces.Dict(a=spaces.MultiDiscrete([2, 3, 3]), b=VECTOR, c=Simplex((2, 3)))


class Noise(gymnasium.Env):
    def __init__(self, obs, action, masks=False):
        self.observation_space, self.action_space, self.masks = obs, action, masks

    def observe(self):
        space = self.observation_space
        obs = self.np_random.uniform(space.low, space.high).astype(space.dtype)
        return obs, {"action_mask": np.roll([1, 1, 0], self.np_random.integers(3))} if self.masks else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        obs, info = self.observe()
        return obs, self.np_random.normal(), self.np_random.random() < 0.2, False, info


class Plain(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.layer = torch.nn.Linear(inputs, outputs + 1)

    def forward(self, obs):
        outputs = self.layer(obs)
        return outputs[:, 1:], outputs[:, 0]


def two_updates(folder, env_config, model, ppo):
    ppo = {"epochs": 3, "minibatch": 16, "lr": 3e-3, "entropy": 0.02, "clip": 0.05, **ppo}
    with rs.Trainer(config(lambda: Noise(**env_config), steps=48, model=model, ppo=ppo, run_dir=folder)) as trainer:
        trainer.train()
        stats = {key: value for key, value in trainer.train().items() if key.startswith("learn/")}
        return stats, trainer.get_weights()


@pytest.mark.parametrize(
    "ppo",
    [
        {},
        {"kl_penalty": 0.5, "value_clip": 0.01, "normalize_advantages": "batch"},
        {"kl_stop": 1e-4, "value_loss_cap": 0.5},
    ],
)
@pytest.mark.parametrize(
    ("env_config", "model"),
    [
        ({"obs": VECTOR, "action": spaces.Discrete(3), "masks": True}, {"recurrent": True, "hidden": [8], "memory": 4}),
        ({"obs": PICTURE, "action": VECTOR}, {"hidden": [], "conv": [[2, 4, 4]]}),
        ({"obs": VECTOR, "action": MIXED}, {"module": Plain}),
    ],
)
def test_it_equals_the_update_with_the_numpy_loss(monkeypatch, env_config, model, ppo):
    expected_stats, expected_weights = two_updates("host", env_config, model, ppo)
    monkeypatch.setattr(learner, "_is_on_gpu", lambda network: True)
    monkeypatch.delattr(learner.PPOLoss, "gradients")

    stats, weights = two_updates("device", env_config, model, ppo)

    assert stats == pytest.approx(expected_stats, rel=0.01, abs=1e-4)
    for name, array in weights.items():
        np.testing.assert_allclose(array, expected_weights[name], atol=3e-4, err_msg=name)


def test_no_minibatch_waits_for_the_device_or_meets_a_tensor_of_the_host(monkeypatch):
    """Tensors on torch's meta device have no values, so reading one raises, as does mixing one with the CPU's."""

    class Reached(Exception):
        pass

    def reach_the_end(step_stats):
        raise Reached(len(step_stats))

    def move_to_meta(policy, optimizer, batch, experience):
        policy.network.module.to("meta")
        policy.network.device = torch.device("meta")
        monkeypatch.setattr(optimizer, "step_on_device", lambda *settings: torch.zeros((), device="meta"))
        return True

    monkeypatch.setattr(learner, "_is_on_gpu", lambda network: True)
    monkeypatch.setattr(on_device, "can_stay_on_device", move_to_meta)
    monkeypatch.setattr(on_device, "_mean_stats", reach_the_end)
    env = lambda: Noise(PICTURE, MIXED)  # noqa: E731
    model = {"recurrent": True, "conv": [[2, 4, 4]]}
    checkpoint = {"at_end": False, "every": 0, "seconds": 0}
    settings = config(env, steps=48, model=model, ppo={"minibatch": 16, "kl_penalty": 1}, checkpoint=checkpoint)

    with rs.Trainer(settings) as trainer, pytest.warns(UserWarning, match="meta"), pytest.raises(Reached):
        trainer.train()


@pytest.mark.parametrize("model", [{"conv": [[8, 4, 4]]}, {"recurrent": True, "conv": [[8, 4, 4]]}])
def test_bfloat16_acts_nearly_as_float32_does_and_keeps_float32_weights(model):
    logits = {}

    class Watcher(rs.Callback):
        def on_learn_start(self, trainer, batch):
            logits.setdefault(trainer.config.model.precision, batch.dist_inputs)

    for precision in ("float32", "bfloat16"):
        env = lambda: Noise(PICTURE, spaces.Discrete(3))  # noqa: E731
        with rs.Trainer(config(env, Watcher(), model=model | {"precision": precision}, run_dir=precision)) as trainer:
            assert np.isfinite(trainer.train()["learn/default/grad_norm"])
            assert trainer.get_weights()["policy_head.weight"].dtype == np.float32

    difference = np.abs(logits["bfloat16"] - logits["float32"]).max()
    assert 0 < difference < 0.05 * np.abs(logits["float32"]).max()
    assert rs.load_policy("bfloat16").actor()(np.zeros(PICTURE.shape, np.uint8)) in range(3)


def test_the_numpy_network_refuses_bfloat16():
    with pytest.raises(rs.ConfigError, match=r"model\.precision is set"):
        rs.Trainer(config("CartPole-v1", model={"precision": "bfloat16"}))
