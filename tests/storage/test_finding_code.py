"""A later process finds a run's code again, from another folder or after the project has been moved."""

import json
import shutil
from pathlib import Path

import pytest
from toys import command, lines, python

pytestmark = pytest.mark.slow

ENV_FILE = """
from toys import Counter

class Mine(Counter):
    def __init__(self):
        super().__init__(length={length})
"""
PACKAGE = """
import os, rollscope as rs
from toys import Counter

class Mine(Counter):
    pass

class Bonus(rs.Callback):
    def __init__(self):
        self.offset = 0
        self.token = os.environ["HOME"].upper()

    def on_episode_end(self, episode):
        episode.log("bonus", self.offset)
"""


SCRIPT = """
import gymnasium, rollscope as rs, toys
from package.mine import Bonus

gymnasium.register("Mine-v0", "package.mine:Mine", max_episode_steps=3)
bonus = Bonus()
bonus.offset = 7
toys.train(toys.config("Mine-v0", bonus))
"""


def run_command(line, cwd="."):
    """Run a `rollscope` command that must succeed quietly, and return what it prints."""
    done = command(line, cwd=cwd)
    assert done.stderr == ""
    assert done.returncode == 0
    return done.stdout


def evaluated_length(path):
    return json.loads(run_command(f"evaluate {path} --json"))["eval/length/mean"]


@pytest.fixture(params=["mine.py", "mine"])
def old_project(request):
    """Make ./old, with an env whose episodes have 5 steps, and a run that names it by its file or by its module."""
    Path("old").mkdir()
    Path("old/mine.py").write_text(ENV_FILE.format(length=5))
    small = "--rollout.envs 1 --rollout.batch-steps 10 --stop.iterations 1 --checkpoint.best-by train/return/mean"
    run_command(f"train {request.param}:Mine --run-dir runs/a {small}", cwd="old")


@pytest.mark.parametrize("relocate", [shutil.copytree, shutil.move])
def test_a_project_that_was_copied_or_moved_runs_its_own_code_from_then_on(old_project, relocate):
    relocate("old", "new")
    Path("new/mine.py").write_text(ENV_FILE.format(length=2))

    assert evaluated_length("new/runs/a") == 2
    run_command("resume new/runs/a --stop.iterations 2")
    assert [line["train/length/mean"] for line in lines("new/runs/a/metrics.jsonl")] == [5, 2]

    # The resume has recorded the new place, so a copy of the run alone finds the code there.
    shutil.copytree("new/runs/a", "far/away/from/it")
    assert evaluated_length("far/away/from/it/checkpoints/000002") == 2


def test_a_scripts_own_id_package_and_callback_are_found_again_from_another_folder():
    Path("project/package").mkdir(parents=True)
    Path("project/package/mine.py").write_text(PACKAGE)
    Path("project/script.py").write_text(SCRIPT)
    python("script.py", cwd="project", check=True)

    scores = json.loads(run_command("evaluate project/run --json"))

    assert scores["eval/length/mean"] == 3
    assert scores["eval/bonus/mean"] == 7
    assert "token" not in Path("project/run/config.toml").read_text()
