"""The commands, as a user types them."""

import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from toys import lines

from rollscope.cli import main

MINE = """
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
SMALL = "--run-dir run --rollout.envs 2 --rollout.batch-steps 24 --stop.iterations 2"


@pytest.fixture
def run(capsys):
    Path("mine.py").write_text(MINE)

    def run(command, status=0):
        assert main(command.split()) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    yield run
    sys.modules.pop("mine", None)


def test_train_resume_evaluate_and_replay(run):
    printed = run(f"train mine.py:Mine {SMALL} --callbacks mine.py:Noisy")
    assert re.search(r"iteration 2 \| steps 48 .* return .*\[bold\]odd\\x1b\[2J 7", printed) and "\x1b" not in printed

    assert "already finished" in run("resume run")
    run("resume run --stop.env-steps 96")
    assert [line["env_steps"] for line in lines("run/metrics.jsonl")] == [24, 48, 72, 96]

    assert re.search(
        r"against lazy, on the same episodes \(n = 3\)", run("evaluate run --episodes 3 --against mine.py:lazy")
    )
    scores = json.loads(run("evaluate run --episodes 3 --against random --against run --video --json"))
    assert (scores["eval/return/count"], scores["eval/vs/run/return/diff"]) == (3, 0)
    assert "eval/vs/random/return/ci_low" in scores and len(list(Path("run/videos").iterdir())) == 1

    worst = min(line["return"] for line in lines("run/episodes.jsonl"))
    assert f"return {worst:.10g}" in run("replay run worst")


def test_resume_takes_a_file_evaluate_a_seed_and_replay_a_folder_or_a_format(run):
    run(f"train mine.py:Mine {SMALL}")
    Path("more.toml").write_text('run_dir = "elsewhere"\n[stop]\nenv_steps = 72\n[ppo]\nlr = 0.25\n')
    run("resume run --config more.toml")
    assert [line["learn/default/lr"] for line in lines("run/metrics.jsonl")] == [1e-3, 1e-3, 0.25]

    scores = [run(f"evaluate run {flag}") for flag in ("--seed 50", "--seed 50", "--evaluation.seed 50", "")]
    assert scores[0] == scores[1] and len(set(scores)) == 3

    Path("films").mkdir()
    assert re.search(r"Wrote films/replay-train-\d+\.mp4", run("replay run best --output films"))
    run("replay run best --output best.webm")
    assert b"webm" in Path("best.webm").read_bytes()[:64]
    assert "end in .mp4 or .webm" in run("replay run best --output best.gif", status=1)


@pytest.mark.filterwarnings("default:No baseline will play")
def test_baselines_that_would_never_play_get_a_warning(capsys):
    assert main(f"train CartPole-v1 {SMALL} --evaluation.baselines.chance random".split()) == 0

    assert "No baseline will play" in capsys.readouterr().err


def test_flags_override_the_file_and_silence_is_silent(run):
    Path("sub").mkdir()
    Path("sub/beside.py").write_text("from toys import Counter\n")
    Path("sub/settings.toml").write_text('env = "beside.py:Counter"\nprogress = false\n[env_config]\nlength = 2\n')

    assert run(f"train --config sub/settings.toml {SMALL} --env-config.length 3") == ""
    assert lines("run/metrics.jsonl")[0]["train/length/mean"] == 3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train CartPole-v1 --ppo.lrr 1", "Did you mean 'ppo.lr'"),
        ("train CartPole-v1 --config nowhere.toml", "Cannot read nowhere.toml"),
        ("train mine.py", "as in mine.py:MyEnv"),
        ("resume nowhere", "not a run folder"),
        ("evaluate nowhere --baselines random", "Did you mean 'evaluation.baselines'"),
        ("evaluate nowhere", "There is no nowhere"),
        ("check mine.py:Broken", "obs has shape (4,), but its space declares (1,)"),
    ],
)
def test_a_mistake_gives_one_message_and_no_traceback(run, command, message):
    printed = run(command, status=1)

    assert printed.startswith("error: ") and message in printed and "Traceback" not in printed


@pytest.mark.parametrize(
    ("env", "parts"),
    [
        ("CartPole-v1", ["Gymnasium env", "It repeats under a seed", "It renders", "can be trained on."]),
        ("mpe2.simple_spread_v4:parallel_env", ["PettingZoo parallel env, with 3 agents", "It repeats under a seed"]),
        ("pettingzoo.classic.tictactoe.tictactoe:env", ["PettingZoo AEC env", "action masks", "It renders"]),
        ("gymnasium:make_vec --env-config.id CartPole-v1 --env-config.num-envs 2", ["vector env", "It repeats"]),
        ("mine:Global", ["global generator"]),
        ("mine:Unseeded", ["does not repeat under a seed", "unpaired"]),
        ("mine:Dull", ["left the bounds", "had not ended", "Every reward was 0", "returned None", "4 warnings"]),
    ],
)
def test_check_says_what_an_env_is_and_what_is_wrong_with_it(run, env, parts):
    printed = run(f"check {env}")

    assert all(part in printed for part in parts), printed


def test_help_imports_nothing_heavy_and_training_imports_no_torch():
    program = (
        "import sys; from rollscope.cli import main\n"
        "main(['--help']); assert not {'numpy', 'pydantic'} & set(sys.modules)\n"
        f"main('train CartPole-v1 {SMALL}'.split()); assert not {{'torch', 'ray', 'av'}} & set(sys.modules)"
    )

    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_a_terminal_gets_the_live_view():
    Path("mine.py").write_text(MINE)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "rollscope", *f"train mine.py:Mine {SMALL} --callbacks mine.py:Noisy".split()]
    variables = os.environ | {
        "TERM": "xterm",
        "COLUMNS": "100",
        "PYTHONPATH": str(Path(__file__).parents[1] / "support"),
    }
    shown = b""
    with subprocess.Popen(command, stdout=theirs, env=variables):
        os.close(theirs)
        while b"Reached" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)

    assert all(part in shown.decode() for part in ("100%", "left", "/s", "return", r"[bold]odd\x1b[2J"))
