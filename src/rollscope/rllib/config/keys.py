"""RLlib's settings: those that take effect, their former names, those that change nothing here, and those refused."""

from typing import Any

from rollscope.rllib.data.model_keys import MODEL_DEFAULTS

HOOK_SETTINGS = [
    f"callbacks_on_{event}"
    for event in (
        *("algorithm_init", "train_result", "evaluate_start", "evaluate_end", "env_runners_recreated"),
        *("checkpoint_loaded", "environment_created", "episode_created", "episode_start", "episode_step"),
        *("episode_end", "sample_end"),
    )
]

DEFAULTS: dict[str, Any] = {
    # The env.
    "env": None,
    "env_config": {},
    "observation_space": None,
    "action_space": None,
    "clip_rewards": None,
    "normalize_actions": True,
    "clip_actions": False,
    "horizon": None,
    "no_done_at_end": False,
    "render_env": False,
    "record_env": False,
    "env_task_fn": None,
    # Sampling.
    "num_env_runners": 2,
    "num_envs_per_env_runner": 1,
    "create_env_on_local_worker": False,
    "rollout_fragment_length": "auto",
    "batch_mode": "truncate_episodes",
    "remote_worker_envs": False,
    "observation_filter": "NoFilter",
    "env_to_module_connector": None,
    "learner_connector": None,
    "learner_class": None,
    "episode_lookback_horizon": 1,
    "explore": True,
    "exploration_config": {"type": "StochasticSampling"},
    # PPO.
    "gamma": 0.99,
    "lr": 5e-5,
    "lr_schedule": None,
    "train_batch_size": 4000,
    "train_batch_size_per_learner": None,
    "minibatch_size": 128,
    "num_epochs": 30,
    "shuffle_batch_per_epoch": True,
    "use_gae": True,
    "lambda_": 1.0,
    "use_kl_loss": True,
    "kl_coeff": 0.2,
    "kl_target": 0.01,
    "vf_loss_coeff": 1.0,
    "entropy_coeff": 0.0,
    "entropy_coeff_schedule": None,
    "clip_param": 0.3,
    "vf_clip_param": 10.0,
    "grad_clip": None,
    "grad_clip_by": "global_norm",
    # Networks.
    "framework_str": "torch",
    "model": MODEL_DEFAULTS,
    "model_config": {},
    "rl_module_spec": None,
    "_disable_preprocessor_api": False,
    # Several agents.
    "policies": {},
    "policy_mapping_fn": None,
    "policies_to_train": None,
    "algorithm_config_overrides_per_module": {},
    "count_steps_by": "env_steps",
    # Evaluation.
    "evaluation_interval": None,
    "evaluation_duration": 10,
    "evaluation_duration_unit": "episodes",
    "evaluation_config": {},
    "evaluation_num_env_runners": 0,
    "custom_evaluation_function": None,
    "always_attach_evaluation_results": False,
    "in_evaluation": False,
    # Reporting.
    "callbacks_class": None,
    **dict.fromkeys(HOOK_SETTINGS),
    "keep_per_episode_custom_metrics": False,
    "metrics_num_episodes_for_smoothing": 100,
    "min_time_s_per_iteration": None,
    "min_sample_timesteps_per_iteration": 0,
    "min_train_timesteps_per_iteration": 0,
    "logger_creator": None,
    "logger_config": None,
    "episodes_to_numpy": True,
    # Running.
    "seed": None,
    "num_gpus": 0,
    "num_learners": 0,
    "num_gpus_per_learner": 0,
    "num_cpus_for_main_process": 1,
    "num_cpus_per_env_runner": 1,
    "num_gpus_per_env_runner": 0,
    "custom_resources_per_env_runner": {},
    "extra_python_environs_for_driver": {},
    "extra_python_environs_for_worker": {},
    "restart_failed_env_runners": False,
    "ignore_env_runner_failures": False,
    "restart_failed_sub_environments": False,
    "max_num_env_runner_restarts": 1000,
    # None leaves the choice of API stack to the program's style.
    "enable_rl_module_and_learner": None,
    "enable_env_runner_and_connector_v2": None,
    # Which of "builder", "dict", "rollouts" and "rl_module" the program used. It travels with `to_dict`.
    "_style": "",
}

