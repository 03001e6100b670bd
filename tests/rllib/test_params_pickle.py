"""`params.pkl` holds none of the secrets that a program's own code reads, and still gives that code back."""

import pickle
from pathlib import Path

import pytest
from rllib.kit import HERE, output_of

from rollscope.rllib.algorithm import params_pickle

ACCOUNT = "made-up-s3cr3t"


def reads_a_global():
    return lambda: ACCOUNT


def reads_a_variable(api_token=ACCOUNT):
    return lambda: api_token


def has_a_default():
    return lambda password=ACCOUNT: password


def has_a_keyword_default():
    return lambda *, password=ACCOUNT: password


def has_a_class_attribute():
    class Client:
        api_key = ACCOUNT

    return Client


def has_a_method():
    class Client:
        def account(self):
            return ACCOUNT

    return Client


def reloaded(value):
    return pickle.loads(params_pickle.dumps({"value": value}))["value"]


@pytest.mark.parametrize(
    "make_code",
    [reads_a_global, reads_a_variable, has_a_default, has_a_keyword_default, has_a_class_attribute, has_a_method],
)
def test_code_without_a_name_is_stored_without_its_secret(make_code):
    assert ACCOUNT.encode() not in params_pickle.dumps({"env": make_code()})


def test_lambda_gets_its_globals_from_the_program_that_loads_it():
    assert reloaded(reads_a_global())() == ACCOUNT


def test_lambda_keeps_the_variables_that_are_no_secrets():
    policy_ids = ["left", "right"]

    assert reloaded(lambda agent=1: policy_ids[agent])() == "right"


def test_no_internal_module_is_named():
    assert b"rollscope." not in params_pickle.dumps({"env": reads_a_global()})


@pytest.mark.slow
def test_script_builds_and_restores_from_a_file_that_holds_none_of_its_globals(monkeypatch):
    monkeypatch.setenv("ACCOUNT", ACCOUNT)
    script = HERE / "programs" / "reads_a_secret.py"
    output_of(script, "train")
    stored = Path("run/params.pkl").read_bytes()

    assert ACCOUNT.encode() not in stored
    assert output_of(script, "restore") == {"iteration": 2, "return": len(ACCOUNT)}
    # This process has no such class, and can still read the settings.
    settings = pickle.loads(stored)
    assert settings["train_batch_size"] == 4
    assert "Service, which params.pkl holds by name only" in settings["env"]
