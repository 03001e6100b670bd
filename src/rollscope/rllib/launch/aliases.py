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
from rollscope.rllib.launch import installed_examples
from rollscope.rllib.launch.lazy_modules import TableModule
from rollscope.rllib.names import EXPORTS, load

# The packages directly under `ray.rllib`.
_PACKAGES = (
    "agents",
    "algorithms",
    "callbacks",
    "connectors",
    "contrib",
    "core",
    "env",
    "evaluation",
    "examples",
    "execution",
    "models",
    "offline",
    "policy",
    "utils",
)
# A name in capitals that is no longer than this is an algorithm, such as SAC or IMPALA, and not a constant.
_LONGEST_ALGORITHM_NAME = 6
_UNITY = ".envs.unity.unity3d_env"
# Modules in which a name means something else than it does in the rest, by how the module's name begins.
_LOCAL_NAMES = {
    "ray.rllib.evaluation": {"MultiAgentEpisode": ".data.episode_v2:EpisodeV2"},
    "ray.rllib.agents.ppo": {"DEFAULT_CONFIG": ".launch.utilities:DEFAULT_CONFIG"},
    "ray.rllib.agents.trainer": {"COMMON_CONFIG": ".launch.utilities:DEFAULT_CONFIG"},
    "ray.rllib.algorithms.ppo": {"DEFAULT_CONFIG": ".launch.utilities:DEFAULT_CONFIG"},
    "ray.rllib.agents.dqn": {"DEFAULT_CONFIG": ".launch.utilities:DQN_DEFAULT_CONFIG"},
    "ray.rllib.algorithms.dqn": {"DEFAULT_CONFIG": ".launch.utilities:DQN_DEFAULT_CONFIG"},
    "ray.rllib.agents.sac": {"DEFAULT_CONFIG": ".launch.utilities:SAC_DEFAULT_CONFIG"},
    "ray.rllib.algorithms.sac": {"DEFAULT_CONFIG": ".launch.utilities:SAC_DEFAULT_CONFIG"},
    "ray.rllib.core.models": {"Model": ".models.encoders:Model"},
    "ray.rllib.utils.torch_": {
        name: f".models.tensor_utils:{name}" for name in ("one_hot", "flatten_inputs_to_1d_tensor")
    },
    "ray.rllib.core.learner": {"DEFAULT_OPTIMIZER": ".algorithm.learners:DEFAULT_OPTIMIZER"},
    "ray.rllib.algorithms.registry": {"ALGORITHMS": ".launch.utilities:ALGORITHMS"},
    "ray.rllib.utils.images": {"resize": ".envs.images:resize", "rgb2gray": ".envs.images:rgb2gray"},
}
# Names that RLlib also gives to something else, which is lacking.
_NAMESAKES = re.compile(r"\.tf\.|\.tf_(ops|utils)\.|\.filter\.MeanStdFilter$")
# Names under `ray.rllib.examples` that work with no Ray installed, or that drive RLlib's own machinery.
SERVED_EXAMPLES = {
    *("MultiAgentCartPole", "MultiAgentPendulum", "RandomPolicy", "RandomRLModule"),
    *("add_rllib_example_script_args", "run_rllib_example_script_experiment"),
}
# What `import *` binds, by the last part of a module's name. Any other module gives the exports that are named like it.
_STARRED = {
    "metrics": " ".join(constants.METRICS),
    "typing": "AgentID PolicyID ModuleID EnvID EnvType EnvConfigDict ModelConfigDict MultiAgentDict MultiEnvDict "
    "ResultDict EpisodeType SampleBatchType TensorType TensorStructType ModelWeights AlgorithmConfigDict "
    "TrainerConfigDict Any Callable Dict Hashable List Optional Sequence Tuple Type TypeVar Union TYPE_CHECKING",
    "ppo": "PPO PPOConfig PPOTrainer DEFAULT_CONFIG",
    "dqn": "DQN DQNConfig DQNTrainer DEFAULT_CONFIG",
    "sac": "SAC SACConfig SACTrainer DEFAULT_CONFIG",
    "sample_batch": "SampleBatch MultiAgentBatch DEFAULT_POLICY_ID concat_samples",
    "annotations": "override PublicAPI DeveloperAPI",
    "framework": "try_import_torch try_import_tf",
    "models": "ModelCatalog MODEL_DEFAULTS ModelV2",
    "evaluation": "MultiAgentEpisode Episode RolloutWorker SampleBatch",
}


