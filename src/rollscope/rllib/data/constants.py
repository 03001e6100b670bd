"""The values of RLlib's constants. A test holds them to the installed RLlib."""

import ast
import functools
import importlib.machinery
from pathlib import Path
from typing import Any

DEFAULT_POLICY_ID = "default_policy"


def _own_names(names: str) -> dict[str, str]:
    """Return constants whose values are their names in lower case."""
    return {name: name.lower() for name in names.split()}


# The keys of results, from `ray.rllib.utils.metrics`.
METRICS: dict[str, Any] = _own_names(
    """
    ACTUAL_N_STEP AGENT_ACTUAL_N_STEP AGENT_STEP_UTILIZATION CONNECTOR_PIPELINE_TIMER DATASET_NUM_ITERS_EVALUATED
    DATASET_NUM_ITERS_EVALUATED_LIFETIME DATASET_NUM_ITERS_TRAINED DATASET_NUM_ITERS_TRAINED_LIFETIME
    DIFF_NUM_GRAD_UPDATES_VS_SAMPLER_POLICY ENV_RESET_TIMER ENV_RUNNER_SAMPLING_TIMER ENV_STEP_TIMER
    ENV_STEP_UTILIZATION ENV_TO_MODULE_CONNECTOR ENV_TO_MODULE_SUM_EPISODES_LENGTH_IN
    ENV_TO_MODULE_SUM_EPISODES_LENGTH_OUT EPISODE_DURATION_SEC_MEAN EPISODE_LEN_MAX EPISODE_LEN_MEAN EPISODE_LEN_MIN
    EPISODE_RETURN_MAX EPISODE_RETURN_MEAN EPISODE_RETURN_MIN LAST_TARGET_UPDATE_TS LEARNER_CONNECTOR
    LEARNER_CONNECTOR_SUM_EPISODES_LENGTH_IN LEARNER_CONNECTOR_SUM_EPISODES_LENGTH_OUT LEARNER_GROUP
    LEARNER_MODULE_STEPS_DROPPED_FOR_PEER_LIFETIME LEARNER_MODULE_STEPS_DROPPED_ON_SKIP_LIFETIME
    LEARNER_UPDATE_SKIPPED_EMPTY_BATCH_LIFETIME LEARNER_UPDATE_SKIPPED_FOR_PEER_LIFETIME LEARNER_UPDATE_TIMER
    MEAN_NUM_EPISODE_LISTS_RECEIVED MEAN_NUM_LEARNER_GROUP_UPDATE_CALLED MEAN_NUM_LEARNER_RESULTS_RECEIVED
    MODULE_ACTUAL_N_STEP MODULE_SAMPLE_BATCH_SIZE_MEAN MODULE_STEP_UTILIZATION MODULE_TO_ENV_CONNECTOR
    MODULE_TRAIN_BATCH_SIZE_MEAN NUM_AGENT_EPISODES_ADDED NUM_AGENT_EPISODES_ADDED_LIFETIME
    NUM_AGENT_EPISODES_EVICTED NUM_AGENT_EPISODES_EVICTED_LIFETIME NUM_AGENT_EPISODES_PER_SAMPLE NUM_AGENT_RESAMPLES
    NUM_AGENT_STEPS_ADDED NUM_AGENT_STEPS_ADDED_LIFETIME NUM_AGENT_STEPS_EVICTED NUM_AGENT_STEPS_EVICTED_LIFETIME
    NUM_AGENT_STEPS_PER_SAMPLE NUM_AGENT_STEPS_PER_SAMPLE_LIFETIME NUM_AGENT_STEPS_SAMPLED
    NUM_AGENT_STEPS_SAMPLED_LIFETIME NUM_AGENT_STEPS_SAMPLED_THIS_ITER NUM_AGENT_STEPS_STORED
    NUM_AGENT_STEPS_TRAINED NUM_AGENT_STEPS_TRAINED_LIFETIME NUM_AGENT_STEPS_TRAINED_THIS_ITER NUM_ENV_STEPS_ADDED
    NUM_ENV_STEPS_ADDED_LIFETIME NUM_ENV_STEPS_EVICTED NUM_ENV_STEPS_EVICTED_LIFETIME NUM_ENV_STEPS_PER_SAMPLE
    NUM_ENV_STEPS_PER_SAMPLE_LIFETIME NUM_ENV_STEPS_SAMPLED NUM_ENV_STEPS_SAMPLED_FOR_EVALUATION_THIS_ITER
    NUM_ENV_STEPS_SAMPLED_LIFETIME NUM_ENV_STEPS_SAMPLED_PER_SECOND NUM_ENV_STEPS_SAMPLED_THIS_ITER
    NUM_ENV_STEPS_STORED NUM_ENV_STEPS_TRAINED NUM_ENV_STEPS_TRAINED_LIFETIME NUM_ENV_STEPS_TRAINED_THIS_ITER
    NUM_EPISODES NUM_EPISODES_ADDED NUM_EPISODES_ADDED_LIFETIME NUM_EPISODES_EVICTED NUM_EPISODES_EVICTED_LIFETIME
    NUM_EPISODES_LIFETIME NUM_EPISODES_PER_SAMPLE NUM_EPISODES_STORED NUM_GRAD_UPDATES_LIFETIME
    NUM_MODULE_EPISODES_ADDED NUM_MODULE_EPISODES_ADDED_LIFETIME NUM_MODULE_EPISODES_EVICTED
    NUM_MODULE_EPISODES_EVICTED_LIFETIME NUM_MODULE_EPISODES_PER_SAMPLE NUM_MODULE_RESAMPLES NUM_MODULE_STEPS_ADDED
    NUM_MODULE_STEPS_ADDED_LIFETIME NUM_MODULE_STEPS_EVICTED NUM_MODULE_STEPS_EVICTED_LIFETIME
    NUM_MODULE_STEPS_PER_SAMPLE NUM_MODULE_STEPS_PER_SAMPLE_LIFETIME NUM_MODULE_STEPS_SAMPLED
    NUM_MODULE_STEPS_SAMPLED_LIFETIME NUM_MODULE_STEPS_STORED NUM_MODULE_STEPS_TRAINED
    NUM_MODULE_STEPS_TRAINED_LIFETIME NUM_NON_TRAINABLE_PARAMETERS NUM_RESAMPLES NUM_TARGET_UPDATES
    NUM_TRAINABLE_PARAMETERS NUM_TRAINING_STEP_CALLS_PER_ITERATION OFFLINE_EVALUATION_ITERATION_TIMER
    OFFLINE_SAMPLING_TIMER REPLAY_BUFFER_ADD_DATA_TIMER REPLAY_BUFFER_UPDATE_PRIOS_TIMER RLMODULE_INFERENCE_TIMER
    TIMERS TIME_BETWEEN_SAMPLING WEIGHTS_SEQ_NO
    """
) | {
    "ALL_MODULES": "__all_modules__",
    "AGGREGATOR_ACTOR_RESULTS": "aggregator_actors",
    "APPLY_GRADS_TIMER": "apply_grad",
    "COMPUTE_GRADS_TIMER": "compute_grads",
    "CONNECTOR_TIMERS": "connectors",
    "DIFFERENTIABLE_LEARNER_RESULTS": "differentiable_learners",
    "ENV_RUNNER_RESULTS": "env_runners",
    "ENV_RUNNER_STATE_SERVER_PULL_TIMER": "env_runner_state_server_pull",
    "EPISODE_AGENT_RETURN_MEAN": "agent_episode_returns_mean",
    "EPISODE_AGENT_STEPS": "agent_steps",
    "EPISODE_MODULE_RETURN_MEAN": "module_episode_returns_mean",
    "EVALUATION_ITERATION_TIMER": "evaluation_iteration",
    "EVALUATION_RESULTS": "evaluation",
    "FAULT_TOLERANCE_STATS": "fault_tolerance",
    "GARBAGE_COLLECTION_TIMER": "garbage_collection",
    "GRAD_WAIT_TIMER": "grad_wait",
    "LEARNER_INFO": "learner",
    "LEARNER_RESULTS": "learners",
    "LEARNER_STATS_KEY": "learner_stats",
    "LEARN_ON_BATCH_TIMER": "learn",
    "LOAD_BATCH_TIMER": "load",
    "NUM_AGENT_EPISODES_STORED": "num_agent_episodes",
    "NUM_MODULE_EPISODES_STORED": "num_module_episodes",
    "NUM_SYNCH_WORKER_WEIGHTS": "num_weight_broadcasts",
    "NUM_TRAINING_STEP_CALLS_SINCE_LAST_SYNCH_WORKER_WEIGHTS": (
        "mean_num_training_step_calls_since_last_synch_worker_weights"
    ),
    "OFFLINE_EVAL_RUNNER_RESULTS": "offline_eval_runners",
    "REPLAY_BUFFER_RESULTS": "replay_buffer",
    "REPLAY_BUFFER_SAMPLE_TIMER": "replay_buffer_sampling_timer",
    "RESTORE_ENV_RUNNERS_TIMER": "restore_env_runners",
    "RESTORE_EVAL_ENV_RUNNERS_TIMER": "restore_eval_env_runners",
    "RESTORE_OFFLINE_EVAL_RUNNERS_TIMER": "restore_offline_eval_runners",
    "SAMPLE_TIMER": "sample",
    "STEPS_TRAINED_THIS_ITER_COUNTER": "num_steps_trained_this_iter",
    "SYNCH_ENV_CONNECTOR_STATES_TIMER": "synch_env_connectors",
    "SYNCH_EVAL_ENV_CONNECTOR_STATES_TIMER": "synch_eval_env_connectors",
    "SYNCH_WORKER_WEIGHTS_TIMER": "synch_weights",
    "TARGET_NET_UPDATE_TIMER": "target_net_update",
    "TD_ERROR_KEY": "td_error",
    "TRAINING_ITERATION_TIMER": "training_iteration",
    "TRAINING_STEP_TIMER": "training_step",
}

