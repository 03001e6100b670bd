"""How fast each part of SAC and DQN moves: the targets, and the rates of their own."""

import itertools

import numpy as np
import pytest

import rollscope as rs
from rollscope.storage.finding import find_checkpoint


def saved_states(env, algorithm, iterations=2, **settings):
    """The policy's weights and the learner's state, after each iteration of one update."""
    section = {"warmup_steps": 8, "minibatch": 4, "updates_per_step": 1 / 16, **settings}
    config = rs.Config(
        env=env, algorithm=algorithm, run_dir="run", progress=False, rollout={"batch_steps": 16}, model={"hidden": [4]}
    )
    states = []
    with rs.Trainer(config.replace(**{algorithm: section})) as trainer:
        while len(states) < iterations:
            result = trainer.train()
            if result.get("learn/default/updates"):
                states.append(trainer.get_weights() | find_checkpoint(trainer.save()).learner_state("default"))
    return states


def moved(before, after, prefix):
    return max(np.abs(after[name] - before[name]).max() for name in after if name.startswith(prefix))


def test_a_dqn_target_moves_a_share_of_the_way():
    _, before, after = saved_states("CartPole-v1", "dqn", 3, tau=0.25, target_every=1, lr=0.1)

    name = "policy_head.weight"
    expected = 0.75 * before[f"target.{name}"] + 0.25 * before[name]
    assert not np.allclose(before[f"target.{name}"], before[name])
    np.testing.assert_allclose(after[f"target.{name}"], expected, atol=1e-6)


def test_sacs_targets_wait_for_their_turn():
    states = saved_states("Pendulum-v1", "sac", 5, target_every=2, tau=0.5, critic_activation="tanh")

    assert sum(moved(before, after, "critics.target") > 0 for before, after in itertools.pairwise(states)) == 2


def test_saved_critics_refuse_another_activation():
    saved_states("Pendulum-v1", "sac", 1, critic_activation="tanh")

    with pytest.raises(rs.CheckpointError, match="another activation"):
        rs.Trainer.resume("run", sac={"critic_activation": "relu"})


@pytest.mark.parametrize("still", ["lr", "critic_lr", "temperature_lr"])
def test_each_part_of_sac_follows_its_own_rate(still):
    rates = {"lr": 0.1, "critic_lr": 0.1, "temperature_lr": 0.1} | {still: 0}

    before, after = saved_states("Pendulum-v1", "sac", **rates)

    prefixes = {"lr": "policy_head", "critic_lr": "critics.online", "temperature_lr": "log_temperature"}
    assert {rate: moved(before, after, prefix) > 0 for rate, prefix in prefixes.items()} == {
        rate: rate != still for rate in rates
    }
