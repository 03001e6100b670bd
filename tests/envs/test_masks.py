"""Masks of legal actions. `OneLegal` raises at any illegal action, and pays 1 for a legal one."""

import pytest
from gymnasium import spaces
from toys import BOX, Counter, OneLegal, config, train, vector

import rollscope as rs

in_obs_or_info = pytest.mark.parametrize("where", ["obs", "info"])
greedy_or_sampled = pytest.mark.parametrize("sample", [False, True])


@pytest.mark.slow
@in_obs_or_info
@greedy_or_sampled
def test_masks_hold_in_training_evaluation_and_video(where, sample):
    evaluation = {"every": 1, "episodes": 20, "sample": sample, "baselines": {"random": "random"}}
    settings = config(OneLegal, steps=1000, env_config={"where": where}, evaluation=evaluation, video={"every": 1})

    (result,) = train(settings)

    assert result["train/return/sum"] == 1000
    assert result["eval/return/sum"] == 1000
    assert len(result.media) == 1


@in_obs_or_info
@greedy_or_sampled
def test_masks_hold_in_a_loaded_policy(where, sample):
    train(config(OneLegal, env_config={"where": where}))
    actor = rs.load_policy("run").actor(sample)
    env = OneLegal(where)

    obs, info = env.reset(seed=0)
    for _ in range(1000):
        action = actor(obs, info=info)
        assert action == env.legal
        obs, _, _, _, info = env.step(action)


class NestedMask(Counter):
    """Pays 1 for the only action that its mask allows."""

    action_space = spaces.Dict(dials=spaces.MultiDiscrete([2, 3]), force=BOX, gear=spaces.Discrete(2, start=7))
    info = {"action_mask": {"dials": ([0, 1], [0, 0, 1]), "gear": [1, 0]}}

    def reset(self, **arguments):
        return vector(0), self.info

    def step(self, action):
        is_legal = list(action["dials"]) == [1, 2] and action["gear"] == 7
        return vector(0), float(is_legal), True, False, self.info


def test_a_mask_may_be_nested_as_the_actions_are():
    (result,) = train(config(NestedMask, steps=50))

    assert result["train/return/min"] == 1
