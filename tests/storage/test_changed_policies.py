"""Runs with several policies that are resumed or evaluated after one of them has been swapped or removed."""

import shutil

import pytest
from storage.helpers import always_zero, force_action, run_that_always_picks, train_for
from toys import BOX, TWO, config, same_weights, vector

import rollscope as rs


class Duel:
    """One step, in which whoever picks the higher action takes 1 from the other."""

    observation_space = BOX
    action_space = TWO

    def reset(self, *, seed=None, options=None):
        return {"left": vector(seed % 7), "right": vector(seed % 7)}, {}

    def step(self, actions):
        won = float(actions["left"] - actions["right"])
        return {}, {"left": won, "right": -won}, {"__all__": True}, {"__all__": False}, {}


def swap_sides(agent, episode):
    my_side = "left" if episode.seed % 2 == 0 else "right"
    return "me" if agent == my_side else "foe"


def duel(foe, **settings):
    return config(Duel, policies={"me": rs.Learned(), "foe": foe}, policy_for=swap_sides, **settings)


@pytest.fixture
def beats_frozen_foe():
    """Make ./run, in which `me` always picks 1. Its foe is frozen from ./weak, which always picks 0."""
    with rs.Trainer(duel(rs.Frozen(run_that_always_picks(0, "weak")))) as trainer:
        force_action(trainer, 1, "me")


def test_a_frozen_policy_comes_from_the_checkpoint_and_not_from_its_path(beats_frozen_foe):
    shutil.rmtree("weak")

    assert rs.evaluate("run")["eval/policy/me/return/mean"] == 1


def test_an_evaluation_can_give_a_frozen_policy_another_path(beats_frozen_foe):
    strong = run_that_always_picks(1, "strong")

    assert rs.evaluate("run", policies={"foe": rs.Frozen(strong)})["eval/policy/me/return/mean"] == 0


def test_a_resume_can_give_a_frozen_policy_another_path(beats_frozen_foe):
    strong = run_that_always_picks(1, "strong")
    shutil.rmtree("weak")

    with rs.Trainer.resume("run", policies={"foe": {"path": strong}}) as trainer, rs.Trainer.resume(strong) as source:
        assert same_weights(trainer.get_weights("foe"), source.get_weights())


def test_a_new_path_that_leads_nowhere_is_refused(beats_frozen_foe):
    with pytest.raises(rs.CheckpointError, match="There is no nowhere"):
        rs.evaluate("run", policies={"foe": rs.Frozen("nowhere")})


def test_a_learner_that_swaps_sides_is_compared_by_its_policy(beats_frozen_foe):
    result = rs.evaluate("run", baselines={"zero": always_zero})

    assert result["eval/vs/zero/return/diff"] == 0
    assert result["eval/vs/zero/agent/left/return/diff"] == 0
    assert result["eval/vs/zero/policy/me/return/diff"] == 1
    assert result["eval/vs/zero/policy/foe/return/diff"] == -1


def test_a_run_with_one_learner_among_its_policies_can_be_a_baseline(beats_frozen_foe):
    assert rs.evaluate("weak", baselines={"run": "run"}, episodes=1)["eval/vs/run/return/count"] == 1


def train_the_foe_and_replace_it(replacement):
    """Train both policies for an iteration, and then three more with a fixed foe. Return what the first foe learnt."""
    with rs.Trainer(duel(rs.Learned(), checkpoint={"every": 1, "keep": 1})) as trainer:
        trainer.train()
        learnt = trainer.get_weights("foe")
    with rs.Trainer.resume("run", policies={"foe": replacement}) as trainer:
        train_for(trainer, 3)
    return learnt


def frozen_foe():
    return rs.Frozen(run_that_always_picks(0, "weak"))


def scripted_foe():
    return rs.Scripted(always_zero)


def test_a_learner_that_a_script_replaces_is_still_loaded_from_the_run():
    learnt = train_the_foe_and_replace_it(scripted_foe())

    assert same_weights(rs.load_policy("run", "foe").get_weights(), learnt)


def test_a_learner_that_a_frozen_policy_replaces_keeps_its_last_checkpoint():
    learnt = train_the_foe_and_replace_it(frozen_foe())

    assert same_weights(rs.load_policy("run/checkpoints/000001", "foe").get_weights(), learnt)


@pytest.mark.parametrize("make_foe", [scripted_foe, frozen_foe])
def test_none_removes_a_fixed_policy(make_foe):
    train_the_foe_and_replace_it(make_foe())

    with rs.Trainer.resume("run", policies={"foe": None}, policy_for=None) as trainer:
        assert trainer.train()["train/policy/me/return/count"] == 20
