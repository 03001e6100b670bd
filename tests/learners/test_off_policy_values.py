"""SAC and DQN on envs whose Q-values and best actions are known."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from off_policy import ACTIONS, Batches, both, learner_of, settings
from torch import nn
from toys import BOX, OneLegal, train, vector

import rollscope as rs
from rollscope.policies.q_values import dueling_q

pytestmark = pytest.mark.slow

LEARNING = {"minibatch": 32, "updates_per_step": 1, "lr": [[0, 5e-3], [2000, 1e-4]], "gamma": 0.5}
OWN = {"dqn": {"target_every": 10}, "sac": {"tau": 0.1}}


def trained(algorithm, env, *callbacks, learning=None, **more):
    """Return a closed trainer after 2,000 steps."""
    learning = {**LEARNING, **OWN[algorithm], **(learning or {})}
    more = {"model": {"hidden": [32]}, "stop": {"iterations": 20}, **more}
    with rs.Trainer(settings(algorithm, env, *callbacks, steps=100, learning=learning, **more)) as trainer:
        trainer.fit()
    return trainer


def q_values(trainer, obs):
    """Return DQN's Q-value of each action, or the mean of SAC's critics for the middle action, in the env's units."""
    learner = learner_of(trainer)
    policy = learner.policy
    prepared = policy.prepare(policy.observations.encode([obs]))
    if learner.name == "dqn":
        return dueling_q(*policy.network.infer(prepared))[0] * policy.reward_scale
    return learner.critics.forward(prepared, np.zeros((1, 1), np.float32)).mean() * policy.reward_scale


class Pays(gymnasium.Env):
    """Pays the same for any action, and ends after four steps that look alike."""

    observation_space = BOX

    def __init__(self, algorithm, reward=1.0, ending="truncated"):
        self.action_space = ACTIONS[algorithm]
        self.reward = reward
        self.ending = ending

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return vector(0), {}

    def step(self, action):
        self.t += 1
        if self.ending == "at once":
            return vector(0), self.reward, True, False, {}
        return vector(0), self.reward, False, self.t == 4, {}


# With no entropy to be paid for, SAC's Q-values are the plain ones.
NO_ENTROPY = {"sac": {"temperature": 1e-6}, "dqn": {}}


@both
@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize(("ending", "expected"), [("at once", 1), ("truncated", 1 / (1 - 0.5))])
def test_a_time_limit_bootstraps_and_a_true_end_does_not(algorithm, n_steps, ending, expected):
    learning = {"n_steps": n_steps, **NO_ENTROPY[algorithm]}

    trainer = trained(algorithm, Pays, env_config={"algorithm": algorithm, "ending": ending}, learning=learning)

    assert q_values(trainer, vector(0)) == pytest.approx(expected, rel=0.03)


@both
@pytest.mark.parametrize("reward", [1e-5, -1e6])
def test_the_unit_of_rewards_does_not_matter(algorithm, reward):
    env_config = {"algorithm": algorithm, "reward": reward}

    trainer = trained(algorithm, Pays, env_config=env_config, learning=NO_ENTROPY[algorithm])

    assert q_values(trainer, vector(0)) == pytest.approx(2 * reward, rel=0.03)


@both
@pytest.mark.parametrize("hook", ["on_trajectory", "on_learn_start"])
def test_edited_rewards_are_learnt(algorithm, hook):
    class InWorker(rs.Callback):
        def on_trajectory(self, trajectory):
            trajectory.rewards += 2

    class InTrainer(rs.Callback):
        def on_learn_start(self, batch):
            batch.rewards += 2

    callback = InWorker() if hook == "on_trajectory" else InTrainer()

    trainer = trained(algorithm, Pays, callback, env_config={"algorithm": algorithm, "ending": "at once"})

    assert q_values(trainer, vector(0)) == pytest.approx(3, rel=0.03)


