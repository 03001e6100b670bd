"""Stalls, crashes, exits and absurd sizes say what they are."""

import sys
import time
from pathlib import Path

import pytest
from toys import Counter, OneLegal, command, config, kept, told, train, vector
from worker_checks import posix, slow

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

    for phrase in ("step() of env 1", "test_faults_explained.py", "rollout.timeout_s"):
        assert phrase in "".join(said)


CRASHING_ENV = """import ctypes, toys
class Crash(toys.Counter):
    def step(self, action):
        if self.episodes == 5:
            ctypes.string_at(0)
        return super().step(action)
"""


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.posix
def test_a_segfault_names_its_line_and_the_run_has_a_checkpoint(workers):
    import resource

    Path("crash.py").write_text(CRASHING_ENV)

    def no_core_file():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    done = command(f"train crash.py:Crash {SMALL} --rollout.workers {workers}", preexec_fn=no_core_file)

    assert 'crash.py", line 5' in done.stderr
    # A trainer that outlives its worker can still save the second iteration.
    assert kept() == ([1, 2] if workers else [1])


@pytest.mark.parametrize(
    "rollout", [{}, slow({"workers": 1}), slow({"remote_envs": True}), posix({"timeout_s": 30})], ids=str
)
def test_an_env_that_exits_is_an_error_and_not_the_runs_end(rollout):
    class Quits(Counter):
        def step(self, action):
            if self.episodes == 5:
                sys.exit(0)
            return super().step(action)

    with pytest.raises(rs.WorkerError, match=r"called sys\.exit\(0\)"):
        train(config(Quits, rollout=rollout), 8)
    assert kept() == [1, 2]


@pytest.mark.posix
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
            obs, reward, terminated, truncated, _ = super().step(action)
            return obs, reward, terminated, truncated, info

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
