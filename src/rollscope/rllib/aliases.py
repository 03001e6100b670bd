"""`ray.rllib` as an alias of this package.

RLlib has moved its classes from module to module over the years, so here every one of its modules offers every name.
"""

import importlib
import os
import re
import sys
from types import ModuleType
from typing import Any

from rollscope.rllib import EXPORTS
from rollscope.rllib.importing import TableModule, load
from rollscope.rllib.lacking import refuse, stand_in

_PACKAGES = (
    *("agents", "algorithms", "callbacks", "connectors", "contrib", "core", "env", "evaluation", "examples"),
    *("execution", "models", "offline", "policy", "utils"),
)
# Tells Ray's workers what `is_early` found in the program's own process.
EARLY_VARIABLE = "ROLLSCOPE_EARLY_RLLIB"
_UNITY = ".unity.unity3d_env"
# Modules in which a name means something else than it does in the rest, by how the module's name begins.
_LOCAL_NAMES = {
    "ray.rllib.evaluation": {"MultiAgentEpisode": ".episodes:EpisodeV2"},
    "ray.rllib.agents.ppo": {"DEFAULT_CONFIG": ".utilities:DEFAULT_CONFIG"},
    "ray.rllib.agents.trainer": {"COMMON_CONFIG": ".utilities:DEFAULT_CONFIG"},
    "ray.rllib.algorithms.ppo": {"DEFAULT_CONFIG": ".utilities:DEFAULT_CONFIG"},
    "ray.rllib.utils.images": {"resize": ".utilities:resize", "rgb2gray": ".utilities:rgb2gray"},
}
# Names that RLlib also gives to something else, which is lacking.
_NAMESAKES = re.compile(r"\.tf\.|\.torch_(ops|utils)\.one_hot$|\.filter\.MeanStdFilter$")
# The constants of `ray.rllib.utils.metrics` are their own names in lower case, but for these.
_METRIC_KEYS = {
    "ENV_RUNNER_RESULTS": "env_runners",
    "EVALUATION_RESULTS": "evaluation",
    "LEARNER_RESULTS": "learners",
    "LEARNER_INFO": "learner",
    "LEARNER_STATS_KEY": "learner_stats",
    "ALL_MODULES": "__all_modules__",
    "FAULT_TOLERANCE_STATS": "fault_tolerance",
    "EPISODE_AGENT_RETURN_MEAN": "agent_episode_returns_mean",
    "EPISODE_MODULE_RETURN_MEAN": "module_episode_returns_mean",
    "EPISODE_AGENT_STEPS": "agent_steps",
}
_CONSTANTS = {
    "DEFAULT_POLICY_ID": "default_policy",
    "DEFAULT_MODULE_ID": "default_policy",
    "DEFAULT_AGENT_ID": "default_agent",
    "ENV_STATE": "state",
    "_DUMMY_AGENT_ID": "agent0",
    "COMPONENT_LEARNER_GROUP": "learner_group",
    "COMPONENT_LEARNER": "learner",
    "COMPONENT_RL_MODULE": "rl_module",
    "COMPONENT_ENV_RUNNER": "env_runner",
    "FLOAT_MIN": -3.4e38,
    "FLOAT_MAX": 3.4e38,
    "SMALL_NUMBER": 1e-6,
    "LARGE_INTEGER": 100_000_000,
    "DEPRECATED_VALUE": -1,
    **_METRIC_KEYS,
}


_STEP_COUNTS = [
    f"NUM_{unit}_STEPS_{verb}{span}"
    for unit in ("ENV", "AGENT", "MODULE")
    for verb in ("SAMPLED", "TRAINED")
    for span in ("", "_LIFETIME")
]
_EPISODE_FIGURES = [f"EPISODE_{what}_{figure}" for what in ("RETURN", "LEN") for figure in ("MEAN", "MIN", "MAX")]
# What `import *` binds, by the last part of a module's name. Any other module gives the exports that are named like it.
_STARRED = {
    "metrics": " ".join([*_METRIC_KEYS, *_STEP_COUNTS, *_EPISODE_FIGURES, "NUM_EPISODES NUM_EPISODES_LIFETIME TIMERS"]),
    "typing": "AgentID PolicyID ModuleID EnvID EnvType EnvConfigDict ModelConfigDict MultiAgentDict MultiEnvDict "
    "ResultDict EpisodeType SampleBatchType TensorType TensorStructType ModelWeights AlgorithmConfigDict "
    "TrainerConfigDict",
    "ppo": "PPO PPOConfig PPOTrainer DEFAULT_CONFIG",
    "sample_batch": "SampleBatch MultiAgentBatch DEFAULT_POLICY_ID concat_samples",
    "annotations": "override PublicAPI DeveloperAPI",
    "framework": "try_import_torch try_import_tf",
    "models": "ModelCatalog MODEL_DEFAULTS ModelV2",
    "evaluation": "MultiAgentEpisode Episode RolloutWorker SampleBatch",
}


class AliasModule(TableModule):
    """An unknown class is a stand-in, and an unknown function or sub-module is a module that refuses to be called."""

    @property
    def __all__(self) -> list[str]:
        last = self.__name__.rpartition(".")[2]
        alike = (name for name in EXPORTS if last.replace("_", "") in name.lower())
        return _STARRED[last].split() if last in _STARRED else list(alike)

    def _look_up(self, name: str) -> Any:
        here = self.__name__
        if here.endswith(".unity3d_env"):
            return getattr(load(_UNITY), name)
        local = next((names for start, names in _LOCAL_NAMES.items() if here.startswith(start)), {})
        if not _NAMESAKES.search(f"{here}.{name}") and (reference := local.get(name) or EXPORTS.get(name)):
            return load(reference)
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name.startswith("_") or (here == "ray.rllib" and name.islower() and name not in _PACKAGES):
            raise AttributeError(name)
        if here.endswith(".typing"):
            return Any
        if name.isupper() and here.startswith("ray.rllib.utils.metrics"):
            return name.lower()
        if name.isupper() and ("_" in name or len(name) > 6):
            refuse(f"{here}.{name}")
        return stand_in(f"{here}.{name}") if name[0].isupper() else importlib.import_module(f"{here}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        refuse(self.__name__)


def is_early() -> bool:
    """Say whether the program imports `ray.rllib.agents`, and so was written for an RLlib from before Gymnasium."""
    return "ray.rllib.agents" in sys.modules or EARLY_VARIABLE in os.environ


def claim(name: str) -> type[ModuleType] | None:
    """Return the class of a module under `ray.rllib`."""
    root, package = name.split(".")[:2], name.split(".")[2:3]
    return AliasModule if root == ["ray", "rllib"] and (not package or package[0] in _PACKAGES) else None
