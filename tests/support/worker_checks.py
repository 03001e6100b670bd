"""Test bodies that must pass wherever envs run."""

import os
import signal
import time

import psutil
import pytest
from toys import Counter, config, frames, told

import rollscope as rs

ORDER = ["created", "reset", "start", *["step"] * 5, "end"]


class Diary(Counter):
    """Keeps the order of its own calls and of the hooks that are called on it."""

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
        self.armed, self.options = True, {"level": 0}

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
        episode.data["events"], episode.data["_kept_back"] = env.events, 1
        episode.log("final_t", env.t)
        episode.log("fired", self.armed)
        self.armed = False

    def on_train_result(self, result):
        self.options["level"] += 1
        if result["iteration"] % 2 == 0:
            self.armed = True


def check_hooks_metrics_and_flags(**rollout):
    rollout = {"whole_episodes": rollout.get("remote_envs", False), **rollout}
    with rs.Trainer(config(Diary, Rearmed(), envs=2, steps=20, rollout=rollout, video={"every": 5})) as trainer:
        results = [trainer.train() for _ in range(5)]
        assert trainer.for_each_env(lambda env: type(env).__name__) == ["Diary"] * 2

    copies = max(rollout.get("workers", 0), 1)
    assert [result["train/fired/sum"] for result in results] == [copies, 0, copies, 0, copies]
    for level, result in enumerate(results):
        assert (result["train/level/min"], result["train/level/max"]) == (level, level)
        assert (result["train/return/mean"], result["train/final_t/mean"]) == (15, 5)
        assert all(record.data == {"events": ORDER} for record in result.episodes)
    assert sum(len(result.episodes) for result in results) == results[-1]["episodes"] >= 20
    assert len(frames(results[-1].media[0].path)) == 6


class Faulty(Counter):
    """Env 1 fails once in its first life: at step 7, or in the call that `where` names."""

    def __init__(self, how, where="step", always=False, context=None):
        super().__init__(10, context=context)
        self.how, self.where, self.always = how, where, always
        self.fail_if("constructor")

    def fail_if(self, where):
        if where != self.where or self.context.env_index != 1 or (self.context.restarts and not self.always):
            return
        if self.how == "raise":
            raise ValueError("bad wheel")
        if self.how == "exit":
            os._exit(3)
        if self.how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.how == "freeze":
            # As compiled code that never returns to the interpreter.
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM, signal.SIGTERM})
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
        time.sleep(1000)

    def reset(self, **arguments):
        self.fail_if("reset")
        return super().reset(**arguments)

    def step(self, action):
        if self.t == 6:
            self.fail_if("step")
        return super().step(action)


def check_fault_is_explained(error, parts, rollout, **fault):
    with pytest.raises(error) as caught:
        rs.Trainer(config(Faulty, envs=2, steps=2000, env_config=fault, rollout=rollout)).train()

    assert all(part in told(caught.value) for part in parts), told(caught.value)
    return caught.value


def check_fault_is_survived(rollout, **fault):
    class Watch(rs.Callback):
        def __init__(self):
            self.restarts, self.level = [], 0

        def on_trainer_start(self):
            self.level = 4

        def on_episode_end(self, episode):
            episode.log("level", self.level)

        def on_worker_restarted(self, trainer, error):
            self.restarts.append((error, len(trainer.for_each_env(id))))

    watch, rollout = Watch(), {"max_restarts": 1, **rollout}
    with rs.Trainer(config(Faulty, watch, envs=2, steps=60, env_config=fault, rollout=rollout)) as trainer:
        results = [trainer.train()]
        while not any(record.env_index == 1 for record in results[-1].episodes):
            results.append(trainer.train())

    result = results[-1]
    assert (result["restarts"], result["broken_episodes"], len(watch.restarts)) == (1, 1, 1)
    assert (result["train/length/min"], result["train/level/min"], result["env_steps"]) == (10, 4, 60 * len(results))
    assert watch.restarts[0][1] == 2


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

        assert result["restarts"] >= 5 and trainer.evaluate(episodes=50)["eval/return/mean"] >= 475


def living(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if alive(process)]
