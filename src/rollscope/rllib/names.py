"""The public names of `rollscope.rllib`, and the module that defines each.

Checkpoints and run folders outlive the layout of this package, so they hold only these names. Never remove one.
"""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

from rollscope.utils.imports import Missing, reference_to

PACKAGE = "rollscope.rllib"

# By module: the names that every `ray.rllib` module offers. `Other=Name` offers `Name` under another name.
_RLLIB_NAMES = {
    "data.columns": "batch=stacked",
    "data.episode_v2": "EpisodeV2 Episode=EpisodeV2",
    "data.dicts": "merge_dicts deep_update",
    "data.metrics_logger": "MetricsLogger",
    "data.model_keys": "MODEL_DEFAULTS=CATALOG_DEFAULTS",
    "data.multi_agent_episode": "MultiAgentEpisode",
    "data.preprocessing": "Preprocessor get_preprocessor DictFlatteningPreprocessor=Preprocessor unbatch",
    "data.sample_batch": (
        "SampleBatch MultiAgentBatch Columns Postprocessing=Columns concat_samples compute_advantages discount_cumsum"
    ),
    "data.schedules": (
        "Schedule ConstantSchedule PiecewiseSchedule LinearSchedule PolynomialSchedule ExponentialSchedule"
    ),
    "data.single_agent_episode": "SingleAgentEpisode",
    "data.space_utils": (
        "unsquash_action normalize_action clip_action get_base_struct_from_space flatten_to_single_ndarray"
    ),
    "data.specs": "PolicySpec",
    "data.unsupported": "NotSupportedError",
    "envs.classes": (
        "MultiAgentEnv EnvContext make_multi_agent PettingZooEnv ParallelPettingZooEnv GroupAgentsWrapper "
        "TaskSettableEnv GROUP_INFO GROUP_REWARDS"
    ),
    "envs.compatibility": "MultiAgentEnvCompatibility",
    "envs.monitor": "Monitor",
    "envs.open_spiel": "OpenSpielEnv try_import_pyspiel try_import_open_spiel",
    "envs.registry": "register_env",
    "envs.views": "BaseEnv",
    "models.catalog": "ModelCatalog",
    "models.connectors": "FlattenObservations MeanStdFilter",
    "connectors.base": (
        "ConnectorV2 SingleAgentObservationPreprocessor MultiAgentObservationPreprocessor "
        "ObservationPreprocessor=SingleAgentObservationPreprocessor"
    ),
    "connectors.pieces": "PrevActionsPrevRewards FrameStackingEnvToModule FrameStackingLearner",
    "connectors.pipelines": "EnvToModulePipeline ModuleToEnvPipeline",
    "envs.atari_wrappers": "wrap_atari_for_new_api_stack",
    "data.simplex": "Simplex",
    "models.layers": (
        "SlimFC SlimConv2d normc_initializer same_padding get_activation_fn add_time_dimension convert_to_torch_tensor "
        "valid_padding AppendBiasLayer"
    ),
    "models.model_v2": (
        "ModelV2 TorchModelV2 RecurrentNetwork DQNTorchModel restore_original_dimensions _unpack_obs=unpack_obs"
    ),
    "models.module_specs": (
        "RLModuleSpec SingleAgentRLModuleSpec=RLModuleSpec DefaultModelConfig "
        "MultiRLModuleSpec MultiAgentRLModuleSpec=MultiRLModuleSpec"
    ),
    "models.policy": "Policy RandomPolicy ViewRequirement",
    "models.rl_module": "RLModule RLModuleConfig ValueFunctionAPI InferenceOnlyAPI TargetNetworkAPI",
    "models.policy_modules": "MultiRLModule MultiAgentRLModule=MultiRLModule",
    "models.torch_rl_module": "TorchRLModule DefaultPPOTorchRLModule PPOTorchRLModule=DefaultPPOTorchRLModule",
    "models.module_catalog": "Catalog PPOCatalog _check_if_diag_gaussian=require_gaussian",
    "models.encoder_configs": (
        "ModelConfig MLPEncoderConfig MLPHeadConfig FreeLogStdMLPHeadConfig CNNEncoderConfig RecurrentEncoderConfig "
        "ActorCriticEncoderConfig"
    ),
    "models.encoders": (
        "Encoder TorchModel TorchMLP ActorCriticEncoder TorchActorCriticEncoder "
        "TorchStatefulActorCriticEncoder=TorchActorCriticEncoder"
    ),
    "models.initializers": "get_initializer_fn",
    "models.tensor_utils": (
        "explained_variance sequence_mask huber_loss l2_loss reduce_mean_ignore_inf make_target_network"
    ),
    "models.action_distribution": "TorchCategorical TorchMultiCategorical TorchDiagGaussian",
    "models.stock_models": "FullyConnectedNetwork VisionNetwork ComplexInputNetwork=VisionNetwork",
    "config.algorithm_config": "AlgorithmConfig TrainerConfig=AlgorithmConfig PPOConfig NotProvided",
    "runners.callbacks": (
        "RLlibCallback DefaultCallbacks=RLlibCallback Callbacks=RLlibCallback MultiCallbacks make_multi_callbacks "
        "MemoryTrackingCallbacks"
    ),
    "runners.env_runner": (
        "EnvRunner RolloutWorker=EnvRunner SingleAgentEnvRunner=EnvRunner MultiAgentEnvRunner=EnvRunner"
    ),
    "runners.episode_metrics": "RolloutMetrics summarize_episodes",
    "runners.env_runner_group": "EnvRunnerGroup WorkerSet=EnvRunnerGroup collect_metrics collect_episodes",
    "algorithm.algorithm": (
        "Algorithm Trainer=Algorithm PPO PPOTrainer=PPO PPOAgent=PPO DQN DQNTrainer=DQN DQNAgent=DQN SAC SACTrainer=SAC"
    ),
    "algorithm.learners": "Learner TorchLearner=Learner PPOTorchLearner PPOLearner=PPOTorchLearner",
    "config.off_policy_configs": "DQNConfig SACConfig",
    "launch.example_scripts": "add_rllib_example_script_args run_rllib_example_script_experiment",
    "launch.install": "install",
    "launch.tune.trainable": "as_trainable _register_all",
    "launch.utilities": (
        "override PublicAPI=mark DeveloperAPI=mark ExperimentalAPI=mark OldAPIStack=mark Deprecated=mark "
        "OverrideToImplementCustomLogic_CallToSuperRecommended=mark OverrideToImplementCustomLogic=mark "
        "try_import_torch try_import_tf try_import_tfp convert_to_numpy softmax flatten_space check one_hot "
        "force_list check_env check_learning_achieved get_algorithm_class get_trainer_class=get_algorithm_class "
        "get_agent_class=get_algorithm_class with_common_config MultiAgentCartPole MultiAgentPendulum "
        "check_multiagent_environments=check_env check_gym_environments=check_env deprecation_warning "
        "update_global_seed_if_necessary"
    ),
}
# What a config may hold besides. Programs get these from `gym`, `mlagents_envs`, Tune or a single module of RLlib.
_OTHER_STORED_NAMES = {
    "data.unsupported": "Lacking LackingType PartialType stand_in",
    "envs.compatibility": "EnvCompatibility",
    "envs.images": "resize rgb2gray",
    "envs.monitor": "capped_cubic_video_schedule",
    "envs.old_gym": "Env GoalEnv Wrapper ObservationWrapper RewardWrapper ActionWrapper TimeLimit make",
    "envs.old_gym_wrappers": (
        "FlattenObservation FrameStack RecordVideo VideoRecorder CartPoleEnv PendulumEnv MountainCarEnv AcrobotEnv"
    ),
    "envs.unity.channels": (
        "EngineConfig EngineConfigurationChannel EnvironmentParametersChannel FloatPropertiesChannel RawBytesChannel "
        "StatsSideChannel"
    ),
    "envs.unity.environment": "UnityEnvironment",
    "envs.unity.example_games": "policy_of_agent",
    "envs.unity.unity3d_env": "Unity3DEnv",
    "launch.tune.loggers": "Logger WandbLogger",
}


