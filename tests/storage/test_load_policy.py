"""A saved policy acts as it did in training, with no env and no trainer."""

import json

import numpy as np
import pytest
from storage.helpers import train_for
from toys import Counter, Walk, config, python, train, vector

import rollscope as rs

CENTRE = 1000
ACT_ON_SAVED_OBSERVATIONS = """
import sys, numpy, psutil, rollscope as rs

policy = rs.load_policy("run")
actor = policy.actor()
weights_before = str(policy.get_weights())
observations = numpy.load("obs.npy")
actions = [int(actor(obs)) for obs in observations]

assert actions == actor.batch(observations)
assert str(policy.get_weights()) == weights_before
assert not psutil.Process().children()
assert not {"torch", "toys", "ray"} & set(sys.modules)
print(actions)
"""


class RecordSteps(rs.Callback):
    def on_episode_end(self, episode):
        if episode.evaluation:
            history = episode.history()
            episode.data["steps"] = list(zip(history.obs, history.actions, strict=False))


@pytest.mark.slow
def test_a_loaded_policy_needs_no_env_and_matches_the_evaluator():
    # Observations so far from zero can be acted on only with the saved normaliser.
    settings = config(Walk, RecordSteps(), steps=300, env_config={"centre": CENTRE}, ppo={"epochs": 10, "lr": 0.01})
    with rs.Trainer(settings) as trainer:
        train_for(trainer, 6)
        episodes = trainer.evaluate(episodes=17).episodes
    steps = [step for episode in episodes for step in episode.data["steps"]]
    np.save("obs.npy", [obs for obs, _ in steps])

    printed = python("-c", ACT_ON_SAVED_OBSERVATIONS, check=True).stdout

    assert json.loads(printed) == [action for _, action in steps]
    assert np.mean([action == (obs[0] > CENTRE) for obs, action in steps]) > 0.85


@pytest.fixture
def policy():
    train(config(Counter))
    return rs.load_policy("run")


def test_an_actor_is_greedy_unless_asked_to_sample(policy):
    observations = [vector(1)] * 100

    assert len(set(policy.actor().batch(observations))) == 1
    assert len(set(policy.actor(sample=True).batch(observations))) == 2


def test_an_actor_refuses_an_observation_of_another_shape(policy):
    with pytest.raises(rs.EnvError, match=r"shape \(2,\)"):
        policy.actor()(vector(1, 2))
