"""How weights get from one algorithm to another, and to its workers."""

import numpy as np
import pytest
from rllib.kit import Pair, small, train
from toys import same_weights

from rollscope.rllib import Policy, PolicySpec


def test_weights_move_through_get_state_and_set_state():
    source, target = (train(small(new=True).debugging(seed=seed))[0] for seed in (1, 2))

    target.set_state(source.get_state())

    assert same_weights(*(each.get_module().get_state() for each in (source, target)))


class Dial(Policy):
    action = 0

    def compute_actions(self, obs_batch, **_):
        return [self.action] * len(obs_batch), [], {}

    def get_weights(self):
        return {"action": self.action}

    def set_weights(self, weights):
        self.action = weights["action"]


def last_actions(group, agent):
    return {step[agent] for step in group.foreach_env(lambda env: env.taken[-4:])[-1][0] if agent in step}


def against(opponent):
    policies = {"a": opponent, "b": PolicySpec()}
    config = small(Pair, batch=8, workers=1).evaluation(evaluation_interval=1, evaluation_duration=1)
    return config.multi_agent(policies=policies, policy_mapping_fn=lambda agent, *_: agent, policies_to_train=["b"])


@pytest.mark.slow
def test_a_fixed_policys_weights_reach_workers_evaluation_and_checkpoints():
    algorithm, restored = against(PolicySpec(Dial)).build(), against(PolicySpec(Dial)).build()
    algorithm.set_weights({"a": {"action": 1}})
    algorithm.workers.sync_weights()
    restored.restore(algorithm.save("saved"))

    for each in (algorithm, restored):
        each.train()
        assert last_actions(each.workers, "a") == last_actions(each.evaluation_workers, "a") == {1}
        each.stop()


@pytest.mark.slow
def test_weights_set_on_a_worker_alone_last_until_they_are_synced():
    algorithm = against(PolicySpec()).build()
    algorithm.set_weights({"a": {"policy_head.bias": np.array([30.0, 0.0])}})
    own = {"a": {"policy_head.bias": np.array([0.0, 30.0])}}
    algorithm.workers.foreach_worker(lambda worker: worker.set_weights(own), local_worker=False)

    algorithm.train()
    algorithm.train()
    assert last_actions(algorithm.workers, "a") == {1}
    algorithm.workers.sync_weights()
    algorithm.train()
    assert last_actions(algorithm.workers, "a") == {0}
    learnt = algorithm.workers.foreach_worker(lambda worker: worker.get_weights("b"))
    np.testing.assert_equal(*learnt)
    algorithm.stop()
