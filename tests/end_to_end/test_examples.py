"""The examples and the programs in the docs, run as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from toys import frames, lines, python_in

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
# These need a file, a run or a game to begin with.
TESTED_APART = ("tutorial", "logs", "export", "unity")
# The pages whose Python blocks, joined in order, are one program.
PAGES = [
    "README.md",
    *(
        f"docs/{page.name}"
        for page in sorted(ROOT.glob("docs/*.md"))
        if "```python" in page.read_text("utf-8") and page.stem not in TESTED_APART
    ),
]


def run(*arguments):
    finished = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def train(example, flags=""):
    return run("-m", "rollscope", "train", "--config", EXAMPLES / example, "--run-dir", "run", *flags.split())


def percentages(printed):
    return [float(each) for each in re.findall(r"([\d.]+)%", printed)]


def test_the_first_program_balances_the_pole():
    printed = run(EXAMPLES / "first_program.py")

    assert "pole_angle" in printed and "balanced the pole for 500 steps" in printed


def test_connect_four_beats_a_random_player_after_a_little_self_play():
    train("connect_four.toml", "--stop.iterations 4 --evaluation.every 4 --evaluation.episodes 40")

    result = lines("run/metrics.jsonl")[-1]
    assert result["eval/match/random/score"] > 0.7 and result["eval/match/win_or_block/games"] == 40


def test_recall_needs_memory():
    mlp, lstm, gru = percentages(run(EXAMPLES / "recall.py"))

    assert 40 < mlp < 60 and min(lstm, gru) >= 95


def test_the_cnn_finds_the_dot():
    assert percentages(run(EXAMPLES / "find_the_dot.py"))[-1] >= 90


def test_air_traffic_with_an_lstm_halves_the_conflicts_and_records_the_comparison():
    printed = train("air_traffic.toml", "--model.recurrent --stop.env-steps 30000 --video.scale 0.6")

    result = lines("run/metrics.jsonl")[-1]
    assert result["eval/conflicts/mean"] < result["eval/vs/straight/conflicts/mean"] / 2
    assert re.search(r"^conflicts .* -[\d.]+ to -[\d.]+", printed, re.MULTILINE)
    video = frames(next(Path("run/videos").iterdir()))
    assert len(video) == 151 and video[0].shape[1] > 2 * 288


@pytest.mark.parametrize("name", ["pendulum", "lunar_lander", "half_cheetah", "simple_spread"])
def test_a_longer_example_starts(name):
    train(f"{name}.toml", "--stop.iterations 1")

    assert lines("run/metrics.jsonl")[0]["learn/default/rows"] >= 2000


@pytest.mark.parametrize("name", ["mountain_car", "lunar_lander_sac"])
def test_an_example_with_a_replay_buffer_starts(name):
    train(f"{name}.toml", "--stop.iterations 1")

    assert lines("run/metrics.jsonl")[0]["learn/default/buffer_rows"] > 128


def test_the_lander_example_clones_its_controller():
    printed = train("lunar_lander_imitate.toml", "--imitate.steps 1000 --evaluation.episodes 2 --stop.iterations 1")

    assert printed.splitlines()[-1].startswith("The source was")


@pytest.mark.parametrize("page", PAGES)
def test_the_python_in_the_docs_runs(page):
    Path("page.py").write_text(python_in(page))

    run("page.py")

    assert list(Path().rglob("metrics.jsonl"))


def test_the_python_on_the_logs_page_runs():
    run(*"-m rollscope train CartPole-v1 --run-dir runs/cartpole --stop.iterations 2 --step-log.every 100".split())  # noqa: SIM905

    run("-c", python_in("docs/logs.md") + "with rs.Trainer(config.replace(run_dir='run')) as trainer: trainer.train()")

    assert lines("run/status.json")[0][0] == 2048


def test_the_commands_of_the_readme_find_the_code_of_its_program():
    Path("page.py").write_text(python_in("README.md").replace("50_000", "10_000"))
    run("page.py")

    assert "could not be opened" not in run("-m", "rollscope", "diagnose", "runs/cartpole", "--budget", "5000")


def test_the_curriculum_reaches_an_env_inside_wrappers():
    program = python_in("docs/curriculum.md").partition("config = ")[0]
    program += """
config = rs.Config(env=Tilted, wrappers=[gymnasium.wrappers.FlattenObservation], callbacks=[Curriculum()])
with rs.Trainer(config) as trainer:
    trainer.train()
    assert set(trainer.for_each_env(lambda env: env.env.tilt)) == {0.03}
"""

    run("-c", program)