class AliasModule(TableModule):
    """A module under `ray.rllib`.

    An unknown class is a stand-in, and an unknown function or sub-module is a module that refuses to be called.
    """

    @property
    def __all__(self) -> list[str]:
        last_part = self.__name__.rpartition(".")[2]
        if last_part in _STARRED:
            return _STARRED[last_part].split()
        if example_names := installed_examples.names_of(self.__name__):
            return [name for name in example_names if not name.startswith("_")]
        word = last_part.replace("_", "")
        return [name for name in EXPORTS if word in name.lower()]

    def _look_up(self, name: str) -> Any:
        module = self.__name__
        if module.endswith(".unity3d_env"):
            return getattr(load(_UNITY), name)
        if _is_left_to_the_example(module, name) and name in (example_names := installed_examples.names_of(module)):
            return example_names[name]
        reference = _reference_to_export(module, name)
        if reference is not None:
            return load(reference)
        if module.endswith(".typing") and name in typing.__all__:
            return getattr(typing, name)
        if name.isupper():
            with contextlib.suppress(KeyError):
                return constants.value_of(module, name)
        return _placeholder(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # The import system sets a module's own attributes, and its sub-modules.
        is_set_by_import = name.startswith("__") or isinstance(value, ModuleType)
        is_unchanged = value is vars(self).get(name)
        dotted_name = f"{self.__name__}.{name}"
        if not is_set_by_import and not is_unchanged and takes_part_in_training(dotted_name):
            refuse_replacing(dotted_name)
        super().__setattr__(name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        refuse(self.__name__)


def _is_left_to_the_example(module: str, name: str) -> bool:
    """Say whether a name is to be looked for in the installed Ray's file of an example."""
    is_submodule = installed_examples.source_of(f"{module}.{name}") is not None
    return module.startswith(installed_examples.PACKAGE) and name not in SERVED_EXAMPLES and not is_submodule


def _reference_to_export(module: str, name: str) -> str | None:
    """Return where this package has what a name means in one of RLlib's modules, or None if it has no such thing."""
    if _NAMESAKES.search(f"{module}.{name}"):
        return None
    for prefix, local_names in _LOCAL_NAMES.items():
        if module.startswith(prefix) and name in local_names:
            return local_names[name]
    return EXPORTS.get(name)


def _placeholder(module: str, name: str) -> Any:
    """Return something that can be imported under a name that this package lacks. Its spelling tells what it is."""
    is_unknown_package = module == "ray.rllib" and name.islower() and name not in _PACKAGES
    if name.startswith("_") or is_unknown_package:
        raise AttributeError(name)
    if module.endswith(".typing"):
        return load("gymnasium") if name == "gym" else Any
    dotted_name = f"{module}.{name}"
    if _is_constant(module, name):
        return LackingValue(dotted_name)
    if name[0].isupper():
        return stand_in(dotted_name)
    return importlib.import_module(dotted_name)


def _is_constant(module: str, name: str) -> bool:
    if not name.isupper():
        return False
    return "_" in name or len(name) > _LONGEST_ALGORITHM_NAME or module.startswith("ray.rllib.utils.metrics")


def class_for_module(name: str) -> type[ModuleType] | None:
    """Return the class of `ray.rllib` and of the modules under it, and None for any other name."""
    if name == "ray.rllib":
        return AliasModule
    if not name.startswith("ray.rllib."):
        return None
    package = name.split(".")[2]
    return AliasModule if package in _PACKAGES else None
