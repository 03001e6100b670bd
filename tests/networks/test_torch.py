"""LSTMs, CNNs and users' own modules."""

import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from toys import BOX, Collect, Counter, Walk, config, same_weights, train, vector, weights_after

import rollscope as rs


class Recall(Counter):
    """A cue at step 0 must be repeated at step 5."""

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.t, self.cue = 0, int(self.np_random.integers(2))
        return vector(2 * self.cue - 1), {}

    def step(self, action):
        self.t += 1
        return vector(0), float(self.t == 6 and action == self.cue), self.t == 6, False, {}


def play(actor, cue, agent=None):
    return [actor(vector(obs), agent=agent) for obs in (cue, 0, 0, 0, 0, 0)]


def test_an_lstm_recalls_where_an_mlp_cannot_and_its_actor_carries_the_state():
    scores = {}
    for name, model in {"mlp": {}, "lstm": {"recurrent": True}}.items():
        settings = config(Recall, envs=16, steps=1000, model=model, ppo={"epochs": 10}, run_dir=name)
        train(settings, 12)
        scores[name] = rs.evaluate(name, episodes=200, env=Recall)["eval/return/mean"]
    assert scores["lstm"] >= 0.95 and 0.4 < scores["mlp"] < 0.6

    policy = rs.load_policy("lstm")
    alone, actor = {cue: play(policy.actor(), cue) for cue in (-1, 1)}, policy.actor()
    assert (alone[-1][-1], alone[1][-1]) == (0, 1)
    play(actor, 1)
    actor.reset()
    assert play(actor, -1) == alone[-1]
    interleaved = [[actor(vector(cue * (t == 0)), agent=cue) for cue in (-1, 1)] for t in range(6)]
    assert np.transpose(interleaved).tolist() == [alone[-1], alone[1]]
    actor.reset(1)
    assert play(actor, -1, agent=1) == alone[-1]


def test_training_replays_the_state_that_sampling_had_across_cuts_and_episodes():
    model, ppo = {"recurrent": True, "memory": 4, "sequence_length": 4}, {"lr": 0, "kl_penalty": 1, "minibatch": 16}
    with rs.Trainer(config(Walk, envs=3, steps=50, env_config={"length": 7}, model=model, ppo=ppo)) as trainer:
        head = trainer.get_weights()["policy_head.weight"]
        trainer.set_weights("default", {"policy_head.weight": 300 * head})

        assert [trainer.train()["learn/default/kl"] for _ in range(3)] == pytest.approx([0, 0, 0], abs=1e-6)


@pytest.mark.parametrize("shape", [(12, 12, 3), (3, 12, 12), (12, 12), (40, 36, 1)])
def test_a_cnn_learns_from_an_image_beside_a_vector(shape):
    class Corner(Counter):
        observation_space = spaces.Dict(picture=spaces.Box(0, 255, shape, np.uint8), gain=BOX)

        def reset(self, *, seed=None, options=None):
            gymnasium.Env.reset(self, seed=seed)
            self.side, picture = int(self.np_random.integers(2)), np.zeros(shape, np.uint8)
            np.array_split(picture, 2, axis=1)[self.side][:] = 255
            self.obs = {"picture": picture, "gain": vector(3)}
            return self.obs, {}

        def step(self, action):
            return self.obs, float(action == self.side), True, False, {}

    seen = Collect()
    with rs.Trainer(config(Corner, seen, envs=4, steps=128, ppo={"epochs": 8})) as trainer:
        for _ in range(5):
            trainer.train()

        assert trainer.evaluate(episodes=20)["eval/return/mean"] == 1
        assert any("encoders" in name for name in trainer.get_weights())
    assert seen.batches[0].obs["picture"].dtype == np.uint8


class Mine(nn.Module):
    def __init__(self, observation_space, outputs, width=4):
        super().__init__()
        self.body, self.drop = nn.Linear(observation_space.shape[0], width), nn.Dropout(0.1)
        self.policy, self.value, self.spare = (
            nn.Linear(width, outputs),
            nn.Linear(width, 1),
            nn.Parameter(torch.zeros(1)),
        )

    def forward(self, obs):
        features = self.drop(self.body(obs).tanh())
        self.activations = {"features": features}
        return self.policy(features), self.value(features)

    def auxiliary_loss(self):
        return (self.spare - 1) ** 2


