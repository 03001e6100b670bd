"""The files that the game runs. The stand-in loads them as ML-Agents does, and plays them with no trainer."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from inference import kit
from inference.kit import Noise, onnx, onnxruntime, shake
from torch import nn
from unity.support import PLAYER, build, trainer

import rollscope as rs
from rollscope.cli import main
from rollscope.inference.export import runtime

SENSOR = spaces.Box(-np.inf, np.inf, (3,))
STEER = spaces.Box(-1, 1, (2,))
CHASE = ["--game", "chase", "--senses"]


def play_alone(models, flags, seeds=(0,), deterministic=True):
    words = [sys.executable, PLAYER, *flags, "--models", models, "--seeds", *map(str, seeds)]
    return subprocess.run(words + ["--deterministic"] * deterministic, capture_output=True, text=True)


def first_lives(game):
    """Return the return of each agent's first life, which is what an evaluation scores."""
    returns = {}
    for life in game:
        returns.setdefault(life["agent"], life["return"])
    return returns


def train_and_shake(flags, steps=20, **settings):
    with trainer(rs.Unity(build(*flags)), steps=steps, **settings) as run:
        run.train()
        for name in run.policies:
            shake(run, name)


class Own(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.lstm = nn.LSTM(inputs, 4, batch_first=True)
        self.head = nn.Linear(4, outputs + 1)

    def initial_state(self):
        return np.full(4, 0.5), np.full(4, -0.5)

    def forward(self, obs, state):
        features, (hidden, cell) = self.lstm(obs, (state[0][None], state[1][None]))
        outputs = self.head(features)
        return outputs[..., 1:], outputs[..., 0], (hidden[0], cell[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ([*CHASE, "vector"], {}),
        ([], {}),
        ([*CHASE, "camera"], {}),
        ([*CHASE, "glimpse"], {"model": {"hidden": [8], "recurrent": True, "memory": 4}}),
        ([*CHASE, "glimpse"], {"model": {"module": Own}}),
        ([*CHASE, "grey_camera", "--channels-last"], {}),
        ([*CHASE, "tiny_camera"], {}),
        ([*CHASE, "uncompressed_camera"], {}),
        ([*CHASE, "uncompressed_camera", "--channels-last"], {"model": {"hidden": [8], "inputs": "vector"}}),
    ],
    ids=["continuous", "masked", "camera", "recurrent", "module", "grey", "tiny", "uncompressed", "package_2"],
)
def test_the_game_alone_scores_what_evaluation_gave(flags, settings):
    train_and_shake(flags, **settings)
    evaluation = rs.evaluate("run", episodes=1)

    played = play_alone("run", flags, [episode.seed for episode in evaluation.episodes])

    assert played.returncode == 0, played.stderr
    [game] = json.loads(played.stdout)
    assert np.mean(list(first_lives(game).values())) == pytest.approx(evaluation["eval/return/mean"], abs=1e-4)


@pytest.mark.slow
def test_several_behaviours_play_every_life_as_their_actors_do(capsys):
    flags = ["--game", "zoo"]
    train_and_shake(flags, model={"hidden": [8], "recurrent": True, "memory": 4})
    assert main(["export", "run", "onnx", "--unity", "--output", "Assets/Models"]) == 0
    actors = {name: rs.load_policy("run", name).actor() for name in ("Pusher", "Gunner", "Night Watcher")}

    [game] = json.loads(play_alone("Assets/Models", flags).stdout)

    expected = []
    returns = {}
    with rs.Unity(build(*flags))() as scene:
        reports = scene.reset()
        while len(expected) < len(game):
            actions = {}
            for report in reports:
                returns[report.agent] = returns.get(report.agent, 0.0) + report.reward
                if report.ended:
                    expected.append((report.agent, returns.pop(report.agent)))
                    actors[report.policy].reset(report.agent)
                else:
                    actions[report.agent] = actors[report.policy](report.obs, agent=report.agent, info=report.info)
            reports = scene.step(actions)
    found = [(life["agent"], life["return"]) for life in game]
    assert sorted(found, key=lambda life: life[0]) == [
        (agent, pytest.approx(value, abs=1e-4))
        for agent, value in sorted(expected[: len(game)], key=lambda life: life[0])
    ]
    assert {agent.partition("?")[0] for agent, _ in found} == set(actors)
    assert "Night_Watcher.onnx" in capsys.readouterr().out
    assert main(["export", "run", "onnx", "--unity", "--output", "one.onnx"]) == 1
    assert "Give --output a folder" in capsys.readouterr().err


def unity_file(action_space, observation_space=SENSOR, **settings):
    """Return a policy of a behaviour's spaces, and a function that runs its file for Unity."""
    policy = kit.trained(partial(Noise, observation_space, action_space), **settings)
    session = onnxruntime.InferenceSession(policy.to_onnx("Seeker.onnx", unity=True))
    names = [output.name for output in session.get_outputs()]
    return policy, lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))


