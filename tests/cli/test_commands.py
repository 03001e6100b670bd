"""The commands, as a user types them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from toys import lines

from rollscope.cli import main

SMALL = "--run-dir run --rollout.envs 2 --rollout.batch-steps 24 --stop.iterations 2"


@pytest.fixture
def trained(rollscope):
    """A finished run of two iterations in ./run."""
    rollscope(f"train mine.py:Mine {SMALL}")


def test_train_prints_each_iteration_with_control_characters_escaped(rollscope):
    printed = rollscope(f"train mine.py:Mine {SMALL} --callbacks mine.py:Noisy")

    assert re.search(r"iteration 2 \| steps 48 .* return .*\[bold\]odd\\x1b\[2J 7", printed)
    assert "\x1b" not in printed


def test_train_prints_nothing_with_progress_off(rollscope):
    Path("settings.toml").write_text("progress = false\n")

    assert rollscope(f"train mine.py:Mine --config settings.toml {SMALL}") == ""


def test_flags_override_the_config_file(rollscope):
    Path("sub").mkdir()
    Path("sub/beside.py").write_text("from toys import Counter\n")
    Path("sub/settings.toml").write_text('env = "beside.py:Counter"\n[env_config]\nlength = 2\n')

    rollscope(f"train --config sub/settings.toml {SMALL} --env-config.length 3")

    assert lines("run/metrics.jsonl")[0]["train/length/mean"] == 3


@pytest.mark.filterwarnings("default:No baseline will play")
def test_baselines_that_would_never_play_get_a_warning(capsys):
    assert main(f"train CartPole-v1 {SMALL} --evaluation.baselines.chance random".split()) == 0

    assert "No baseline will play" in capsys.readouterr().err


def test_resume_says_when_the_run_has_finished(rollscope, trained):
    assert "already finished" in rollscope("resume run")


def test_resume_replaces_the_old_limit_with_a_new_one(rollscope, trained):
    rollscope("resume run --stop.env-steps 96")

    assert [line["env_steps"] for line in lines("run/metrics.jsonl")] == [24, 48, 72, 96]


def test_resume_takes_changes_from_a_file_but_not_its_run_dir(rollscope, trained):
    Path("more.toml").write_text('run_dir = "elsewhere"\n[stop]\nenv_steps = 72\n[ppo]\nlr = 0.25\n')

    rollscope("resume run --config more.toml")

    assert [line["learn/default/lr"] for line in lines("run/metrics.jsonl")] == [1e-3, 1e-3, 0.25]


def test_evaluate_names_a_baseline_after_its_function(rollscope, trained):
    printed = rollscope("evaluate run --episodes 3 --against mine.py:lazy")

    assert "against lazy, on the same episodes (n = 3)" in printed


def test_evaluate_prints_only_json_when_asked_even_with_a_video(rollscope, trained):
    scores = json.loads(rollscope("evaluate run --episodes 3 --against random --against run --video --json"))

    assert scores["eval/return/count"] == 3
    assert scores["eval/vs/run/return/diff"] == 0
    assert "eval/vs/random/return/ci_low" in scores
    assert len(list(Path("run/videos").iterdir())) == 1


def test_evaluate_repeats_under_a_seed_and_each_seed_setting_changes_it(rollscope, trained):
    default = rollscope("evaluate run")
    with_run_seed = rollscope("evaluate run --seed 50")
    with_evaluation_seed = rollscope("evaluate run --evaluation.seed 50")

    assert rollscope("evaluate run --seed 50") == with_run_seed
    assert len({default, with_run_seed, with_evaluation_seed}) == 3


def test_replay_finds_the_worst_episode(rollscope, trained):
    worst = min(line["return"] for line in lines("run/episodes.jsonl"))

    assert f"return {worst:.10g}" in rollscope("replay run worst")


def test_replay_writes_into_a_folder_that_it_is_given(rollscope, trained):
    Path("movies").mkdir()

    assert re.search(r"Wrote movies[/\\]replay-train-\d+\.mp4", rollscope("replay run best --output movies"))


def test_replay_takes_its_format_from_the_files_name(rollscope, trained):
    rollscope("replay run best --output best.webm")

    assert b"webm" in Path("best.webm").read_bytes()[:64]


def test_replay_refuses_a_format_that_it_cannot_write(rollscope, trained):
    assert "end in .mp4 or .webm" in rollscope("replay run best --output best.gif", status=1)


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
def test_a_mistake_gives_one_message_and_no_traceback(rollscope, command, message):
    printed = rollscope(command, status=1)

    assert printed.startswith("error: ")
    assert message in printed
    assert "Traceback" not in printed


@pytest.mark.parametrize(
    ("command", "setting"),
    [
        ("evaluate run --ppo.lr 5", "ppo.lr"),
        ("evaluate run --video.every 2", "video.every"),
        ("replay run best --stop.at 1", "stop.at"),
    ],
)
def test_a_command_refuses_a_setting_that_it_would_ignore(rollscope, command, setting):
    assert f"Only training uses {setting}" in rollscope(command, status=1)


def modules_imported_by(command):
    """Run a command in a new process, and return the names of the modules that it left imported."""
    program = "import sys; from rollscope.cli import main; assert main(sys.argv[1:]) == 0; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", program, *command.split()], check=True, capture_output=True)
    last_line = process.stdout.decode().splitlines()[-1]
    return set(last_line.split())


@pytest.mark.slow
def test_help_imports_nothing_heavy():
    assert modules_imported_by("--help").isdisjoint({"numpy", "pydantic"})


@pytest.mark.slow
def test_default_training_imports_no_torch_ray_or_av():
    assert modules_imported_by(f"train CartPole-v1 {SMALL}").isdisjoint({"torch", "ray", "av"})


@pytest.mark.slow
@pytest.mark.posix
def test_a_terminal_gets_the_live_view(user_code):
    our_end, terminal = os.openpty()
    command = [sys.executable, "-m", "rollscope", *f"train mine.py:Mine {SMALL} --callbacks mine.py:Noisy".split()]
    support_folder = Path(__file__).parents[1] / "support"
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONPATH": str(support_folder)}

    shown = b""
    with subprocess.Popen(command, stdout=terminal, env=variables):
        os.close(terminal)
        while b"Reached" not in shown:
            shown += os.read(our_end, 4096)
    os.close(our_end)

    for part in ("100%", "left", "/s", "return", r"[bold]odd\x1b[2J"):
        assert part in shown.decode()