RENAMED = {
    "num_workers": "num_env_runners",
    "learning_starts": "num_steps_sampled_before_learning_starts",
    "optimization_config": "optimization",
    "grad_norm_clipping": "grad_clip",
    "exploration_enabled": "explore",
    "Q_model": "q_model_config",
    "policy_model": "policy_model_config",
    "num_rollout_workers": "num_env_runners",
    "num_envs_per_worker": "num_envs_per_env_runner",
    "create_env_on_driver": "create_env_on_local_worker",
    "sample_batch_size": "rollout_fragment_length",
    "sgd_minibatch_size": "minibatch_size",
    "mini_batch_size_per_learner": "minibatch_size",
    "num_sgd_iter": "num_epochs",
    "shuffle_sequences": "shuffle_batch_per_epoch",
    "lambda": "lambda_",
    "framework": "framework_str",
    "callbacks": "callbacks_class",
    "input": "input_",
    "monitor": "record_env",
    "policy_graphs": "policies",
    "model_config_dict": "model_config",
    "_model_config": "model_config",
    "_rl_module_spec": "rl_module_spec",
    "_env_to_module_connector": "env_to_module_connector",
    "_train_batch_size_per_learner": "train_batch_size_per_learner",
    "_learner_class": "learner_class",
    "_learner_connector": "learner_connector",
    "_module_to_env_connector": "module_to_env_connector",
    "_is_atari": "is_atari",
    "stats_cls_lookup": "custom_stats_cls_lookup",
    "evaluation_num_episodes": "evaluation_duration",
    "evaluation_num_workers": "evaluation_num_env_runners",
    "custom_eval_function": "custom_evaluation_function",
    "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    "min_iter_time_s": "min_time_s_per_iteration",
    "min_time_s_per_reporting": "min_time_s_per_iteration",
    "timesteps_per_iteration": "min_sample_timesteps_per_iteration",
    "min_sample_timesteps_per_reporting": "min_sample_timesteps_per_iteration",
    "min_train_timesteps_per_reporting": "min_train_timesteps_per_iteration",
    "num_learner_workers": "num_learners",
    "num_trainer_workers": "num_learners",
    "num_gpus_per_trainer_worker": "num_gpus_per_learner",
    "num_gpus_per_learner_worker": "num_gpus_per_learner",
    "num_cpus_for_driver": "num_cpus_for_main_process",
    "num_cpus_for_local_worker": "num_cpus_for_main_process",
    "num_cpus_per_worker": "num_cpus_per_env_runner",
    "num_gpus_per_worker": "num_gpus_per_env_runner",
    "custom_resources_per_worker": "custom_resources_per_env_runner",
    "recreate_failed_workers": "restart_failed_env_runners",
    "recreate_failed_env_runners": "restart_failed_env_runners",
    "ignore_worker_failures": "ignore_env_runner_failures",
    "max_num_worker_restarts": "max_num_env_runner_restarts",
    "_enable_new_api_stack": "_enable_rl_module_api",
}

# Marks the config of a checkpoint in the first format. Its networks, observations and actions stay as they were then.
FIRST_FORMAT = "_first_format"
# How a config was written, as words such as "dict" and "rollouts". It is a hint at the program's API stack.
STYLE = "_style"
# "dqn" or "sac". PPO's config lacks this key.
ALGORITHM = "_algorithm"

# These matter only beside certain others, which `unsupported_settings.py` and the Atari preprocessing look at.
OCCASIONAL: dict[str, Any] = {
    FIRST_FORMAT: False,
    "_torch_lr_scheduler_classes": None,
    "learner_config_dict": {},
    "is_atari": None,
    "soft_horizon": False,
    "preprocessor_pref": "deepmind",
    "broadcast_env_runner_states": True,
    "evaluation_force_reset_envs_before_iteration": True,
    "export_native_model_files": False,
    "merge_env_runner_states": "training_only",
    "off_policy_estimation_methods": {},
    "synchronize_filter": None,
    "synchronize_filters": None,
    "update_worker_filter_stats": True,
    "use_worker_filter_stats": True,
}

# These matter only with offline data, which is refused.
_OFFLINE = dict.fromkeys(
    """
    broadcast_offline_eval_runner_states callbacks_on_evaluate_offline_end callbacks_on_evaluate_offline_start
    callbacks_on_offline_eval_runners_recreated custom_resources_per_offline_eval_runner
    dataset_num_iters_per_eval_runner dataset_num_iters_per_learner dataset_num_iters_per_offline_eval_runner
    ignore_final_observation ignore_offline_eval_runner_failures input_compress_columns input_filesystem
    input_filesystem_kwargs input_read_batch_size input_read_episodes input_read_method input_read_method_kwargs
    input_read_sample_batches input_read_schema input_spaces_jsonable iter_batches_kwargs map_batches_kwargs
    materialize_data materialize_mapped_data max_num_offline_eval_runner_restarts
    max_requests_in_flight_per_offline_eval_runner num_cpus_per_offline_eval_runner num_gpus_per_offline_eval_runner
    num_offline_eval_runners offline_data_class offline_eval_batch_size_per_runner
    offline_eval_rl_module_inference_only offline_eval_runner_class offline_eval_runner_health_probe_timeout_s
    offline_eval_runner_restore_timeout_s offline_evaluation_duration offline_evaluation_parallel_to_training
    offline_evaluation_timeout_s offline_evaluation_type offline_loss_for_module_fn offline_sampling
    output_filesystem output_filesystem_kwargs output_max_rows_per_file output_write_episodes output_write_method
    output_write_method_kwargs output_write_remaining_data prelearner_buffer_class prelearner_buffer_kwargs
    prelearner_class prelearner_module_synch_period prelearner_use_recorded_module_states
    restart_failed_offline_eval_runners validate_offline_eval_runners_after_construction
    """.split()  # noqa: SIM905
)

