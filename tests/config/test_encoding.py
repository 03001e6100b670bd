"""Settings come back equal from the TOML that a run writes."""

import math
from pathlib import Path

import numpy as np
import tomli_w

import rollscope as rs
from rollscope.config.encoding import encode_section
from rollscope.config.toml_file import read_settings


def written_and_read(config):
    file = Path("config.toml")
    file.write_bytes(tomli_w.dumps(encode_section(config)).encode())
    return rs.Config(**read_settings(file))


def test_settings_come_back_with_the_types_that_toml_lacks(tmp_path):
    data = {"none": None, "pair": (1, 2), "by_id": {3: "x"}, "path": Path("a"), "$odd": -math.inf, "code": np.ndarray}
    config = rs.Config(
        env="toys:Counter",
        env_config=data,
        run_dir=tmp_path,
        callbacks=["toys:Collect"],
        agent_groups={"group": [("a", 1), 2]},
        ppo={"max_grad_norm": None, "lr": [[0, 1], [9, 0]]},
    )

    assert written_and_read(config) == config


def test_policies_come_back_with_their_own_changes():
    config = rs.Config(
        env="toys:Counter",
        policies={"a": rs.Learned(ppo=rs.PPOConfig(max_grad_norm=None)), "b": rs.Scripted("toys:vector")},
        ppo={"lr": [[0, 1], [9, 0]]},
    )

    again = written_and_read(config)

    assert again.ppo_for("a") == config.ppo_for("a")
    assert again.policies["b"] == config.policies["b"]
