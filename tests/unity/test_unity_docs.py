"""The Python on the Unity page, with the stand-in for a build and a short run."""

import subprocess
import sys

from toys import lines, python_in
from unity.support import build


def test_the_python_on_the_unity_page_runs():
    program = python_in("docs/unity.md").replace("builds/Game.x86_64", str(build()))
    program = program.replace('"workers": 4', '"workers": 1, "batch_steps": 64').replace("500_000", "64")
    program += "config = config.replace(env=game, run_dir='more', callbacks=[Curriculum()])\n"
    program += "with rs.Trainer(config) as trainer: trainer.fit()"

    subprocess.run([sys.executable, "-c", program], check=True)

    assert lines("runs/game/metrics.jsonl")[0]["episodes"] and lines("more/metrics.jsonl")[0]["episodes"]
