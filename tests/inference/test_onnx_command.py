"""`rollscope export RUN onnx`: which policy it takes, where it writes, what it says, and when it refuses."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from inference.kit import VECTOR, FilePlayer, Noise, assert_plays_as, config, onnx, shake, trained, two_of
from toys import python, python_in

import rollscope as rs
from rollscope.cli import main
from rollscope.inference.export import observations
from rollscope.inference.run_files import file_names

EXPORT_WITHOUT_TORCH = """
import os, sys
from rollscope.cli import main

del os.environ["ORT_DISABLE_TELEMETRY"]
assert main("train CartPole-v1 --run-dir runs/cartpole --stop.env-steps 50000".split()) == 0
assert "onnx" not in sys.modules and "onnxruntime" not in sys.modules
assert main("export runs/cartpole onnx".split()) == 0
assert "torch" not in sys.modules
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""


@pytest.mark.slow
def test_the_documented_program_solves_cartpole_without_rollscope():
    exported = python("-c", EXPORT_WITHOUT_TORCH)
    assert exported.returncode == 0, exported.stderr
    program = python_in("docs/export.md")

    played = python("-c", f"import sys; sys.modules['rollscope'] = None\n{program}")

    assert len(program.splitlines()) == 10
    assert float(played.stdout) >= 475
    assert "input   obs: float32 [batch, 4]\n  output  action: int64 [batch]" in exported.stdout


class Duel:
    """Two agents act at once, for three steps, with their masks in the infos. One wins what the other loses."""

    possible_agents = ("left", "right")
    observation_space = VECTOR
    action_space = spaces.Discrete(6)

    def look(self):
        obs = {agent: self.rng.uniform(-5, 50, 3).astype(np.float32) for agent in self.possible_agents}
        return obs, {agent: {"action_mask": two_of(6)(self.rng)} for agent in obs}

    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        self.steps = 0
        return self.look()

    def step(self, actions):
        self.steps += 1
        lead = float(actions["left"] - actions["right"])
        obs, infos = self.look()
        return obs, {"left": lead, "right": -lead}, {"__all__": self.steps == 3}, {}, infos


ONE_DUELLIST = partial(Noise, VECTOR, Duel.action_space, two_of(6))


def train_duel(**settings):
    with rs.Trainer(config(Duel, **settings)) as trainer:
        for _ in range(2):
            trainer.train()
            for name in trainer.policies:
                shake(trainer, name)


@pytest.mark.slow
def test_of_several_policies_one_must_be_named_and_gets_a_file_of_its_own(capsys):
    train_duel(policies={"left": rs.Learned(), "right": rs.Learned(model={"hidden": [5]})})

    assert main(["export", "run", "onnx"]) == 1
    assert "left, right. Say which with --policy" in capsys.readouterr().err
    for name in ("left", "right"):
        assert main(["export", "run", "onnx", "--policy", name]) == 0
        assert_plays_as(rs.load_policy("run", name).actor(), f"run/policy-{name}.onnx", ONE_DUELLIST)


@pytest.mark.slow
def test_a_frozen_policy_and_a_past_copy_keep_their_masks():
    train_duel(run_dir="first", self_play={"every": 1})
    train_duel(policies={"left": rs.Learned(), "right": rs.Frozen("first")})

    for run, name in (("first", "past:default@1"), ("run", "right")):
        assert main(["export", run, "onnx", "--policy", name, "--output", "other.onnx"]) == 0
        assert_plays_as(rs.load_policy(run, name).actor(), "other.onnx", ONE_DUELLIST)
    for run in ("first", "run"):
        assert main(["export", run, "onnx"]) == 0
        assert_plays_as(rs.load_policy(run).actor(), f"{run}/policy.onnx", ONE_DUELLIST)


def test_a_policy_whose_critic_saw_the_global_state_needs_only_its_own_observation():
    train_duel(model={"critic": "state"})

    assert main(["export", "run", "onnx"]) == 0

    player = assert_plays_as(rs.load_policy("run").actor(), "run/policy.onnx", ONE_DUELLIST)
    assert set(player.inputs) == {"obs", "action_mask"}


