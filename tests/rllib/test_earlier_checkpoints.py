"""Checkpoints of the first format still open, act alike and resume."""

import json

import pytest
from rllib.format_1 import CONFIGS, outputs
from rllib.kit import HERE

from rollscope.rllib import Algorithm

FIXTURES = HERE / "fixtures" / "format_1"
EXPECTED = json.loads((FIXTURES / "outputs.json").read_text())
# The programs whose settings are all still accepted. The convolved one imports torch.
FOLLOWED = ["modules", "policies", pytest.param("convolved", marks=pytest.mark.slow)]


def assert_acts_as_it_did(algorithm, name):
    assert outputs(algorithm) == {policy: pytest.approx(each, abs=1e-6) for policy, each in EXPECTED[name].items()}


@pytest.mark.parametrize("name", [*FOLLOWED, "not_followed"])
def test_checkpoint_opens_acts_alike_and_resumes(name):
    algorithm = Algorithm.from_checkpoint(FIXTURES / name)
    assert_acts_as_it_did(algorithm, name)

    result = algorithm.train()
    again = Algorithm.from_checkpoint(algorithm.save_to_path("again"))

    assert (result["training_iteration"], result["num_env_steps_sampled_lifetime"]) == (3, 18)
    assert outputs(again) == outputs(algorithm)
    algorithm.stop()
    again.stop()


@pytest.mark.parametrize("name", FOLLOWED)
def test_program_that_wrote_a_checkpoint_restores_it(name):
    algorithm = CONFIGS[name]().build()

    algorithm.restore(FIXTURES / name)

    assert_acts_as_it_did(algorithm, name)
    assert algorithm.train()["training_iteration"] == 3
    algorithm.stop()
