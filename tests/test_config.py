"""Settings in Python, in TOML and as flags."""

import argparse
import math
from pathlib import Path

import numpy as np
import pytest
import tomli_w
import toys

import rollscope as rs
from rollscope.cli import flags
from rollscope.storage.config_file import encode_section, read_settings

TOML = '# caf\u00e9\nenv = "CartPole-v1"\n[ppo]\nlr = 3e-4\n[stop]\nenv_steps = 100_000\n'
CLEAN = rs.Config(env="CartPole-v1", ppo=rs.PPOConfig(lr=3e-4), stop={"env_steps": 100_000})


def load(data):
    Path("settings.toml").write_bytes(data)
    return rs.Config(**read_settings(Path("settings.toml")))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_toml_loads_as_editors_save_it(encoding, ending):
    assert load(TOML.replace("\n", ending).encode(encoding)) == CLEAN


@pytest.mark.parametrize(
    ("clean", "typed"), [("3e-4", '"3e-4"'), ("100_000", "1e5"), ("100_000", '" 100_000 "'), ('-v1"', '-v1 "')]
)
def test_values_load_as_people_type_them(clean, typed):
    assert load(TOML.replace(clean, typed).encode()) == CLEAN


@pytest.mark.parametrize(
    ("clean", "typed", "message"),
    [
        ("lr", "LR", "Did you mean 'ppo.lr'"),
        ("[ppo]", "[PPO]", "Did you mean 'ppo'"),
        ("100_000", "100,000", r"not valid TOML.*line 6"),
        ("100_000", '"100,000"', r"stop\.env_steps should be a valid integer"),
        ('"CartPole-v1"', "\u201cCartPole-v1\u201d", "straight quotes"),
        ("3e-4", "[" * 2000 + "]" * 2000, "nests more than"),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_that_cannot_be_read_names_the_cause(clean, typed, message):
    with pytest.raises(rs.ConfigError, match=message):
        load(TOML.replace(clean, typed).encode())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ppo": {"gama": 0.9}}, "no setting 'ppo.gama'. Did you mean 'ppo.gamma'"),
        ({"lr": 0.1}, "Did you mean 'ppo.lr'"),
        ({"ppo": {"learning_rate": 0.1}}, "Did you mean 'ppo.lr'"),
        ({"learning_rate": 0.1}, "Did you mean 'ppo.lr'"),
        ({"ppo": {"clip_range": 0.1}}, "Did you mean 'ppo.clip'"),
        ({"rollout": {"colour": 1}}, r"The choices are: rollout\.backend, "),
        ({"ppo": {"grad_clip": 0.1}}, r"Did you mean 'ppo.max_grad_norm'\?"),
        ({"rolout": {}}, "Did you mean 'rollout'"),
        ({"ppo": {"gamma": 2, "epochs": 0}}, r"(?s)ppo\.epochs should be greater.*ppo\.gamma should be less"),
        ({"ppo": {"lr": [[5, 1], [5, 0]]}}, "rising order"),
        ({"ppo": {"lr": math.nan}}, "finite"),
        ({"ppo": {"epochs": True}}, "should be a number"),
        ({"ppo": 3}, "is a section"),
        ({"stop": {"metric": "x"}}, "together"),
        ({"rollout": {"workers": 3, "envs": 2}}, r"Raise rollout\.envs"),
        ({"policies": {"a": rs.Learned(ppo={"lrr": 1})}}, "Did you mean 'lr'"),
        ({"env": toys.Counter()}, "a class or a function"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_cure(settings, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Config(**{"env": "CartPole-v1", **settings})


def test_settings_come_back_from_a_runs_own_file(tmp_path):
    data = {"none": None, "pair": (1, 2), "by_id": {3: "x"}, "path": Path("a"), "$odd": -math.inf, "code": np.ndarray}
    config = rs.Config(
        env="toys:Counter",
        env_config=data,
        run_dir=tmp_path,
        callbacks=["toys:Collect"],
        agent_groups={"team": [("a", 1), 2]},
        policies={"a": rs.Learned(ppo=rs.PPOConfig(max_grad_norm=None)), "b": rs.Scripted("toys:vector")},
        ppo={"max_grad_norm": None, "lr": [[0, 1], [9, 0]]},
    )

    again = load(tomli_w.dumps(encode_section(config)).encode())

    assert again.replace(policies={}) == config.replace(policies={})
    assert again.ppo_for("a") == config.ppo_for("a") and again.policies["b"] == config.policies["b"]


def test_flags_have_the_settings_own_names():
    parser = argparse.ArgumentParser()
    flags.add_env_arguments(parser)
    typed = (
        "--seed=3 CartPole-v1 --run-dir 007 --stop.env-steps 1e5 --ppo.lr [[0,1],[5,0]] --ppo.clip .1 "
        "--model.recurrent --model.hidden 32 16 --no-progress --env-config.max-speed -2.5 --env-config.mode hard "
        "--ppo.max-grad-norm none --evaluation.baselines.do-nothing random --metrics.info-keys a,b"
    )

    assert flags.env_config(parser, *flags.parse(parser, typed.split())) == rs.Config(
        env="CartPole-v1",
        seed=3,
        run_dir="007",
        progress=False,
        env_config={"max_speed": -2.5, "mode": "hard"},
        stop={"env_steps": 100_000},
        ppo={"lr": [[0, 1], [5, 0]], "clip": 0.1, "max_grad_norm": None},
        model={"recurrent": True, "hidden": [32, 16]},
        evaluation={"baselines": {"do-nothing": "random"}},
        metrics={"info_keys": ["a", "b"]},
    )