def test_wrappers_are_said_to_be_outside_the_file(capsys):
    stacking = {"class": "gymnasium.wrappers:FrameStackObservation", "stack_size": 2}
    policy = trained(wrappers=[stacking, lambda env: env])

    assert main(["export", "run", "onnx"]) == 0
    with pytest.warns(rs.RollscopeWarning, match="FrameStackObservation.*lambda.*which the file does not hold"):
        policy.to_onnx("policy.onnx")

    said = capsys.readouterr().out
    assert "obs: float32 [batch, 2, 3]" in said
    assert "note    The policy was trained behind the wrapper gymnasium.wrappers:FrameStackObservation" in said
    assert "FrameStackObservation" in onnx.load("run/policy.onnx").doc_string


@pytest.mark.parametrize("previous", [[], ["action"]])
def test_near_ties_that_go_the_other_way_are_not_refused(previous):
    env = partial(Noise, VECTOR, spaces.Dict(choice=spaces.Discrete(40), push=spaces.Box(-1, 1, (1,))))
    with rs.Trainer(config(env, model={"previous": previous})) as trainer:
        shake(trainer)
        weights = trainer.get_weights()
        head = weights["policy_head.weight"]
        head[:40] = head[0] * (1 + 1e-7 * np.random.default_rng(0).normal(size=head[:40].shape))
        trainer.set_weights(None, {"policy_head.weight": head, "policy_head.bias": 0 * weights["policy_head.bias"]})
        policy = rs.load_policy(trainer.save())
    seen = list(np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32))

    found = FilePlayer(policy.to_onnx("policy.onnx"), agents=200).act(seen)["action.choice"]

    assert found.tolist() != [action["choice"] for action in policy.actor().batch(seen)]


@pytest.mark.parametrize("action_space", [spaces.Discrete(4), spaces.Box(-1, 1, (2,))], ids=["discrete", "box"])
def test_a_file_that_acts_otherwise_is_refused_and_the_earlier_one_stays(action_space, monkeypatch, capsys):
    trained(partial(Noise, VECTOR, action_space))
    assert main(["export", "run", "onnx"]) == 0
    earlier = Path("run/policy.onnx").read_bytes()
    # As if a release had changed the normaliser, and forgotten the file.
    monkeypatch.setattr(observations, "_standardised", lambda graph, vector, normalizer: vector)

    assert main(["export", "run", "onnx"]) == 1

    assert "acts otherwise than the policy" in capsys.readouterr().err
    assert [path.read_bytes() for path in Path("run").glob("*onnx*")] == [earlier]


def test_fields_that_would_share_a_name_are_refused():
    policy = trained(partial(Noise, spaces.Dict({"arm.0": VECTOR, "arm": spaces.Tuple([VECTOR])})))

    with pytest.raises(rs.ConfigError, match=r"both be called 'obs\.arm\.0'.*Rename one"):
        policy.to_onnx("policy.onnx")


def test_file_names_stay_in_their_folder_and_apart():
    names = file_names(["../a", "A", "a", "b c", "b/c"])

    assert names == {"../a": "a.onnx", "A": "A-2.onnx", "a": "a-3.onnx", "b c": "b_c.onnx", "b/c": "b_c-2.onnx"}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["onxx"], "Did you mean 'onnx'?"),
        (["--unity"], "rollscope export RUN onnx"),
        (["--output", "policy.onnx"], "rollscope export RUN onnx"),
        (["onnx", "--policy", "defualt"], "Did you mean 'default'?"),
        (["onnx", "--unity"], "as no Unity behaviour does"),
        (["onnx", "--output", "run/config.toml"], "is left as it is"),
        (["onnx", "--output", "run/config.toml/policy.onnx"], "Cannot write"),
    ],
)
def test_a_wrong_export_says_what_to_do(arguments, said, capsys):
    trained()

    assert main(["export", "run", *arguments]) == 1

    assert said in capsys.readouterr().err
    assert not list(Path().rglob("*.onnx"))


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    policy = trained()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)

    with pytest.raises(rs.ConfigError, match=r'pip install "\.\[onnx\]"'):
        policy.to_onnx("policy.onnx")
