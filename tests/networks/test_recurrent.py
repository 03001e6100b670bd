"""The built-in LSTM."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import Counter, Walk, config, train, vector

import rollscope as rs
from rollscope.config import ModelConfig
from rollscope.networks.base import Sequences
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.spaces import Spaces


class Recall(Counter):
    """A cue at step 0 must be repeated at step 5."""

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.t = 0
        self.cue = int(self.np_random.integers(2))
        return vector(2 * self.cue - 1), {}

    def step(self, action):
        self.t += 1
        over = self.t == 6
        return vector(0), float(over and action == self.cue), over, False, {}


def train_to_recall(model, run_dir):
    train(config(Recall, envs=16, steps=1000, model=model, ppo={"epochs": 10}, run_dir=run_dir), 12)


@pytest.fixture(scope="module")
def lstm_run(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("lstm") / "run"
    train_to_recall({"recurrent": True}, run_dir)
    return run_dir


@pytest.fixture
def policy(lstm_run):
    return rs.load_policy(lstm_run)


def play(actor, cue, agent=None):
    """Return the actions of one episode, whose first observation is `cue`."""
    return [actor(vector(obs), agent=agent) for obs in (cue, 0, 0, 0, 0, 0)]


@pytest.mark.slow
def test_an_lstm_recalls_a_cue(lstm_run):
    assert rs.evaluate(lstm_run, episodes=200, env=Recall)["eval/return/mean"] >= 0.95


@pytest.mark.slow
def test_an_mlp_can_only_guess_that_cue():
    train_to_recall({}, "run")

    assert 0.4 < rs.evaluate("run", episodes=200, env=Recall)["eval/return/mean"] < 0.6


@pytest.mark.slow
def test_an_actor_carries_the_state(policy):
    assert play(policy.actor(), cue=-1)[-1] == 0
    assert play(policy.actor(), cue=1)[-1] == 1


@pytest.mark.slow
def test_an_actor_forgets_the_state_when_it_is_reset(policy):
    actor = policy.actor()
    play(actor, cue=1)

    actor.reset()

    assert play(actor, cue=-1) == play(policy.actor(), cue=-1)


@pytest.mark.slow
def test_an_actor_keeps_a_state_for_each_agent(policy):
    actor = policy.actor()
    actions_by_cue = {-1: [], 1: []}

    for t in range(6):
        for cue, actions in actions_by_cue.items():
            actions.append(actor(vector(cue if t == 0 else 0), agent=cue))

    assert actions_by_cue == {cue: play(policy.actor(), cue) for cue in (-1, 1)}


@pytest.mark.slow
def test_one_agents_state_can_be_reset(policy):
    actor = policy.actor()
    play(actor, cue=1, agent="a")

    actor.reset("a")

    assert play(actor, cue=-1, agent="a") == play(policy.actor(), cue=-1)


def test_an_lstm_gives_the_same_outputs_step_by_step_as_in_padded_sequences():
    policy = ActorCriticPolicy(
        Spaces(spaces.Box(-1, 1, (2,)), spaces.Discrete(3)), ModelConfig(recurrent=True, memory=5)
    )
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((6, 2), np.float32)
    first_states = rng.standard_normal((3, 20), np.float32)
    rows_by_sequence = [[0, 1, 2], [3], [4, 5]]
    filled = np.array([[1, 1, 1], [1, 0, 0], [1, 1, 0]], bool)
    step_by_step = []
    for first_state, rows in zip(first_states, rows_by_sequence, strict=True):
        state = first_state[None]
        for row in rows:
            outputs = policy.network.act({"vector": inputs[[row]]}, state)
            state = outputs.state
            step_by_step.append(outputs.value[0])

    _, values = policy.network.forward({"vector": inputs}, Sequences(first_states, filled))

    np.testing.assert_allclose(values, step_by_step, atol=1e-5)


def test_training_starts_from_the_state_that_sampling_had_across_batches_and_episodes():
    model = {"recurrent": True, "memory": 4, "sequence_length": 4}
    ppo = {"lr": 0, "kl_penalty": 1, "minibatch": 16}
    with rs.Trainer(config(Walk, envs=3, steps=50, env_config={"length": 7}, model=model, ppo=ppo)) as trainer:
        head = trainer.get_weights()["policy_head.weight"]
        trainer.set_weights("default", {"policy_head.weight": 300 * head})

        assert [trainer.train()["learn/default/kl"] for _ in range(3)] == pytest.approx([0, 0, 0], abs=1e-6)


def test_a_small_lstm_trains_on_one_thread_and_the_users_setting_comes_back():
    class LogThreads(rs.Callback):
        def on_sample_end(self, metrics):
            metrics.log("threads", torch.get_num_threads())

    torch.set_num_threads(2)
    try:
        result = train(config(Walk, LogThreads(), model={"hidden": [8], "recurrent": True}))[0]

        assert result["train/threads/mean"] == 1
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
