"""Stalls, crashes, exits and absurd sizes say what they are."""

import gc
import os
import pty
import resource
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from toys import Counter, OneLegal, command, config, kept, told, train, vector

import rollscope as rs
from rollscope.envs import stalls

SMALL = "--run-dir run --rollout.envs 1 --rollout.batch-steps 10"


def test_a_stalled_call_is_named_while_it_stalls(monkeypatch, capsys):
    monkeypatch.setattr(stalls, "FIRST_NOTICE_SECONDS", 0.2)
    monkeypatch.setattr(stalls, "_LOOK_SECONDS", 0.05)
    said = []

    class Stuck(Counter):
        def step(self, action):
            while self.context.env_index == 1 and "Waiting" not in "".join(said):
                time.sleep(0.1)
                said.append(capsys.readouterr().err)
            return super().step(action)

    train(config(Stuck, envs=2))

    assert all(part in "".join(said) for part in ("step() of env 1", "test_faults_explained.py", "rollout.timeout_s"))


def test_a_segfault_names_its_line_and_the_run_has_a_checkpoint():
    Path("crash.py").write_text(
        "import ctypes, toys\nclass Crash(toys.Counter):\n    def step(self, action):\n"
        "        self.episodes < 5 or ctypes.string_at(0)\n        return super().step(action)"
    )

    def no_core_file():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    for flags in ("", "--rollout.workers 1 --run-dir other"):
        assert 'crash.py", line 4' in command(f"train crash.py:Crash {SMALL} {flags}", preexec_fn=no_core_file).stderr
    assert kept() == [1]


@pytest.mark.parametrize("rollout", [{}, {"workers": 1}, {"remote_envs": True}, {"timeout_s": 30}], ids=str)
def test_an_env_that_exits_is_an_error_and_not_the_runs_end(rollout):
    class Quits(Counter):
        def step(self, action):
            return sys.exit(0) if self.episodes == 5 else super().step(action)

    with pytest.raises(rs.WorkerError, match=r"called sys\.exit\(0\)"):
        train(config(Quits, rollout=rollout), 8)
    assert kept() == [1, 2]


def test_the_first_timeout_ends_a_run_that_may_not_restart():
    calls = []

    class Down(Counter):
        def step(self, action):
            calls.append("step")
            time.sleep(60)

    with pytest.raises(rs.EnvTimeoutError):
        train(config(Down, envs=8, rollout={"timeout_s": 0.3}))
    assert calls == ["step"]


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"steps": 10**12}, "rollout.batch_steps"),
        ({"envs": 100_000, "rollout": {"remote_envs": True}}, "rollout.envs"),
        ({"envs": 100_000, "rollout": {"workers": 100_000}}, "rollout.workers"),
    ],
)
def test_a_size_that_cannot_fit_is_refused_by_its_setting(settings, name):
    with pytest.raises(rs.ConfigError, match=f"needs at least .* GB.* Lower {name}"):
        rs.Trainer(config(Counter, **settings))


def test_an_info_that_holds_itself_is_named():
    class Knot(Counter):
        def step(self, action):
            info = {"t": 1, "parent": []}
            info["parent"].append(info)
            return *super().step(action)[:4], info

    with pytest.raises(rs.EnvError, match=r"info\['parent'\] holds itself") as caught:
        train(config(Knot, step_log={"every": 1}))
    assert "step 1" in told(caught.value)


def test_a_loaded_actor_that_needs_a_mask_refuses_to_act_without_it():
    train(config(OneLegal, env_config={"where": "info"}))
    actor = rs.load_policy("run").actor()

    for _ in range(2):
        with pytest.raises(rs.EnvError, match="Pass info=info"):
            actor(vector(0))
    assert actor(vector(0), info={"action_mask": [0, 0, 0, 1, 0]}) == 3


class Logs(rs.Callback):
    def on_episode_step(self, episode):
        episode.log("t", episode.last_obs()[0])


def test_memory_is_flat_on_an_env_that_never_ends():
    sizes = []
    with rs.Trainer(config(Counter, Logs(), steps=2100, env_config={"length": -1}, replay={"keep": "none"})) as trainer:
        tracemalloc.start()
        for _ in range(6):
            trainer.train()
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()

    # Each iteration's history takes about 700 kB.
    assert sizes[-1] - sizes[1] < 100_000


def test_a_long_episode_keeps_its_whole_history_and_its_exact_metrics():
    simulator = object()

    class Long(Counter):
        def step(self, action):
            *answer, info = super().step(action)
            return *answer, info | {"simulator": simulator}

    class Reads(Logs):
        def on_trajectory(self, trajectory):
            assert trajectory.infos[0]["t"] == trajectory.start

        def on_episode_end(self, episode):
            self.history = episode.history()

    reads = Reads()
    result = train(config(Long, reads, steps=1000, env_config={"length": 5000}), 5)[-1]

    assert np.asarray(reads.history.obs)[:, 0].tolist() == [info["t"] for info in reads.history.infos] == [*range(5001)]
    assert (reads.history.rewards, len(reads.history.actions)) == ([*range(1, 5001)], 5000)
    assert reads.history.infos[1]["simulator"] is simulator and result["train/t/mean"] == 2500.5


def test_a_terminal_that_is_not_utf_8_gets_plain_characters():
    ours, theirs = pty.openpty()
    variables = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "ascii", "COLUMNS": "50"}
    arguments = f"train CartPole-v1 {SMALL} --stop.iterations 9 --run-dir caf\u00e9".split()
    shown = b""
    with subprocess.Popen([sys.executable, "-m", "rollscope", *arguments], stdout=theirs, stderr=theirs, env=variables):
        os.close(theirs)
        while b"Report" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)

    assert shown.isascii() and b"return" in shown and b"Traceback" not in shown


def test_a_reader_that_leaves_ends_the_output_quietly():
    train(config("CartPole-v1"))
    arguments = [sys.executable, "-m", "rollscope", "evaluate", "run"]

    for unbuffered in ("", "1"):
        variables = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=variables) as process:
            process.stdout.close()
            assert (process.stderr.read(), process.wait()) == (b"", 0)