@pytest.fixture
def seeded_draws():
    onnxruntime.set_seed(0)


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_continuous_draws_have_the_policys_distribution(algorithm, seeded_draws):
    policy, run = unity_file(STEER, algorithm=algorithm)
    obs = np.tile(np.float32([0.3, -0.2, 0.5]), (4000, 1))

    drawn = run(obs_0=obs)["continuous_actions"]

    expected = np.array(policy.actor(sample=True, seed=0).batch(obs))
    quantiles = [0.1, 0.3, 0.5, 0.7, 0.9]
    assert np.quantile(drawn, quantiles, axis=0) == pytest.approx(np.quantile(expected, quantiles, axis=0), abs=0.1)
    assert np.abs(drawn).max() <= 1


def test_discrete_draws_have_the_policys_distribution_and_obey_the_mask(seeded_draws):
    policy, run = unity_file(spaces.Tuple([STEER, spaces.MultiDiscrete([4, 2])]))
    obs = np.tile(np.float32([0.3, -0.2, 0.5]), (4000, 1))
    masks = np.tile(np.float32([1, 0, 1, 1, 1, 1]), (4000, 1))

    drawn = run(obs_0=obs, action_masks=masks)["discrete_actions"]

    actions = policy.actor(sample=True, seed=0).batch(obs, infos=[{"action_mask": mask} for mask in masks])
    expected = np.array([choices for _, choices in actions])
    for branch in range(2):
        assert np.bincount(drawn[:, branch]) == pytest.approx(np.bincount(expected[:, branch]), abs=150)
    assert 1 not in drawn[:, 0]


def test_dqn_takes_its_best_action_whether_or_not_inference_is_deterministic():
    _, run = unity_file(spaces.MultiDiscrete([5]), algorithm="dqn")
    obs = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)

    outputs = run(obs_0=obs, action_masks=np.ones((50, 5), np.float32))

    assert outputs["discrete_actions"].tolist() == outputs["deterministic_discrete_actions"].tolist()
    assert len(np.unique(outputs["discrete_actions"])) > 1


def test_an_ignored_or_empty_sensor_is_still_an_input_and_the_constants_are_stored():
    sensors = spaces.Tuple([SENSOR, spaces.Box(-np.inf, np.inf, (0,)), spaces.Box(-np.inf, np.inf, (2, 2))])

    unity_file(STEER, sensors, model={"inputs": {"0": "ignore"}})

    file = onnx.load("Seeker.onnx")
    assert [each.name for each in file.graph.input] == ["obs_0", "obs_1", "obs_2"]
    assert {"version_number", "memory_size"} <= {tensor.name for tensor in file.graph.initializer}
    assert [each.version for each in file.opset_import] == [9]


@pytest.mark.slow
def test_the_stand_in_refuses_the_model_of_another_behaviour():
    unity_file(spaces.MultiDiscrete([3]))

    played = play_alone(".", [])

    assert "its inputs are {'obs_0': [3], 'action_masks': [3]}, and the behaviour gives {'obs_0': [2]" in played.stderr


class CountsRows(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.head = nn.Linear(inputs, outputs + 1)

    def forward(self, obs):
        outputs = self.head(obs.reshape(len(obs), -1))
        return outputs[:, 1:], outputs[:, 0]


@pytest.mark.parametrize(
    ("action_space", "model", "message"),
    [
        (spaces.Discrete(2), {}, "as no Unity behaviour does.*without --unity"),
        (spaces.Box(-2, 2, (1,)), {}, "as no Unity behaviour does"),
        (STEER, {"previous": ["reward"]}, r"Train without model\.previous"),
        pytest.param(STEER, {"module": CountsRows}, r"x\.shape\[0\] for len\(x\)", marks=pytest.mark.slow),
    ],
)
def test_what_unity_cannot_run_is_refused(action_space, model, message):
    with pytest.raises(rs.ConfigError, match=message):
        unity_file(action_space, model=model)

    assert not Path("Seeker.onnx").exists()


@pytest.mark.slow
def test_fit_writes_the_best_checkpoints_model_as_the_command_does(capsys):
    checkpoint = {"every": 1, "best_by": "env_steps", "mode": "min"}
    with trainer(rs.Unity(build()), stop={"iterations": 2}, checkpoint=checkpoint, progress=True) as run:
        run.fit()
        written = Path("run/Seeker.onnx").read_bytes()

    assert capsys.readouterr().out.count("Model for Unity: run/Seeker.onnx") == 1
    assert written == rs.load_policy("run/checkpoints/000001").to_onnx("first.onnx", unity=True).read_bytes()
    assert written != rs.load_policy("run/checkpoints/000002").to_onnx("last.onnx", unity=True).read_bytes()


@pytest.mark.slow
def test_a_run_whose_model_is_refused_still_ends_well():
    with (
        pytest.warns(rs.RollscopeWarning, match="No new model was written for 'Seeker'.*model.previous"),
        trainer(rs.Unity(build()), model={"previous": ["action"]}) as run,
    ):
        run.train()

    assert not list(Path("run").glob("*.onnx"))
    assert rs.load_policy("run").action_space == spaces.MultiDiscrete([3])


@pytest.mark.slow
def test_without_the_extra_a_run_says_how_to_get_its_model(monkeypatch, capsys):
    monkeypatch.setattr(runtime, "is_installed", lambda: False)

    with trainer(rs.Unity(build()), progress=True) as run:
        run.train()

    assert "rollscope export run onnx --unity" in capsys.readouterr().out
