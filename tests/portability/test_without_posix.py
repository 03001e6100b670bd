"""Whole runs, in whose every process `fcntl`, `os.pwrite`, `os.killpg`, `signal.setitimer` and SIGHUP are missing."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import toys
from toys import command, iterations, kept, lines
from worker_checks import STUCK_TRAINER, await_end_of

pytestmark = pytest.mark.slow

FOLDERS = [Path(__file__).parent / "no_posix", Path(toys.__file__).parent]
WITHOUT_POSIX = {"PYTHONPATH": os.pathsep.join(map(str, FOLDERS))}
SMALL = "--run-dir run --rollout.envs 2 --rollout.batch-steps 40 --model.hidden [8]"

ENV_FILE = '''
import contextlib, os, signal, sys, time, toys

class Hangs(toys.Counter):
    """Env 1 hangs until it has been rebuilt. If `deaf`, it does so through every alarm."""

    def __init__(self, deaf=False, context=None):
        assert sys.modules["fcntl"] is None and not hasattr(signal, "setitimer") and not hasattr(os, "pwrite")
        super().__init__(context=context)
        self.deaf = deaf

    def step(self, action):
        while self.context.env_index == 1 and not os.path.exists("hung"):
            open("hung", "w").close()
            while self.deaf:
                with contextlib.suppress(BaseException):
                    time.sleep(1000)
            time.sleep(1000)
        return super().step(action)
'''


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param("--rollout.workers 0", marks=pytest.mark.posix),
        "--rollout.workers 1",
        "--rollout.workers 1 --env-config.deaf true",
        "--rollout.remote-envs true --rollout.whole-episodes true",
    ],
)
def test_a_run_rebuilds_an_env_that_hangs_and_can_be_resumed(flags):
    Path("hangs.py").write_text(ENV_FILE)
    limits = "--rollout.timeout-s 1 --rollout.max-restarts 1 --stop.iterations 2"

    trained = command(f"train hangs.py:Hangs {SMALL} {limits} {flags}", env=WITHOUT_POSIX)
    assert trained.returncode == 0, trained.stderr
    resumed = command("resume run --stop.iterations 4", env=WITHOUT_POSIX)
    assert resumed.returncode == 0, resumed.stderr

    assert "step() of env 1" in trained.stdout + trained.stderr
    assert lines("run/metrics.jsonl")[1]["restarts"] == 1
    assert iterations() == [1, 2, 3, 4]
    assert kept()[-1] == 4


def test_stuck_envs_and_their_simulators_do_not_outlive_a_killed_trainer():
    Path("script.py").write_text(STUCK_TRAINER.format(rollout={"envs": 1, "workers": 1, "remote_envs": True}))

    with subprocess.Popen([sys.executable, "script.py"], stdout=subprocess.PIPE, env=os.environ | WITHOUT_POSIX) as run:
        assert b"stepping" in run.stdout.readline()
        descendants = psutil.Process(run.pid).children(recursive=True)
        run.kill()

    assert len(descendants) >= 3
    assert await_end_of(descendants) == []
