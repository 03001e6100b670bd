"""Local workers and remote envs: the same results, the same callbacks, and faults."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import UserList, deque
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import worker_checks
from gymnasium import spaces
from toys import Collect, Counter, Walk, config, lines, told, train
from worker_checks import Faulty, check_fault_is_explained, check_fault_is_survived, living

import rollscope as rs

TWO_WORKERS, REMOTE = {"workers": 2}, {"remote_envs": True}


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert not living(set(psutil.Process().children(recursive=True)) - before)


@pytest.mark.parametrize("rollout", [{}, TWO_WORKERS, REMOTE, TWO_WORKERS | REMOTE], ids=str)
@pytest.mark.filterwarnings("error::rollscope.RollscopeWarning")
def test_hooks_metrics_and_a_rearmed_flag_are_the_same_everywhere(rollout):
    worker_checks.check_hooks_metrics_and_flags(**rollout)


def test_workers_change_neither_the_episodes_nor_the_weights():
    runs = []
    for workers in (0, 2, 3):
        settings = config(Walk, envs=6, steps=100, rollout={"workers": workers}, run_dir=f"run{workers}")
        with rs.Trainer(settings.replace(evaluation={"every": 3, "sample": True})) as trainer:
            for _ in range(3):
                trainer.train()
        # Evaluation has one env for each worker.
        episodes = [
            line | {"worker_index": None} | ({"env_index": None} if line["evaluation"] else {})
            for line in lines(f"run{workers}/episodes.jsonl")
        ]
        runs.append((episodes, trainer.get_weights()))

    for episodes, weights in runs[1:]:
        assert episodes == runs[0][0]
        for name, expected in runs[0][1].items():
            np.testing.assert_allclose(weights[name], expected, atol=1e-5)
    assert len({line["seed"] for line in runs[0][0]}) == len(runs[0][0])


def test_merging_is_never_a_mean_of_means():
    class Uneven(rs.Callback):
        def on_env_created(self, context, metrics):
            metrics.log("x", [10] if context.worker_index == 1 else [0] * 9)
            metrics.log("total", 1 + context.worker_index, reduce="sum")

    result = train(config(Counter, Uneven(), envs=2, rollout=TWO_WORKERS))[0]

    assert (result["train/x/mean"], result["train/x/std"], result["train/total"]) == (1, 3, 5)


@pytest.mark.filterwarnings("error::rollscope.RollscopeWarning")
def test_a_flag_inside_a_dict_is_rearmed_although_the_trainers_copy_never_changes():
    class Inner(rs.Callback):
        flags = {"armed": True}

        def on_episode_end(self, episode):
            episode.log("fired", self.flags["armed"])
            self.flags["armed"] = False

        def on_train_result(self):
            self.flags["armed"] = True

    callback = Inner()
    results = train(config(Counter, callback, envs=2, steps=30, rollout=TWO_WORKERS), 3)

    assert [result["train/fired/sum"] for result in results] == [2, 2, 2] and type(callback) is Inner


def test_a_worker_keeps_its_own_changes_and_reading_them_in_the_trainer_warns_once():
    class Tally(rs.Callback):
        def __init__(self):
            self.count = 0

        def on_episode_end(self, episode):
            self.count += 1
            episode.log("count", self.count)

        def on_train_result(self, result):
            result["seen"] = self.count

    with pytest.warns(rs.RollscopeWarning, match=r"Tally\.count is read in the trainer.*result\.episodes") as warned:
        results = train(config(Counter, Tally(), envs=2, rollout=TWO_WORKERS), 3)

    assert len(warned) == 1 and (results[-1]["seen"], results[-1]["train/count/max"]) == (0, 3)


def test_an_attribute_that_cannot_be_sent_stays_in_the_trainer():
    class Writer(rs.Callback):
        def __init__(self, file):
            self.file, self.lock, self.touch = file, threading.Lock(), False

        def on_episode_end(self):
            if self.touch:
                self.file.write("worker")

        def on_train_result(self):
            self.file.write("trainer")

    with open("notes", "w") as file:
        writer = Writer(file)
        with rs.Trainer(config(Counter, writer, envs=2, rollout=TWO_WORKERS)) as trainer:
            trainer.train()
            writer.touch = True
            with pytest.raises(rs.ConfigError, match=r"Writer\.file stays in the trainer.*tied to the process"):
                trainer.train()

    assert Path("notes").read_text() == "trainer"


@pytest.mark.parametrize("rollout", [{}, TWO_WORKERS, REMOTE], ids=str)
def test_for_each_env_serves_a_curriculum_and_survives_its_own_errors(rollout):
    with rs.Trainer(config(Counter, envs=3, steps=30, rollout=rollout)) as trainer:
        trainer.for_each_env(lambda env: setattr(env, "length", 2))
        with pytest.raises(ZeroDivisionError):
            trainer.for_each_env(lambda env: 1 / env.context.env_index)

        assert trainer.for_each_env(lambda env: env.context["env_index"]) == [0, 1, 2]
        assert trainer.train()["train/length/max"] == 2


def test_images_and_policies_that_appear_late_travel():
    class Late:
        def get_observation_space(self, agent):
            return spaces.Box(0, 255, (40, 40, 3), np.uint8)

        def get_action_space(self, agent):
            return spaces.Discrete(2)

        def reset(self, seed=None):
            return {"eye": np.full((40, 40, 3), seed % 251, np.uint8)}, {}

        def step(self, actions):
            return {}, {"eye": 1}, {"__all__": True}, {}, {}

    class Learned(rs.Callback):
        def on_learn_start(self, batch):
            self.shades = sorted(batch.obs.reshape(len(batch), -1).mean(1))

    seen = Learned()
    result = train(config(Late, seen, envs=2, steps=40, rollout=TWO_WORKERS))[0]

    assert seen.shades == sorted(record.seed % 251 for record in result.episodes)


def test_a_run_saved_with_two_workers_resumes_with_none_and_with_three():
    train(config(Walk, envs=6, steps=72, rollout=TWO_WORKERS))
    for workers in (0, 3):
        with rs.Trainer.resume("run", rollout={"workers": workers}) as trainer:
            trainer.train()

    episodes = lines("run/episodes.jsonl")
    assert len({line["seed"] for line in episodes}) == len(episodes) == 36
    assert {line["worker_index"] for line in episodes if line["iteration"] == 3} == {1, 2, 3}


@pytest.mark.parametrize("rollout", [TWO_WORKERS, REMOTE], ids=str)
@pytest.mark.parametrize(("where", "place"), [("step", "step 7"), ("reset", "the reset"), ("constructor", "making")])
def test_an_exception_shows_its_type_text_traceback_and_place(rollout, where, place):
    parts = ["bad wheel", "env 1", place, *["worker 2"] * ("workers" in rollout)]

    error = check_fault_is_explained(ValueError, parts, rollout, how="raise", where=where)

    assert 'raise ValueError("bad wheel")' in str(error.__cause__)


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


@pytest.mark.parametrize(("rollout", "who"), [(TWO_WORKERS, "Worker 2"), (REMOTE, "env 1")], ids=str)
@pytest.mark.parametrize(("how", "said"), [("exit", "exited with code 3"), ("kill", "SIGKILL")])
def test_a_death_shows_its_exit_code_or_signal(rollout, who, how, said):
    check_fault_is_explained(rs.WorkerError, [who, said], rollout, how=how)


@pytest.mark.parametrize(
    ("rollout", "how"), [({}, "hang"), (TWO_WORKERS, "hang"), (TWO_WORKERS, "freeze"), (REMOTE, "freeze")], ids=str
)
def test_a_hang_is_named(rollout, how):
    rollout = rollout | {"timeout_s": 1}

    check_fault_is_explained(rs.EnvTimeoutError, ["reset() of env 1", "timeout_s"], rollout, how=how, where="reset")


def test_a_slow_env_is_not_a_hung_one():
    class Slow(Counter):
        def step(self, action):
            time.sleep(0.5)
            return super().step(action)

    assert train(config(Slow, steps=5, rollout={"workers": 1, "timeout_s": 2}))[0]["episodes"] == 1


@pytest.mark.parametrize(
    ("rollout", "how"),
    [
        ({}, "raise"),
        ({}, "hang"),
        (TWO_WORKERS, "raise"),
        (TWO_WORKERS, "kill"),
        (TWO_WORKERS, "freeze"),
        (REMOTE, "exit"),
    ],
    ids=str,
)
def test_a_fault_is_survived_and_counted(rollout, how):
    check_fault_is_survived(rollout | {"timeout_s": 1.5}, how=how)


def test_a_broken_episode_bootstraps_and_each_env_is_closed_once():
    closed = []

    class Closing(Faulty):
        def close(self):
            closed.append((self.context.env_index, self.context.restarts))

    seen = Collect()
    train(config(Closing, seen, envs=2, steps=20, env_config={"how": "raise"}, rollout={"max_restarts": 1}))

    assert closed == [(1, 0), (0, 0), (1, 1)]
    assert (len(seen.batches[0]), seen.batches[0].terminated.sum(), len(seen.episodes)) == (20, 1, 1)


@pytest.mark.parametrize(("how", "error"), [("raise", ValueError), ("exit", rs.WorkerError)])
def test_endless_failures_stop_at_the_cap(how, error):
    check_fault_is_explained(
        error, ["allows no more restarts"], {"workers": 2, "max_restarts": 2}, how=how, always=True
    )


def test_cartpole_is_learnt_while_a_worker_is_killed_every_few_iterations():
    def kill_one(trainer):
        os.kill(trainer.for_each_env(lambda env: os.getpid())[-(trainer.iteration % 16)], signal.SIGKILL)

    worker_checks.check_cartpole_is_learnt_while_workers_die(kill_one)


def test_a_fast_remote_env_does_not_wait_for_a_slow_one():
    class Uneven(Counter):
        def step(self, action):
            time.sleep(0.5 * self.context.env_index)
            return super().step(action)

    with rs.Trainer(config(Uneven, envs=2, steps=60, env_config={"length": 99}, rollout=REMOTE)) as trainer:
        trainer.train()
        fast, slow = trainer.for_each_env(lambda env: env.t)

    assert fast + slow == 60 and slow < 15


def test_every_open_env_has_its_own_index():
    class Porter(Counter):
        def __init__(self, context):
            super().__init__()
            self.port = Path(f"port-{context.env_index}")
            self.port.touch(exist_ok=False)

        def close(self):
            self.port.unlink()

    with rs.Trainer(config(Porter, envs=6, rollout={"workers": 3}, evaluation={"baselines": {"r": "random"}})) as t:
        indices = {record.env_index for record in t.evaluate(episodes=2).episodes}
        assert indices == {6, 7} and len(list(Path().glob("port-*"))) == 6

    assert not list(Path().glob("port-*"))


SCRIPT = """
import ctypes, subprocess, gymnasium, rollscope as rs

