"""Loading weights runs no code that came with them."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from toys import Counter, config, python, train

import rollscope as rs

NETWORK = """
import pathlib
from torch import nn

pathlib.Path("it-ran").touch()

class Net(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs + 1)

    def forward(self, obs):
        both = super().forward(obs)
        return both[:, 1:], both[:, 0]
"""
PLANTED = "import pathlib\npathlib.Path('it-ran').touch()\ndef x():\n    pass\n"
WAYS_TO_LOAD = {
    "load_policy": lambda path: rs.load_policy(path),
    "baseline": lambda path: rs.evaluate("mine", baselines={"theirs": path}, episodes=1),
    "frozen": lambda path: rs.Trainer(config(Counter, policies={"p": rs.Frozen(path)}, run_dir="a")).close(),
    "init_from": lambda path: rs.Trainer(config(Counter, init_from=path, run_dir="b")).close(),
}


def received(edit):
    """Return a checkpoint that came from elsewhere, with a Python file in it and its JSON edited."""
    train(config(Counter, run_dir="mine"))
    shutil.copytree("mine/checkpoints/000001", "received")
    Path("received/planted.py").write_text(PLANTED)
    state = json.loads(Path("received/state.json").read_text())
    state |= {"folder": "/sender/checkpoint", "roots": ["/sender/checkpoint"]}
    edit(state)
    Path("received/state.json").write_text(json.dumps(state))
    return "received"


@pytest.mark.parametrize("way", WAYS_TO_LOAD)
def test_a_built_in_network_imports_nothing(way):
    code = {"$code": "/sender/checkpoint/planted.py:x"}

    WAYS_TO_LOAD[way](received(lambda state: state["policies"][0]["model"].update(module_config={"x": code})))

    assert not Path("it-ran").exists()


@pytest.mark.parametrize("way", WAYS_TO_LOAD)
@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        ("/sender/checkpoint/planted.py:x", {}),
        ("received/planted.py:x", {}),
        ("received.planted:x", {}),
        ("planted:x", {}),
        ("os:system", {"command": "touch it-ran"}),
        ("numpy.lib._npyio_impl:os.system", {"command": "touch it-ran"}),
        ("numpy:savetxt", {"fname": "it-ran", "X": [1]}),
        ("torch.nn:Linear", {"x": {"$code": "/sender/checkpoint/planted.py:x"}}),
    ],
)
def test_a_module_that_is_not_the_users_own_is_refused(way, module, arguments, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    path = received(lambda state: state["policies"][0]["model"].update(module=module, module_config=arguments))

    with pytest.raises(rs.CheckpointError, match="trust_code=True"):
        WAYS_TO_LOAD[way](path)
    assert not Path("it-ran").exists()


def test_taking_over_a_strangers_checkpoint_runs_nothing_from_its_callback_state():
    class Keeper(rs.Callback):
        pass

    saved = [{"class": "Keeper", "state": {"x": {"$code": str(Path("received/planted.py:x").absolute())}}}]
    path = received(lambda state: state.update(callbacks=saved))

    with rs.Trainer(config(Counter, Keeper())) as trainer, pytest.raises(rs.CheckpointError, match="trust_code"):
        trainer.load(path)
    assert not Path("it-ran").exists()


def test_a_projects_own_module_loads_and_a_downloaded_projects_needs_trust():
    Path("project/models").mkdir(parents=True)
    Path("project/models/own_net.py").write_text(NETWORK)
    train(config(Counter, model={"module": "project/models/own_net.py:Net"}, run_dir="project/runs/a"))
    del sys.modules["own_net"]
    shutil.copytree("project", "download")
    program = """
import os, rollscope as rs
try:
    rs.load_policy("download/runs/a")
except rs.CheckpointError as error:
    print("refused", os.path.exists("it-ran"))
rs.load_policy("project/runs/a")
rs.load_policy("download/runs/a", trust_code=True)
"""
    Path("it-ran").unlink()

    done = python("-c", program)
    assert (done.stdout, done.stderr) == ("refused False\n", "")
    assert python("-c", "import rollscope as rs; rs.load_policy('runs/a')", cwd="download").returncode == 0


def test_a_run_cannot_give_itself_trust():
    train(config(Counter, trust_code=True))
    file = Path("run/config.toml")
    assert "trust_code" not in file.read_text()
    file.write_text("trust_code = true\n" + file.read_text())

    with rs.Trainer.resume("run") as trainer:
        assert not trainer.config.trust_code
