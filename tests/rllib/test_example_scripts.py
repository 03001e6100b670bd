"""Scripts that began as one of RLlib's examples, and rollscope's own examples."""

import subprocess
import sys

import pytest
from rllib.kit import HERE, launch, output_of

pytestmark = pytest.mark.slow

EXAMPLES = HERE.parents[1] / "examples"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        pytest.param(
            "--num-cpus 2 --verbose 0 --stop-iters 2 --num-env-runners 1 --checkpoint-at-end",
            {
                "iterations": 2,
                "length": 4,
                "workers": 1,
                "evaluated": False,
                "logged": [1, 2],
                "saved": True,
                "ray": True,
            },
            marks=pytest.mark.ray,
        ),
        (
            "--no-tune --stop-timesteps 24 --length 2 --num-env-runners 0 --evaluation-interval 3",
            {"iterations": 3, "length": 2, "workers": 0, "evaluated": True, "logged": [], "saved": False, "ray": False},
        ),
    ],
    ids=["tune", "no tune"],
)
def test_a_script_that_began_as_an_example_follows_its_flags(flags, expected):
    assert output_of(HERE / "programs" / "from_an_example.py", *flags.split()) == expected


def test_rllib_example_runs():
    assert "The checkpoint is" in launch(EXAMPLES / "rllib_program.py", 1).stdout


@pytest.mark.ray
def test_native_tune_example_finds_the_best_learning_rate():
    run = subprocess.run([sys.executable, EXAMPLES / "tune_native.py", "10000"], capture_output=True, text=True)

    assert "The best learning rate is 0.001" in run.stdout, run.stderr
