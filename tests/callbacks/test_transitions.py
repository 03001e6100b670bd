"""What hooks see of a batch, and what they may change."""

import numpy as np
import pytest
from toys import Collect, Counter, Walk, config, train

import rollscope as rs


def test_edits_to_rewards_and_estimates_are_trained_on_but_not_logged():
    class Shape(Collect):
        def on_trajectory(self, trajectory):
            trajectory.rewards *= 2
            trajectory.advantages[0] = 77

    seen = Shape()
    results = train(config(Counter, seen, steps=3), 2)

    assert [batch.rewards.tolist() for batch in seen.batches] == [[2, 4, 6], [8, 10, 2]]
    assert seen.batches[1].advantages[[0, 2]] == pytest.approx([77, 77])
    assert results[1]["train/return/mean"] == 15


@pytest.mark.slow
def test_advantages_set_before_the_update_decide_it():
    class Favour(rs.Callback):
        def on_learn_start(self, batch):
            batch.advantages = np.where(batch.actions == 1, 1.0, -1.0)

    seen = Collect()
    train(config(Counter, Favour(), seen, steps=100, ppo={"epochs": 10, "lr": 0.02}), 8)

    assert seen.batches[-1].actions.mean() > 0.9


def test_the_reward_scale_follows_an_edit_wherever_it_is_made():
    class InWorker(rs.Callback):
        def on_trajectory(self, trajectory):
            trajectory.rewards *= 1000

    class InTrainer(rs.Callback):
        def on_learn_start(self, batch):
            batch.rewards *= 1000

    early = train(config(Counter, InWorker, run_dir="early"), 3)
    late = train(config(Counter, InTrainer, run_dir="late"), 3)

    for key in ("learn/default/reward_scale", "learn/default/value_loss"):
        assert [result[key] for result in late] == [result[key] for result in early]
    assert late[0]["learn/default/reward_scale"] > 1000


def test_a_trajectory_holds_the_networks_outputs():
    seen = Collect()
    train(config(Walk, seen, steps=6))

    (trajectory,) = seen.trajectories
    probabilities = np.exp(trajectory.dist_inputs) / np.exp(trajectory.dist_inputs).sum(1, keepdims=True)
    assert np.exp(trajectory.log_probs) == pytest.approx(probabilities[range(6), trajectory.actions], rel=1e-5)
    assert trajectory.terminated.tolist() == [False] * 5 + [True]
    assert np.array_equal(trajectory.obs[1:], trajectory.next_obs[:-1])
    assert (len(trajectory.values), len(trajectory.infos), trajectory.policy) == (6, 7, "default")


def test_an_edit_to_one_fragment_stays_with_its_transitions_when_fragments_are_joined():
    class EditSecond(Collect):
        def on_trajectory(self, trajectory):
            if trajectory.start == 2:
                trajectory.value_targets[1] = 77

    seen = EditSecond()
    train(config(Counter, seen, envs=2, steps=12, env_config={"length": 9}, rollout={"fragment_steps": 2}))

    (batch,) = seen.batches
    assert batch.obs[np.isclose(batch.value_targets, 77)].tolist() == [[3], [3]]
