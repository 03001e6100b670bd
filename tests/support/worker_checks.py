"""Test bodies that must pass wherever envs run: in this process, in local workers, as remote envs, and on Ray."""

import contextlib
import os
import time
from typing import NamedTuple

import psutil
import pytest
from toys import Counter, config, frames, told

import rollscope as rs

HOOK_ORDER = ["created", "reset", "start", *["step"] * 5, "end"]


class NotesEvents(Counter):
    """Keeps the order of its own resets and of the hooks that are called on it."""

    def __init__(self):
        super().__init__()
        self.events = []

    def note(self, event):
        self.events.append(event)

    def reset(self, **arguments):
        self.note("reset")
        return super().reset(**arguments)


class Rearmed(rs.Callback):
    """Each worker disarms itself after one episode, and the trainer re-arms all of them after even iterations."""

    def __init__(self):
        self.armed = True
        self.options = {"level": 0}

    def on_episode_created(self, env):
        env.events = []
        env.note("created")

    def on_episode_start(self, env):
        env.note("start")

    def on_episode_step(self, episode, env, metrics):
        env.note("step")
        metrics.log("level", self.options["level"])

    def on_episode_end(self, episode, env):
        env.note("end")
        episode.data["events"] = env.events
        episode.data["_kept_back"] = 1
        episode.log("final_t", env.t)
        episode.log("fired", self.armed)
        self.armed = False

    def on_train_result(self, result):
        self.options["level"] += 1
        if result["iteration"] % 2 == 0:
            self.armed = True


class HookedRun(NamedTuple):
    """Five iterations with `Rearmed`."""

    results: list
    env_class_names: list
    callback_copies: int


def run_with_hooks(run_dir, **rollout):
    # Remote envs go at their own pace, so only whole episodes give each batch the same ones.
    rollout = {"whole_episodes": rollout.get("remote_envs", False), **rollout}
    settings = config(NotesEvents, Rearmed(), envs=2, steps=20, rollout=rollout, video={"every": 5}, run_dir=run_dir)
    with rs.Trainer(settings) as trainer:
        results = [trainer.train() for _ in range(5)]
        env_class_names = trainer.for_each_env(lambda env: type(env).__name__)
    return HookedRun(results, env_class_names, callback_copies=max(rollout.get("workers", 0), 1))


class HookChecks:
    """The tests of a `HookedRun`. A subclass supplies one as the fixture `hooked_run`."""

    def test_for_each_env_gets_the_env_itself(self, hooked_run):
        assert hooked_run.env_class_names == ["NotesEvents"] * 2

    def test_a_flag_that_each_worker_clears_is_rearmed_in_each(self, hooked_run):
        copies = hooked_run.callback_copies

        assert [result["train/fired/sum"] for result in hooked_run.results] == [copies, 0, copies, 0, copies]

    def test_a_change_in_the_trainer_holds_for_the_whole_next_batch(self, hooked_run):
        for level, result in enumerate(hooked_run.results):
            assert (result["train/level/min"], result["train/level/max"]) == (level, level)

    def test_the_end_hook_sees_the_env_before_its_reset(self, hooked_run):
        for result in hooked_run.results:
            assert (result["train/return/mean"], result["train/final_t/mean"]) == (15, 5)

    def test_hooks_run_in_order_and_private_data_stays_behind(self, hooked_run):
        for result in hooked_run.results:
            assert all(record.data == {"events": HOOK_ORDER} for record in result.episodes)

    def test_every_episode_is_reported_once(self, hooked_run):
        reported = sum(len(result.episodes) for result in hooked_run.results)

        assert reported == hooked_run.results[-1]["episodes"] >= 20

    def test_a_video_holds_a_whole_episode(self, hooked_run):
        video = hooked_run.results[-1].media[0]

        assert len(frames(video.path)) == 6


class Faulty(Counter):
    """Env 1 fails until it has been rebuilt, or `always`: at step 7, or in the call that `where` names."""

    def __init__(self, how, where="step", always=False, context=None):
        super().__init__(10, context=context)
        self.how = how
        self.where = where
        self.always = always
        self.fail_if("constructor")

    def fail_if(self, where):
        is_mended = self.context.restarts and not self.always
        if where != self.where or self.context.env_index != 1 or is_mended:
            return
        if self.how == "raise":
            raise ValueError("bad wheel")
        if self.how == "exit":
            os._exit(3)
        if self.how == "kill":
            psutil.Process().kill()
        while self.how == "freeze":
            # As compiled code that never returns to the interpreter, this hears no alarm and no request to stop.
            with contextlib.suppress(BaseException):
                time.sleep(1000)
        time.sleep(1000)

    def reset(self, **arguments):
        self.fail_if("reset")
        return super().reset(**arguments)

    def step(self, action):
        if self.t == 6:
            self.fail_if("step")
        return super().step(action)


def check_fault_is_explained(error_class, phrases, rollout, **fault):
    """Train on `Faulty(**fault)`, check that the error holds every phrase, and return it."""
    with pytest.raises(error_class) as caught:
        rs.Trainer(config(Faulty, envs=2, steps=2000, env_config=fault, rollout=rollout)).train()

    for phrase in phrases:
        assert phrase in told(caught.value)
    return caught.value


def check_cartpole_is_learnt_while_workers_die(harm, **rollout):
    """`harm(trainer)` runs every eighth iteration."""

    class Saboteur(rs.Callback):
        def on_train_result(self, trainer, result):
            if result["iteration"] % 8 == 0 and result["iteration"] < 45:
                harm(trainer)

    rollout = {"workers": 2, "max_restarts": 20, **rollout}
    settings = rs.Config(env="CartPole-v1", callbacks=[Saboteur], rollout=rollout, stop={"env_steps": 100_000})
    with rs.Trainer(settings.replace(progress=False)) as trainer:
        result = trainer.fit()

        assert result["restarts"] >= 5
        assert trainer.evaluate(episodes=50)["eval/return/mean"] >= 475


# A script whose envs each start a simulator, and then never let go of the interpreter. Fill in `rollout`.
STUCK_TRAINER = """
import ctypes, subprocess, sys, gymnasium, rollscope as rs

class Stuck(gymnasium.Wrapper):
    def step(self, action):
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(1000)"])
        sleep = ctypes.PyDLL("kernel32").Sleep if sys.platform == "win32" else ctypes.PyDLL(None).sleep
        print("stepping", flush=True)
        sleep(1_000_000)

gymnasium.register("Stuck-v0", lambda: Stuck(gymnasium.make("CartPole-v1")))
rs.Trainer(rs.Config(env="Stuck-v0", rollout={rollout})).train()
"""


def await_end_of(processes):
    """Wait a good while for processes to end, and return those that have not."""
    deadline = time.monotonic() + 20
    while living(processes) and time.monotonic() < deadline:
        time.sleep(0.05)
    return living(processes)


def living(processes):
    return [process for process in processes if _is_alive(process)]


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def child_processes():
    return set(psutil.Process().children(recursive=True))


def slow(*values):
    """One case of a parametrised test, marked as slow."""
    return pytest.param(*values, marks=pytest.mark.slow)


def posix(*values):
    """One case of a parametrised test, marked as needing Linux or macOS."""
    return pytest.param(*values, marks=pytest.mark.posix)
