"""The verdict of `rollscope rllib --check` on each kind of use.

In each program, a comment gives the verdict on its line and a part of the name. Any other finding is a false alarm.
"""

import json
import re
import subprocess
import sys
from textwrap import dedent

import pytest

pytestmark = pytest.mark.slow

IMPORTS = """\
from ray import tune
from ray.rllib.algorithms import impala
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.models import ModelCatalog
from ray.rllib.policy.policy import Policy, PolicySpec
"""

PROGRAMS = {
    "attribute chains": """
        import ray
        import ray.rllib.algorithms.appo as appo
        ray.rllib.algorithms.impala.ImpalaConfig()  # STOPS impala.ImpalaConfig
        appo.APPO.from_checkpoint("x")  # STOPS APPO.from_checkpoint
        ray.rllib.algorithms.ppo.PPOConfig()
        """,
    "functions, constants and packages": """
        from ray.rllib.offline.json_reader import from_json_data, NO_SUCH_CONSTANT
        from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS
        from_json_data({})  # STOPS from_json_data
        print({}[ENV_RUNNER_RESULTS])
        print({}[NO_SUCH_CONSTANT])  # STOPS NO_SUCH_CONSTANT
        import ray.rllib.no_such_package  # STOPS ray.rllib.no_such_package
        """,
    "a star import": """
        from ray.rllib.algorithms.appo import *
        APPOConfig()  # STOPS APPOConfig
        """,
    "hints and type tests": """
        from typing import Optional
        from ray.rllib.utils.annotations import override
        from ray.rllib.env.policy_client import PolicyClient  # IMPORTED PolicyClient
        Maybe = Optional[PolicyClient]
        class Mine:
            @override(PolicyClient)
            def ask(self, client: PolicyClient):
                return isinstance(client, (PolicyClient, int))
        Mine().ask(1)
        """,
    "a shadowed name": """
        def build(impala):
            return impala.ImpalaConfig()
        build(object())
        """,
    "reach": """
        import os
        def called():
            impala.ImpalaConfig()  # STOPS ImpalaConfig
        def never_called():
            impala.ImpalaConfig()  # UNUSED ImpalaConfig
        def sometimes():
            impala.ImpalaConfig()  # MAY_STOP ImpalaConfig
        def recursive():
            recursive()
        if __name__ == "__main__":
            recursive()
            called()
            if os.environ.get("X"):
                sometimes()
            for step in range(100):
                if step % 10 == 9:
                    impala.Impala()  # STOPS Impala
        """,
    "arguments and early returns": """
        def config_for(name):
            if name == "PPO":
                return PPOConfig()
            return impala.ImpalaConfig()  # MAY_STOP ImpalaConfig
        def build(kind):
            return kind()  # STOPS ImpalaConfig
        config_for("PPO").offline_data(input_="data")  # STOPS input='data'
        build(impala.ImpalaConfig)
        """,
    "handlers": """
        import contextlib
        try:
            import ray.rllib.no_such_package  # CAUGHT no_such_package
            impala.ImpalaConfig()  # STOPS ImpalaConfig
        except ImportError:
            pass
        with contextlib.suppress(Exception):
            impala.ImpalaConfig()  # CAUGHT ImpalaConfig
        try:
            impala.ImpalaConfig()  # STOPS ImpalaConfig
        except Exception:
            raise
        """,
    "tensorflow": """
        from ray.rllib.models.tf.tf_modelv2 import TFModelV2
        from ray.rllib.utils.framework import try_import_tf
        tf1, tf, version = try_import_tf()
        if tf:
            tf.random.set_seed(0)  # UNUSED TensorFlow
        tf1.enable_eager_execution()  # STOPS TensorFlow
        class Chosen(TFModelV2): ...  # STOPS TFModelV2 (the base of Chosen)
        class Registered(TFModelV2): ...  # MAY_STOP the base of Registered
        class Defined(TFModelV2): ...  # UNUSED the base of Defined
        ModelCatalog.register_custom_model("chosen", Chosen)
        ModelCatalog.register_custom_model("registered", Registered)
        PPOConfig().training(model={"custom_model": "chosen"})
        """,
    "builders": """
        import os
        config = (
            PPOConfig()
            .environment("CartPole-v1", env_config={"input": "x", "fake_sampler": True})
            .training(lr=tune.grid_search([0.1]), use_critic=True, gamme=0.9)  # STOPS 'gamme'
            .offline_data(input_="sampler", output=None)
            .offline_data(input_=os.environ["DATA"])  # STOPS input=
            .offline_data(output=os.environ.get("OUT"))  # MAY_STOP output=
        )
        config.output = f"{os.getcwd()}/out"  # STOPS output=
        config.own_note = 1
        config["input"] = "data"  # STOPS input='data'
        config.copy().training(model={
            "fcnet_hiddens": [8],
            "use_attention": True,  # STOPS use_attention
        })
        """,
    "dicts": """
        base = {"env": "CartPole-v1", "input": "data"}  # STOPS input='data'
        config = {**base, "output": "folder"}
        config["output"] = None
        tune.run("PPO", config=config)
        PPO(config=dict(output="folder"))  # STOPS output='folder'
        unrelated = {"input": "a.txt", "output": "b.txt"}
        tune.run(lambda config: None, config=unrelated)
        """,
    "algorithms by name": """
        tune.run("IMPALA")  # STOPS 'IMPALA'
        tune.Tuner("APPO")  # STOPS 'APPO'
        tune.run(impala.Impala)  # STOPS Impala
        tune.run_experiments({"a": {"run": "APPO"}})  # STOPS 'APPO'
        tune.register_trainable("MINE", PPO)
        tune.run("MINE")
        """,
    "methods": """
        from ray.rllib.env import MultiAgentEnv
        def evaluate(algorithm):
            algorithm.evaluate_offline()  # STOPS PPO.evaluate_offline
        algorithm = PPOConfig().build()
        algorithm.train()
        algorithm.note = 1
        print(algorithm.config, algorithm.metrics, algorithm.iteration, algorithm.note)
        evaluate(algorithm)
        class Game(MultiAgentEnv): ...
        Game().to_base_env()  # STOPS to_base_env
        ModelCatalog.register_custom_preprocessor("a", object)  # STOPS register_custom_preprocessor
        """,
    "hooks": """
        class Hooks(DefaultCallbacks):
            def on_train_result(self, *, algorithm, **kwargs):
                self.helper()
                algorithm.evaluate_offline()  # STOPS evaluate_offline
            def helper(self):
                impala.Impala()  # STOPS Impala
        PPOConfig().callbacks(Hooks)
        """,
    "overrides": """
        class Base(PPO):
            def training_step(self): ...  # STOPS overriding training_step
            def step(self): ...
        class Mine(Base): ...
        class Spare(PPO):
            def training_step(self): ...  # UNUSED overriding training_step
        class Direct(PPO):
            def save(self): ...
        class Tuned(PPO):
            def save(self): ...  # STOPS overriding save
        class Config(PPOConfig):
            def validate(self): ...
            def serialize(self): ...  # STOPS overriding serialize
        Mine(Config())
        Direct()
        tune.run(Tuned)
        """,
    "policies": """
        from ray.rllib.algorithms.ppo.ppo_torch_policy import PPOTorchPolicy
        class OwnLoss(PPOTorchPolicy):  # STOPS the base of OwnLoss
            def loss(self, model, dist_class, batch): ...
        class Fixed(Policy):
            def learn_on_batch(self, samples):
                return {}
            def postprocess_trajectory(self, batch):  # STOPS postprocess_trajectory
                return batch.copy()
        policies = {"a": PolicySpec(PPOTorchPolicy), "b": (OwnLoss, None), "c": PolicySpec(Fixed)}
        PPOConfig().multi_agent(policies=policies)
        PPOTorchPolicy.loss = lambda *args: 0  # STOPS replacing PPOTorchPolicy.loss
        PPO.training_step = lambda self: {}  # STOPS training_step
        """,
    "a very long expression": "total = " + " + ".join(["1"] * 900),
}

