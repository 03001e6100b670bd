"""SAC and DQN with evaluation, workers and other policies."""

import numpy as np
import pytest
from gymnasium import spaces
from off_policy import PUSH, WALK, both, learner_of, settings
from toys import BOX, TWO, frames, train, vector, weights_after
from turn_based import Turns

import rollscope as rs


@pytest.mark.slow
@both
def test_evaluation_video_replay_and_the_step_log_work(algorithm):
    evaluation = {"every": 2, "episodes": 2, "baselines": {"random": "random"}}
    more = {"evaluation": evaluation, "video": {"every": 2}, "step_log": {"every": 1, "outputs": True}}

    _, result = train(settings(algorithm, WALK[algorithm], steps=12, **more), 2)

    assert result["eval/vs/random/paired"] == 1
    assert len(frames(result.media[0].path)) == 7
    assert rs.replay("run", "train-3").total_reward == result.episodes[1].total_reward
    assert all(np.isfinite(row["log_prob"]) for row in rs.load_run("run").steps)


@pytest.mark.slow
@both
def test_workers_do_not_change_what_is_learnt(algorithm):
    config = settings(algorithm, WALK[algorithm], steps=16, rollout={"envs": 2})

    alone = weights_after(config, 4)
    shared = weights_after(config.replace(run_dir="shared", rollout={"workers": 2}), 4)

    for name, expected in alone.items():
        np.testing.assert_allclose(shared[name], expected, atol=1e-4)


class Crew:
    """Three agents, each of which suits another algorithm."""

    observation_spaces = dict.fromkeys(["pilot", "gunner", "cook"], BOX)
    action_spaces = {"pilot": PUSH, "gunner": TWO, "cook": spaces.MultiBinary(2)}

    def reset(self, *, seed=None, options=None):
        return dict.fromkeys(self.action_spaces, vector(0)), {}

    def step(self, actions):
        obs, _ = self.reset()
        return obs, dict.fromkeys(obs, 1.0), {"__all__": True}, {"__all__": False}, {}


def test_each_policy_has_its_own_algorithm_and_that_algorithms_network_across_a_resume():
    learning = {"warmup_steps": 0, "minibatch": 4, "updates_per_step": 0.25}
    policies = {
        "pilot": rs.Learned(algorithm="sac", sac=learning),
        "gunner": rs.Learned(algorithm="dqn", dqn=learning),
        "cook": rs.Learned(),
    }
    train(rs.Config(env=Crew, policies=policies, rollout={"envs": 1, "batch_steps": 8}, run_dir="run", progress=False))

    with rs.Trainer.resume("run", env=Crew) as trainer:
        result = trainer.train()

    assert {"learn/pilot/temperature", "learn/gunner/epsilon", "learn/cook/kl"} <= result.keys()
    assert result["learn/pilot/buffer_rows"] == 32
    assert trainer.get_weights("gunner")["shared.0.bias"].shape == (256,)
    assert trainer.get_weights("cook")["policy.0.bias"].shape == (64,)


def test_dqn_stores_each_players_reward_in_a_turn_based_game():
    with rs.Trainer(settings("dqn", Turns, steps=3)) as trainer:
        trainer.train()
        buffer = learner_of(trainer).buffer

    rows = np.flatnonzero(buffer.gap)
    assert buffer.returns(rows, 9, 1.0).reward.tolist() == [1.5, 1, -1]
