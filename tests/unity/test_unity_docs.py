"""The Python on the Unity page, with the stand-in for a build and a short run."""

import subprocess
import sys

import pytest
from toys import lines, python_in
from unity.support import build

# The page defines a callback and a game with a side channel, but does not train with them.
TRAIN_WITH_THE_REST = """
config = config.replace(env=game, run_dir="more", callbacks=[Curriculum()])
with rs.Trainer(config) as trainer:
    trainer.fit()
"""


@pytest.mark.slow
def test_the_python_on_the_unity_page_runs():
    program = python_in("docs/unity.md")
    program = program.replace("builds/Game.x86_64", build())
    program = program.replace('"workers": 4', '"workers": 1, "batch_steps": 64')
    program = program.replace("500_000", "64")

    subprocess.run([sys.executable, "-c", program + TRAIN_WITH_THE_REST], check=True)

    assert lines("runs/game/metrics.jsonl")[0]["episodes"]
    assert lines("more/metrics.jsonl")[0]["episodes"]
