"""A baseline's results are reused only while nothing that it reads has changed."""

import types

import numpy as np
import pytest
from toys import Counter, config

import rollscope as rs

ACTION = 0
TABLE = {"action": 0}
ARRAY = np.zeros(1, int)
SETTINGS = types.SimpleNamespace(action=0)


class PaysTheAction(Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, float(action), *rest


def reads_a_number(obs):
    return ACTION


def reads_through_a_helper(obs):
    return max(reads_a_number(obs) for _ in range(2))


def reads_a_dict(obs):
    return TABLE["action"]


def reads_an_array(obs):
    return int(np.max(ARRAY))


def reads_an_object(obs):
    return SETTINGS.action


def reads_the_iteration(obs, episode):
    return int(episode.iteration > 1)


def reads_a_module_function(obs):
    return int(np.random.default_rng(0).integers(1))


def comparing_with(baseline):
    return config(PaysTheAction, evaluation={"every": 1, "episodes": 2, "baselines": {"rule": baseline}})


@pytest.mark.parametrize(
    "baseline",
    [reads_a_number, reads_through_a_helper, reads_a_dict, reads_an_array, reads_an_object, reads_the_iteration],
)
def test_a_baseline_plays_again_when_what_it_reads_has_changed(baseline, monkeypatch, request):
    with rs.Trainer(comparing_with(baseline)) as trainer:
        before = trainer.train()
        monkeypatch.setitem(globals(), "ACTION", 1)
        monkeypatch.setitem(TABLE, "action", 1)
        monkeypatch.setattr(SETTINGS, "action", 1)
        ARRAY.fill(1)
        request.addfinalizer(lambda: ARRAY.fill(0))
        after = trainer.train()

    assert [result["eval/vs/rule/return/mean"] for result in (before, after)] == [0, 5]


@pytest.mark.parametrize("baseline", [reads_through_a_helper, reads_a_dict, reads_an_array, reads_a_module_function])
def test_a_baseline_whose_inputs_stay_the_same_does_not_play_again(baseline):
    with rs.Trainer(comparing_with(baseline)) as trainer:
        first = trainer.train()
        second = trainer.train()

    assert second["eval_env_steps"] - first["eval_env_steps"] == 2 * 5
