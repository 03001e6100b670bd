"""What can be a baseline, and which agents it plays."""

import pytest
from evaluation.kit import SPREAD, Crashes, zero
from toys import Walk, config, train, vector

import rollscope as rs


@pytest.mark.slow
def test_a_baseline_plays_only_the_chosen_agents():
    class Stillness(rs.Callback):
        def on_episode_end(self, episode):
            for agent in episode.agents:
                episode.log(f"still/{agent}", not any(episode.history(agent).actions))

    evaluation = {"episodes": 2, "sample": True, "baselines": {"idle": zero}, "baseline_agents": ["agent_1"]}
    with rs.Trainer(config(SPREAD, Stillness(), evaluation=evaluation)) as trainer:
        result = trainer.evaluate()

    assert [result[f"eval/vs/idle/still/agent_{index}/mean"] for index in range(3)] == [0, 1, 0]
    assert "eval/vs/idle/agent/agent_1/return/diff" in result


def test_hooks_see_a_baseline_under_the_id_of_the_policy_that_it_replaces():
    class LogPolicy(rs.Callback):
        def on_episode_end(self, episode):
            episode.log("is_default", episode.policy_for() == "default")

    (result,) = train(config(Walk, LogPolicy(), evaluation={"every": 1, "baselines": {"zero": zero}}))

    assert result["eval/vs/zero/is_default/mean"] == 1


def test_a_random_baseline_takes_both_actions_however_its_word_is_capitalised():
    with rs.Trainer(config(Walk, Crashes())) as trainer:
        result = trainer.evaluate(episodes=12, baselines={"coin": "Random"})

    assert 1.5 < result["eval/vs/coin/crashes/mean"] < 4.5


def test_a_frozen_baseline_that_asks_to_sample_does():
    with rs.Trainer(config(Walk, Crashes())) as trainer:
        trainer.set_weights(None, {"policy_head.bias": vector(0.5, 0)})
        saved = trainer.save("saved")
        result = trainer.evaluate(baselines={"greedy": rs.Frozen(saved), "sampling": rs.Frozen(saved, sample=True)})

    assert result["eval/vs/greedy/crashes/mean"] == 0
    assert 1 < result["eval/vs/sampling/crashes/mean"] < 4


def test_a_misspelt_baseline_is_refused_before_training():
    with pytest.raises(rs.ConfigError, match="is not 'random', a function"):
        rs.Trainer(config(Walk, evaluation={"baselines": {"x": "rnadom"}}))


def test_a_saved_baseline_with_other_spaces_is_refused():
    train(config("CartPole-v1", run_dir="other"))

    with pytest.raises(rs.ConfigError, match="The baseline observes"):
        train(config(Walk, evaluation={"every": 1, "baselines": {"x": "other"}}))


def test_a_baseline_that_plays_no_agent_is_refused():
    evaluation = {"every": 1, "baselines": {"zero": zero}, "baseline_agents": ["nobody"]}

    with pytest.raises(rs.ConfigError, match="'zero' played no agent"):
        train(config(Walk, evaluation=evaluation))
