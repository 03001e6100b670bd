"""The pickles that Tune wrote under the first release open, and those written today hold public names only."""

import importlib
import io
import pickle
import re
import subprocess
import sys
import zipfile

import pytest
from rllib.kit import HERE, output_of

import rollscope as rs
from rollscope.rllib import PolicySpec, PPOConfig
from rollscope.rllib.algorithm import old_pickles
from rollscope.rllib.names import load

ARCHIVE = HERE / "fixtures" / "tune_experiment.zip"


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def output(experiment):
    return output_of(HERE / "programs" / "stored_experiment.py", experiment)


def unpickled(data):
    return old_pickles.OldUnpickler(io.BytesIO(data)).load()


@pytest.mark.slow
def test_params_pkl_builds_an_algorithm(output):
    assert output["steps"] == 8


@pytest.mark.slow
def test_experiment_analysis_gives_the_trials_configs(output):
    assert output["analysed"]


@pytest.mark.slow
def test_tuner_is_restored_with_a_config_that_has_gained_default_settings(output):
    assert output["restored"] == [1]


@pytest.mark.slow
def test_tuner_is_not_restored_with_a_search_over_another_setting(output):
    assert "Invalid `param_space`" in output["refusal"]


@pytest.mark.slow
def test_tunes_pickler_writes_public_names_only(output):
    assert "rollscope.rllib:PolicySpec" in output["pickled again"]
    assert re.findall(r"rollscope\.rllib\.[\w.]+", output["pickled again"]) == []


@pytest.mark.slow
def test_settings_from_tunes_pickler_answer_to_every_name_of_a_setting(output):
    assert output["former name"] == 1


@pytest.mark.slow
def test_config_from_tunes_pickler_is_rllibs_and_not_the_native_one_of_that_name(output):
    assert output["config class"]


@pytest.mark.slow
def test_patched_pickle_functions_serve_as_the_built_in_ones_do():
    program = """
import pickle
import rollscope.rllib
rollscope.rllib.install()

class Codec:
    decode = pickle.loads

print(Codec().decode(pickle.dumps(3)), pickle.loads(pickle.dumps(pickle.loads)) is pickle.loads)
"""

    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert run.stdout == "3 True\n", run.stderr


def test_config_object_gets_the_settings_that_came_later(experiment):
    config = unpickled((experiment / "config.pkl").read_bytes())

    assert config.lr == 0.5
    assert vars(config).keys() >= vars(PPOConfig()).keys()


def test_old_path_leads_to_its_class_only_inside_a_pickle():
    assert unpickled(b"crollscope.rllib.policy\nPolicySpec\n.") is PolicySpec
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("rollscope.rllib.policy")


def test_function_that_lists_a_moved_module_is_loaded():
    assert unpickled(b"ccloudpickle.cloudpickle\nsubimport\n(Vrollscope.rllib.policy\ntR.") is rs.rllib


def test_internal_class_that_is_gone_is_refused_with_the_way_forward():
    with pytest.raises(rs.CheckpointError, match=r"rllib\.bridge\.Bridge, an internal part.*from_checkpoint"):
        unpickled(b"crollscope.rllib.bridge\nBridge\n.")


def test_missing_module_of_the_program_is_reported_as_pickle_does():
    with pytest.raises(ModuleNotFoundError, match="my_envs"):
        unpickled(b"cmy_envs\nMaze\n.")


@pytest.mark.slow
def test_every_internal_name_leads_to_code_that_exists():
    for reference in old_pickles.INTERNAL_CODE.values():
        assert pickle.dumps(load(reference))
