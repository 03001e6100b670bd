"""What a PPO learner carries from one update to the next, and what may change under it."""

import copy

import pytest
from networks.helpers import layered
from torch import nn
from toys import BOX, TWO, Collect, Walk, config, same_weights, train, vector

import rollscope as rs
from rollscope.batch import TERMINATED, TRUNCATED
from rollscope.config import ModelConfig, PPOConfig
from rollscope.errors import DivergedError
from rollscope.learners.ppo.learner import PPO
from rollscope.networks.adam import Adam
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.policies.kinds import restore_policy
from rollscope.spaces import Spaces

SPACES = Spaces(BOX, TWO)
HALF_PRECISION = layered(dtype="bfloat16", layer="batch_norm")
WITH_EACH_NETWORK = pytest.mark.parametrize("model", [{}, pytest.param(HALF_PRECISION, marks=pytest.mark.slow)])


def sample_batches(model, count):
    seen = Collect()
    train(config(Walk, seen, steps=60, model=model, ppo={"lr": 0.0}), count)
    return [transitions.editor.batch for transitions in seen.batches]


def new_learner(model, **ppo):
    return PPO(ActorCriticPolicy(SPACES, ModelConfig(**model)), PPOConfig(**ppo))


def learn(learner, batches):
    """Update on a copy of each batch, and return the last stats."""
    for batch in batches:
        learner.add(copy.deepcopy(batch))
        stats = learner.update(env_steps=0, seed=0)
    return stats


def optimizer_state(learner):
    return {name: array for name, array in learner.state().items() if name.startswith("adam.")}


@WITH_EACH_NETWORK
def test_a_restored_learner_goes_on_bit_for_bit_through_outliers_rests_and_shortened_updates(model):
    batches = sample_batches(model, 6)
    batches[1].reward[3] = 1e6
    batches[5].reward[3] = 1e6
    for idle_batch in batches[2:5]:
        idle_batch.reward[:] = 1.0
        idle_batch.end[idle_batch.end == TERMINATED] = TRUNCATED
    unbroken = new_learner(model, epochs=5, lr=0.1, kl_limit=0.01, idle_batches=2)
    learn(unbroken, batches[:4])
    assert unbroken.state()["lr_factor"] < 1

    restored = PPO(restore_policy(unbroken.policy.snapshot()), unbroken.config)
    restored.load_state(unbroken.state())
    learn(restored, batches[4:])

    learn(unbroken, batches[4:])
    assert same_weights(restored.policy.weights(), unbroken.policy.weights())


@WITH_EACH_NETWORK
def test_the_optimizer_starts_afresh_on_a_network_that_take_over_has_replaced(model):
    first, second = sample_batches(model, 2)
    learner = new_learner(model, scale_rewards=False, kl_limit=None)
    learn(learner, [first])
    old_network = learner.policy.network
    # Another wiring makes `take_over` build another network.
    snapshot = ActorCriticPolicy(SPACES, ModelConfig(**model, shift_actions=False), seed=1).snapshot()

    learner.policy.take_over(snapshot)
    learn(learner, [second])

    fresh = PPO(restore_policy(snapshot), learner.config)
    learn(fresh, [second])
    assert learner.policy.network is not old_network
    assert not same_weights(learner.policy.weights(), snapshot.weights)
    assert same_weights(learner.policy.weights(), fresh.policy.weights())


def test_state_that_is_loaded_after_take_over_reaches_the_new_networks_optimizer():
    first, second = sample_batches({}, 2)
    saved = new_learner({"shift_actions": False}, scale_rewards=False)
    learn(saved, [first])
    learner = new_learner({}, scale_rewards=False)
    learn(learner, [second])

    learner.policy.take_over(saved.policy.snapshot())
    learner.load_state(saved.state())
    learn(learner, [second])

    learn(saved, [second])
    assert same_weights(learner.policy.weights(), saved.policy.weights())


def test_the_optimizer_goes_on_when_take_over_keeps_the_network():
    learner = new_learner({})
    learn(learner, sample_batches({}, 1))
    before = optimizer_state(learner)

    learner.policy.take_over(ActorCriticPolicy(SPACES, ModelConfig(), seed=1).snapshot())

    assert before["adam.steps"] > 0
    assert same_weights(optimizer_state(learner), before)


@WITH_EACH_NETWORK
def test_an_update_that_diverges_leaves_the_network_and_the_optimizer_as_they_were(model):
    first, second = sample_batches(model, 2)
    learner = new_learner(model, scale_rewards=False)
    learn(learner, [first])
    weights = learner.policy.weights()
    state = optimizer_state(learner)
    second.reward[0] = 1e38

    with pytest.raises(DivergedError):
        learn(learner, [second])

    assert same_weights(learner.policy.weights(), weights)
    assert same_weights(optimizer_state(learner), state)


def test_settings_that_are_assigned_between_updates_are_followed():
    first, second = sample_batches({}, 2)
    learner = new_learner({})
    learn(learner, [first])
    before = learner.policy.network.weights()

    learner.config = learner.config.replace(lr=0.0, epochs=3)
    learner.kl_penalty = 0.25
    stats = learn(learner, [second])

    assert stats["epochs"] == 3
    assert stats["kl_penalty"] == 0.25
    assert same_weights(learner.policy.network.weights(), before)


def test_a_module_without_parameters_can_be_saved_if_it_is_never_updated():
    learner = new_learner({"module": nn.Identity})

    assert optimizer_state(learner) == {}


def test_a_loaded_policy_acts_without_making_an_optimizer(monkeypatch):
    train(config(Walk))
    monkeypatch.delattr(Adam, "__init__")

    assert rs.load_policy("run").actor()(vector(0)) in (0, 1)