_OTHERS: dict[str, Any] = _own_names(
    """
    ACTIONS_ONE_HOT ACTION_DIST_INPUTS_NEXT ACTION_LOG_PROBS ACTION_LOG_PROBS_NEXT ACTION_PROBS ACTION_PROBS_NEXT
    ACTOR ASYNC_RESET_RETURN ATOMS CRITIC CRITIC_TARGET DEFAULT_OPTIMIZER ENCODER_OUT ENV_RESET_FAILURE
    ENV_STEP_FAILURE GPU_LOADER_LOAD_TO_GPU_TIMER GPU_LOADER_QUEUE_WAIT_TIMER LEARNER_THREAD_ENV_STEPS_DROPPED
    LEARNER_THREAD_IN_QUEUE_WAIT_TIMER LEARNER_THREAD_UPDATE_TIMER QF_LOGITS QF_NEXT_PREDS QF_PREDS QF_PROBS
    QF_TARGET_NEXT_PREDS QF_TARGET_NEXT_PROBS QF_TARGET_PREDS QF_TWIN_PREDS QUEUE_SIZE_GPU_LOADER_QUEUE
    QUEUE_SIZE_LEARNER_THREAD_QUEUE QUEUE_SIZE_RESULTS_QUEUE RAY_GET_EPISODES_TIMER
    TARGET_NETWORK_ACTION_DIST_INPUTS VF_PREDS_NEXT
    """
) | {
    "DEFAULT_MODULE_ID": "default_policy",
    "ATARI_OBS_SHAPE": (210, 160, 3),
    "ATARI_RAM_OBS_SHAPE": (128,),
    "BATCHES_PER_AGGREGATION": 10,
    "COMPONENT_ENV_RUNNER": "env_runner",
    "COMPONENT_ENV_TO_MODULE_CONNECTOR": "env_to_module_connector",
    "COMPONENT_EVAL_ENV_RUNNER": "eval_env_runner",
    "COMPONENT_LEARNER": "learner",
    "COMPONENT_LEARNER_GROUP": "learner_group",
    "COMPONENT_METRICS_LOGGER": "metrics_logger",
    "COMPONENT_MODULE_TO_ENV_CONNECTOR": "module_to_env_connector",
    "COMPONENT_OPTIMIZER": "optimizer",
    "COMPONENT_RL_MODULE": "rl_module",
    "DEFAULT_AGENT_ID": "default_agent",
    "DEFAULT_LARGE_BATCH_THRESHOLD": 5000,
    "DEFAULT_NUM_CPUS_PER_TASK": 0.5,
    "DEFAULT_POLICY_ID": DEFAULT_POLICY_ID,
    "ENTROPY_KEY": "entropy",
    "ENV_STATE": "state",
    "FLOAT_MAX": 3.4e38,
    "FLOAT_MIN": -3.4e38,
    "GROUP_INFO": "_group_info",
    "GROUP_REWARDS": "_group_rewards",
    "INPUT_ENV_SINGLE_SPACES": "__env_single__",
    "INPUT_ENV_SPACES": "__env__",
    "LARGE_INTEGER": 100000000,
    "LEARNER_RESULTS_CURR_ENTROPY_COEFF_KEY": "curr_entropy_coeff",
    "LEARNER_RESULTS_CURR_KL_COEFF_KEY": "curr_kl_coeff",
    "LEARNER_RESULTS_KL_KEY": "mean_kl_loss",
    "LEARNER_RESULTS_MEAN_IS_KEY": "mean_IS",
    "LEARNER_RESULTS_MOVING_AVG_SQD_ADV_NORM_KEY": "moving_avg_sqd_adv_norm",
    "LEARNER_RESULTS_VAR_IS_KEY": "var_IS",
    "LEARNER_RESULTS_VF_EXPLAINED_VAR_KEY": "vf_explained_var",
    "LEARNER_RESULTS_VF_LOSS_UNCLIPPED_KEY": "vf_loss_unclipped",
    "LOGPS_KEY": "logps",
    "LR_KEY": "learning_rate",
    "MAX_LOG_NN_OUTPUT": 2,
    "MEAN_MAX": 9.0,
    "MEAN_MIN": -9.0,
    "MIN_LARGE_BATCH_THRESHOLD": 1000,
    "MIN_LOG_NN_OUTPUT": -5,
    "MS_TO_SEC": 1000.0,
    "NOT_SERIALIZABLE": "__not_serializable__",
    "NUM_ENV_STEP_FAILURES_LIFETIME": "num_env_step_failures",
    "OBS_VALIDATION_INTERVAL": 100,
    "OLD_ACTION_DIST_KEY": "old_action_dist",
    "POLICY_LOSS_KEY": "policy_loss",
    "POLICY_SCOPE": "func",
    "PRIO_WEIGHTS": "weights",
    "QF_LOSS_KEY": "qf_loss",
    "QF_MAX_KEY": "qf_max",
    "QF_MEAN_KEY": "qf_mean",
    "QF_MIN_KEY": "qf_min",
    "QF_TARGET_NEXT": "q_target_next",
    "QF_TWIN_LOSS_KEY": "qf_twin_loss",
    "QUANTILES_KEY": "quantiles",
    "Q_SCOPE": "q_func",
    "Q_TARGET_SCOPE": "target_q_func",
    "SMALL_NUMBER": 1e-06,
    "TARGET_POLICY_SCOPE": "target_func",
    "TD_ERROR_MEAN_KEY": "td_error_mean",
    "TOTAL_EVAL_LOSS_KEY": "total_eval_loss",
    "TOWER_SCOPE_NAME": "tower",
    "VF_LOSS": "value_loss",
    "VF_LOSS_KEY": "vf_loss",
    "_ALLOWED_MODEL_DIMS": ["nano", "micro", "mini", "XXS", "XS", "S", "M", "L", "XL"],
    "_ALL_POLICIES": "__all__",
    "_DUMMY_AGENT_ID": "agent0",
}

