"""In a game whose returns sum to zero, the summed return compares nothing and ranks nothing."""

import pytest
from games import Highest, HunterAndPrey, always, high, low, perfect, saved_run, tic_tac_toe
from toys import config, kept

import rollscope as rs
from rollscope.loggers import text


def test_a_baseline_plays_a_match():
    result = rs.evaluate(saved_run(Highest, action=2), baselines={"low": low})

    assert result["eval/match/low/wins"] == 10
    assert not any(key.startswith("eval/vs/") for key in result)


def test_a_game_is_recognised_even_if_the_policy_and_the_baseline_only_draw_with_themselves():
    result = rs.evaluate(saved_run(tic_tac_toe, action=4), baselines={"perfect": perfect}, episodes=4)

    assert result["eval/match/perfect/wins"] == 0


def test_later_evaluations_play_only_the_match():
    with rs.Trainer(config(Highest, evaluation={"every": 1, "baselines": {"low": low}})) as trainer:
        first, second = (trainer.train()["eval_env_steps"] for _ in range(2))

    assert second - first == 10 + 10


class Shared(Highest):
    def step(self, actions):
        obs, _, *rest = super().step(actions)
        return obs, dict.fromkeys("ab", float(actions["a"] * actions["b"])), *rest


@pytest.mark.parametrize("action", [0, 1])
def test_a_cooperative_env_is_still_compared_even_if_the_policy_earns_nothing(action):
    result = rs.evaluate(saved_run(Shared, action), baselines={"high": high})

    assert result["eval/vs/high/return/diff"] == 2 * action - 8
    assert not any("/match/" in key for key in result)


def test_beside_a_fixed_rival_a_baseline_is_compared_and_matched():
    with rs.Trainer(config(Highest, policies={"a": rs.Learned(), "b": rs.Scripted(low)})) as trainer:
        always(trainer, 2)
        result = trainer.evaluate(baselines={"low": low})

    assert result["eval/vs/low/agent/a/return/diff"] == 1 and result["eval/match/low/score"] == 1
    assert not any(line.startswith("return ") for line in text.comparison_tables(result).splitlines())


def test_a_baseline_for_one_role_is_not_asked_to_play_another():
    policies = {"hunter": rs.Learned(), "prey": rs.Scripted(low)}
    with rs.Trainer(config(HunterAndPrey, policies=policies)) as trainer:
        result = trainer.evaluate(baselines={"rule": lambda obs, agent: {"hunter": 0}[agent]})

    assert result["eval/vs/rule/agent/hunter/return/mean"] == 1


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"checkpoint": {"best_by": "train/return/mean"}}, "eval/match/random/score', with evaluation.opponents"),
        ({"stop": {"metric": "train/return/recent", "at": 1}, "self_play": {"every": 1}}, "self_play/rating"),
        (
            {"checkpoint": {"best_by": "eval/return/mean"}, "evaluation": {"every": 9, "opponents": {"low": low}}},
            "Use 'eval/match/low/score'.",
        ),
        (
            {"checkpoint": {"best_by": "train/return/mean"}, "policies": {"a": rs.Learned(), "b": rs.Scripted(low)}},
            "train/policy/a/return/mean",
        ),
    ],
)
def test_ranking_by_the_summed_return_is_refused_with_the_key_to_use(settings, cure):
    with rs.Trainer(config(Highest, steps=30, **settings)) as trainer, pytest.raises(rs.ConfigError) as refusal:
        trainer.train()

    assert cure in str(refusal.value) and kept()[-1] == 1


def test_a_cooperative_env_is_ranked_by_its_summed_return():
    with rs.Trainer(config(Shared, steps=30, checkpoint={"best_by": "train/return/mean"})) as trainer:
        assert trainer.train()["train/return/mean"] > 0


def test_the_source_of_a_clone_is_judged_by_a_match(capsys):
    imitate = {"source": low, "steps": 100, "epochs": 2}
    with rs.Trainer(config(Highest, imitate=imitate, stop={"iterations": 1}, progress=True)) as trainer:
        trainer.fit()

    assert "not clearly beaten: the policy scores 0.50 against it" in capsys.readouterr().out.splitlines()[-1]
