"""SAC and DQN with settings, checkpoints, workers and other policies."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from off_policy import COUNTER, PUSH, WALK, Batches, PushCounter, both, learner_of, settings
from toys import BOX, TWO, Counter, frames, same_weights, train, vector, weights_after
from turn_based import Turns

import rollscope as rs


def buffer_folders():
    return [path.parent.name for path in sorted(Path("run/checkpoints").glob("*/buffers"))]


# Settings.


@both
def test_an_algorithm_has_defaults_of_its_own_which_the_users_settings_beat(algorithm):
    config = rs.Config(env=COUNTER[algorithm], algorithm=algorithm, model={"activation": "tanh"}, progress=False)

    with rs.Trainer(config) as trainer:
        filled = trainer.config

    assert (filled.rollout.envs, filled.rollout.batch_steps) == (1, 128)
    assert (filled.model.hidden, filled.model.activation) == ((256, 256), "tanh")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"algorithm": "sac", "ppo": {"lr": 0.1}}, "ppo.lr is set, but no policy is trained by ppo"),
        ({"dqn": {"prioritized": True}}, "Set algorithm = 'dqn'"),
        ({"policies": {"a": rs.Learned(sac={"tau": 0.1})}}, "'a' has sac settings, but is trained by ppo"),
    ],
)
def test_settings_of_an_algorithm_that_is_not_used_are_refused(given, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Config(env=Counter, **given)


@pytest.mark.parametrize(
    ("algorithm", "space", "cure"),
    [
        ("dqn", PUSH, "'sac' or 'ppo'"),
        ("dqn", spaces.MultiDiscrete([2, 3]), "= 'ppo'"),
        ("sac", TWO, "'dqn' or 'ppo'"),
        ("sac", spaces.Box(0, np.inf, (1,)), "two finite bounds"),
        ("sac", spaces.Tuple([PUSH, TWO]), "= 'ppo'"),
    ],
)
def test_an_action_space_that_an_algorithm_cannot_serve_is_refused_with_one_that_can(algorithm, space, cure):
    with pytest.raises(rs.ConfigError, match=cure):
        rs.Trainer(settings(algorithm, type("Env", (Counter,), {"action_space": space})))


@pytest.mark.slow
@both
def test_a_recurrent_network_is_refused(algorithm):
    with pytest.raises(rs.ConfigError, match="recurrent network cannot be trained"):
        rs.Trainer(settings(algorithm, COUNTER[algorithm], model={"recurrent": True}))


@both
def test_a_buffer_that_cannot_fit_is_refused_at_the_start(algorithm):
    with pytest.raises(rs.ConfigError, match=rf"replay buffer needs at least .* Lower {algorithm}\.buffer_steps"):
        rs.Trainer(settings(algorithm, COUNTER[algorithm], learning={"buffer_steps": 10**12}))


def test_the_buffers_memory_is_stated_at_the_start(capsys):
    train(settings("sac", PushCounter, learning={"buffer_steps": 10**6}, progress=True))

    # Four bytes each for the observation, the action, the reward and the link, and one for the end.
    assert "Replay buffer: 17.0 MB when it is full" in "".join(capsys.readouterr())


@both
def test_updates_begin_after_the_warm_up_and_keep_their_rate(algorithm):
    learning = {"warmup_steps": 25, "updates_per_step": 0.25}

    results = train(settings(algorithm, COUNTER[algorithm], learning=learning), 6)

    assert [result["learn/default/updates"] for result in results] == [0, 0, 1, 3, 6, 8]


def test_sac_warms_up_with_uniform_actions():
    seen = Batches()
    train(settings("sac", PushCounter, seen, steps=900, learning={"warmup_steps": 950, "buffer_steps": 2000}))

    assert np.quantile(seen.batches[0].actions, [0.1, 0.5, 0.9]) == pytest.approx([-1.6, 0, 1.6], abs=0.15)


@both
def test_updates_that_diverge_are_undone(algorithm):
    with rs.Trainer(settings(algorithm, WALK[algorithm], learning={"lr": [[10, 1e-3], [20, 1e38]]})) as trainer:
        trainer.train()
        before = trainer.get_weights()

        with pytest.raises(rs.DivergedError, match=f"Lower {algorithm}.lr"):
            trainer.train()

        assert same_weights(trainer.get_weights(), before)


# Checkpoints.


@pytest.mark.parametrize(
    ("algorithm", "learning"),
    [("sac", {}), ("dqn", {"target_every": 4}), ("dqn", {"prioritized": True}), ("dqn", {"buffer_steps": 20})],
    ids=str,
)
def test_a_resumed_run_equals_an_unbroken_one(algorithm, learning):
    config = settings(algorithm, WALK[algorithm], steps=12, learning={"updates_per_step": 0.3, **learning})
    unbroken = weights_after(config.replace(run_dir="unbroken"), 6)
    train(config, 3)

    with rs.Trainer.resume("run") as trainer:
        for _ in range(3):
            trainer.train()

    assert same_weights(trainer.get_weights(), unbroken)


@pytest.mark.parametrize("best_by", [None, "train/return/mean"])
def test_only_the_latest_checkpoint_holds_the_buffer(best_by):
    with rs.Trainer(settings("dqn", WALK["dqn"], checkpoint={"every": 1, "best_by": best_by})) as trainer:
        for iteration in range(1, 6):
            trainer.train()

            assert buffer_folders() == [f"{iteration:06}"]


@pytest.mark.parametrize(("capacity", "expected"), [(4, [2, 3, 4, 5]), (99, [4, 5, 0, 1, 2, 3, 4, 5])])
def test_a_resume_with_another_capacity_keeps_the_newest_rows_in_order(capacity, expected):
    train(settings("dqn", Counter, steps=5, learning={"buffer_steps": 8}), 3)

    with rs.Trainer.resume("run", dqn={"buffer_steps": capacity}) as trainer:
        buffer = learner_of(trainer).buffer

    assert buffer.obs["vector"][: len(buffer), 0].tolist() == expected
    assert buffer.gap[: len(buffer)].tolist() == [int(obs < 5) for obs in expected]


def test_a_resume_on_another_task_does_not_learn_from_the_old_tasks_transitions():
    train(settings("dqn", Counter))

    with rs.Trainer.resume("run", env_config={"length": 3}) as trainer:
        assert len(learner_of(trainer).buffer) == 0


@pytest.mark.parametrize("damage", [lambda file: file.write_bytes(file.read_bytes()[:-9]), Path.unlink])
def test_a_damaged_buffer_is_named_with_the_cure(damage):
    train(settings("dqn", Counter))
    damage(Path("run/checkpoints/000001/buffers/0/reward.npy"))

    with pytest.raises(rs.CheckpointError, match=r"replay buffer in .* delete that folder"):
        rs.Trainer.resume("run")


def test_weights_of_another_algorithm_are_refused():
    train(settings("dqn", Counter, run_dir="parent"))

    with pytest.raises(rs.CheckpointError, match="another algorithm than ppo"):
        rs.Trainer(rs.Config(env=Counter, init_from="parent", progress=False))


def test_init_from_takes_the_critics_with_the_policy():
    with rs.Trainer(settings("sac", PushCounter, run_dir="parent")) as parent:
        parent.train()

    with rs.Trainer(settings("sac", PushCounter, init_from="parent")) as child:
        assert same_weights(learner_of(child).critics.weights(), learner_of(parent).critics.weights())
        assert child.train()["learn/default/updates"] == 5


def test_init_from_does_not_send_dqn_back_to_random_play():
    train(settings("dqn", Counter, run_dir="parent", learning={"epsilon": 0.1}))

    (result,) = train(settings("dqn", Counter, init_from="parent"))

    assert result["learn/default/epsilon"] == 0.1


# With the rest of a run.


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