# Only earlier releases have these.
_FORMER = {
    "AGENT_STEPS_SAMPLED_COUNTER": "num_agent_steps_sampled",
    "AGENT_STEPS_TRAINED_COUNTER": "num_agent_steps_trained",
    "DEPRECATED_VALUE": -1,
    "STEPS_SAMPLED_COUNTER": "num_steps_sampled",
    "STEPS_TRAINED_COUNTER": "num_steps_trained",
    "WORKER_UPDATE_TIMER": "update",
}

CONSTANTS = METRICS | _OTHERS | _FORMER

# By module: where a name has another value than it has elsewhere.
_EXCEPTIONS = {
    "ray.rllib.algorithms.marwil.marwil_learner": {"LEARNER_RESULTS_VF_EXPLAINED_VAR_KEY": "vf_explained_variance"},
}


def value_of(module: str, name: str) -> Any:
    """Return a constant's value, or raise KeyError.

    What the tables leave out, such as the text of RLlib's messages, is read from its source if Ray is installed.
    """
    if name in _EXCEPTIONS.get(module, ()):
        return _EXCEPTIONS[module][name]
    if name in CONSTANTS:
        return CONSTANTS[name]
    return _installed_literals(module)[name]


@functools.cache
def _installed_literals(module: str) -> dict[str, Any]:
    """Return the literals that one of the installed RLlib's modules assigns. Its code is not run."""
    ray = importlib.machinery.PathFinder.find_spec("ray")
    if ray is None or ray.origin is None:
        return {}
    stem = Path(ray.origin).parent.joinpath(*module.split(".")[1:])
    file = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
    if not file.is_file():
        return {}
    literals = {}
    for statement in ast.parse(file.read_bytes()).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)) if statement.value:
                try:
                    literals[name] = ast.literal_eval(statement.value)
                except ValueError:
                    continue
    return literals
