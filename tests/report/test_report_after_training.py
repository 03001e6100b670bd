"""A run gets a report however it ends, and even before it has."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from toys import lines

import rollscope as rs
from rollscope.cli import main

TRAIN = ["train", "CartPole-v1", "--run-dir", "run", "--rollout.batch-steps", "64", "--ppo.epochs", "1"]


def test_train_ends_with_a_report(page_data, capsys):
    main([*TRAIN, "--stop.iterations", "1"])

    (run,) = page_data("run/report.html")["runs"]
    assert run["totals"]["iteration"] == 1
    assert capsys.readouterr().out.count(f"Report: {Path('run/report.html')}\n") == 1


def test_resume_ends_with_a_new_report(page_data, capsys):
    main([*TRAIN, "--stop.iterations", "1"])
    capsys.readouterr()

    main(["resume", "run", "--stop.iterations", "3"])

    (run,) = page_data("run/report.html")["runs"]
    assert run["totals"]["iteration"] == 3
    assert capsys.readouterr().out.count(f"Report: {Path('run/report.html')}\n") == 1


@pytest.mark.filterwarnings("always:No new report")
def test_a_report_that_fails_does_not_fail_the_run(capsys):
    Path("run/report.html").mkdir(parents=True)

    assert main([*TRAIN, "--stop.iterations", "1"]) == 0

    assert "warning: No new report was written" in capsys.readouterr().err
    assert not list(Path("run").glob(".*partial"))


@contextlib.contextmanager
def training_process(stop_signal):
    """Train in another process, which is past its second iteration on entry and is sent `stop_signal` on exit."""
    command = [sys.executable, "-m", "rollscope", *TRAIN, "--stop.seconds", "200"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if line.startswith("iteration 2 "))
            yield process
        finally:
            process.send_signal(stop_signal)
        process.communicate()


def assert_shows_every_iteration_of_an_unfinished_run(data):
    (run,) = data["runs"]
    assert run["reached"] is None
    assert run["totals"]["iteration"] == len(lines("run/metrics.jsonl"))


@pytest.mark.slow
@pytest.mark.posix
def test_a_report_can_be_written_while_the_run_goes_on(page_data):
    with training_process(signal.SIGKILL):
        (run,) = page_data(rs.write_report("run"))["runs"]

    assert run["reached"] is None
    assert 2 <= run["totals"]["iteration"] <= len(lines("run/metrics.jsonl"))


@pytest.mark.slow
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.posix
def test_a_run_that_is_interrupted_ends_with_a_report(stop_signal, page_data):
    with training_process(stop_signal) as process:
        pass

    assert process.returncode == 128 + stop_signal
    assert_shows_every_iteration_of_an_unfinished_run(page_data("run/report.html"))


@pytest.mark.slow
@pytest.mark.posix
def test_a_run_that_was_killed_in_the_middle_of_a_line_can_get_a_report(page_data):
    with training_process(signal.SIGKILL):
        pass
    with open("run/episodes.jsonl", "a") as log:
        log.write('{"id": "train-')

    assert main(["report", "run"]) == 0

    assert_shows_every_iteration_of_an_unfinished_run(page_data("run/report.html"))
