"""A refusal that a program catches is printed when `rollscope rllib` ends."""

from pathlib import Path
from textwrap import dedent

import pytest
from rllib.kit import launch

# Every test starts a process.
pytestmark = pytest.mark.slow

IMPORTS = """\
import contextlib, sys
from ray.rllib.algorithms.impala import ImpalaConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.policy_client import PolicyClient
"""
IMPALA = "rollscope does not support ray.rllib.algorithms.impala.ImpalaConfig."
CLIENT = "rollscope does not support ray.rllib.env.policy_client.PolicyClient."


def run_program(text):
    """Run a program, whose own first line is line 5."""
    Path("program.py").write_text(IMPORTS + dedent(text))
    return launch("program.py")


def test_each_is_printed_once_with_its_line_and_the_exit_status_stays():
    run = run_program("""\
        kept = []
        for _ in range(3):
            try:
                ImpalaConfig()
            except Exception as error:
                kept.append(error)
        with contextlib.suppress(NotImplementedError):
            PolicyClient("address")
        with contextlib.suppress(Exception):
            PolicyClient("address")
        try:
            PPOConfig().no_such_method()
        except:
            pass
        print("done")
        """)

    assert (run.returncode, run.stdout) == (0, "done\n")
    assert "3 refusals were caught" in run.stderr
    assert run.stderr.count(IMPALA) == run.stderr.count(CLIENT) == 1
    assert f"program.py:8: {IMPALA}" in run.stderr
    assert f"program.py:12: {CLIENT}" in run.stderr
    assert "program.py:16: rollscope does not support PPOConfig.no_such_method." in run.stderr


def test_probes_are_not_printed():
    run = run_program("""\
        import copy, inspect
        config = PPOConfig()
        class Wrapper:
            def __getattr__(self, name):
                return getattr(config, name)
            @property
            def inner(self):
                return config.no_such_member
        try:
            assert not hasattr(config, "a") and getattr(ImpalaConfig, "b", 1) == 1
            assert not hasattr(Wrapper(), "c") and not hasattr(Wrapper(), "inner")
            inspect.getmembers(copy.deepcopy(config))
        except Exception:
            raise
        try:
            config.d
        except AttributeError:
            pass
        """)

    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.parametrize("ending", ["raise", "raise RuntimeError('no') from error", "sys.exit(str(error))"])
def test_the_one_that_ends_the_program_is_not_repeated(ending):
    run = run_program(f"""\
        for refused in (ImpalaConfig, PolicyClient):
            with contextlib.suppress(Exception):
                refused()
        try:
            ImpalaConfig()
        except Exception as error:
            {ending}
        """)

    assert run.returncode == 1
    assert run.stderr.count(IMPALA) == run.stderr.count(CLIENT) == 1
    assert "1 refusal was caught" in run.stderr


def test_it_is_printed_when_the_program_exits_from_its_handler_with_stderr_redirected():
    run = run_program("""\
        sys.stderr = open("log.txt", "w")
        try:
            ImpalaConfig()
        except Exception:
            sys.exit(3)
        """)

    assert run.returncode == 3
    assert IMPALA in run.stderr


TRAINING = """\
    from ray.rllib.algorithms.callbacks import DefaultCallbacks
    class Hooks(DefaultCallbacks):
        def on_episode_end(self, **kwargs):
            try:
                PolicyClient("address")
            except Exception:
                pass
    config = PPOConfig().environment("CartPole-v1").callbacks(Hooks).debugging(logger_config={"logdir": "log"})
    config.training(train_batch_size=200, minibatch_size=200, num_epochs=1)
    """


def test_one_that_workers_catch_is_printed_and_the_front_adds_none_of_its_own():
    run = run_program(
        dedent(TRAINING) + "algo = config.env_runners(num_env_runners=2).build()\nalgo.train()\nalgo.stop()"
    )

    assert run.returncode == 0, run.stderr
    assert "1 refusal was caught" in run.stderr
    assert f"program.py:9: {CLIENT}" in run.stderr


@pytest.mark.ray
def test_one_that_a_trial_catches_is_printed():
    pytest.importorskip("ray")
    tuning = """\
        import ray
        ray.init(num_cpus=1, include_dashboard=False)
        config.env_runners(num_env_runners=0)
        ray.tune.run("PPO", config=config.to_dict(), stop={"training_iteration": 1}, local_dir="results", verbose=0)
        """

    run = run_program(dedent(TRAINING) + dedent(tuning))

    assert run.returncode == 0, run.stderr
    assert "1 refusal was caught" in run.stderr
    assert f"program.py:9: {CLIENT}" in run.stderr
