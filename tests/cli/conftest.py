import sys
from pathlib import Path

import pytest

from rollscope.cli import main

USER_CODE = """
import random
import numpy as np
import rollscope as rs
from toys import Counter, Walk

class Mine(Walk):
    pass

class Noisy(rs.Callback):
    def on_episode_end(self, episode):
        episode.log("[bold]odd\\x1b[2J", 7)

def lazy(obs):
    return 0

class Global(Walk):
    def draw(self):
        return random.random()

class Unseeded(Walk):
    def draw(self):
        return np.random.default_rng().normal()

class Dull(Counter):
    def step(self, action):
        return np.float32([1e9]), 0.0, False, False, {}

    def render(self):
        return None

class Broken(Counter):
    def step(self, action):
        return np.zeros(4), 0.0, False, False, {}
"""


@pytest.fixture
def user_code():
    """Put `mine.py` in the working folder, with envs, a callback and a baseline."""
    Path("mine.py").write_text(USER_CODE)
    yield
    sys.modules.pop("mine", None)


@pytest.fixture
def rollscope(user_code, capsys):
    """Run a command in this process, and check its exit status. Return its stdout, or its stderr if it is to fail."""

    def run_command(command, status=0):
        assert main(command.split()) == status
        captured = capsys.readouterr()
        return captured.out if status == 0 else captured.err

    return run_command
