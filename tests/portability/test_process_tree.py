"""A program that knows nothing of rollscope ends with all that it started."""

import subprocess
import sys

import psutil
import pytest
from worker_checks import await_end_of

from rollscope.ipc.lifetime import ProcessTree, describe_exit

# It leaves a grandchild behind, with no living parent that would lead to it.
LEAVES_AN_ORPHAN = """
import subprocess, sys
print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(1000)"]).pid, flush=True)
"""


@pytest.mark.slow
def test_killing_a_tree_reaches_its_orphans():
    tree = ProcessTree([sys.executable, "-c", LEAVES_AN_ORPHAN], stdout=subprocess.PIPE)
    with tree.process.stdout as output:
        orphan = psutil.Process(int(output.readline()))
    assert tree.process.wait() == 0

    tree.kill()

    assert await_end_of([orphan]) == []


def test_a_program_that_is_not_there_is_an_error():
    with pytest.raises(FileNotFoundError):
        ProcessTree(["./no-such-program"])


def test_a_crash_on_windows_is_told_as_one():
    assert describe_exit(3221225477) == "was ended by Windows with status 0xC0000005. Compiled code crashed."
