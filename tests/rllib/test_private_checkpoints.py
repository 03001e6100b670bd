"""An RLlib program's files hold no secret, and its checkpoints run no stranger's code."""

import functools
import json
import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from rllib.kit import small, train
from rllib.service import SECRET, SETTINGS, Service

import rollscope as rs
from rollscope.rllib import Algorithm, Policy, RLModule
from rollscope.rllib.config import serialization


@pytest.fixture(autouse=True)
def no_secret_is_known(monkeypatch):
    monkeypatch.setattr(serialization, "_SEEN_SECRETS", {})


def test_no_file_holds_a_secret():
    objects = {"client": SimpleNamespace(password=SECRET), "connect": functools.partial(dict, token=SECRET)}
    algorithm = train(small(Service, **SETTINGS, **objects))[0]
    algorithm.save_to_path("saved")
    algorithm.stop()

    files = [path for folder in ("saved", algorithm.logdir) for path in Path(folder).rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []
    assert pickle.loads(Path(algorithm.logdir, "params.pkl").read_bytes())["env_config"]["db"]["pool"] == 4


@pytest.fixture
def checkpoint():
    return train(small(Service, **SETTINGS))[0].save_to_path("saved")


def next_iteration(algorithm):
    try:
        return algorithm.train()["training_iteration"]
    finally:
        algorithm.stop()


def test_the_process_that_knows_a_secret_goes_on_from_its_checkpoint(checkpoint):
    assert next_iteration(Algorithm.from_checkpoint(checkpoint)) == 2


def test_another_process_asks_for_the_secret(checkpoint, monkeypatch):
    monkeypatch.setattr(serialization, "_SEEN_SECRETS", {})
    algorithm = Algorithm.from_checkpoint(checkpoint)

    with pytest.raises(rs.ConfigError, match=r"secret env_config\.api_token.*env_config=\.\.\."):
        next_iteration(algorithm)


def test_another_process_goes_on_once_it_is_given_the_secret(checkpoint, monkeypatch):
    monkeypatch.setattr(serialization, "_SEEN_SECRETS", {})

    assert next_iteration(Algorithm.from_checkpoint(checkpoint, env_config=SETTINGS)) == 2


def test_one_accounts_checkpoint_never_gets_anothers_secret():
    path = train(small(password="first"))[0].save_to_path("saved")
    train(small(password="second"))

    algorithm = Algorithm.from_checkpoint(path)

    with pytest.raises(rs.ConfigError, match=r"secret env_config\.password"):
        algorithm.train()
    algorithm.stop()


@pytest.mark.parametrize("setting", ["callbacks_class", "policies", "env_config"])
@pytest.mark.parametrize("kind", ["code", "spec"])
def test_code_beside_a_strangers_checkpoint_is_not_run(setting, kind):
    path = Path(train(small())[0].save_to_path("download/saved"))
    Path("download/extra.py").write_text("open('ran', 'w').close()\nclass Extra: pass")
    reference = f"{Path('download/extra.py').resolve()}:Extra"
    described = json.loads((path / "rllib.json").read_text())
    described["config"][setting] = {kind: ["Extra", reference] if kind == "code" else [reference, {"dict": []}]}
    (path / "rllib.json").write_text(json.dumps(described))

    assert Policy.from_checkpoint(path).keys() == {"default_policy"}
    RLModule.from_checkpoint(path / "policies/default_policy")
    algorithm = Algorithm.from_checkpoint(path)

    with pytest.raises(rs.ConfigError, match="not this project's code"):
        algorithm.train()
    algorithm.stop()
    assert not Path("ran").exists()


def test_loading_a_built_in_network_imports_nothing():
    path = Path(train(small())[0].save_to_path("saved"))
    Path("heavy_simulator.py").write_text("class Sim: pass")
    described = json.loads((path / "rllib.json").read_text())
    described["config"]["env"] = {"code": ["Sim", f"{Path('heavy_simulator.py').resolve()}:Sim"]}
    (path / "rllib.json").write_text(json.dumps(described))

    assert Policy.from_checkpoint(path).keys() == {"default_policy"}
    assert "heavy_simulator" not in sys.modules
