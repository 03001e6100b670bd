"""What is stored names the front's code by public names, and the paths that format 1 stored still lead to it."""

import json
import pickle
import re
from pathlib import Path

import pytest
from rllib.front_classes import CONFIGS, learned_outputs
from rllib.kit import HERE, Steps, small

from rollscope import rllib
from rollscope.rllib.algorithm import migrations
from rollscope.rllib.data.unsupported import stand_in
from rollscope.rllib.names import stored_reference
from rollscope.utils.imports import resolve

FIXTURES = HERE / "fixtures" / "front_classes"
# `make_multi_agent` is a public name, which the `repr` of the class that it returns goes on from.
INTERNAL_PATH = re.compile(rb"rollscope\.rllib\.(?!make_multi_agent)[a-z_]+")
# The old stack's program imports torch.
PROGRAMS = [pytest.param("old_stack", marks=pytest.mark.slow), "new_stack"]


def internal_paths_in(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {(file.name, path) for file in files for path in INTERNAL_PATH.findall(file.read_bytes())}


def loaded_params(config):
    algorithm = config.build()
    algorithm.stop()
    assert internal_paths_in(algorithm.logdir) == set()
    return pickle.loads(Path(algorithm.logdir, "params.pkl").read_bytes())


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("stored_format", ["format_1", "format_2"])
def test_checkpoint_that_names_the_fronts_classes_acts_alike_and_resumes(stored_format, name):
    expected = json.loads((FIXTURES / stored_format / "outputs.json").read_text())[name]

    algorithm = rllib.Algorithm.from_checkpoint(FIXTURES / stored_format / name)

    assert learned_outputs(algorithm) == {policy: pytest.approx(each, abs=1e-6) for policy, each in expected.items()}
    assert algorithm.train()["training_iteration"] == 2
    algorithm.stop()


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_file_of_a_run_or_its_checkpoint_holds_an_internal_path(name):
    algorithm = CONFIGS[name]().build()
    algorithm.train()

    checkpoint = Path(algorithm.save_to_path())
    algorithm.stop()

    assert checkpoint.is_relative_to(algorithm.logdir)
    assert '"rollscope.rllib:' in (checkpoint / "rllib.json").read_text()
    assert internal_paths_in(algorithm.logdir) == set()


@pytest.mark.parametrize("name", CONFIGS)
def test_migration_leaves_no_internal_path(name):
    stored = (FIXTURES / "format_1" / name / "rllib.json").read_bytes()
    described = json.loads(stored)

    migrations.upgrade(described)

    assert INTERNAL_PATH.search(stored)
    assert not INTERNAL_PATH.search(json.dumps(described).encode())


def test_migration_leaves_a_programs_own_text_alone():
    note = {"plain": "rollscope.rllib.policy:PolicySpec"}
    described = {"config": {"note": dict(note)}}

    migrations.upgrade(described)

    assert described["config"]["note"] == note


@pytest.mark.parametrize(
    ("path", "public_name"),
    [
        ("policy:RandomPolicy", "RandomPolicy"),
        ("policy:Policy.from_checkpoint", "Policy.from_checkpoint"),
        ("callbacks:MemoryTrackingCallbacks", "MemoryTrackingCallbacks"),
        ("runner:Runner", "EnvRunner"),
        ("chunk_columns:stacked", "batch"),
        ("old_gym:TimeLimit", "TimeLimit"),
        ("old_gym_extras:CartPoleEnv", "CartPoleEnv"),
        ("unity.unity3d_env:Unity3DEnv", "Unity3DEnv"),
    ],
)
def test_path_of_format_1_leads_to_the_name_that_is_stored_today(path, public_name):
    reference = migrations.public_reference(f"rollscope.rllib.{path}")

    assert reference == f"rollscope.rllib:{public_name}"
    assert stored_reference(resolve(reference)) == reference


def test_code_without_a_public_name_gets_no_reference():
    assert migrations.public_reference("rollscope.rllib.bridge:Bridge") is None
    assert stored_reference(migrations.upgrade) is None


def test_params_pkl_gives_back_the_fronts_classes():
    settings = loaded_params(CONFIGS["new_stack"]())

    assert type(settings["rl_module_spec"]) is rllib.MultiRLModuleSpec
    assert settings["env_to_module_connector"] is rllib.FlattenObservations


def test_params_pkl_gives_back_an_env_from_make_multi_agent():
    settings = loaded_params(small(rllib.make_multi_agent(Steps)))

    assert settings["env"]({"num_agents": 2}).agents == [0, 1]


def test_params_pkl_gives_back_a_stand_in_and_a_programs_subclass():
    class Own(rllib.Policy):
        pass

    settings = loaded_params(small(policy=Own, module=stand_in("ray.rllib.core.SomeModule")))

    assert issubclass(settings["env_config"]["policy"], rllib.Policy)
    assert settings["env_config"]["module"].__name__ == "SomeModule"


def test_a_class_is_not_stored_as_the_native_one_of_the_same_name():
    from rollscope.rllib import PPOConfig
    from rollscope.rllib.names import stored_reference

    assert stored_reference(PPOConfig) == "rollscope.rllib:PPOConfig"
