"""SAC and DQN across checkpoints: resuming, the saved replay buffer, and `init_from`."""

from pathlib import Path

import pytest
from off_policy import COUNTER, WALK, PushCounter, both, learner_of, settings
from toys import Counter, same_weights, train, weights_after
from turn_based import Turns

import rollscope as rs


def buffer_folders():
    return [path.parent.name for path in sorted(Path("run/checkpoints").glob("*/buffers"))]


@pytest.mark.parametrize(
    ("algorithm", "learning"),
    [
        ("sac", {}),
        ("dqn", {"target_every": 4}),
        ("dqn", {"prioritized": True}),
        ("dqn", {"buffer_steps": 20, "warmup_steps": 99}),
    ],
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

    with pytest.raises(rs.CheckpointError, match="trained with algorithm = 'dqn'"):
        rs.Trainer(rs.Config(env=Counter, init_from="parent", progress=False))


def test_init_from_takes_the_critics_with_the_policy():
    with rs.Trainer(settings("sac", PushCounter, run_dir="parent")) as parent:
        parent.train()

    with rs.Trainer(settings("sac", PushCounter, init_from="parent")) as child:
        assert same_weights(learner_of(child).critics.weights(), learner_of(parent).critics.weights())
        assert child.train()["learn/default/updates"] == 5


@pytest.mark.parametrize(("given", "expected"), [({}, 0.1), ({"epsilon": 0.5}, 0.5)])
def test_after_init_from_dqn_explores_as_its_parent_did_unless_it_is_told_otherwise(given, expected):
    train(settings("dqn", Counter, run_dir="parent", learning={"epsilon": 0.1}))

    (result,) = train(settings("dqn", Counter, init_from="parent", learning=given))

    assert result["learn/default/epsilon"] == expected


def test_a_temperature_that_is_given_beats_the_parents():
    train(settings("sac", PushCounter, run_dir="parent"))

    with rs.Trainer(settings("sac", PushCounter, init_from="parent", learning={"temperature": 5})) as trainer:
        assert learner_of(trainer).temperature == pytest.approx(5)


def test_init_from_takes_a_model_that_happens_to_be_ppos_default():
    train(settings("dqn", Counter, run_dir="parent", model={"hidden": [64, 64], "activation": "tanh"}))

    with rs.Trainer(settings("dqn", Counter, init_from="parent", model={})) as trainer:
        assert (trainer.config.model.hidden, trainer.config.model.activation) == ((64, 64), "tanh")


@both
@pytest.mark.parametrize("was_scaled", [True, False])
def test_the_unit_of_rewards_cannot_change_under_saved_weights(algorithm, was_scaled):
    train(settings(algorithm, COUNTER[algorithm], learning={"scale_rewards": was_scaled}))
    changed = {algorithm: {"scale_rewards": not was_scaled}}

    with pytest.raises(rs.CheckpointError, match=f"{algorithm}.scale_rewards"):
        rs.Trainer.resume("run", **changed)
    with pytest.raises(rs.CheckpointError, match=f"{algorithm}.scale_rewards"):
        rs.Trainer(settings(algorithm, COUNTER[algorithm], init_from="run", run_dir="child").replace(**changed))


def test_training_on_another_task_leaves_the_first_tasks_buffer():
    train(settings("dqn", Counter))

    with rs.Trainer.resume("run", env_config={"length": 3}) as trainer:
        trainer.train()

    assert buffer_folders() == ["000001", "000002"]


def test_the_last_policy_of_an_algorithm_can_be_frozen_on_resume():
    policies = {"A": rs.Learned(algorithm="dqn"), "B": rs.Learned()}
    train(rs.Config(env=Turns, policies=policies, dqn={"minibatch": 4}, rollout={"batch_steps": 48}, run_dir="run"))

    with rs.Trainer.resume("run", policies={"A": rs.Frozen("run", policy="A")}) as trainer:
        assert "learn/A/rows" not in trainer.train()


@pytest.mark.slow
def test_the_target_network_shares_no_layer_with_the_policys():
    from torch import nn

    class OnTrunk(nn.Module):
        def __init__(self, trunk):
            super().__init__()
            self.trunk = trunk

        def forward(self, obs):
            return self.trunk(obs).split([2, 1], dim=1)

    trunk = nn.Linear(1, 3)
    with rs.Trainer(settings("dqn", Counter, model={"module": lambda: OnTrunk(trunk)})) as trainer:
        trainer.train()
        learner = learner_of(trainer)

    assert not same_weights(learner.target.weights(), learner.policy.network.weights())
