"""A run folder of each released format still opens, whole. The fixtures are never edited."""

import json
import shutil
from pathlib import Path

import pytest

import rollscope as rs

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=sorted(path.name for path in FIXTURES.iterdir() if path.is_dir()))
def run(request):
    return shutil.copytree(FIXTURES / request.param, Path(request.param))


def test_its_policy_takes_the_same_actions(run):
    expected = json.loads((FIXTURES / f"{run.name}.expected.json").read_text())

    assert rs.load_policy(run).actor().batch(expected["obs"]) == expected["actions"]
    assert len(set(expected["actions"])) > 1


def test_its_step_log_is_read(run):
    assert rs.load_run(run).steps


def test_it_gets_a_report(run):
    assert rs.write_report(run).stat().st_size > 0


def test_its_worst_episode_replays(run):
    worst_return = min(episode["return"] for episode in rs.load_run(run).episodes)

    assert rs.replay(run, "worst").total_reward == worst_return


def test_it_resumes_and_keeps_its_results(run):
    earlier_results = rs.load_run(run).metrics

    with rs.Trainer.resume(run) as trainer:
        result = trainer.train()

    assert result["iteration"] == len(earlier_results) + 1
    assert rs.load_run(run).metrics[:-1] == earlier_results
