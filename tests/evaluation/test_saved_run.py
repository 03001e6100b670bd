"""`rs.evaluate` and `rollscope evaluate`."""

import json
import re

import pytest
from evaluation.kit import Market
from toys import Walk, config, lines, train

import rollscope as rs
from rollscope.cli import main


def test_a_saved_run_evaluates_as_its_trainer_did():
    settings = config(Walk, metrics={"info_keys": ["x"]}, evaluation={"baselines": {"random": "random"}})
    with rs.Trainer(settings) as trainer:
        trainer.train()
        expected = trainer.evaluate(episodes=5)

    assert "eval/vs/random/x/diff" in expected
    assert rs.evaluate("run", episodes=5) == expected


def test_evaluating_a_saved_run_leaves_its_episode_log_untouched():
    train(config(Walk, evaluation={"every": 1, "episodes": 2, "baselines": {"random": "random"}}))
    before = lines("run/episodes.jsonl")

    rs.evaluate("run")

    assert lines("run/episodes.jsonl") == before


def test_arguments_beat_the_runs_own_changes_for_evaluation():
    train(config(Market, evaluation={"env_config": {"split": "val", "fee": 1}}))

    assert rs.evaluate("run")["eval/return/mean"] == 20 - 1
    assert rs.evaluate("run", env_config={"split": "test"})["eval/return/mean"] == 30 - 1


def seeds_of(result):
    return [record.seed for record in result.episodes]


@pytest.fixture
def seeds_that_ranked():
    """Train a run whose best checkpoint is picked by evaluation, and return that evaluation's seeds."""
    (result,) = train(config(Walk, evaluation={"every": 1}, checkpoint={"best_by": "eval/return/mean"}))
    return seeds_of(result.evaluation)


def test_a_checkpoint_that_evaluation_picked_is_scored_on_unseen_seeds_and_each_seed_gives_others(seeds_that_ranked):
    seeds = seeds_that_ranked + seeds_of(rs.evaluate("run"))
    for seed in range(3):
        seeds += seeds_of(rs.evaluate("run", seed=seed))

    assert len(set(seeds)) == 50


@pytest.mark.usefixtures("seeds_that_ranked")
def test_an_evaluation_seed_that_is_asked_for_is_used_even_if_the_run_has_seen_it():
    assert seeds_of(rs.evaluate("run", evaluation={"seed": 0})) == list(range(10))


def test_the_command_keeps_its_result_and_other_settings_are_shown_apart():
    train(config(Market))

    assert main(["evaluate", "run"]) == 0
    assert main(["evaluate", "run", "--env-config.split", "test"]) == 0

    page = rs.write_report("run").read_text("utf-8")
    (run,) = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["runs"]
    assert run["evaluated"]["mean"] == 10
    (apart,) = run["apart"]
    assert apart["changes"] == "env_config.split = 'test'"
    assert apart["mean"] == 30
