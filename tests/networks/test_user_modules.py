"""Users' own torch modules: what they are given, and what comes back from a checkpoint."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from networks.helpers import showing
from torch import nn
from toys import BOX, Collect, Counter, Walk, config, same_weights, train, vector, weights_after

import rollscope as rs


class Mine(nn.Module):
    """Has dropout, activations, and an auxiliary loss that draws one parameter to 1."""

    def __init__(self, observation_space, outputs, width=4):
        super().__init__()
        self.body = nn.Linear(observation_space.shape[0], width)
        self.drop = nn.Dropout(0.1)
        self.policy = nn.Linear(width, outputs)
        self.value = nn.Linear(width, 1)
        self.spare = nn.Parameter(torch.zeros(1))

    def forward(self, obs):
        features = self.drop(self.body(obs).tanh())
        self.activations = {"features": features}
        return self.policy(features), self.value(features)

    def auxiliary_loss(self):
        return (self.spare - 1) ** 2


@pytest.mark.slow
def test_a_users_module_learns_the_task_and_its_auxiliary_loss():
    model = {"module": Mine, "module_config": {"width": 6}}

    results = train(config(Walk, steps=240, model=model, ppo={"epochs": 20, "lr": 0.02}), 6)

    assert results[-1]["learn/default/auxiliary_loss"] < 0.01 < results[0]["learn/default/auxiliary_loss"]
    assert rs.load_policy("run", module=Mine).actor().batch([vector(-2), vector(2)]) == [0, 1]


def test_hooks_see_a_modules_activations():
    seen = Collect()

    train(config(Walk, seen, model={"module": Mine, "module_config": {"width": 7}}))

    assert seen.trajectories[0].activations["features"].shape == (6, 7)


def test_a_users_module_gives_the_same_weights_for_the_same_seed():
    first = weights_after(config(Walk, model={"module": Mine}, run_dir="first"))
    again = weights_after(config(Walk, model={"module": Mine}, run_dir="again"))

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


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 3)

    def forward(self, obs):
        rows = self.table(obs[:, 0].long())
        return rows[:, :2], rows[:, 2]


@pytest.mark.slow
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
            given["obs"] = {name: rows[0] for name, rows in obs.items()}
            outputs = self.head(previous_reward)
            return outputs[:, :2], outputs[:, 2]

    space = spaces.Dict(
        card=spaces.Discrete(4, start=10),
        hash=spaces.Box(0, 2**40, (1,), np.int64),
        height=BOX,
        image=spaces.Box(-1, 1, (8, 8, 1)),
        noise=BOX,
        speed=BOX,
        tokens=spaces.Box(0, 50_000, (2,), np.int32),
    )
    obs = {"card": 12, "hash": [2**40 - 1], "height": [900.5], "noise": [1], "speed": [3], "tokens": [49_999, 5]}
    env = showing(space, lambda cue: {**obs, "image": np.full((8, 8, 1), 0.5, np.float32)})
    inputs = {"card": "raw", "hash": "raw", "height": "raw", "noise": "ignore"}

    train(config(env, model={"module": Spy, "inputs": inputs, "previous": "reward"}), 2)

    assert torch.equal(given["obs"].pop("image"), torch.full((8, 8, 1), 0.75))
    seen = {name: values.tolist() for name, values in given["obs"].items()}
    assert seen == {"card": [12], "hash": [2**40 - 1], "height": [900.5], "speed": [0], "tokens": [49_999, 5]}
    assert "noise" not in given["fields"]
    assert given["inputs"] == 6


class Reservoir(nn.Module):
    """It has a random constant that is not among its weights, and an initial state that is."""

    def __init__(self, outputs):
        super().__init__()
        self.mix = torch.randn(1, 8)
        self.start = nn.Parameter(torch.zeros(8))
        self.policy = nn.Linear(8, outputs)
        self.value = nn.Linear(8, 1)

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
    transitions = []

    class Forecaster(nn.Module):
        def __init__(self, outputs):
            super().__init__()
            self.head = nn.Linear(1, outputs)

        def initial_state(self):
            return torch.zeros(1)

        def forward(self, obs, state):
            self.obs = obs
            outputs = self.head(obs)
            return outputs, outputs[..., 0], state

        def auxiliary_loss(self, batch, filled):
            columns = [self.obs[..., 0], batch["next_obs"][..., 0], batch["rewards"], batch["terminated"]]
            transitions.extend(torch.stack(columns, dim=-1)[filled].tolist())

    train(config(Counter, steps=7, model={"module": Forecaster, "normalize_obs": False, "sequence_length": 3}))

    assert sorted(transitions) == [[t, t + 1, t + 1, t == 4] for t in (0, 0, 1, 1, 2, 3, 4)]
