"""Named suites: further values of `env_config` that each evaluation is also scored on."""

import pytest
from evaluation.kit import Market, zero
from toys import config, lines, train

import rollscope as rs
from rollscope.loggers import text


@pytest.fixture
def result():
    """The result of a run's one iteration. Its main suite pays 10, and the suite "test" 30."""
    evaluation = {"every": 1, "episodes": 3, "suites": {"test": {"split": "test"}}, "baselines": {"zero": zero}}
    (result,) = train(config(Market, evaluation=evaluation, checkpoint={"best_by": "eval/test/return/mean"}))
    return result


def test_a_suite_is_scored_under_its_name(result):
    assert result["eval/return/mean"] == 10
    assert result["eval/test/return/mean"] == 30


def test_a_suite_is_compared_with_the_baselines(result):
    assert result["eval/test/vs/zero/return/mean"] == 30
    assert "against zero in test" in text.comparison_tables(result)


@pytest.mark.usefixtures("result")
def test_a_suites_episodes_are_logged_with_its_name():
    suites = [line.get("suite") for line in lines("run/episodes.jsonl") if line["evaluation"]]

    assert suites == [None, None, None, "test", "test", "test"]


@pytest.mark.usefixtures("result")
def test_a_suites_episode_is_replayed_with_its_env_config():
    assert rs.replay("run", "eval-1-test-2").total_reward == 30


@pytest.mark.usefixtures("result")
def test_a_saved_run_is_scored_on_its_suites():
    assert rs.evaluate("run")["eval/test/return/count"] == 3


def test_a_misspelt_argument_of_a_suite_is_refused_before_training():
    with pytest.raises(rs.ConfigError, match="env_config has 'spilt'"):
        rs.Trainer(config(Market, evaluation={"every": 99, "suites": {"test": {"spilt": "test"}}}))
