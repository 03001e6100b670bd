"""`rollscope rllib --check`: the command, the files that it reads, and what it prints."""

import importlib.util
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from rllib.kit import HERE, launch

# Every test starts a process.
pytestmark = pytest.mark.slow

IMPALA = "from ray.rllib.algorithms.impala import ImpalaConfig\n"
IMPALA_NAME = "ray.rllib.algorithms.impala.ImpalaConfig"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else dedent(text).encode())


def check(*arguments):
    run = launch("--check", *arguments)
    assert "Traceback" not in run.stderr, run.stderr
    return run


def section(run, heading):
    """Return the entries under the heading that starts with some words, without their ways forward."""
    blocks = [block.splitlines() for block in run.stdout.split("\n\n") if block.startswith(heading)]
    return [line.strip() for block in blocks for line in block[1:] if not line.startswith("    ")]


def test_it_names_the_line_and_the_way_forward_that_a_run_would():
    write({"train.py": IMPALA + "from ray.rllib.env.policy_client import PolicyClient\nImpalaConfig()\n"})

    checked = check("train.py")
    run = launch("train.py")

    assert checked.returncode == run.returncode == 1
    assert section(checked, "Would stop") == [f"train.py:3: {IMPALA_NAME}"]
    assert section(checked, "Harmless, imported") == ["train.py:2: ray.rllib.env.policy_client.PolicyClient"]
    way_forward = checked.stdout.splitlines()[2].strip()
    assert f"{IMPALA_NAME}. {way_forward} " in run.stderr


def test_an_import_that_is_never_used_passes_as_the_run_does():
    write({"train.py": IMPALA + "def build(config: ImpalaConfig) -> ImpalaConfig: ...\n"})

    checked = check("train.py")

    assert checked.returncode == launch("train.py").returncode == 0
    assert section(checked, "Harmless, imported") == [f"train.py:1: {IMPALA_NAME}"]


def test_no_code_of_the_program_runs_even_under_a_library_s_name():
    trap = "open('ran', 'w')\n"
    namesakes = ("helper", "pkg/__init__", "pkg/inner", "torch", "gym", "tensorflow", "cv2", "tree")
    write({f"{name}.py": trap for name in namesakes})
    imports = "import helper, pkg.inner, gym\nfrom ray.rllib.models.torch.fcnet import FullyConnectedNetwork\n"
    write({"train.py": trap + imports + "from ray.rllib.algorithms.ppo import PPOConfig\nPPOConfig().build()\n"})

    checked = check("train.py")

    assert checked.returncode == 0
    assert not Path("ran").exists()
    assert not list(Path().rglob("__pycache__"))


def test_local_imports_are_followed_through_packages_cycles_and_reexports():
    write(
        {
            "project/pyproject.toml": "",
            "project/scripts/train.py": "import sibling\nfrom lab import make\nmake()\nsibling.Client('address')\n",
            "project/scripts/sibling.py": "from ray.rllib.env.policy_client import PolicyClient as Client\n"
            "import train\n",
            "project/lab/__init__.py": "from .algos.build import *\n",
            "project/lab/algos/build.py": "from .. import names\n\ndef make():\n    return names.ImpalaConfig()\n",
            "project/lab/names.py": IMPALA + "import lab\n",
            "project/lab/never_imported.py": IMPALA + "ImpalaConfig()\n",
        }
    )

    checked = check("project/scripts/train.py")

    assert section(checked, "Would stop") == [
        f"{Path('project/lab/algos/build.py')}:4: {IMPALA_NAME}",
        f"{Path('project/scripts/train.py')}:4: ray.rllib.env.policy_client.PolicyClient",
    ]
    assert "Read 5 files." in checked.stdout


def test_a_module_is_checked_as_python_m_would_run_it():
    write(
        {
            "lab/__init__.py": "",
            "lab/__main__.py": "from . import names\nnames.ImpalaConfig()\n",
            "lab/names.py": IMPALA,
        }
    )

    assert section(check("-m", "lab"), "Would stop") == [f"{Path('lab/__main__.py')}:2: {IMPALA_NAME}"]
    assert "There is no module 'lab.train'" in check("-m", "lab.train").stderr


def test_files_are_decoded_as_python_decodes_them():
    use = IMPALA + "ImpalaConfig()  # é\n"
    write(
        {
            "train.py": b"\xef\xbb\xbfimport latin, windows\n" + use.encode(),
            "latin.py": f"# -*- coding: latin-1 -*-\n{use}".encode("latin-1"),
            "windows.py": f"\n{use}".replace("\n", "\r\n").encode(),
        }
    )

    found = section(check("train.py"), "Would stop")

    assert found == [f"{name}.py:3: {IMPALA_NAME}" for name in ("latin", "train", "windows")]


def test_files_that_python_cannot_load_are_named_and_the_rest_is_checked():
    write(
        {
            "train.py": "import old, wide, undeclared, not_anywhere\n" + IMPALA + "ImpalaConfig()\n",
            "old.py": "x = 1\nprint 'x'\n",
            "wide.py": "x = 1\n".encode("utf-16"),
            "undeclared.py": "x = 'é'\n".encode("latin-1"),
        }
    )

    checked = check("train.py")

    found = section(checked, "Would stop")
    assert [entry.partition(": ")[0] for entry in found] == ["old.py:2", "train.py:3", "undeclared.py:1", "wide.py:1"]
    assert "a syntax error" in found[0]
    assert "not read: not_anywhere." in checked.stdout
    assert check("old.py").returncode == 1


def test_a_missing_script_gets_a_suggestion():
    write({"train.py": ""})

    checked = check("trian.py")

    assert checked.returncode == 1
    assert "There is no file trian.py. Did you mean 'train.py'?" in checked.stderr


def test_the_program_s_flags_decide_its_branches():
    program = """\
        import argparse
        from ray import tune
        parser = argparse.ArgumentParser()
        parser.add_argument("--run", default="PPO")
        args = parser.parse_args()
        tune.run(args.run)
        """
    write({"train.py": program})

    assert check("train.py").returncode == 0
    assert section(check("train.py", "--run", "APPO"), "Would stop") == ["train.py:6: the algorithm 'APPO'"]


def test_after_the_script_s_name_the_flag_is_the_script_s():
    write({"train.py": "import sys\nprint(sys.argv[1:])\n"})

    assert launch("train.py", "--check").stdout == "['--check']\n"


@pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs Ray")
def test_the_installed_examples_are_read_as_local_code():
    program = """\
        from ray.rllib.examples.algorithms.classes.vpg import VPG
        from ray.rllib.examples.envs.classes.multi_agent import MultiAgentCartPole
        from ray.rllib.examples.env.random_env import RandomEnv
        MultiAgentCartPole({})
        RandomEnv({})
        VPG()
        """
    write({"train.py": program})

    found = section(check("train.py"), "Would stop")

    assert any(entry.endswith("overriding training_step (in VPG)") for entry in found)
    assert all("vpg" in entry for entry in found)


def test_programs_that_run_raise_no_alarm():
    programs = [*(HERE / "cases").glob("*.py"), *(HERE / "programs").glob("*.py")]
    code = """\
        import sys
        from pathlib import Path
        from rollscope.rllib.launch.check.program import check_script
        print([name for name in sys.argv[1:] if check_script(Path(name)).stops])
        """

    run = subprocess.run([sys.executable, "-c", dedent(code), *programs], capture_output=True, text=True, check=False)

    assert len(programs) > 10
    assert run.stdout == "[]\n", run.stderr
