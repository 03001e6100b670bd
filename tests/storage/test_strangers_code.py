"""Loading weights runs no code that came with them. Such code would leave a file named `it-ran`."""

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


LOAD_WITHOUT_TRUST = """
import os, rollscope as rs

try:
    rs.load_policy("download/runs/a")
except rs.CheckpointError:
    print("refused", os.path.exists("it-ran"))
"""


def received_checkpoint(model=None, callbacks=()):
    """Return a checkpoint that came from elsewhere with a Python file in it, and these changes to its JSON."""
    train(config(Counter, run_dir="mine"))
    shutil.copytree("mine/checkpoints/000001", "received")
    Path("received/planted.py").write_text(PLANTED)

    state_file = Path("received/state.json")
    state = json.loads(state_file.read_text())
    state["folder"] = "/sender/checkpoint"
    state["roots"] = ["/sender/checkpoint"]
    state["policies"][0]["model"].update(model or {})
    state["callbacks"] = list(callbacks)
    state_file.write_text(json.dumps(state))
    return "received"


@pytest.mark.parametrize("way", WAYS_TO_LOAD)
def test_a_built_in_network_imports_nothing(way):
    path = received_checkpoint(model={"module_config": {"x": {"$code": "/sender/checkpoint/planted.py:x"}}})

    WAYS_TO_LOAD[way](path)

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
        pytest.param("torch.nn:Linear", {"x": {"$code": "/sender/checkpoint/planted.py:x"}}, marks=pytest.mark.slow),
    ],
)
def test_a_module_that_is_not_the_users_own_is_refused(way, module, arguments, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    path = received_checkpoint(model={"module": module, "module_config": arguments})

    with pytest.raises(rs.CheckpointError, match="trust_code=True"):
        WAYS_TO_LOAD[way](path)

    assert not Path("it-ran").exists()


def test_taking_over_a_strangers_checkpoint_runs_nothing_from_its_callback_state():
    class Keeper(rs.Callback):
        pass

    planted = str(Path("received/planted.py:x").absolute())
    path = received_checkpoint(callbacks=[{"class": "Keeper", "state": {"x": {"$code": planted}}}])

    with rs.Trainer(config(Counter, Keeper())) as trainer, pytest.raises(rs.CheckpointError, match="trust_code"):
        trainer.load(path)

    assert not Path("it-ran").exists()


@pytest.fixture
def project_and_download():
    """Make ./project, with a run and the torch module that it uses, and a copy of it in ./download."""
    Path("project/models").mkdir(parents=True)
    Path("project/models/own_net.py").write_text(NETWORK)
    train(config(Counter, model={"module": "project/models/own_net.py:Net"}, run_dir="project/runs/a"))
    del sys.modules["own_net"]
    shutil.copytree("project", "download")
    Path("it-ran").unlink()


def loads_in_new_process(arguments, cwd="."):
    """Say whether `rs.load_policy` succeeds with these arguments, in a process that has imported nothing yet."""
    done = python("-c", f"import rollscope as rs; rs.load_policy({arguments})", cwd=cwd)
    assert done.stderr == ""
    return done.returncode == 0


@pytest.mark.slow
def test_a_projects_own_module_loads(project_and_download):
    assert loads_in_new_process("'project/runs/a'")


@pytest.mark.slow
def test_a_downloaded_projects_module_is_refused_before_it_runs(project_and_download):
    done = python("-c", LOAD_WITHOUT_TRUST)

    assert done.stdout == "refused False\n"
    assert done.stderr == ""


@pytest.mark.slow
def test_a_downloaded_projects_module_loads_with_trust(project_and_download):
    assert loads_in_new_process("'download/runs/a', trust_code=True")


@pytest.mark.slow
def test_a_downloaded_projects_module_loads_from_inside_that_project(project_and_download):
    assert loads_in_new_process("'runs/a'", cwd="download")


def test_trust_is_not_recorded():
    train(config(Counter, trust_code=True))

    assert "trust_code" not in Path("run/config.toml").read_text()


def test_a_run_cannot_give_itself_trust():
    train(config(Counter))
    file = Path("run/config.toml")
    file.write_text("trust_code = true\n" + file.read_text())

    with rs.Trainer.resume("run") as trainer:
        assert not trainer.config.trust_code
