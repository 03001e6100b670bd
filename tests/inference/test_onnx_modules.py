"""A user's own torch module, which is traced. Each is exported rightly, or refused with the cause and the cure."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from inference.kit import VECTOR, Noise, assert_plays_as, trained
from torch import nn

import rollscope as rs
from rollscope.inference.export import observations

pytestmark = pytest.mark.slow

PUSH = spaces.Box(-4, 4, (2,))


class Plain(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.GELU(), nn.LayerNorm(8))
        self.policy = nn.Linear(8, outputs)
        self.value = nn.Linear(8, 1)

    def change(self, obs):
        return obs

    def forward(self, obs):
        features = self.body(self.change(obs))
        self.activations = {"features": features}
        return self.policy(features), self.value(features)


class CountsRows(Plain):
    def change(self, obs):
        return obs.reshape(len(obs), -1)


class LoopsOverRows(Plain):
    def change(self, obs):
        return torch.stack([row.flip(0) for row in obs])


class ChecksAndLogs(Plain):
    def change(self, obs):
        assert torch.isfinite(obs).all()
        self.largest = obs.max().item()
        return obs.mul_(2)


class Attends(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.embedding = nn.Embedding(11, 8)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.convolution = nn.Conv2d(1, 2, 4, 4)
        self.head = nn.Linear(8 + 8 + 3, outputs + 1)

    def forward(self, obs):
        words = self.encoder(self.embedding(obs["words"].long())).mean(1)
        picture = self.convolution(obs["picture"][:, None]).flatten(1)
        outputs = self.head(torch.cat([words, picture, obs["level"]], dim=1))
        return outputs[:, 1:], outputs[:, 0]


class SeesOnlyPictures(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.head = nn.Linear(64, outputs + 1)

    def forward(self, obs):
        outputs = self.head(obs.flatten(1))
        return outputs[:, 1:], outputs[:, 0]


class Hashes(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.embedding = nn.Embedding(7, outputs + 1)

    def forward(self, obs):
        outputs = self.embedding(obs[:, 0] % 7)
        return outputs[:, 1:], outputs[:, 0]


class Remembers(nn.Module):
    """Its initial state is not zeros."""

    def __init__(self, inputs, previous_inputs, outputs):
        super().__init__()
        self.gru = nn.GRU(inputs + previous_inputs, 5, batch_first=True)
        self.start = nn.Parameter(torch.linspace(-1, 1, 5))
        self.head = nn.Linear(5, outputs + 1)

    def initial_state(self):
        return self.start

    def forward(self, obs, state, previous_action=None, previous_reward=None):
        if previous_action is not None:
            obs = torch.cat([obs, previous_action, previous_reward], dim=-1)
        features, state = self.gru(obs, state[None])
        outputs = self.head(features)
        return outputs[..., 1:], outputs[..., 0], state[0]


def export_and_play(module, observation_space=VECTOR, **model):
    env = partial(Noise, observation_space, PUSH)
    policy = trained(env, {"module": module, **model})
    assert_plays_as(policy.actor(), policy.to_onnx("policy.onnx"), env, agents=7)


@pytest.mark.parametrize("module", [Plain, CountsRows, LoopsOverRows, ChecksAndLogs])
def test_a_module_takes_any_size_of_batch(module):
    export_and_play(module)


def test_a_module_with_an_embedding_attention_and_a_picture():
    fields = {
        "words": spaces.Box(0, 10, (4,), np.int64),
        "picture": spaces.Box(0, 255, (8, 8), np.uint8),
        "level": spaces.Discrete(3),
        "unseen": VECTOR,
    }
    export_and_play(Attends, spaces.Dict(fields), inputs={"unseen": "ignore"})


def test_a_module_that_sees_no_vector():
    export_and_play(SeesOnlyPictures, spaces.Box(0, 255, (8, 8), np.uint8))


def test_ids_that_float32_would_round_stay_whole():
    export_and_play(Hashes, spaces.Box(2**40, 2**40 + 99, (1,), np.int64), inputs="raw")


def test_a_module_that_takes_only_part_of_its_space_is_not_refused():
    class Tokens(Noise):
        def __init__(self):
            super().__init__(spaces.Box(0, 255, (1,), np.uint8), PUSH)

        def look(self):
            return self.np_random.integers(7, size=1, dtype=np.uint8), {}

    class LooksUp(Hashes):
        def forward(self, obs):
            outputs = self.embedding(obs[:, 0].long())
            return outputs[:, 1:], outputs[:, 0]

    policy = trained(Tokens, {"module": LooksUp})

    assert_plays_as(policy.actor(), policy.to_onnx("policy.onnx"), Tokens)


@pytest.mark.parametrize("previous", [[], ["action", "reward"]])
def test_zeros_stand_for_a_learnt_initial_state(previous):
    export_and_play(Remembers, previous=previous)


@pytest.mark.parametrize(
    "model",
    [
        {"precision": "bfloat16", "recurrent": True, "memory": 4},
        {"precision": "bfloat16", "module": Plain},
        {"module": lambda inputs, outputs: Plain(inputs, outputs).bfloat16()},
    ],
    ids=["built_in", "autocast", "weights"],
)
def test_bfloat16_is_exported_in_float32_and_the_policy_stays_as_it_was(model):
    env = partial(Noise, VECTOR, PUSH)
    policy = trained(env, model)
    obs = np.float32([1, 2, 3])
    before = policy.actor()(obs)

    with pytest.warns(rs.RollscopeWarning, match="computes in float32"):
        path = policy.to_onnx("policy.onnx")

    # bfloat16 has 8 bits, and the actions span 8 units.
    assert_plays_as(policy.actor(), path, env, atol=0.25)
    assert policy.actor()(obs).tolist() == before.tolist()


class BranchesRarely(Plain):
    def change(self, obs):
        if obs.abs().max() > 1000:
            obs = obs.clamp(-1000, 1000)
        return obs


class ScalesByANumber(Plain):
    def change(self, obs):
        return obs / (1 + obs.abs().max().item())


class UsesNumPy(Plain):
    def change(self, obs):
        return torch.from_numpy(np.sin(obs.numpy()))


class HasNoOperator(Plain):
    def change(self, obs):
        return torch.special.i0(obs / 10)


class Drifts(Plain):
    calls = 0

    def change(self, obs):
        self.calls += 1
        return obs + self.calls


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (BranchesRarely, r"value in Python, at test_onnx_modules\.py, line \d+.*torch\.where"),
        (ScalesByANumber, "value in Python"),
        (UsesNumPy, "value in Python"),
        (HasNoOperator, r"(?s)cannot export model\.module.*i0.*other torch operations"),
        (Drifts, "two answers for one input.*initial_state"),
    ],
)
def test_a_module_that_no_file_can_hold_is_refused_and_the_earlier_file_stays(module, message, capfd):
    policy = trained(model={"module": module, "train_mode": True})
    Path("out").mkdir()
    Path("out/policy.onnx").write_text("earlier")

    with pytest.raises(rs.ConfigError, match=message):
        policy.to_onnx("out")

    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"policy.onnx": "earlier"}
    assert capfd.readouterr().out == ""


class MasksByHand(Plain):
    def forward(self, obs):
        logits, value = super().forward(obs)
        return logits + torch.tensor([0.0, 0.0, -1e5]), value


def test_a_large_mask_in_a_module_does_not_blunt_the_check(monkeypatch):
    policy = trained(model={"module": MasksByHand})
    policy.to_onnx("policy.onnx")
    monkeypatch.setattr(observations, "_standardised", lambda graph, vector, normalizer: vector)

    with pytest.raises(rs.ConfigError, match="acts otherwise than the policy"):
        policy.to_onnx("policy.onnx")


def test_export_leaves_the_global_generators_alone():
    policy = trained(model={"module": Plain})
    before = torch.get_rng_state()

    policy.to_onnx("policy.onnx")

    assert torch.equal(torch.get_rng_state(), before)
