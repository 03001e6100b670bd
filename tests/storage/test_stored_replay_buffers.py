"""Stored SAC and DQN runs still open, with their replay buffers. The fixtures are never edited."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from off_policy import learner_of

import rollscope as rs

FIXTURES = Path(__file__).parent / "replay_buffers" / "format-2"


def copy_of(algorithm):
    return shutil.copytree(FIXTURES / algorithm, Path(algorithm))


@pytest.mark.parametrize(
    ("algorithm", "obs", "action"),
    [("sac", [0.6, 0.8, -1.0], [0.11891674]), ("dqn", [0.1, -0.5, 0.05, 0.7], 1)],
)
def test_its_policy_takes_the_same_action(algorithm, obs, action):
    actor = rs.load_policy(copy_of(algorithm)).actor()

    assert actor.batch([np.float32(obs)])[0] == pytest.approx(action, abs=1e-5)


@pytest.mark.parametrize("algorithm", ["sac", "dqn"])
def test_it_resumes_with_the_stored_transitions(algorithm):
    stored_obs = np.load(FIXTURES / algorithm / "checkpoints/000002/buffers/0/obs0.npy")

    with rs.Trainer.resume(copy_of(algorithm)) as trainer:
        buffer = learner_of(trainer).buffer
        resumed_obs = buffer.obs["vector"][: len(buffer)].tolist()
        result = trainer.train()

    assert len(resumed_obs) == 50
    assert sorted(resumed_obs) == sorted(stored_obs.tolist())
    assert result["iteration"] == 3
