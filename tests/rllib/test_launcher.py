"""`rollscope rllib`: import paths, arguments, and what a program needs installed."""

import subprocess
import sys
from pathlib import Path

import pytest
from rllib.kit import launch, output_of

# Every test starts a process.
pytestmark = pytest.mark.slow

IMPORTS = {
    "": "MultiAgentEnv BaseEnv Policy SampleBatch RolloutWorker",
    ".algorithms.callbacks": "DefaultCallbacks MultiCallbacks make_multi_callbacks MemoryTrackingCallbacks",
    ".agents.callbacks": "DefaultCallbacks",
    ".callbacks.callbacks": "RLlibCallback",
    ".algorithms.ppo": "PPOConfig PPO",
    ".agents.ppo": "PPOTrainer DEFAULT_CONFIG",
    ".algorithms.algorithm": "Algorithm",
    ".algorithms.algorithm_config": "AlgorithmConfig",
    ".env": "MultiAgentEnv BaseEnv EnvContext",
    ".env.multi_agent_env": "MultiAgentEnv make_multi_agent",
    ".env.wrappers.pettingzoo_env": "PettingZooEnv ParallelPettingZooEnv",
    ".env.wrappers.unity3d_env": "Unity3DEnv",
    ".env.unity3d_env": "Unity3DEnv",
    ".evaluation": "MultiAgentEpisode RolloutWorker Episode",
    ".evaluation.episode_v2": "EpisodeV2",
    ".evaluation.worker_set": "WorkerSet",
    ".evaluation.metrics": "collect_metrics collect_episodes summarize_episodes",
    ".policy.policy": "Policy PolicySpec",
    ".policy.sample_batch": "SampleBatch DEFAULT_POLICY_ID",
    ".models": "ModelCatalog",
    ".models.torch.torch_modelv2": "TorchModelV2",
    ".models.torch.recurrent_net": "RecurrentNetwork",
    ".models.torch.fcnet": "FullyConnectedNetwork",
    ".core.rl_module.rl_module": "RLModuleSpec",
    ".core.rl_module.multi_rl_module": "MultiRLModuleSpec",
    ".core.rl_module.default_model_config": "DefaultModelConfig",
    ".utils.metrics.metrics_logger": "MetricsLogger",
    ".utils.typing": "AgentID PolicyID ModelConfigDict",
    ".utils.annotations": "override",
    ".utils.framework": "try_import_torch",
    ".utils.metrics": "ENV_RUNNER_RESULTS NUM_ENV_STEPS_SAMPLED_LIFETIME",
    ".utils.images": "resize",
}


def program(text):
    Path("program.py").write_text(text)
    return "program.py"


def test_every_import_path_leads_to_a_working_part():
    lines = [f"from ray.rllib{module} import {', '.join(names.split())}" for module, names in IMPORTS.items()]
    report = """
import json, types
from ray.rllib.agents import ppo
from rollscope.rllib.data.unsupported import Lacking
hollow = [name for name, each in list(globals().items()) if name not in ("Lacking", "json", "types", "ppo")
          and name[0] != "_"
          and (isinstance(each, types.ModuleType) or (isinstance(each, type) and issubclass(each, Lacking)))]
print(json.dumps({"hollow": hollow, "same": [ppo.PPOTrainer is PPO, MultiAgentEpisode is EpisodeV2],
                  "key": NUM_ENV_STEPS_SAMPLED_LIFETIME}))
"""

    output = output_of(program("\n".join(lines) + report))

    assert output == {"hollow": [], "same": [True, True], "key": "num_env_steps_sampled_lifetime"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from ray.rllib.algorithms.impala import IMPALAConfig\nIMPALAConfig()", "IMPALAConfig. The algorithms are"),
        ("from ray.rllib.models.tf.tf_modelv2 import TFModelV2\nclass M(TFModelV2): ...\nM()", "Port the model"),
        ("from ray.rllib.models.tf.fcnet import FullyConnectedNetwork as Net\nNet()", "TensorFlow models"),
        ("from ray.rllib.connectors.common import AgentToModuleMapping as Piece\nPiece()", "Do that work in"),
    ],
)
def test_lacking_part_fails_where_it_is_used_by_name(text, message):
    run = launch(program(text))

    assert run.returncode == 1
    assert message in run.stderr
    assert "Traceback" not in run.stderr
    assert f"At program.py, line {len(text.splitlines())}" in run.stderr


def test_script_gets_its_arguments_and_sets_the_exit_status():
    run = launch(program("import sys\nprint(__name__, sys.argv[1:])\nsys.exit(3)"), "--help", "-m", "x")

    assert run.stdout == "__main__ ['--help', '-m', 'x']\n"
    assert run.returncode == 3


def test_misspelt_script_gets_a_suggestion():
    program("")

    assert "Did you mean 'program.py'?" in launch("programme.py").stderr


TRAIN = """
config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0).training(train_batch_size=20)
print(config.build().train()["timesteps_total"], "torch" in sys.modules, hasattr(sys.modules.get("ray"), "nodes"))
"""
HIDE_RAY = """
import importlib.machinery as machinery
find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda name, *rest: None if name == "ray" else find(name, *rest)
import rollscope.rllib
rollscope.rllib.install()
import ray
from ray.tune.registry import register_env
from ray.rllib.algorithms.ppo import PPOConfig
ray.init()
"""


@pytest.mark.parametrize("start", ["from rollscope.rllib import PPOConfig", HIDE_RAY], ids=["own imports", "no Ray"])
def test_training_needs_neither_ray_nor_torch(start):
    run = subprocess.run([sys.executable, "-c", f"import sys\n{start}\n{TRAIN}"], capture_output=True, text=True)

    assert run.stdout == "20 False False\n", run.stderr


def test_tunes_wandb_logger_takes_images_and_videos_as_rllib_lays_them_out():
    text = """
import json
import numpy as np
from ray.air.integrations.wandb import _clean_log
logged = _clean_log({"image": np.zeros((3, 16, 24), np.uint8), "video": np.zeros((1, 4, 3, 16, 24), np.uint8)})
print(json.dumps({"size": logged["image"].image.size, "video": type(logged["video"]).__name__}))
"""

    assert output_of(program(text)) == {"size": [24, 16], "video": "Video"}
