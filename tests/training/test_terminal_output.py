"""Commands cope with odd terminals and pipes."""

import os
import subprocess
import sys

import pytest
from toys import config, train

SMALL = "--run-dir run --rollout.envs 1 --rollout.batch-steps 10"

pytestmark = pytest.mark.slow


@pytest.mark.posix
def test_a_terminal_that_is_not_utf_8_gets_plain_characters():
    ours, theirs = os.openpty()
    variables = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "ascii", "COLUMNS": "50"}
    arguments = f"train CartPole-v1 {SMALL} --stop.iterations 9 --run-dir caf\u00e9".split()
    shown = b""
    with subprocess.Popen([sys.executable, "-m", "rollscope", *arguments], stdout=theirs, stderr=theirs, env=variables):
        os.close(theirs)
        while b"Report" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)

    assert shown.isascii()
    assert b"return" in shown
    assert b"Traceback" not in shown


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_leaves_ends_the_output_quietly(unbuffered):
    train(config("CartPole-v1"))
    arguments = [sys.executable, "-m", "rollscope", "evaluate", "run"]
    variables = os.environ | {"PYTHONUNBUFFERED": unbuffered}

    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=variables) as process:
        process.stdout.close()

        assert process.stderr.read() == b""
        assert process.wait() == 0