# These tune RLlib's own machinery. They are kept, for code that reads them, and change nothing that is learnt.
INERT: dict[str, Any] = {"log_level": "WARN", "log_sys_usage": False, "disable_env_checking": False} | dict.fromkeys(
    """
    _disable_action_flattening _disable_execution_plan_api _disable_initialize_loss_from_dummy_batch
    _enable_learner_api _enable_rl_module_api _fake_gpus _tf_policy_handles_more_than_one_loss
    _use_msgpack_checkpoints _use_trajectory_view_api _validate_config action_mask_key actions_in_input_normalized
    algo_class auto_wrap_old_gym_envs checkpoint_trainable_policies_only collect_metrics_timeout compress_observations
    create_local_env_runner custom_resources_for_main_process custom_resources_per_learner
    delay_between_env_runner_restarts_s delay_between_worker_restarts_s eager eager_max_retraces eager_tracing
    enable_async_evaluation enable_connectors enable_tf1_exec_eagerly env_runner_health_probe_timeout_s
    env_runner_restore_timeout_s env_runner_state_server_max_concurrency
    evaluation_auto_duration_max_env_steps_per_sample evaluation_auto_duration_min_env_steps_per_sample
    evaluation_error_after_n_consecutive_skips evaluation_parallel_to_training evaluation_sample_timeout_s
    evaluation_unhealthy_workers_timeout_s gym_env_vectorize_mode input_config input_evaluation
    local_gpu_idx local_tf_session_args log_gradients max_requests_in_flight_per_aggregator_actor
    max_requests_in_flight_per_env_runner max_requests_in_flight_per_learner max_requests_in_flight_per_sampler_worker
    memory memory_per_worker metrics_episode_collection_timeout_s never_skip_update num_aggregator_actors_per_learner
    num_consecutive_env_runner_failures_tolerance num_consecutive_worker_failures_tolerance num_cpus_per_learner
    num_cpus_per_learner_worker object_store_memory object_store_memory_per_worker ope_split_batch_by_episode
    optimizer output_compress_columns output_config output_max_file_size placement_strategy policy_map_cache
    policy_map_capacity policy_states_are_swappable postprocess_inputs remote_env_batch_wait_ms replay_mode
    replay_sequence_length sample_async sample_timeout_s sampler_perf_stats_ema_coef shuffle_buffer_size
    simple_optimizer sync_filters_on_rollout_workers_timeout_s tf_session_args torch_compile_learner
    torch_compile_learner_dynamo_backend torch_compile_learner_dynamo_mode torch_compile_learner_what_to_compile
    torch_compile_worker torch_compile_worker_dynamo_backend torch_compile_worker_dynamo_mode torch_ddp_kwargs
    use_env_runner_state_server use_pytorch validate_env_runners_after_construction
    validate_workers_after_construction wandb worker_health_probe_timeout_s worker_restore_timeout_s
    """.split()  # noqa: SIM905
)

_WRAP = "Do that work in an env wrapper."
_LEARNER = "Edit advantages in on_postprocess_trajectory, or add a loss in a TorchModelV2's custom_loss."
# The one value that each may have, and the way forward for any other.
REFUSED: dict[str, tuple[Any, str]] = {
    "use_critic": (True, "PPO always learns a value function here."),
    "observation_fn": (None, "Build the shared observation in an env wrapper."),
    "module_to_env_connector": (None, _WRAP),
    "add_default_connectors_to_env_to_module_pipeline": (True, _WRAP),
    "add_default_connectors_to_module_to_env_pipeline": (True, _WRAP),
    "add_default_connectors_to_learner_pipeline": (True, _LEARNER),
    "env_runner_cls": (None, "Use callbacks, which see every step."),
    "sample_collector": (None, "Use on_postprocess_trajectory, which sees every transition."),
    "fake_sampler": (False, "Remove it."),
    "input_": ("sampler", "Training samples from an env; there is no offline input."),
    "output": (None, "Write batches from on_postprocess_trajectory, or use the native step_log setting."),
    "torch_skip_nan_gradients": (False, "An update that diverges is undone and reported."),
    "offline_evaluation_interval": (None, "Evaluate in an env, with evaluation_interval."),
    "custom_stats_cls_lookup": (None, "Log with the built-in reductions, and combine them in on_train_result."),
    "_torch_grad_scaler_class": (None, "Training runs in float32."),
}

ALL_DEFAULTS = DEFAULTS | OCCASIONAL | _OFFLINE | INERT | {name: allowed for name, (allowed, _) in REFUSED.items()}

# RLlib reads these anew at each iteration. Here a change to a built algorithm's config is followed for the first
# group, and refused for the second.
FOLLOWED_WHEN_CHANGED = (
    *("evaluation_interval", "evaluation_duration", "evaluation_duration_unit", "custom_evaluation_function"),
    *("min_time_s_per_iteration", "min_sample_timesteps_per_iteration", "min_train_timesteps_per_iteration"),
    *("always_attach_evaluation_results", "env_task_fn", "keep_per_episode_custom_metrics", "policies_to_train"),
)
REFUSED_WHEN_CHANGED = (
    *("train_batch_size", "train_batch_size_per_learner", "minibatch_size", "num_epochs", "shuffle_batch_per_epoch"),
    *("count_steps_by", "metrics_num_episodes_for_smoothing"),
)
