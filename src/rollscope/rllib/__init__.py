"""RLlib's interface on rollscope's engine: `from rollscope.rllib import PPOConfig, DefaultCallbacks, MultiAgentEnv`.

It needs no Ray. `rollscope rllib SCRIPT`, or `install()`, makes `ray.rllib` an alias of this package.
"""

from typing import Any

from rollscope.rllib.importing import load

# By module: its public names. `Former=Name` adds a name that RLlib has also used.
_NAMES = {
    "algorithm": "Algorithm Trainer=Algorithm PPO PPOTrainer=PPO",
    "callbacks": "RLlibCallback DefaultCallbacks=RLlibCallback Callbacks=RLlibCallback MultiCallbacks "
    "make_multi_callbacks MemoryTrackingCallbacks",
    "catalog": "ModelCatalog",
    "chunk_columns": "batch=stacked",
    "chunks": "SingleAgentEpisode",
    "config": "AlgorithmConfig TrainerConfig=AlgorithmConfig PPOConfig NotProvided merge_dicts",
    "connectors": "FlattenObservations MeanStdFilter",
    "env_views": "BaseEnv",
    "envs": "MultiAgentEnv EnvContext make_multi_agent PettingZooEnv ParallelPettingZooEnv GroupAgentsWrapper "
    "TaskSettableEnv GROUP_INFO GROUP_REWARDS",
    "episodes": "EpisodeV2 Episode=EpisodeV2",
    "example_scripts": "add_rllib_example_script_args run_rllib_example_script_experiment",
    "lacking": "NotSupportedError",
    "launcher": "install",
    "metrics_logger": "MetricsLogger",
    "monitor": "Monitor",
    "multi_agent_chunks": "MultiAgentEpisode",
    "policy": "Policy PolicySpec RandomPolicy ViewRequirement",
    "preprocessing": "Preprocessor get_preprocessor DictFlatteningPreprocessor=Preprocessor unbatch",
    "registry": "register_env",
    "results": "RolloutMetrics summarize_episodes",
    "rl_module": "RLModule MultiRLModule MultiAgentRLModule=MultiRLModule RLModuleSpec DefaultModelConfig "
    "SingleAgentRLModuleSpec=RLModuleSpec MultiRLModuleSpec MultiAgentRLModuleSpec=MultiRLModuleSpec",
    "runner": "RolloutWorker=Runner EnvRunner=Runner SingleAgentEnvRunner=Runner MultiAgentEnvRunner=Runner",
    "runner_group": "WorkerSet=RunnerGroup EnvRunnerGroup=RunnerGroup collect_metrics collect_episodes",
    "sample_batch": "SampleBatch MultiAgentBatch Columns Postprocessing=Columns concat_samples compute_advantages "
    "discount_cumsum",
    "settings": "MODEL_DEFAULTS=CATALOG_DEFAULTS",
    "space_utils": "unsquash_action normalize_action clip_action get_base_struct_from_space flatten_to_single_ndarray",
    "torch_layers": "SlimFC SlimConv2d normc_initializer same_padding get_activation_fn add_time_dimension "
    "convert_to_torch_tensor",
    "torch_models": "ModelV2 TorchModelV2 RecurrentNetwork FullyConnectedNetwork VisionNetwork "
    "ComplexInputNetwork=VisionNetwork DQNTorchModel restore_original_dimensions",
    "tuning": "as_trainable _register_all",
    "utilities": "override PublicAPI=mark DeveloperAPI=mark ExperimentalAPI=mark OldAPIStack=mark "
    "Deprecated=mark OverrideToImplementCustomLogic_CallToSuperRecommended=mark "
    "OverrideToImplementCustomLogic=mark try_import_torch try_import_tf try_import_tfp convert_to_numpy softmax "
    "flatten_space check "
    "one_hot force_list check_env check_learning_achieved get_algorithm_class get_trainer_class=get_algorithm_class "
    "get_agent_class=get_algorithm_class with_common_config MultiAgentCartPole MultiAgentPendulum",
}
EXPORTS = {
    entry.partition("=")[0]: f".{module}:{entry.rpartition('=')[2]}"
    for module, entries in _NAMES.items()
    for entry in entries.split()
}


def __getattr__(name: str) -> Any:
    if name not in EXPORTS:
        raise AttributeError(f"module 'rollscope.rllib' has no attribute {name!r}")
    return load(EXPORTS[name])


def __dir__() -> list[str]:
    return sorted(name for name in EXPORTS if not name.startswith("_"))