class Stuck(gymnasium.Wrapper):
    def step(self, action):
        subprocess.Popen(["sleep", "1000"])
        print("stepping", flush=True)
        ctypes.PyDLL(None).sleep(1000)  # never lets go of the interpreter

gymnasium.register("Stuck-v0", lambda: Stuck(gymnasium.make("CartPole-v1")))
rs.Trainer(rs.Config(env="Stuck-v0", rollout={"envs": 2, "workers": 2, "remote_envs": REMOTE})).train()
"""


@pytest.mark.parametrize("remote", [False, True])
def test_workers_and_their_simulators_do_not_outlive_a_killed_trainer(remote):
    Path("script.py").write_text(SCRIPT.replace("REMOTE", str(remote)))
    with subprocess.Popen([sys.executable, "script.py"], stdout=subprocess.PIPE, text=True) as trainer:
        assert "stepping" in trainer.stdout.readline()
        children = psutil.Process(trainer.pid).children(recursive=True)
        trainer.kill()

    deadline = time.monotonic() + 20
    while living(children) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(children) >= 3 and not living(children)


def test_an_id_registered_in_the_trainer_can_be_made_inside_a_workers_factory(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", gymnasium.envs.registration.EnvSpec("Mine-v0", Counter))

    result = train(config(lambda: gymnasium.make("Mine-v0"), rollout={"workers": 1, "remote_envs": True}))[0]

    assert result["train/return/mean"] == 15


@pytest.mark.parametrize("workers", [0, 1])
def test_settings_and_callbacks_share_objects_in_a_worker_as_they_do_without(workers):
    class League(rs.Callback):
        current = "a"

        def pick(self, agent, episode):
            return self.current

        def on_train_result(self):
            self.current = "b"

    class Writer(rs.Callback):
        weights = np.zeros(1)

        def on_episode_step(self, episode):
            self.shared["t"] = episode.length + self.weights[0]

        def on_train_result(self):
            self.weights[0] = 100

    class Reader(rs.Callback):
        def on_episode_end(self, episode):
            episode.log("t", self.shared["t"])

    league, writer, reader = League(), Writer(), Reader()
    writer.shared = reader.shared = {"t": -1}
    policies = {"policies": {"a": rs.Learned(), "b": rs.Learned()}, "policy_for": league.pick}
    first, second = train(config(Counter, league, writer, reader, rollout={"workers": workers}, **policies), 2)

    assert "learn/b/lr" not in first and "learn/a/lr" not in second
    assert (first["train/t/mean"], second["train/t/mean"]) == (5, 105)


def test_reading_an_attribute_in_the_trainer_leaves_the_workers_own_alone():
    class Keeper(rs.Callback):
        def __init__(self):
            self.kept = []

        def on_episode_end(self, episode):
            self.kept.append(episode.id)
            episode.log("kept", len(self.kept))

        def on_train_result(self, result):
            result["kept"] = len(self.kept)

    with pytest.warns(rs.RollscopeWarning, match="never come back"):
        assert train(config(Counter, Keeper(), rollout={"workers": 1}), 3)[-1]["train/kept/max"] == 6


def test_a_proxy_answers_as_the_env_would():
    class Rich(Counter):
        def __init__(self):
            super().__init__()
            self.signal, self.queue, self.sim = signal.SIGINT, deque(), UserList([4])

    class Ask(rs.Callback):
        def on_env_created(self, env):
            env.sim.append(5)
            env.sim[0] = 3
            self.seen = env.signal is signal.SIGINT, bool(env.queue), list(env.sim), len(env.sim), 5 in env.sim

    ask = Ask()
    train(config(Rich, ask, rollout=REMOTE))

    assert ask.seen == (True, False, [3, 5], 2, True)


def test_a_failing_close_does_not_hide_the_error_before_it():
    class Wreck(Faulty):
        def close(self):
            raise BrokenPipeError

    with pytest.raises(ValueError, match="bad wheel"):
        train(config(Wreck, envs=2, steps=20, env_config={"how": "raise"}))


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
