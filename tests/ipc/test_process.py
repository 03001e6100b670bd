"""An object in a child process: calling it, closing it, and making sure that it ends."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from unity.support import is_running, wait_until

from rollscope.ipc.process import ChildProcess, ProcessDied, close_all

pytestmark = pytest.mark.slow


@pytest.fixture
def child():
    # A local class is pickled by value, so the child need not import this file.
    class Runner:
        def run(self, function):
            return function()

        def close(self):
            Path("closed").touch()

    child = ChildProcess("The runner", Runner)
    child.result()
    yield child
    child.kill()


def test_calls_are_answered_in_order(child):
    child.submit("run", lambda: "first")
    child.submit("run", lambda: "second")

    assert child.result() == "first"
    assert child.result() == "second"


def test_an_error_is_raised_in_the_parent_and_the_child_goes_on(child):
    child.submit("run", lambda: 1 / 0)
    child.submit("run", lambda: "alive")

    with pytest.raises(ZeroDivisionError):
        child.result()
    assert child.result() == "alive"


def test_an_answer_that_cannot_be_pickled_is_explained(child):
    child.submit("run", lambda: threading.Lock())

    with pytest.raises(TypeError, match="sent from one process to another"):
        child.result()


@pytest.mark.posix
def test_a_death_names_the_process_and_its_signal(child):
    child.submit("run", lambda: os.kill(os.getpid(), signal.SIGKILL))

    with pytest.raises(ProcessDied, match=r"The runner was killed by SIGKILL \(signal 9\)"):
        child.result()


def test_closing_interrupts_a_call_and_closes_the_object(child):
    def sleep_for_ever():
        Path("sleeping").touch()
        time.sleep(3600)

    child.submit("run", sleep_for_ever)
    wait_until(Path("sleeping").exists)

    close_all([child], seconds=60)

    assert Path("closed").exists()
    assert child.has_exited()


def test_a_child_and_what_it_started_end_when_the_parent_is_killed():
    program = """
import os
import subprocess
import sys
from rollscope.ipc.process import ChildProcess

class Simulator:
    def start(self):
        return os.getpid(), subprocess.Popen([sys.executable, "-c", "import time; time.sleep(3600)"]).pid

child = ChildProcess("The simulator", Simulator)
child.result()
child.submit("start")
print(*child.result(), flush=True)
os.kill(os.getpid(), 9)
"""

    done = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True)

    assert abs(done.returncode) == 9
    child_pid, grandchild_pid = map(int, done.stdout.split())
    wait_until(lambda: not is_running(child_pid) and not is_running(grandchild_pid))
