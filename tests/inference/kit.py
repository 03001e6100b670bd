"""Policies for any spaces, and a player of ONNX files that knows only their documented names."""

import os

# Before onnxruntime starts, or it would report its use to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import copy

import gymnasium
import numpy as np
import onnx
import onnxruntime
from gymnasium import spaces

import rollscope as rs

VECTOR = spaces.Box(-5, 50, (3,))
THREE = spaces.Discrete(3)
EPISODE_STEPS = 12


class Noise(gymnasium.Env):
    """Shows random observations, and pays at random. `mask` draws a mask, for the observation or else for the info."""

    def __init__(self, observation_space=VECTOR, action_space=THREE, mask=None):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = action_space
        self.mask = mask

    def look(self):
        obs = self.observation_space.sample()
        if self.mask is None:
            return obs, {}
        mask = {"action_mask": self.mask(self.np_random)}
        return (obs | mask, {}) if isinstance(obs, dict) and "action_mask" in obs else (obs, mask)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.steps = 0
        return self.look()

    def step(self, action):
        self.steps += 1
        obs, info = self.look()
        return obs, 5 * self.np_random.normal(), self.steps == EPISODE_STEPS, False, info


def two_of(count):
    """Return a function that draws a mask with two legal choices."""
    return lambda rng: rng.permutation(np.arange(count) < 2).astype(np.int8)


def config(env, **settings):
    algorithm = settings.get("algorithm", "ppo")
    learning = {"epochs": 1} if algorithm == "ppo" else {"warmup_steps": 8, "minibatch": 8, "updates_per_step": 0.1}
    defaults = {"run_dir": "run", "progress": False, "rollout": {"envs": 1, "batch_steps": 24}, algorithm: learning}
    return rs.Config(env=env, **defaults | settings)


def shake(trainer, policy=None):
    """Give a policy weights under which its actions depend on all that it sees, as a new one's hardly do."""
    rng = np.random.default_rng(0)
    weights = {}
    for name, array in trainer.get_weights(policy).items():
        if "weight" in name and array.ndim > 1:
            weights[name] = rng.normal(0, 1.3 / np.sqrt(array[0].size), array.shape).astype(array.dtype)
        elif "bias" in name:
            weights[name] = rng.normal(0, 0.1, array.shape).astype(array.dtype)
    trainer.set_weights(policy, weights)


def trained(env=Noise, model=None, **settings):
    """Train for one iteration, shake the weights, save them in `saved/`, and load them."""
    model = model or {}
    if "module" not in model:
        model = {"hidden": [16, 8], **model}
    with rs.Trainer(config(env, model=model, **settings)) as trainer:
        trainer.train()
        shake(trainer)
        return rs.load_policy(trainer.save("saved"), module=model.get("module"))


def by_name(root, value):
    """Return the fields of a nested value, under the names that the docs give them."""
    if not isinstance(value, dict | tuple):
        return {root: value}
    fields = {}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        fields |= by_name(f"{root}.{key}", child)
    return fields


class FilePlayer:
    """Plays a batch of agents from the start of their lives."""

    def __init__(self, path, agents=1):
        onnx.checker.check_model(str(path), full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        self.inputs = {each.name: each for each in self.session.get_inputs()}
        self.state = np.zeros((agents, self.inputs["state"].shape[1]), np.float32) if "state" in self.inputs else None

    def act(self, observations, infos=None, rewards=None):
        """Return the action fields by name, each with a row for every agent."""
        offered = {"state": self.state}
        for name in by_name("obs", observations[0]):
            offered[name] = np.array([by_name("obs", obs)[name] for obs in observations])
        if "action_mask" in self.inputs:
            offered["action_mask"] = np.array([info["action_mask"] for info in infos])
        if "reward" in self.inputs:
            offered["reward"] = np.array(rewards, np.float32)
        values = self.session.run(None, {name: offered[name] for name in self.inputs})
        outputs = dict(zip([each.name for each in self.session.get_outputs()], values, strict=True))
        self.state = outputs.pop("next_state", None)
        return outputs


def assert_plays_as(actor, path, make_env, agents=3, atol=1e-4):
    """Play whole episodes side by side, with the actor's actions. Check that the file's are the same, and do vary."""
    envs = [make_env() for _ in range(agents)]
    observations, infos = zip(*(env.reset(seed=100 + index) for index, env in enumerate(envs)), strict=True)
    # What is paid before a life's first action must not be read.
    rewards = [7.0] * agents
    player = FilePlayer(path, agents)
    seen = set()
    for _ in range(EPISODE_STEPS):
        found = player.act(observations, infos, rewards)
        actions = actor.batch(observations, infos=infos, rewards=rewards)
        for row, action in enumerate(actions):
            expected = by_name("action", action)
            assert found.keys() == expected.keys()
            for name, value in expected.items():
                assert (found[name].dtype, found[name][row].shape) == (value.dtype, value.shape)
                np.testing.assert_allclose(found[name][row].astype(float), value.astype(float), rtol=0, atol=atol)
            seen.add(tuple(value.tobytes() for value in expected.values()))
        steps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        observations, rewards, _, _, infos = zip(*steps, strict=True)
    assert len(seen) > 1
    return player