class Gate(gymnasium.Env):
    """In the first step, action 1 pays 1. In the second it would pay 10, and is legal only behind an open gate."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        if self.t == 2:
            return 1, 10.0 if action else 2.0, True, False, {}
        # The observation does not show the gate, so only the stored mask can tell the two cases apart.
        return 1, float(action), False, False, {"action_mask": np.array([1, action], np.int8)}


@pytest.mark.parametrize("prioritized", [False, True])
def test_dqn_takes_the_best_legal_next_action_in_its_target(prioritized):
    trainer = trained("dqn", Gate, learning={"n_steps": 1, "prioritized": prioritized})

    assert q_values(trainer, 1) == pytest.approx([2, 10], abs=0.2)
    assert q_values(trainer, 0) == pytest.approx([0 + 0.5 * 2, 1 + 0.5 * 10], abs=0.2)


@pytest.mark.parametrize("where", ["obs", "info"])
def test_dqn_explores_among_legal_actions_only(where):
    # The env raises on an illegal action.
    results = train(settings("dqn", OneLegal, steps=100, env_config={"where": where}, learning={"epsilon": 0.5}), 2)

    assert results[-1]["train/return/mean"] == 50


def test_dqn_explores_as_often_as_its_hooks_are_told():
    class Four(Pays):
        def __init__(self):
            super().__init__("dqn")
            self.action_space = spaces.Discrete(4)

    seen = Batches()
    train(
        settings("dqn", Four, seen, steps=8000, learning={"epsilon": 0.2, "warmup_steps": 10**5, "buffer_steps": 10**5})
    )

    (batch,) = seen.batches
    shares = np.bincount(batch.actions, minlength=4) / len(batch)
    assert sorted(shares) == pytest.approx([0.05, 0.05, 0.05, 0.85], abs=0.01)
    assert np.exp(batch.log_probs) == pytest.approx(shares[batch.actions], abs=0.01)


class Sign(gymnasium.Env):
    """Shows a sign, as a number or as a bright half of an image, and pays 1 for the action on that side."""

    def __init__(self, algorithm, shown):
        self.action_space = ACTIONS[algorithm]
        self.shown = shown
        image = spaces.Box(0, 255, (12, 12, 1), np.uint8)
        self.observation_space = spaces.Dict(noise=BOX, sign=image if shown == "image" else BOX)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_high = bool(self.np_random.integers(2))
        if self.shown == "image":
            sign = np.zeros((12, 12, 1), np.uint8)
            sign[6 * self.is_high :][:6] = 255
        else:
            # An offset that a normaliser has to take out.
            sign = vector(5000 + self.is_high)
        self.obs = {"noise": vector(self.np_random.normal()), "sign": sign}
        return self.obs, {}

    def step(self, action):
        return self.obs, float((np.sum(action) > 0) == self.is_high), True, False, {}


class Module(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(inputs, 16), nn.ReLU())
        self.outputs = nn.Linear(16, outputs)
        self.value = nn.Linear(16, 1)

    def forward(self, obs):
        features = self.body(torch.cat([obs["noise"], obs["sign"]], dim=1))
        return self.outputs(features), self.value(features)


@both
@pytest.mark.parametrize(
    ("shown", "model"),
    [("number", {"hidden": [32]}), ("image", {"hidden": [16], "conv": [[4, 4, 4]]}), ("number", {"module": Module})],
    ids=["dict", "image", "module"],
)
def test_a_saved_policy_has_learnt_the_sign(algorithm, shown, model):
    learning = {"lr": 3e-3, "updates_per_step": 0.5, **({"critic_hidden": [32]} if algorithm == "sac" else {})}
    env_config = {"algorithm": algorithm, "shown": shown}

    trained(algorithm, Sign, env_config=env_config, model=model, learning=learning, stop={"iterations": 8})

    assert rs.evaluate("run", episodes=30)["eval/return/mean"] == 1


def test_sac_tunes_its_temperature_until_the_entropy_is_at_its_target():
    class Centre(Pays):
        def step(self, action):
            return vector(0), -abs(float(action[0]) - 1), True, False, {}

    learning = {"target_entropy": -0.5, "lr": [[0, 2e-2], [2000, 1e-3]]}
    trainer = trained("sac", Centre, env_config={"algorithm": "sac"}, learning=learning)

    assert rs.load_run("run").metrics[-1]["learn/default/entropy"] == pytest.approx(-0.5, abs=0.2)
    assert trainer.actor()(vector(0)) == pytest.approx([1], abs=0.15)
