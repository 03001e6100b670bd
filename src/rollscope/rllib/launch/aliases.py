"""`ray.rllib` as an alias of this package.

RLlib has moved its classes from module to module over the years, so here every one of its modules offers every name.
"""

import contextlib
import importlib
import re
import typing
from types import ModuleType
from typing import Any

from rollscope.rllib.data import constants
from rollscope.rllib.data.unsupported import LackingValue, refuse, refuse_replacing, stand_in, takes_part_in_training
from rollscope.rllib.launch.lazy_modules import TableModule
from rollscope.rllib.names import EXPORTS, load

_PACKAGES = (
    *("agents", "algorithms", "callbacks", "connectors", "contrib", "core", "env", "evaluation", "examples"),
    *("execution", "models", "offline", "policy", "utils"),
)
_UNITY = ".envs.unity.unity3d_env"
# Modules in which a name means something else than it does in the rest, by how the module's name begins.
_LOCAL_NAMES = {
    "ray.rllib.evaluation": {"MultiAgentEpisode": ".data.episode_v2:EpisodeV2"},
    "ray.rllib.agents.ppo": {"DEFAULT_CONFIG": ".launch.utilities:DEFAULT_CONFIG"},
    "ray.rllib.agents.trainer": {"COMMON_CONFIG": ".launch.utilities:DEFAULT_CONFIG"},
    "ray.rllib.algorithms.ppo": {"DEFAULT_CONFIG": ".launch.utilities:DEFAULT_CONFIG"},
    "ray.rllib.algorithms.registry": {"ALGORITHMS": ".launch.utilities:ALGORITHMS"},
    "ray.rllib.utils.images": {"resize": ".envs.images:resize", "rgb2gray": ".envs.images:rgb2gray"},
}
# Names that RLlib also gives to something else, which is lacking.
_NAMESAKES = re.compile(r"\.tf\.|\.torch_(ops|utils)\.one_hot$|\.filter\.MeanStdFilter$")
# What `import *` binds, by the last part of a module's name. Any other module gives the exports that are named like it.
_STARRED = {
    "metrics": " ".join(constants.METRICS),
    "typing": "AgentID PolicyID ModuleID EnvID EnvType EnvConfigDict ModelConfigDict MultiAgentDict MultiEnvDict "
    "ResultDict EpisodeType SampleBatchType TensorType TensorStructType ModelWeights AlgorithmConfigDict "
    "TrainerConfigDict Any Callable Dict Hashable List Optional Sequence Tuple Type TypeVar Union TYPE_CHECKING",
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
        if here.endswith(".typing") and name in typing.__all__:
            return getattr(typing, name)
        if name.isupper():
            with contextlib.suppress(KeyError):
                return constants.value_of(here, name)
        if name.startswith("_") or (here == "ray.rllib" and name.islower() and name not in _PACKAGES):
            raise AttributeError(name)
        if here.endswith(".typing"):
            return load("gymnasium") if name == "gym" else Any
        # Short names in capitals are algorithms, such as SAC and IMPALA.
        if name.isupper() and ("_" in name or len(name) > 6 or here.startswith("ray.rllib.utils.metrics")):
            return LackingValue(f"{here}.{name}")
        return stand_in(f"{here}.{name}") if name[0].isupper() else importlib.import_module(f"{here}.{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        # The import system sets a module's own attributes, and its sub-modules.
        is_patch = not (name.startswith("__") or isinstance(value, ModuleType) or value is vars(self).get(name))
        if is_patch and takes_part_in_training(f"{self.__name__}.{name}"):
            refuse_replacing(f"{self.__name__}.{name}")
        super().__setattr__(name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        refuse(self.__name__)


def claim(name: str) -> type[ModuleType] | None:
    """Return the class of a module under `ray.rllib`."""
    root = name.split(".")[:2]
    package = name.split(".")[2:3]
    return AliasModule if root == ["ray", "rllib"] and (not package or package[0] in _PACKAGES) else None