def _references(names_by_module: Mapping[str, str]) -> dict[str, str]:
    """Turn one of the tables above into `{public name: ".module:name"}`."""
    references = {}
    for module, entries in names_by_module.items():
        for entry in entries.split():
            public_name, _, own_name = entry.partition("=")
            references[public_name] = f".{module}:{own_name or public_name}"
    return references


EXPORTS = _references(_RLLIB_NAMES)
PUBLIC_NAMES = EXPORTS | _references(_OTHER_STORED_NAMES)
# Of several names for one thing, the first is stored.
_STORED_NAME_OF = {reference: name for name, reference in reversed(PUBLIC_NAMES.items())}


def load(reference: str) -> Any:
    """Import and return what `module` or `module:name` names. A leading dot stands for `rollscope.rllib`."""
    module_name, _, name = reference.partition(":")
    module = importlib.import_module(module_name, PACKAGE)
    return getattr(module, name) if name else module


def exists(name: str) -> bool:
    """Say whether a top-level package is installed."""
    return name in sys.modules or importlib.util.find_spec(name) is not None


def is_internal(reference: str) -> bool:
    """Say whether a `module:name` string names a module inside this package."""
    module = reference.partition(":")[0]
    return module.startswith(f"{PACKAGE}.") and not module.endswith(".py")


def stored_reference(code: object) -> str | None:
    """Return the `module:name` string under which a class or function is stored, or None if it has none.

    Code of this package is stored by its public name, as in `rollscope.rllib:PolicySpec`.
    """
    reference = reference_to(code)
    if isinstance(reference, Missing):
        return None
    if not is_internal(reference):
        return reference
    # A method is named through its class.
    module, _, qualified_name = reference.removeprefix(PACKAGE).partition(":")
    name, dot, member = qualified_name.partition(".")
    public_name = _STORED_NAME_OF.get(f"{module}:{name}")
    if public_name is None:
        return None
    return f"{PACKAGE}:{public_name}{dot}{member}"
