"""Settings in Python, in TOML and as flags."""

import math
from pathlib import Path

import numpy as np
import pytest
import tomli_w
import toys

import rollscope as rs
from rollscope.config.encoding import encode_section
from rollscope.config.toml_file import read_settings

TOML = '# caf\u00e9\nenv = "CartPole-v1"\n[ppo]\nlr = 3e-4\n[stop]\nenv_steps = 100_000\n'
CLEAN = rs.Config(env="CartPole-v1", ppo=rs.PPOConfig(lr=3e-4), stop={"env_steps": 100_000})


def load(data):
    Path("settings.toml").write_bytes(data)
    return rs.Config(**read_settings(Path("settings.toml")))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_toml_loads_as_editors_save_it(encoding, ending):
    assert load(TOML.replace("\n", ending).encode(encoding)) == CLEAN


@pytest.mark.parametrize("encoding", ["cp1251", "cp1252"])
def test_a_legacy_code_page_is_refused_and_never_guessed(encoding):
    word = "\u043c\u0438\u0440" if encoding == "cp1251" else "caf\u00e9"

    with pytest.raises(rs.ConfigError, match=r"not UTF-8 or UTF-16 \(see line 3\).*Save it as UTF-8"):
        load(f'env = "CartPole-v1"\n[env_config]\nname = "{word}"\n'.encode(encoding))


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
        ("lr", "a." * 30_000 + "lr", "nests more than"),
        ("3e-4", "{" + "'a b'." * 30_000 + "c = 1}", "nests more than"),
        ("100_000", "100.000", r"stop\.env_steps has a point.*Write 100_000"),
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
        ({"evaluation": {"episodes": 1e9}}, r"evaluation\.episodes should be less than or equal to 1000000"),
        ({"rollout": {"envs": 1e9}}, r"rollout\.envs should be less"),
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
