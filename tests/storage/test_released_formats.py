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


def test_it_is_read_reported_replayed_and_resumed(run):
    before = rs.load_run(run)
    metrics, worst = before.metrics, min(episode["return"] for episode in before.episodes)
    assert before.steps and rs.write_report(run).stat().st_size > 0
    assert rs.replay(run, "worst").total_reward == worst

    with rs.Trainer.resume(run) as trainer:
        result = trainer.train()

    assert result["iteration"] == len(metrics) + 1 and rs.load_run(run).metrics[:-1] == metrics