def test_a_users_module_learns_with_its_auxiliary_loss_and_shows_its_activations():
    seen, model = Collect(), {"module": Mine, "module_config": {"width": 6}}
    with rs.Trainer(config(Walk, seen, steps=240, model=model, ppo={"epochs": 20, "lr": 0.02})) as trainer:
        results = [trainer.train() for _ in range(6)]

    assert results[-1]["learn/default/auxiliary_loss"] < 0.01 < results[0]["learn/default/auxiliary_loss"]
    assert seen.trajectories[0].activations["features"].shape == (6, 6)
    assert rs.load_policy("run", module=Mine).actor().batch([vector(-2), vector(2)]) == [0, 1]


def test_a_users_module_gives_the_same_weights_for_the_same_seed():
    first, again = (weights_after(config(Walk, model={"module": Mine}, run_dir=name)) for name in "ab")

    assert same_weights(first, again)


def test_a_module_that_cannot_be_imported_is_asked_for_again():
    def make(observation_space, outputs):
        return Mine(observation_space, outputs)

    train(config(Walk, model={"module": make}))

    with pytest.raises(rs.CheckpointError, match=r"<locals>\.make.*module=\.\.\."):
        rs.load_policy("run")
    assert rs.load_policy("run", module=make).actor()(vector(0)) in (0, 1)


def test_a_module_with_the_wrong_outputs_is_told_the_right_ones():
    with pytest.raises(rs.ConfigError, match=r"returned shapes \(1, 5\).*\(1, 2\)"):
        train(config(Walk, model={"module": Mine(BOX, 5)}))


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has CUDA")
def test_a_missing_device_is_explained():
    with pytest.raises(rs.ConfigError, match="device is 'cuda'"):
        train(config(Walk, model={"recurrent": True}, device="CUDA"))


def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)

    with pytest.raises(rs.ConfigError, match=r'model\.recurrent needs torch.*pip install ".\[torch\]"'):
        train(config(Walk, model={"recurrent": True}))


class Reservoir(nn.Module):
    """It has a random constant that is not among its weights, and an initial state that is."""

    def __init__(self, outputs):
        super().__init__()
        self.mix, self.start = torch.randn(1, 8), nn.Parameter(torch.zeros(8))
        self.policy, self.value = nn.Linear(8, outputs), nn.Linear(8, 1)

    def initial_state(self):
        return self.start

    def forward(self, obs, state):
        features = torch.sin(obs @ self.mix + state[:, None])
        return self.policy(features), self.value(features), state


def test_a_loaded_module_has_its_random_constants_and_its_initial_state():
    observations = list(np.linspace(-9, 9, 100)[:, None])
    with rs.Trainer(config(Walk, model={"module": Reservoir}, seed=5)) as trainer:
        untouched = trainer.actor().batch(observations)
        trainer.set_weights("default", {"start": np.arange(8)})
        expected = trainer.actor().batch(observations)

    assert rs.load_policy("run", module=Reservoir).actor().batch(observations) == expected != untouched


def test_a_recurrent_modules_auxiliary_loss_gets_the_transitions_laid_out_as_its_observations():
    checked = []

    class Forecaster(nn.Module):
        def __init__(self, outputs):
            super().__init__()
            self.head = nn.Linear(1, outputs)

        def initial_state(self):
            return torch.zeros(1)

        def forward(self, obs, state):
            self.obs, outputs = obs, self.head(obs)
            return outputs, outputs[..., 0], state

        def auxiliary_loss(self, batch, filled):
            columns = self.obs[..., 0], batch["next_obs"][..., 0], batch["rewards"], batch["terminated"]
            checked.extend(torch.stack(columns, dim=-1)[filled].tolist())

    train(config(Counter, steps=7, model={"module": Forecaster, "normalize_obs": False, "sequence_length": 3}))

    assert sorted(checked) == [[t, t + 1, t + 1, t == 4] for t in (0, 0, 1, 1, 2, 3, 4)]


def test_a_small_lstm_trains_on_one_thread_and_the_users_setting_comes_back():
    class Threads(rs.Callback):
        def on_sample_end(self, metrics):
            metrics.log("threads", torch.get_num_threads())

    torch.set_num_threads(2)
    try:
        result = train(config(Walk, Threads(), model={"hidden": [8], "recurrent": True}))[0]
        assert (result["train/threads/mean"], torch.get_num_threads()) == (1, 2)
    finally:
        torch.set_num_threads(1)
