"""Every module and name that the front's tables give as a string can be loaded."""

import ast
import re
from pathlib import Path

import pytest

from rollscope import rllib
from rollscope.rllib.envs.unity import mlagents_finder
from rollscope.rllib.launch import install
from rollscope.rllib.names import PUBLIC_NAMES, load

# The tables name torch and Tune.
pytestmark = pytest.mark.slow

# As `load` takes it, or in full. The suffix of a file's name looks alike.
REFERENCE = re.compile(r"(rollscope\.rllib)?(\.[a-z_0-9]+)+(:\w+|\.(?!json|mp4)\w+)")


def references_in_source():
    references = set()
    for file in Path(rllib.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and REFERENCE.fullmatch(node.value):
                references.add(node.value)
    return sorted(references)


def test_every_public_name_loads():
    for name in PUBLIC_NAMES:
        assert getattr(rllib, name) is not None


def test_every_name_of_the_old_gym_loads():
    for table in install.GYM_MODULES.values():
        for reference in table.values():
            assert load(reference) is not None


def test_every_name_of_mlagents_envs_loads():
    for module, names in mlagents_finder.MODULES.values():
        for name in names.split():
            assert load(f"{module}:{name}") is not None


def test_every_other_string_that_names_a_module_of_the_front_loads():
    references = references_in_source()

    assert ".launch.ray_stub" in references
    for reference in references:
        assert load(reference) is not None
