"""An env or a worker that raises, dies or hangs is named, and is rebuilt if restarts are allowed."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from toys import Collect, Counter, Walk, config, told, train
from worker_checks import (
    STUCK_TRAINER,
    Faulty,
    await_end_of,
    check_cartpole_is_learnt_while_workers_die,
    check_fault_is_explained,
    posix,
    slow,
)

import rollscope as rs

TWO_WORKERS = {"workers": 2}
REMOTE = {"remote_envs": True}


@pytest.mark.slow
@pytest.mark.parametrize("rollout", [TWO_WORKERS, REMOTE], ids=str)
@pytest.mark.parametrize(("where", "place"), [("step", "step 7"), ("reset", "the reset"), ("constructor", "making")])
def test_an_exception_shows_its_type_text_traceback_and_place(rollout, where, place):
    phrases = ["bad wheel", "env 1", place]
    if "workers" in rollout:
        phrases.append("worker 2")

    error = check_fault_is_explained(ValueError, phrases, rollout, how="raise", where=where)

    assert 'raise ValueError("bad wheel")' in str(error.__cause__)


@pytest.mark.slow
def test_an_exception_that_cannot_be_unpickled_keeps_its_type():
    class Awkward(Exception):
        def __init__(self, code, *, detail):
            super().__init__(f"code {code}")
            self.lock = threading.Lock()

    class Bug(rs.Callback):
        def on_episode_step(self):
            raise Awkward(4, detail="")

    with pytest.raises(Awkward, match="code 4") as caught:
        train(config(Counter, Bug(), envs=2, rollout={"workers": 2, "max_restarts": 9}))

    assert "on_episode_step: worker" in told(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize(("rollout", "who"), [(TWO_WORKERS, "Worker 2"), (REMOTE, "env 1")], ids=str)
@pytest.mark.parametrize(("how", "cause"), [("exit", "exited with code 3"), posix("kill", "SIGKILL")])
def test_a_death_shows_its_exit_code_or_signal(rollout, who, how, cause):
    check_fault_is_explained(rs.WorkerError, [who, cause], rollout, how=how)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rollout", "how"), [posix({}, "hang"), (TWO_WORKERS, "hang"), (TWO_WORKERS, "freeze"), (REMOTE, "freeze")], ids=str
)
def test_a_hang_is_named(rollout, how):
    rollout = rollout | {"timeout_s": 1}

    check_fault_is_explained(rs.EnvTimeoutError, ["reset() of env 1", "timeout_s"], rollout, how=how, where="reset")


@pytest.mark.slow
def test_a_slow_env_is_not_a_hung_one():
    class Slow(Counter):
        def step(self, action):
            time.sleep(0.5)
            return super().step(action)

    (result,) = train(config(Slow, steps=5, rollout={"workers": 1, "timeout_s": 2}))

    assert result["episodes"] == 1


class WatchRestarts(rs.Callback):
    """Logs a level that the trainer sets after the first workers have started, and looks at the envs at a restart."""

    def __init__(self):
        self.level = 0
        self.envs_at_each_restart = []

    def on_trainer_start(self):
        self.level = 4

    def on_episode_end(self, episode):
        episode.log("level", self.level)

    def on_worker_restarted(self, trainer, error):
        self.envs_at_each_restart.append(len(trainer.for_each_env(id)))


@pytest.mark.parametrize(
    ("rollout", "how"),
    [
        posix({}, "raise"),
        pytest.param({}, "hang", marks=[pytest.mark.slow, pytest.mark.posix]),
        slow(TWO_WORKERS, "raise"),
        slow(TWO_WORKERS, "kill"),
        slow(TWO_WORKERS, "freeze"),
        slow(REMOTE, "exit"),
    ],
    ids=str,
)
def test_a_fault_is_survived_and_counted(rollout, how):
    watch = WatchRestarts()
    rollout = rollout | {"max_restarts": 1, "timeout_s": 1.5}

    with rs.Trainer(config(Faulty, watch, envs=2, steps=60, env_config={"how": how}, rollout=rollout)) as trainer:
        result = trainer.train()
        while not any(record.env_index == 1 for record in result.episodes):
            result = trainer.train()

    assert (result["restarts"], result["broken_episodes"]) == (1, 1)
    assert result["env_steps"] == 60 * result["iteration"]
    assert result["train/length/min"] == 10
    assert result["train/level/min"] == 4
    assert watch.envs_at_each_restart == [2]


def train_through_one_fault(env_class, *callbacks):
    train(config(env_class, *callbacks, envs=2, steps=20, env_config={"how": "raise"}, rollout={"max_restarts": 1}))


def test_a_broken_episode_is_trained_on_but_is_neither_terminated_nor_reported():
    collected = Collect()

    train_through_one_fault(Faulty, collected)

    (batch,) = collected.batches
    assert (len(batch), batch.terminated.sum(), len(collected.episodes)) == (20, 1, 1)


def test_a_failed_env_and_its_successor_are_each_closed_once():
    closed = []

    class Closing(Faulty):
        def close(self):
            closed.append((self.context.env_index, self.context.restarts))

    train_through_one_fault(Closing)

    assert closed == [(1, 0), (0, 0), (1, 1)]


@pytest.mark.slow
@pytest.mark.parametrize(("how", "error_class"), [("raise", ValueError), ("exit", rs.WorkerError)])
def test_endless_failures_stop_at_the_cap(how, error_class):
    rollout = {"workers": 2, "max_restarts": 2}

    check_fault_is_explained(error_class, ["allows no more restarts"], rollout, how=how, always=True)


@pytest.mark.slow
def test_cartpole_is_learnt_while_a_worker_is_killed_every_few_iterations():
    def kill_one(trainer):
        process_ids = trainer.for_each_env(lambda env: os.getpid())
        first_or_last = 0 if trainer.iteration % 16 == 0 else -1
        psutil.Process(process_ids[first_or_last]).kill()

    check_cartpole_is_learnt_while_workers_die(kill_one)


def test_a_failing_close_does_not_hide_the_error_before_it():
    class Wreck(Faulty):
        def close(self):
            raise BrokenPipeError

    with pytest.raises(ValueError, match="bad wheel"):
        train(config(Wreck, envs=2, steps=20, env_config={"how": "raise"}))


@pytest.mark.slow
@pytest.mark.posix
def test_a_frozen_renderer_costs_the_video():
    class Frozen(Counter):
        def render(self):
            time.sleep(1000)

    with pytest.warns(rs.RollscopeWarning, match=r"render\(\) of env 1 did not return"):
        train(config(Frozen, video={"every": 1}, rollout={"timeout_s": 1}))


def test_an_evaluation_seed_that_always_fails_is_left_out():
    class Cursed(Walk):
        def reset(self, *, seed=None, options=None):
            assert seed != 2
            return super().reset(seed=seed)

    with pytest.warns(rs.RollscopeWarning, match="failed twice"):
        result = train(config(Cursed, evaluation={"every": 1}, rollout={"max_restarts": 9}), 2)[-1]

    assert (result["eval/return/count"], result["restarts"]) == (9, 2)


@pytest.mark.slow
@pytest.mark.parametrize("remote", [False, True])
def test_workers_and_their_simulators_do_not_outlive_a_killed_trainer(remote):
    Path("script.py").write_text(STUCK_TRAINER.format(rollout={"envs": 2, "workers": 2, "remote_envs": remote}))
    with subprocess.Popen([sys.executable, "script.py"], stdout=subprocess.PIPE, text=True) as trainer:
        assert "stepping" in trainer.stdout.readline()
        children = psutil.Process(trainer.pid).children(recursive=True)
        trainer.kill()

    assert len(children) >= 3
    assert await_end_of(children) == []
