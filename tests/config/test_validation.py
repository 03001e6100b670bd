"""A wrong setting is refused, with a message that says how to put it right."""

import math

import pytest
import toys

import rollscope as rs


def make_config(settings):
    return rs.Config(**{"env": "CartPole-v1", **settings})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ppo": {"gama": 0.9}}, "no setting 'ppo.gama'. Did you mean 'ppo.gamma'"),
        ({"lr": 0.1}, "Did you mean 'ppo.lr'"),
        ({"ppo": {"learning_rate": 0.1}}, "Did you mean 'ppo.lr'"),
        ({"learning_rate": 0.1}, "Did you mean 'ppo.lr'"),
        ({"ppo": {"clip_range": 0.1}}, "Did you mean 'ppo.clip'"),
        ({"ppo": {"grad_clip": 0.1}}, r"Did you mean 'ppo.max_grad_norm'\?"),
        ({"rolout": {}}, "Did you mean 'rollout'"),
        ({"policies": {"a": rs.Learned(ppo={"lrr": 1})}}, "Did you mean 'lr'"),
    ],
)
def test_an_unknown_name_is_refused_with_the_likeliest_setting(settings, message):
    with pytest.raises(rs.ConfigError, match=message):
        make_config(settings)


def test_a_name_that_is_like_no_setting_is_refused_with_the_choices():
    with pytest.raises(rs.ConfigError, match=r"The choices are: rollout\.backend, "):
        make_config({"rollout": {"colour": 1}})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ppo": {"lr": [[5, 1], [5, 0]]}}, "rising order"),
        ({"ppo": {"lr": math.nan}}, "finite"),
        ({"ppo": {"epochs": True}}, "should be a number"),
        ({"ppo": 3}, "is a section"),
        ({"stop": {"metric": "x"}}, "together"),
        ({"rollout": {"workers": 3, "envs": 2}}, r"Raise rollout\.envs"),
        ({"evaluation": {"episodes": 1e9}}, r"evaluation\.episodes should be less than or equal to 1000000"),
        ({"rollout": {"envs": 1e9}}, r"rollout\.envs should be less"),
        ({"env": toys.Counter()}, "a class or a function"),
    ],
)
def test_a_wrong_value_is_refused_with_what_it_should_be(settings, message):
    with pytest.raises(rs.ConfigError, match=message):
        make_config(settings)


def test_every_fault_is_reported_at_once():
    with pytest.raises(rs.ConfigError, match=r"(?s)ppo\.epochs should be greater.*ppo\.gamma should be less"):
        make_config({"ppo": {"gamma": 2, "epochs": 0}})
