"""What `rollscope check` prints."""

import pytest
from toys import Counter

import rollscope as rs
from rollscope.evaluation.env_check import check

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("env", "parts"),
    [
        ("CartPole-v1", ["Gymnasium env", "It repeats under a seed", "It renders", "can be trained on."]),
        ("mpe2.simple_spread_v4:parallel_env", ["PettingZoo parallel env, with 3 agents", "It repeats under a seed"]),
        ("pettingzoo.classic.tictactoe.tictactoe:env", ["PettingZoo AEC env", "action masks", "It renders"]),
        ("gymnasium:make_vec --env-config.id CartPole-v1 --env-config.num-envs 2", ["vector env", "It repeats"]),
    ],
)
def test_check_says_what_kind_an_env_is(rollscope, env, parts):
    printed = rollscope(f"check {env}")

    for part in parts:
        assert part in printed


@pytest.mark.parametrize(
    ("env", "parts"),
    [
        ("mine:Global", ["global generator"]),
        ("mine:Unseeded", ["does not repeat under a seed", "unpaired"]),
        ("mine:Dull", ["left the bounds", "had not ended", "Every reward was 0", "returned None", "4 warnings"]),
    ],
)
def test_check_says_what_is_wrong_with_an_env(rollscope, env, parts):
    printed = rollscope(f"check {env}")

    for part in parts:
        assert part in printed


class MasksForSB3(Counter):
    def action_masks(self):
        return [True, False]


def test_check_says_that_a_mask_method_is_not_called():
    warnings = [finding.text for finding in check(rs.Config(env=MasksForSB3)) if finding.level == "warning"]

    assert any("action_masks() is never called" in text for text in warnings)
