"""What the RLlib front asks of a `TrainingRun`."""

import contextlib
import random
from pathlib import Path

import pytest
from toys import Counter, config

import rollscope as rs
from rollscope.policy_store import PolicyStore
from rollscope.training.run import RunOptions, TrainingRun


@contextlib.contextmanager
def started(settings, **options):
    run = TrainingRun(settings, RunOptions(**options))
    run.start()
    with contextlib.closing(run):
        yield run


def test_the_callers_policy_store_is_the_one_that_is_trained():
    settings = config(Counter)
    store = PolicyStore(settings)

    with started(settings, policy_store=store) as run:
        before = store.versioned_snapshots()["default"].version
        run.train()

    assert run.policy_store is store
    assert store.versioned_snapshots()["default"].version == before + 1


def test_a_policy_that_is_not_training_is_left_alone():
    with started(config(Counter)) as run:
        run.policy_store.not_training = {"default"}

        assert "learn/default/lr" not in run.train()


@pytest.mark.parametrize("shared", [False, True])
def test_only_a_run_that_shares_the_global_generators_follows_the_callers_seed(shared):
    class Dice(rs.Callback):
        def on_train_result(self, result):
            result["dice"] = random.random()

    with started(config(Counter, Dice()), share_global_generators=shared) as run:
        random.seed(5)
        result = run.train()

    assert (result["dice"] == random.Random(5).random()) is shared


@pytest.mark.parametrize(
    ("in_sampled_order", "rewards"), [(False, [1, 2, 3, 4, 1, 2, 3, 4]), (True, [1, 2, 1, 2, 3, 4, 3, 4])]
)
def test_batches_come_by_life_or_fragment_by_fragment(in_sampled_order, rewards):
    class Rewards(rs.Callback):
        def on_learn_start(self, batch):
            self.seen = batch.rewards.tolist()

    callback = Rewards()
    settings = config(Counter, callback, envs=2, steps=8, rollout={"fragment_steps": 2})
    with started(settings, batches_in_sampled_order=in_sampled_order) as run:
        run.train()

    assert callback.seen == rewards


def test_hooks_get_the_run_itself_if_it_has_no_trainer():
    given = []

    class Keep(rs.Callback):
        def on_trainer_start(self, trainer):
            given.append(trainer)

    with started(config(Counter, Keep())) as run:
        assert given == [run]


def test_a_run_that_fails_to_start_leaves_nothing_open():
    closed = []

    class Closing(Counter):
        def close(self):
            closed.append(self)

    class Bug(rs.Callback):
        def on_trainer_start(self):
            raise ZeroDivisionError

    run = TrainingRun(config(Closing, Bug()), RunOptions())
    with pytest.raises(ZeroDivisionError):
        run.start()
    run.close()

    assert len(closed) == 1
    assert not Path("run").exists()
