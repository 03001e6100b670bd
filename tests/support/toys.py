"""Small envs and helpers that many tests share."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import rollscope as rs

BOX = spaces.Box(-1e4, 1e4, (1,), np.float32)
TWO = spaces.Discrete(2)


def vector(*values):
    return np.array(values, np.float32)


def config(env, *callbacks, envs=1, steps=10, rollout=None, ppo=None, **settings):
    """A quiet run in ./run with one cheap update an iteration."""
    settings = {"run_dir": "run", "progress": False, "model": {"hidden": [8]}, **settings}
    rollout = {"envs": envs, "batch_steps": steps, **(rollout or {})}
    return rs.Config(env=env, callbacks=callbacks, rollout=rollout, ppo={"epochs": 1, **(ppo or {})}, **settings)


def train(settings, iterations=1):
    with rs.Trainer(settings) as trainer:
        return [trainer.train() for _ in range(iterations)]


def weights_after(settings, iterations=2):
    with rs.Trainer(settings) as trainer:
        for _ in range(iterations):
            trainer.train()
        return trainer.get_weights()


def same_weights(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


def lines(path):
    def refuse(constant):
        raise ValueError(f"{constant} is not strict JSON")

    return [json.loads(line, parse_constant=refuse) for line in Path(path).read_text("utf-8").splitlines()]


def python_in(page):
    """The Python blocks of a page of the docs, joined into one program."""
    text = (Path(__file__).parents[2] / page).read_text("utf-8")
    return "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))


def python(*arguments, **options):
    """Run Python in a process of its own, where `toys` can be imported."""
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent), **options.pop("env", {})}
    return subprocess.run([sys.executable, "-B", *arguments], env=variables, capture_output=True, text=True, **options)


def command(line, **options):
    """Run a `rollscope` command in a process of its own."""
    return python("-m", "rollscope", *line.split(), **options)


def kept(run="run"):
    """The iterations of a run's checkpoints."""
    return sorted(int(path.name.partition("-")[0]) for path in Path(run, "checkpoints").glob("[0-9]*"))


def iterations(run="run"):
    return [line["iteration"] for line in lines(f"{run}/metrics.jsonl")]


def told(error):
    """Everything that a user reads of an error, but its traceback."""
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


def tensorboard(run="run"):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(f"{run}/tensorboard", {"scalars": 0, "histograms": 0, "images": 0}).Reload()


def frames(path):
    import av

    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


class Counter(gymnasium.Env):
    """Observes its step number, pays it as the reward, and ends after `length` steps."""

    observation_space, action_space = BOX, TWO

    def __init__(self, length=5, truncate=False, context=None):
        self.length, self.truncate, self.context = length, truncate, context
        self.t = self.episodes = self.renders = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.episodes = 0, self.episodes + 1
        return vector(0), {"t": 0}

    def step(self, action):
        self.t += 1
        over = self.t == self.length
        return vector(self.t), float(self.t), over and not self.truncate, over and self.truncate, {"t": self.t}

    def render(self):
        self.renders += 1
        return np.full((32, 48, 3), 40 * self.t % 256, np.uint8)


class Walk(gymnasium.Env):
    """A noisy walk that repeats under a seed. The reward depends on the noise and on the actions."""

    observation_space, action_space = BOX, TWO

    def __init__(self, length=6, centre=0.0):
        self.length, self.centre = length, centre

    def draw(self):
        return self.np_random.normal()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.x = self.draw()
        return vector(self.centre + self.x), {}

    def step(self, action):
        self.t += 1
        reward = self.x if action else -self.x
        self.x = self.draw()
        return vector(self.centre + self.x), reward, self.t == self.length, False, {"x": self.x}

    def render(self):
        return np.full((32, 48, 3), 20 * self.t, np.uint8)


class OneLegal(gymnasium.Env):
    """One of five actions is legal, a different one each step. Any other raises."""

    action_space = spaces.Discrete(5)

    def __init__(self, where="obs"):
        self.where = where
        masked = spaces.Dict({"x": BOX, "action_mask": spaces.MultiBinary(5)})
        self.observation_space = masked if where == "obs" else BOX

    def look(self):
        self.legal = int(self.np_random.integers(5))
        mask = {"action_mask": np.eye(5, dtype=np.int8)[self.legal]}
        return ({"x": vector(0), **mask}, {}) if self.where == "obs" else (vector(0), mask)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.look()

    def step(self, action):
        assert action == self.legal, "illegal action"
        self.t += 1
        obs, info = self.look()
        return obs, 1.0, self.t == 50, False, info

    def render(self):
        return np.eye(16)


class Scripted:
    """A dict-style env that plays a list of steps: (observed, rewards, terminated, truncated), each by agent.

    An observation is the step's number. The first entry is the reset.
    """

    observation_space, action_space = BOX, TWO

    def __init__(self, script):
        self.script = script

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {agent: vector(0) for agent in self.script[0][0]}, {}

    def step(self, actions):
        observed, _, terminated, truncated = self.script[self.t]
        assert set(actions) == set(observed) - {*terminated, *truncated}
        self.t += 1
        observed, rewards, terminated, truncated = self.script[self.t]
        flags = [{"__all__": False, **dict.fromkeys(each, True)} for each in (terminated, truncated)]
        return {agent: vector(self.t) for agent in observed}, dict(rewards), *flags, {}


class Collect(rs.Callback):
    """Keeps what the hooks of a run with no workers are given."""

    def __init__(self):
        self.episodes, self.trajectories, self.batches = [], [], []

    def on_episode_end(self, episode):
        self.episodes.append(episode)

    def on_trajectory(self, trajectory):
        self.trajectories.append(trajectory)

    def on_learn_start(self, batch):
        batch.advantages  # noqa: B018  (computed now, before the update changes the reward scale)
        self.batches.append(batch)
