"""A worker is sent the weights that have changed, and no others."""

import os

import numpy as np
import psutil
import pytest
from toys import Counter, config, same_weights, train
from worker_checks import slow

import rollscope as rs
from rollscope.policies.run_policies import RunPolicies
from rollscope.training.trainer import run_of
from rollscope.workers.extension import WorkerExtension

BIAS = "value_head.bias"


class NotingPolicies(RunPolicies):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.received = []

    def load(self, snapshots):
        self.received += snapshots
        super().load(snapshots)


class NoteWeights(WorkerExtension):
    def make_policies(self, worker):
        return NotingPolicies(worker.config, worker.device, worker.make_policy)


def start_trainer(workers):
    """Return a trainer whose policy "new" learns, and whose policy "old" is frozen."""
    train(config(Counter, run_dir="old"))
    settings = config(
        Counter,
        NoteWeights(),
        policies={"new": rs.Learned(), "old": rs.Frozen("old")},
        policy_for=lambda agent: "new",
        rollout={"workers": workers, "max_restarts": 1},
    )
    return rs.Trainer(settings)


@pytest.fixture(params=[0, slow(1)], ids=["in process", "one worker"])
def trainer(request):
    with start_trainer(workers=request.param) as trainer:
        yield trainer


def ask_worker(trainer, question):
    (answer,) = run_of(trainer).workers.call([question], keep_workers_on_error=True)
    return answer


def times_sent(trainer, policy):
    return ask_worker(trainer, lambda worker: worker.run_policies.received.count(policy))


def weights_in_worker(trainer, policy):
    return ask_worker(trainer, lambda worker: worker.run_policies.policies[policy].weights())


def test_a_frozen_policy_is_sent_once_and_a_learned_one_after_each_update(trainer):
    for _ in range(3):
        trainer.train()

    assert times_sent(trainer, "old") == 1
    assert times_sent(trainer, "new") == 1 + 3


@pytest.mark.slow
def test_a_worker_that_restarts_gets_every_policy_again():
    with start_trainer(workers=1) as trainer:
        trainer.train()
        psutil.Process(ask_worker(trainer, lambda worker: os.getpid())).kill()

        assert trainer.train()["restarts"] == 1
        assert times_sent(trainer, "old") == 1
        for policy in ("old", "new"):
            assert same_weights(weights_in_worker(trainer, policy), trainer.get_weights(policy))


def test_set_weights_reaches_the_worker(trainer):
    trainer.set_weights("old", {BIAS: np.array([7.0])})

    assert weights_in_worker(trainer, "old")[BIAS] == 7


def test_an_edit_that_the_store_is_not_told_of_reaches_the_worker(trainer):
    network = run_of(trainer).policy_store.policies["old"].network

    network.load_weights(network.weights() | {BIAS: np.array([7.0])})

    assert weights_in_worker(trainer, "old")[BIAS] == 7


@pytest.mark.slow
def test_weights_that_went_with_a_call_which_could_not_be_unpickled_are_sent_again():
    class CannotBeUnpickled:
        def __reduce__(self):
            return int, ("no number",)

    with start_trainer(workers=1) as trainer:
        trainer.set_weights("old", {BIAS: np.array([7.0])})
        with pytest.raises(ValueError, match="no number"):
            trainer.for_each_env(CannotBeUnpickled())

        assert weights_in_worker(trainer, "old")[BIAS] == 7


def spoil_weights(worker):
    for policy in worker.run_policies.policies.values():
        policy.load_weights(policy.weights() | {BIAS: np.array([7.0])})


def test_resending_undoes_a_workers_own_change_to_the_policies_that_are_named(trainer):
    ask_worker(trainer, spoil_weights)

    run_of(trainer).workers.resend_weights(["old"])

    assert same_weights(weights_in_worker(trainer, "old"), trainer.get_weights("old"))
    assert weights_in_worker(trainer, "new")[BIAS] == 7