CHECK_ALL = """
import json, sys
from pathlib import Path
from rollscope.rllib.launch.check.program import check_script
found = {}
for file in Path(sys.argv[1]).glob("*.py"):
    found[file.stem] = [(each.place.line, each.verdict.name, each.lack.name) for each in check_script(file).findings]
print(json.dumps(found))
"""


def source_of(name):
    return IMPORTS + dedent(PROGRAMS[name])


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    """By program: the line, verdict and name of each finding. One process checks them all."""
    folder = tmp_path_factory.mktemp("programs")
    for name in PROGRAMS:
        (folder / f"{name}.py").write_text(source_of(name))
    run = subprocess.run([sys.executable, "-c", CHECK_ALL, folder], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_use_gets_its_verdict_and_nothing_else_is_found(name, findings):
    lines = enumerate(source_of(name).splitlines(), start=1)
    expected = {number: mark.groups() for number, line in lines if (mark := re.search(r"# ([A-Z_]+) (.+)", line))}
    # Without Ray's files, an unused module cannot be told from an unused function.
    found = sorted(each for each in findings[name] if each[1:] != ["IMPORTED", "ray.rllib.algorithms.impala"])

    assert [(line, verdict) for line, verdict, _ in found] == [(line, mark[0]) for line, mark in expected.items()], (
        found
    )
    for line, _, lacking_name in found:
        assert expected[line][1] in lacking_name
